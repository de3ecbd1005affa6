"""The `[endpoints]` table, which becomes the variables that point an SDK at one service."""

import re

from botocore.loaders import Loader
from botocore.utils import CLIENT_NAME_TO_HYPHENIZED_SERVICE_ID_OVERRIDES as SERVICE_IDS

from keepq.config.errors import nearest
from keepq.config.tables import Table
from keepq.declarations.toml.functions import is_http_url


def read_endpoints(value: object) -> dict[str, str]:
    """A service goes by boto3's name for it or by its id, in any case and with any separators."""
    table = Table("endpoints", value)
    ids = {
        name: SERVICE_IDS.get(name, name) for name in Loader().list_available_services("service-2")
    }
    known = {_squeezed(each): id_ for name, id_ in ids.items() for each in (name, id_)}
    variables = {}
    for name, url in table.values.items():
        if _squeezed(name) not in known:
            raise table.error(name, f"AWS has no such service. Did you mean {nearest(name, ids)}?")
        if not is_http_url(url):
            raise table.error(name, 'it is not valid. Use a URL such as "http://127.0.0.1:8000".')
        variable = "AWS_ENDPOINT_URL_" + known[_squeezed(name)].replace("-", "_").upper()
        if variable in variables:
            raise table.error(name, "this service is named twice. Remove one.")
        variables[variable] = url
    if ses := variables.get("AWS_ENDPOINT_URL_SES"):  # Both of its APIs are at one address.
        variables.setdefault("AWS_ENDPOINT_URL_SESV2", ses)
    return variables


def _squeezed(name: str) -> str:
    return re.sub("[-_ ]", "", name.lower())
