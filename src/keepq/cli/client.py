"""How commands call a server. Every failure ends the command with one line."""

import json
import os
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote, urlsplit

import typer

from keepq.cli.output import fail
from keepq.cli.profile import Profile, load_profile

if TYPE_CHECKING:
    from http.client import HTTPConnection

_DEFAULT_ENDPOINT = "http://127.0.0.1:9324"
_TIMEOUT_S = 30

EndpointOption = Annotated[
    str | None,
    typer.Option(
        "--endpoint",
        metavar="URL",
        help=f"The server. [default: AWS_ENDPOINT_URL, else {_DEFAULT_ENDPOINT}]",
    ),
]


class Client:
    """It uses no proxy, follows no redirect and repeats no call."""

    def __init__(self, endpoint: str | None) -> None:
        if endpoint is None:
            endpoint = os.environ.get("AWS_ENDPOINT_URL") or _DEFAULT_ENDPOINT
        self._endpoint = endpoint.rstrip("/")
        self._profile = load_profile()
        self._connection = _connection_to(self._endpoint, self._profile)

    def call(self, method: str, *path: str, body: object = None) -> Any:
        """Call our own API. Each part of the path below /_keepq/api/ may be any text."""
        from http.client import HTTPException
        from ssl import SSLCertVerificationError

        segments = (quote(part, safe="", errors="replace") for part in path)
        url = f"{self._endpoint}/_keepq/api/{'/'.join(segments)}"
        content = b"" if body is None else json.dumps(body).encode()
        try:
            self._connection.request(
                method, urlsplit(url).path, content, self._headers(method, url, content)
            )
            response = self._connection.getresponse()
            reply = response.read()
        except SSLCertVerificationError as error:
            fail(
                f"the certificate of {self._endpoint} is not trusted: {error.verify_message}. "
                "For a private authority, set AWS_CA_BUNDLE to its certificate."
            )
        except (OSError, HTTPException, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            fail(f"no answer from {self._endpoint}: {cause}. Check the server and --endpoint.")
        return self._decode(response.status, reply)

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
            fail(message)
        return document


def _connection_to(endpoint: str, profile: Profile) -> "HTTPConnection":
    import ssl
    from http.client import HTTPConnection, HTTPSConnection, InvalidURL

    try:
        url = urlsplit(endpoint)
        if not url.hostname or url.scheme not in ("http", "https") or set("@?#") & set(endpoint):
            raise InvalidURL
        if url.scheme == "http":
            return HTTPConnection(url.hostname, url.port or 80, timeout=_TIMEOUT_S)
        context = ssl.create_default_context(cafile=profile.ca_bundle)
        return HTTPSConnection(url.hostname, url.port or 443, timeout=_TIMEOUT_S, context=context)
    except OSError as error:
        fail(f"cannot use the CA bundle {profile.ca_bundle}: {error.strerror}")
    except (ValueError, InvalidURL):
        # It is not quoted, since it may hold a password.
        fail(f"the endpoint must be a URL such as {_DEFAULT_ENDPOINT}.")
