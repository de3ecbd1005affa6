"""The token that Prometheus shows. Like the admin's key, it comes from a variable only."""

import re
from collections.abc import Mapping

from keepq.config.errors import ConfigError

TOKEN_VARIABLE = "KEEPQ_METRICS_TOKEN"


def metrics_token_in(environment: Mapping[str, str]) -> str | None:
    token = environment.get(TOKEN_VARIABLE, "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise ConfigError(TOKEN_VARIABLE, "it is not valid. Use printable ASCII without spaces.")
    return token or None
