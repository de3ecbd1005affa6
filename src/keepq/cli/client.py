"""How commands call a server. Every failure ends the command with one line."""

import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

import click

from keepq.cli.output import fail

if TYPE_CHECKING:
    from http.client import HTTPConnection, HTTPResponse

_DEFAULT_ENDPOINT = "http://127.0.0.1:9324"
_TIMEOUT_S = 30
_IDLE_S_MAX = 5
_CHUNK_BYTES = 1024 * 1024
_VISIBLE_ASCII = re.compile(r"[!-~]*")

endpoint_option = click.option(
    "--endpoint",
    metavar="URL",
    help=f"The server. [default: AWS_ENDPOINT_URL, else {_DEFAULT_ENDPOINT}]",
)


def _not_empty(context: click.Context, argument: click.Parameter, name: str) -> str:
    if not name:
        fail(f"the {argument.name}'s name is empty.")
    return name


QUEUE_HELP = "QUEUE is a name, URL or ARN."
queue_argument = click.argument("queue", callback=_not_empty)


@dataclass(frozen=True)
class Profile:
    """Credentials and settings from the AWS variables and files."""

    access_key_id: str
    """Empty if there are no credentials, which a server without keys does not need."""
    secret: str = field(repr=False)
    session_token: str = field(repr=False)
    region: str
    ca_bundle: str | None


class Refused(SystemExit):
    """The server did not accept the credentials."""


def endpoint_of(flag: str | None) -> str:
    chosen = (os.environ.get("AWS_ENDPOINT_URL") or _DEFAULT_ENDPOINT) if flag is None else flag
    return chosen.rstrip("/")


class Client:
    """It uses no proxy, follows no redirect and repeats no call."""

    def __init__(
        self, endpoint: str | None, *, timeout_s: int = _TIMEOUT_S, profile: Profile | None = None
    ) -> None:
        self._endpoint = endpoint_of(endpoint)
        self._profile = profile or load_profile()
        self._connection = _connection_to(self._endpoint, self._profile, timeout_s)
        self._used_at_s = time.monotonic()

    def call(self, method: str, *path: str, body: object = None) -> Any:
        """Call our own API. Each part of the path below /_keepq/api/ may be any text."""
        with self._reporting("no answer from"):
            return self._decode(200, self._request(method, path, body).read())

    def events(self, method: str, *path: str, body: object = None) -> Iterator[Any]:
        """The lines of a streamed reply as they come, up to the one that says that it is done."""
        with self._reporting("no answer from"):
            response = self._request(method, path, body)
        with self._reporting("lost the connection to"):
            while (line := response.readline()).endswith(b"\n"):
                event = self._decode(200, line)
                if "Error" in event:
                    fail(event["Error"])
                if event.get("Done"):
                    response.read()
                    return
                yield event
            raise ConnectionError("the reply was cut short")

    @contextmanager
    def download(self, method: str, *path: str) -> Iterator["HTTPResponse"]:
        """For a reply that is not JSON. Read it with `chunks`."""
        with self._reporting("no answer from"):
            response = self._request(method, path, None)
        with response:
            yield response

    def chunks(self, response: "HTTPResponse") -> Iterator[bytes]:
        with self._reporting("lost the connection to"):
            while chunk := response.read(_CHUNK_BYTES):
                yield chunk

    def _request(self, method: str, path: Sequence[str], body: object) -> "HTTPResponse":
        segments = (quote(part, safe="", errors="replace") for part in path)
        url = f"{self._endpoint}/_keepq/api/{'/'.join(segments)}"
        content = b"" if body is None else json.dumps(body).encode()
        # The server may have closed a connection that stood idle, and no call is repeated.
        if time.monotonic() > self._used_at_s + _IDLE_S_MAX:
            self._connection.close()
        self._used_at_s = time.monotonic()
        self._connection.request(
            method, urlsplit(url).path, content, self._headers(method, url, content)
        )
        response = self._connection.getresponse()
        if response.status != 200:
            self._decode(response.status, response.read())
        return response

    @contextmanager
    def _reporting(self, what: str) -> Iterator[None]:
        from http.client import HTTPException, IncompleteRead
        from ssl import SSLCertVerificationError

        try:
            yield
        except SSLCertVerificationError as error:
            fail(
                f"the certificate of {self._endpoint} is not trusted: {error.verify_message}. "
                "For a private authority, set AWS_CA_BUNDLE to its certificate."
            )
        except IncompleteRead:
            fail(f"{what} {self._endpoint}: the reply was cut short. Check the server's log.")
        except (OSError, HTTPException, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            fail(f"{what} {self._endpoint}: {cause}. Check the server and --endpoint.")

    def _headers(self, method: str, url: str, content: bytes) -> dict[str, str]:
        headers = {"Host": urlsplit(url).netloc, "Content-Type": "application/json"}
        profile = self._profile
        if not profile.access_key_id:
            return headers
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        request = AWSRequest(method, url, headers, content)
        credentials = Credentials(profile.access_key_id, profile.secret, profile.session_token)
        SigV4Auth(credentials, "keepq", profile.region).add_auth(request)
        return dict(request.headers)

    def _decode(self, status: int, reply: bytes) -> Any:
        try:
            document = json.loads(reply)
        except (ValueError, RecursionError):
            document = None
        if not isinstance(document, dict):
            fail(f"{self._endpoint} gave HTTP {status} and a reply that is not keepq's.")
        if status != 200:
            message = str(document.get("message") or document.get("Message") or f"HTTP {status}")
            if status == 403 and not self._profile.access_key_id:
                message = (
                    f"{message.rstrip('.')}. No credentials were found: set "
                    "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
                )
            fail(message, Refused if status == 403 else SystemExit)
        return document


def _connection_to(endpoint: str, profile: Profile, timeout_s: int) -> "HTTPConnection":
    import ssl
    from http.client import HTTPConnection, HTTPSConnection, InvalidURL

    try:
        url = urlsplit(endpoint)
        if not url.hostname or url.scheme not in ("http", "https") or set("@?#") & set(endpoint):
            raise InvalidURL
        if url.scheme == "http":
            return HTTPConnection(url.hostname, url.port or 80, timeout=timeout_s)
        context = ssl.create_default_context(cafile=profile.ca_bundle)
        return HTTPSConnection(url.hostname, url.port or 443, timeout=timeout_s, context=context)
    except OSError as error:
        fail(f"cannot use the CA bundle {profile.ca_bundle}: {error.strerror}")
    except (ValueError, InvalidURL):
        # It is not quoted, since it may hold a password.
        fail(f"the endpoint must be a URL such as {_DEFAULT_ENDPOINT}.")


def load_profile(chosen: str | None = None) -> Profile:
    """Not botocore's chain, which goes on to metadata services, and to Amazon for roles and SSO."""
    env = os.environ
    has_key = not chosen and bool(env.get("AWS_ACCESS_KEY_ID"))
    stored = _stored_settings(chosen or env.get("AWS_PROFILE") or env.get("AWS_DEFAULT_PROFILE"))
    access_key_id, secret, session_token = (
        str(env.get(name.upper(), "") if has_key else stored.get(name, "")).strip()
        for name in ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
    )
    region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or stored.get("region")
    if chosen:
        region = stored.get("region") or region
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
        fail(f"there is no AWS profile named {chosen}. Check AWS_PROFILE or the option.")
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
