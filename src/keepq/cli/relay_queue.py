"""A queue on any SQS endpoint. Every call goes to the host of its URL."""

import re
import socket
from typing import Any
from urllib.parse import urlsplit

import botocore.session
from botocore import exceptions
from botocore.config import Config

from keepq.cli.client import Profile, load_profile
from keepq.cli.output import fail

CALLS_AT_ONCE = 8
_REGION = re.compile(r"[a-z]{2,4}(-[a-z]+)+-\d+")
_PASSING_CODE = re.compile(r"Throttl|OverLimit|RequestTimeout|RequestLimit|Unavailable|Internal")
_UNUSABLE_CODE = re.compile(
    r"NonExistentQueue|QueueDoesNotExist|AccessDenied|Token|Signature|Kms|KMS"
)
_KEY_SOURCES = {"role_arn", "sso_session", "sso_start_url", "login_session", "credential_process"}


class QueueError(Exception):
    """The queue cannot be used until a person mends something."""

    def __init__(self, text: str, code: str = "") -> None:
        super().__init__(text)
        self.code = code


class Outage(QueueError):
    """The same call may succeed later."""


class Refusal(QueueError):
    """The fault is in what was sent."""


def error_of(code: str, text: str, status: int) -> QueueError:
    text = f"{code}: {text}".rstrip(". :")
    if status >= 500 or status in (408, 429) or _PASSING_CODE.search(code):
        return Outage(text, code)
    if status in (400, 413) and not _UNUSABLE_CODE.search(code):
        return Refusal(text, code)
    return QueueError(text, code)


def region_in(url: str) -> str | None:
    parts = urlsplit(url)
    host = parts.hostname or ""
    if host == "queue.amazonaws.com":
        return "us-east-1"
    labels = host.split(".") if re.search(r"(^|\.)(sqs|sqs-fips|queue)\.", host) else []
    return next(filter(_REGION.fullmatch, [*parts.path.split("/")[:-1], *labels[::-1]]), None)


def _session(profile_name: str | None, profile: Profile) -> botocore.session.Session:
    """Only a profile that the command names may fetch its keys, which it renews as they expire."""
    session = botocore.session.Session(profile=profile_name)
    if profile_name and _KEY_SOURCES & session.get_scoped_config().keys():
        for fallback in ("container-role", "iam-role"):  # They would ask a metadata service.
            session.get_component("credential_provider").remove(fallback)
        credentials = session.get_credentials()
        if credentials is None:
            raise ValueError(f"the profile {profile_name} gives no key.")
        credentials.get_frozen_credentials()  # A lapsed sign-in is no outage to wait for.
    else:
        # Servers without keys still read the service and region from a signature.
        key = profile.access_key_id or "anonymous", profile.secret or "anonymous"
        session.set_credentials(*key, profile.session_token or None)
    return session


class RemoteQueue:
    def __init__(self, role: str, url: str, profile_name: str | None) -> None:
        self.role = role
        self.url = url = url.strip().rstrip("/")
        try:
            parts = urlsplit(url)
            self._port = parts.port or {"http": 80, "https": 443}[parts.scheme]
            if not (parts.hostname and parts.path) or set("@?#") & set(url):
                raise ValueError
        except (ValueError, KeyError):
            # It is not quoted, since it may hold a password.
            fail(f"the {role} must be a queue's URL, such as http://HOST:9324/000000000000/jobs.")
        self._host = parts.hostname
        self.fifo = url.endswith(".fifo")
        self.is_moto = False
        """Known after the first reply."""
        profile = load_profile(profile_name)
        try:
            self._client = _session(profile_name, profile).create_client(
                "sqs",
                endpoint_url=f"{parts.scheme}://{parts.netloc}",
                region_name=region_in(url) or profile.region,
                verify=profile.ca_bundle,
                config=Config(
                    proxies={},
                    defaults_mode="legacy",  # "auto" would ask a metadata service.
                    use_fips_endpoint=False,
                    use_dualstack_endpoint=False,
                    retries={"total_max_attempts": 1, "mode": "standard"},
                    connect_timeout=5,
                    read_timeout=20,
                    max_pool_connections=CALLS_AT_ONCE + 2,
                    parameter_validation=False,
                ),
            )
        except (exceptions.BotoCoreError, exceptions.ClientError, OSError, ValueError) as error:
            fail(f"cannot use the {role}: {error}")

    def call(self, action: str, **request: object) -> Any:
        try:
            reply = getattr(self._client, action)(QueueUrl=self.url, **request)
        except exceptions.ClientError as error:
            details, status = error.response["Error"], error.response["ResponseMetadata"]
            code, text = details.get("Code") or "", details.get("Message") or ""
            raise error_of(code, text[:300], status["HTTPStatusCode"]) from None
        except exceptions.BotoCoreError as error:
            kind = QueueError if "CERTIFICATE_VERIFY_FAILED" in str(error) else Outage
            raise kind(str(error).rstrip(".")) from None
        self.is_moto = "Werkzeug" in reply["ResponseMetadata"]["HTTPHeaders"].get("server", "")
        return reply

    def addresses(self) -> set[object]:
        try:
            return {each[4] for each in socket.getaddrinfo(self._host, self._port)}
        except OSError:
            return {(self._host, self._port)}
