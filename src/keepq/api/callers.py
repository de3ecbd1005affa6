"""The one place that decides who a request to an AWS service is from."""

import re
from functools import lru_cache

from keepq.api.guards import check_browser_signed
from keepq.api.http import Request
from keepq.api.settings import FrontSettings
from keepq.model.address import Caller, partition
from keepq.wire.query_requests import Form
from keepq.wire.sigv4 import parse_credential

_REGION_IN_HOST = re.compile(r"sqs\.([a-z]{2,4}(?:-[a-z]+){1,2}-[0-9]{1,2})\.")


def identify(request: Request, form: Form, settings: FrontSettings) -> Caller:
    """Without access keys, whoever gets in acts as the root of the server's account."""
    credential = parse_credential(request.header(b"authorization"), form)
    check_browser_signed(request, signed=credential is not None)
    if credential is not None:
        region = credential.region
    elif in_host := _REGION_IN_HOST.match(request.host.lower()):
        region = in_host[1]
    else:
        region = settings.region
    return _account_root(settings.account_id, region)


@lru_cache(maxsize=64)
def _account_root(account: str, region: str) -> Caller:
    arn = f"arn:{partition(region)}:iam::{account}:root"
    return Caller(account=account, region=region, principal_id=account, arn=arn)
