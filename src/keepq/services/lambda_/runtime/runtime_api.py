"""Lambda's Runtime API. Requests carry no identity, so each handler process has its own port."""

import asyncio
import json
import socket
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple, cast

import httptools
import msgspec
from msgspec import Struct

from keepq.services.lambda_.documents import Result, Runnable
from keepq.services.lambda_.runtime import failures
from keepq.telemetry.invocation_records import InvocationRecord

_ACCEPTED = b'{"status":"OK"}'
_HEAD_BYTES_MAX = 2 * 1024 * 1024  # A runtime may put 1 MiB of X-Ray data in a header.

KeepHidden = Callable[[], Awaitable[None]]
"""Hides an invocation's messages anew, for as long as a whole invocation may take."""


class Invocation(Struct, frozen=True):
    function: Runnable
    payload: bytes
    request_id: str
    client_context: str | None
    record: InvocationRecord
    keep_hidden: KeepHidden | None = None
    trace_header: str = ""

    def headers(self) -> dict[str, str]:
        """Make them as the event is handed over, which is when the timeout starts."""
        now_s = time.time()
        deadline_ms = int((now_s + self.function.program.timeout_s) * 1000)
        headers = {
            "Lambda-Runtime-Aws-Request-Id": self.request_id,
            "Lambda-Runtime-Deadline-Ms": str(deadline_ms),
            "Lambda-Runtime-Invoked-Function-Arn": self.function.arn,
            "Lambda-Runtime-Trace-Id": self.trace_header,
        }
        if self.client_context:
            headers["Lambda-Runtime-Client-Context"] = _json_for_header(self.client_context)
        return headers


class Request(NamedTuple):
    method: str
    path: str
    headers: dict[bytes, bytes]
    body: bytes | None
    """None if it was too large to keep."""


