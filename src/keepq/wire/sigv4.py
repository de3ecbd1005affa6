"""Reads who a Signature Version 4 request claims to be from. Nothing is verified."""

import re
from typing import NamedTuple

_SCOPE = r"([^\s,]{0,256})/[0-9]{8}/([A-Za-z0-9_-]{1,64})/([\w-]{1,64})/aws4_request"
_CREDENTIAL = re.compile(_SCOPE, re.ASCII)
_AUTHORIZATION = re.compile(r"AWS4-HMAC-SHA256\s+Credential=" + _SCOPE, re.ASCII)


class Credential(NamedTuple):
    access_key_id: str
    region: str
    service: str


def parse_credential(authorization: str, form: dict[str, str]) -> Credential | None:
    """From the Authorization header, else from the parameters of a presigned URL."""
    found = _AUTHORIZATION.match(authorization) or _CREDENTIAL.fullmatch(
        form.get("X-Amz-Credential", "")
    )
    return Credential(*found.groups()) if found else None
