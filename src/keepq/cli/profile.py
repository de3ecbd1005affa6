"""Credentials and settings from the AWS variables and files.

botocore's own chain is not used: it goes on to metadata services, and to Amazon for roles and SSO.
"""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from keepq.cli.output import fail

_VISIBLE_ASCII = re.compile(r"[!-~]*")


@dataclass(frozen=True)
class Profile:
    access_key_id: str
    """Empty if there are no credentials, which a server without keys does not need."""
    secret: str = field(repr=False)
    session_token: str = field(repr=False)
    region: str
    ca_bundle: str | None


def load_profile() -> Profile:
    env = os.environ
    has_key = bool(env.get("AWS_ACCESS_KEY_ID"))
    stored = _stored_settings(env.get("AWS_PROFILE") or env.get("AWS_DEFAULT_PROFILE"))
    access_key_id, secret, session_token = (
        str(env.get(name.upper(), "") if has_key else stored.get(name, "")).strip()
        for name in ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
    )
    region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or stored.get("region")
    region = str(region or "us-east-1").strip()
    if access_key_id and not secret:
        fail("the access key id has no secret. Set AWS_SECRET_ACCESS_KEY, or mend the profile.")
    if not _VISIBLE_ASCII.fullmatch(access_key_id + session_token + region):
        fail("the access key id, session token and region may hold only visible ASCII characters.")
    ca_bundle = env.get("AWS_CA_BUNDLE") or stored.get("ca_bundle") or None
    return Profile(access_key_id, secret, session_token, region, ca_bundle)


def _stored_settings(chosen: str | None) -> dict[str, Any]:
    name = chosen or "default"
    config = _sections("AWS_CONFIG_FILE", "~/.aws/config")
    credentials = _sections("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")
    places = [config.get(name), config.get(f"profile {name}"), credentials.get(name)]
    found = [section for section in places if section is not None]
    if chosen and not found:
        fail(f"there is no AWS profile named {chosen}. Check AWS_PROFILE.")
    return {key: value for section in found for key, value in section.items()}


def _sections(variable: str, default: str) -> dict[str, dict[str, Any]]:
    import configparser

    path = Path(os.environ.get(variable, default)).expanduser()
    parser = configparser.RawConfigParser()
    try:
        parser.read(path, encoding="utf-8-sig")
    except (configparser.Error, UnicodeError):
        # The parser's own text would quote the line, which may hold a secret.
        fail(f"{path} is not a valid AWS settings file in UTF-8.")
    return {name: dict(parser[name]) for name in parser.sections()}
