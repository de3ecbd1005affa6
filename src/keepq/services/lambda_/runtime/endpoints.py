"""Functions that are HTTP endpoints. Import it late, because aiohttp is slow to load."""

import asyncio
import io
import os
import ssl
from urllib.parse import unquote, urlsplit

import aiohttp
import msgspec

from keepq.services.lambda_.documents import Result
from keepq.services.lambda_.runtime import failures
from keepq.services.lambda_.runtime.runtime_api import Invocation

# Below the 2 to 5 s after which common servers close, or a POST could cross with the close.
_KEEP_ALIVE_S = 1.5
_QUOTED_BYTES_MAX = 1_000
_SECRET_CHARACTERS_MIN = 6
"""A shorter part of a URL, such as `v=2`'s value, would match all over a page."""
_WRITE_BYTES_MAX = 1024 * 1024  # aiohttp wants anything larger as a stream.


class Endpoints:
    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_S),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None),
            headers={"Content-Type": "application/json", "User-Agent": "keepq"},
            trust_env=False,
        )

    async def post(self, url: str, invocation: Invocation) -> Result:
        timeout_s = invocation.function.program.timeout_s
        try:
            async with asyncio.timeout(timeout_s):
                return await self._post(url, invocation)
        except TimeoutError:
            return failures.timed_out(invocation.request_id, timeout_s)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            cause = f"The request to the endpoint failed: {_cause(error)}"
            failure = failures.aborted("Endpoint.ConnectionError", invocation.request_id, cause)
            # These two are raised only before any of the request is sent.
            is_unsent = isinstance(error, aiohttp.ClientConnectorError | aiohttp.InvalidURL)
            return failures.never_ran(failure) if is_unsent else failure

    async def close(self) -> None:
        await self._session.close()

    async def _post(self, url: str, invocation: Invocation) -> Result:
        payload = invocation.payload
        async with self._session.post(
            url,
            data=io.BytesIO(payload) if len(payload) > _WRITE_BYTES_MAX else payload,
            headers=invocation.headers(),
            allow_redirects=False,
        ) as response:
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > failures.REPLY_BYTES_MAX:
                    return failures.reply_too_large()
        return _result(response.status, bytes(body), url)


class _ErrorDocument(msgspec.Struct, rename="camel"):
    error_type: str


def _result(status: int, body: bytes, url: str) -> Result:
    if 200 <= status < 300:
        return Result(status="succeeded", payload=body)
    if status == 429:
        return Result(status="throttled", payload=body)
    try:
        msgspec.json.decode(body, type=_ErrorDocument)
    except (ValueError, RecursionError):
        quoted = _without_secrets(body, url)[:_QUOTED_BYTES_MAX].decode(errors="replace").strip()
        message = f"The endpoint answered with status {status}: {quoted}".removesuffix(": ")
        return failures.failed("Endpoint.HttpError", message)
    return Result(status="failed", payload=body)


def _without_secrets(page: bytes, url: str) -> bytes:
    """Error pages often repeat the address that was asked for."""
    parts = urlsplit(url)
    values = [field.split("=", 1)[-1] for field in parts.query.split("&")]
    given = [parts.username or "", parts.password or "", *parts.path.split("/"), *values]
    for secret in sorted({*given, *map(unquote, given)}, key=len, reverse=True):
        if len(secret) >= _SECRET_CHARACTERS_MIN:
            page = page.replace(secret.encode(), b"***")
    return page


def _cause(error: Exception) -> str:
    """Never aiohttp's own text, which may quote the URL with its password or token."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"bad certificate ({getattr(error.certificate_error, 'verify_message', 'refused')})"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its host was not found"
    if isinstance(error, OSError) and error.errno and not isinstance(error, ssl.SSLError):
        return os.strerror(error.errno)
    return type(error).__name__