class Connection(asyncio.Protocol):
    """One HTTP connection from a handler process. httptools parses it."""

    def __init__(
        self, handle: Callable[["Connection", Request], None], peers: set["Connection"]
    ) -> None:
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.left_data_unread = False
        """Known once it is closed: TCP resets a connection whose data nobody will read."""
        self._handle = handle
        self._peers = peers
        self._parser = httptools.HttpRequestParser(self)
        self._bytes_since_body = 0
        self.on_message_begin()

    def reply(self, status: int, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        lines = [
            f"HTTP/1.1 {status} {HTTPStatus(status).phrase}",
            "Content-Type: application/json",
            f"Content-Length: {len(body)}",
            *(f"{name}: {value}" for name, value in (headers or {}).items()),
        ]
        if not self._transport.is_closing():
            self._transport.write("\r\n".join(lines).encode() + b"\r\n\r\n" + body)
            if not self._keep_alive:
                self._transport.close()

    def refuse(self, status: int, error_type: str, message: str) -> None:
        self.reply(status, msgspec.json.encode({"errorMessage": message, "errorType": error_type}))

    def is_open(self) -> bool:
        return not self._transport.is_closing()

    def abort(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._peers.add(self)

    def connection_lost(self, error: Exception | None) -> None:
        self.left_data_unread = error is not None
        if own_socket := self._transport.get_extra_info("socket"):
            with suppress(OSError):
                if own_socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    self.left_data_unread = True
        self._peers.discard(self)
        self.closed.set_result(None)

    def data_received(self, data: bytes) -> None:
        self._bytes_since_body += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.abort()
        if self._bytes_since_body > _HEAD_BYTES_MAX:
            self.abort()

    def on_message_begin(self) -> None:
        self._url = b""
        self._headers: dict[bytes, bytes] = {}
        self._body: bytearray | None = bytearray()

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self._keep_alive = self._parser.should_keep_alive()
        if self._headers.get(b"expect", b"").lower() == b"100-continue":
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, chunk: bytes) -> None:
        self._bytes_since_body = 0
        if self._body is not None and len(self._body) + len(chunk) <= failures.REPLY_BYTES_MAX:
            self._body += chunk
        else:
            self._body = None

    def on_message_complete(self) -> None:
        self._bytes_since_body = 0
        method, path = self._parser.get_method().decode(), self._url.decode("latin-1")
        body = None if self._body is None else bytes(self._body)
        self._body = None
        self._handle(self, Request(method, path, self._headers, body))


class RuntimeApi:
    """`on_change` is called when `is_waiting`, `result` or `init_failure` may have changed."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self.result: Result | None = None
        self.init_failure: Result | None = None
        self._on_change = on_change
        self._server: asyncio.Server | None = None
        self._connections: set[Connection] = set()
        self._waiting: Connection | None = None
        self._sent_on: Connection | None = None
        self._running_id: str | None = None

    async def listen(self) -> str:
        """Return the address, as host:port."""
        self._server = await asyncio.get_running_loop().create_server(
            lambda: Connection(self._handle, self._connections),
            "127.0.0.1",
            0,
            family=socket.AF_INET,
        )
        return f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def close(self) -> None:
        if self._server is not None:
            self._server.close()
        for connection in list(self._connections):
            connection.abort()

    def is_waiting(self) -> bool:
        return self._waiting is not None and self._waiting.is_open()

    def send(self, invocation: Invocation) -> None:
        assert self._waiting is not None
        self._sent_on, self._waiting = self._waiting, None
        self._running_id = invocation.request_id
        self._sent_on.reply(200, invocation.payload, invocation.headers())

    async def event_went_unread(self) -> bool:
        """Ask after `close`."""
        assert self._sent_on is not None
        await asyncio.shield(self._sent_on.closed)
        return self._running_id is not None and self._sent_on.left_data_unread

    def _handle(self, connection: Connection, request: Request) -> None:
        if _is_from_browser(request):
            connection.refuse(403, "Forbidden", "The Runtime API does not serve browsers")
            return
        match request.method, request.path.split("/")[1:]:
            case "GET", ["2018-06-01", "runtime", "invocation", "next"]:
                self._next(connection)
            case "POST", ["2018-06-01", "runtime", "invocation", id_, "response" | "error" as kind]:
                self._finish(connection, request, id_, succeeded=kind == "response")
            case "POST", ["2018-06-01", "runtime", "init", "error"]:
                self._fail_to_start(connection, request)
            case _:
                connection.refuse(404, "NotFound", "The Runtime API has no such call")
        self._on_change()

    def _next(self, connection: Connection) -> None:
        if self._running_id is not None or self.is_waiting():
            _refuse_out_of_order(connection)
        else:
            self._waiting = connection

    def _finish(
        self, connection: Connection, request: Request, request_id: str, *, succeeded: bool
    ) -> None:
        if request_id != self._running_id:
            connection.refuse(400, "InvalidRequestID", "Invalid request ID")
            return
        self._running_id = None
        if request.body is None:
            self.result = failures.reply_too_large()
            connection.refuse(413, "RequestEntityTooLarge", "Exceeded maximum allowed payload size")
        else:
            reply = Result(status="succeeded", payload=request.body)
            self.result = reply if succeeded else _reported_failure(request)
            connection.reply(202, _ACCEPTED)

    def _fail_to_start(self, connection: Connection, request: Request) -> None:
        if self._sent_on is not None:
            _refuse_out_of_order(connection)
        else:
            self.init_failure = _reported_failure(request)
            connection.reply(202, _ACCEPTED)


def _is_from_browser(request: Request) -> bool:
    """Browsers mark what they send to loopback, unless a site's own name was pointed at it."""
    headers = request.headers
    host = headers.get(b"host", b"localhost").partition(b":")[0]
    # Not Sec-Fetch-Mode, which Node's fetch() also sends.
    marked = b"origin" in headers or b"sec-fetch-site" in headers
    old_browser = headers.get(b"user-agent", b"").startswith(b"Mozilla/")
    return marked or old_browser or host not in (b"127.0.0.1", b"localhost")


def _refuse_out_of_order(connection: Connection) -> None:
    connection.refuse(403, "InvalidStateTransition", "The call is out of order")


def _reported_failure(request: Request) -> Result:
    if request.body:
        return Result(status="failed", payload=request.body)
    error_type = request.headers.get(b"lambda-runtime-function-error-type", b"Runtime.Unknown")
    return failures.failed(error_type.decode("latin-1"), "The runtime reported an error")


def _json_for_header(text: str) -> str:
    """The same document on one line of ASCII."""
    return json.dumps(json.loads(text))
