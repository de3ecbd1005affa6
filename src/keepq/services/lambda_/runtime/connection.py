"""One HTTP connection from a worker. httptools parses it."""

import asyncio
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple, cast

import httptools
import msgspec

from keepq.services.lambda_.runtime.failures import REPLY_BYTES_MAX

_HEAD_BYTES_MAX = 2 * 1024 * 1024  # A runtime may put 1 MiB of X-Ray data in a header.


class Request(NamedTuple):
    method: str
    path: str
    headers: dict[bytes, bytes]
    body: bytes | None
    """None if it was too large to keep."""


class Connection(asyncio.Protocol):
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
        if self._body is not None and len(self._body) + len(chunk) <= REPLY_BYTES_MAX:
            self._body += chunk
        else:
            self._body = None

    def on_message_complete(self) -> None:
        self._bytes_since_body = 0
        method, path = self._parser.get_method().decode(), self._url.decode("latin-1")
        body = None if self._body is None else bytes(self._body)
        self._body = None
        self._handle(self, Request(method, path, self._headers, body))
