"""An SQS client light enough to share two cores with the server that it measures."""

from __future__ import annotations

import asyncio
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from benchmarks.signing import CONTENT_TYPE, Signer

Json = dict[str, Any]


class Key(NamedTuple):
    access_key_id: str
    secret: str


ANY_KEY = Key("test", "test")


class RequestFailed(Exception):
    """The server refused a request or broke the protocol."""


class Connection:
    """A minimal HTTP/1.1 client: one request at a time, reconnects when told to close."""

    def __init__(self, url: str, key: Key = ANY_KEY) -> None:
        parts = urlsplit(url)
        if parts.scheme != "http" or not parts.hostname:
            raise RequestFailed(f"expected an http:// URL, got {url!r}")
        self._address = (parts.hostname, parts.port or 80)
        self._head = (
            f"POST {parts.path or '/'} HTTP/1.1\r\n"
            f"Host: {parts.netloc}\r\n"
            f"Content-Type: {CONTENT_TYPE}\r\n"
            "User-Agent: sqs-load/1\r\n"
        ).encode()
        self._signer = Signer(*key, parts.netloc, parts.path or "/")
        self._reader: ResponseReader | None = None

    async def call(self, action: str, params: Json) -> Json:
        if self._reader is None or self._reader.closed:
            loop = asyncio.get_running_loop()
            _, self._reader = await loop.create_connection(ResponseReader, *self._address)
        body = msgspec.json.encode(params)
        signed = self._signer.headers(f"AmazonSQS.{action}", body)
        status, reply = await self._reader.exchange(
            b"%b%bContent-Length: %d\r\n\r\n%b" % (self._head, signed, len(body), body)
        )
        if status != 200:
            raise RequestFailed(f"{action}: HTTP {status}: {reply[:300]!r}")
        result = msgspec.json.decode(reply) if reply else {}
        if result.get("Failed"):
            raise RequestFailed(f"{action}: failed entry: {result['Failed'][0]}")
        return result

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close()


class ResponseReader(asyncio.Protocol):
    """One socket. Understands Content-Length, chunked and read-until-close bodies."""

    def __init__(self) -> None:
        self.closed = False
        self._buffer = b""
        self._waiter: asyncio.Future[tuple[int, bytes]] | None = None

    def exchange(self, request: bytes) -> asyncio.Future[tuple[int, bytes]]:
        self._waiter = asyncio.get_running_loop().create_future()
        self._transport.write(request)
        return self._waiter

    def close(self) -> None:
        self.closed = True
        self._transport.close()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        self._parse()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed = True
        self._parse()
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_exception(
                RequestFailed("connection closed before the reply was complete")
            )

    def _parse(self) -> None:
        head, separator, body = self._buffer.partition(b"\r\n\r\n")
        if not separator or self._waiter is None or self._waiter.done():
            return
        head = head.lower() + b"\r\n"
        if length := header(head, b"content-length"):
            if len(body) < int(length):
                return
        elif header(head, b"transfer-encoding") == b"chunked":
            joined = join_chunks(body)
            if joined is None:
                return
            body = joined
        elif not self.closed:
            return
        self._buffer = b""
        if header(head, b"connection") == b"close" or head.startswith(b"http/1.0"):
            self.close()
        self._waiter.set_result((int(head[9:12]), body))


def header(head: bytes, name: bytes) -> bytes:
    """Return a header's value from a lower-cased response head, or b"" if absent."""
    start = head.find(b"\r\n" + name + b":")
    if start < 0:
        return b""
    start += len(name) + 3
    return head[start : head.index(b"\r\n", start)].strip()


def join_chunks(data: bytes) -> bytes | None:
    """Decode a chunked body, or return None if it is not complete yet."""
    chunks: list[bytes] = []
    position = 0
    while (line_end := data.find(b"\r\n", position)) >= 0:
        size = int(data[position:line_end].partition(b";")[0], 16)
        position = line_end + 2 + size + 2
        if position > len(data):
            break
        if size == 0:
            return b"".join(chunks)
        chunks.append(data[line_end + 2 : position - 2])
    return None
