"""One request's body and its reply, each of which moves only as fast as it is taken."""

import asyncio
import logging
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Protocol

from msgspec import Struct

from keepq.http.messages import Headers, Request, Response, head_bytes

_UNREAD_BYTES_MAX = 64 * 1024
_WHOLE_REPLY_BYTES_MAX = 64 * 1024
_SLICE_BYTES = 256 * 1024
_HEADER_NAME = re.compile(rb"[-!#$%&'*+.^_`|~0-9a-z]+")
_HEADER_VALUE = re.compile(rb"[\t -~\x80-\xff]*")

logger = logging.getLogger(__name__)


class Flow:
    """Back-pressure on a transport, in both directions."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.read_paused = self.write_paused = False
        self.held = False
        """Reading stays paused while a body waits for room, whoever asks for more."""
        self._writable = asyncio.Event()

    def pause_reading(self) -> None:
        if not (self.read_paused or self.transport.is_closing()):
            self.read_paused = True
            self.transport.pause_reading()

    def resume_reading(self) -> None:
        if self.read_paused and not (self.held or self.transport.is_closing()):
            self.read_paused = False
            self.transport.resume_reading()

    def pause_writing(self) -> None:
        self.write_paused = True
        self._writable.clear()

    def resume_writing(self) -> None:
        self.write_paused = False
        self._writable.set()

    async def drain(self) -> None:
        if self.write_paused:
            await self._writable.wait()


class Channel(Protocol):
    """What an exchange needs of its connection."""

    flow: Flow
    disconnected: asyncio.Future[None]

    def hold_reply(self, size_bytes: int) -> None: ...

    def on_replied(self, exchange: "Exchange") -> None: ...


class Exchange(Struct, eq=False):
    channel: Channel
    request: Request
    unread: bytes | bytearray = b""
    body_bytes: int = 0
    """So far, whether read or not."""
    more_body: bool = False
    """Whether the client has yet to send some of the body."""
    keep_alive: bool = True
    expects_continue: bool = False
    task: asyncio.Task[None] | None = None
    is_abandoned: bool = False
    """The client has left, or the connection has refused the request."""
    reply_started: bool = False
    reply_ended: bool = False
    _changed: asyncio.Event | None = None
    _sends_body: bool = True
    _unsent_bytes: int | None = None
    """Of the length that the reply stated. None if it goes in chunks."""

    def add_body(self, part: bytes) -> None:
        self.body_bytes += len(part)
        if self.reply_ended or self.is_abandoned:
            return
        if self.unread and isinstance(self.unread, bytes):
            self.unread = bytearray(self.unread)  # Or many small parts would take quadratic time.
        self.unread += part
        if len(self.unread) > _UNREAD_BYTES_MAX:
            self.channel.flow.pause_reading()
        self._wake()

    def end_body(self) -> None:
        self.more_body = False
        self._wake()

    def abandon(self) -> None:
        self.is_abandoned, self.unread = True, b""
        self._wake()

    async def read(self) -> bytes | None:
        """The next part of the body, which is the last unless `more_body`. None if abandoned."""
        flow = self.channel.flow
        if self.expects_continue and not (self.reply_started or flow.transport.is_closing()):
            self.expects_continue = False
            flow.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while self.more_body and not (self.unread or self.is_abandoned or self.reply_ended):
            flow.resume_reading()
            await self._change()
        if self.is_abandoned or self.reply_ended:
            return None
        part, self.unread = bytes(self.unread), b""
        flow.resume_reading()
        return part

    async def wait_until_over(self) -> None:
        while not (self.is_abandoned or self.reply_ended):
            await self._change()

    async def reply(self, response: Response) -> None:
        flow, body = self.channel.flow, response.body
        if (
            len(body) <= _WHOLE_REPLY_BYTES_MAX
            and self.keep_alive
            and not (response.extra_headers or response.stream or response.length_bytes is not None)
            and not (self.is_abandoned or flow.write_paused)
            and self.request.scope["method"] != "HEAD"
        ):
            # Its headers are all of the server's own making, so they need no checking.
            self.reply_started = self.reply_ended = True
            flow.transport.write(response.encode())
            self.channel.on_replied(self)
            return
        await self.start_reply(response.status, response.headers())
        if response.stream is None:
            await self._write_in_slices(body)
        elif not await self._write_stream(response.stream):
            return
        self.end_reply()

    async def start_reply(self, status: int, headers: Headers) -> None:
        """The names must be in lower case."""
        await self.channel.flow.drain()
        if self.is_abandoned:
            return
        for name, value in headers:
            if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
                raise ValueError("A header of the reply cannot be sent.")
        stated = dict(headers)
        if stated.get(b"connection") == b"close":
            self.keep_alive = False
        elif not self.keep_alive:
            headers = [*headers, (b"connection", b"close")]
        if self.request.scope["method"] == "HEAD" or status in (204, 304):
            self._sends_body, self._unsent_bytes = False, 0
        elif b"content-length" in stated:
            self._unsent_bytes = int(stated[b"content-length"])
        else:
            headers = [*headers, (b"transfer-encoding", b"chunked")]
        self.reply_started = True
        self.channel.flow.transport.write(head_bytes(status, headers))

    async def write(self, part: bytes) -> None:
        if not (part and self._sends_body):
            return
        flow = self.channel.flow
        await flow.drain()
        if flow.transport.is_closing():  # Nothing else would stop a loop of writes.
            await asyncio.shield(self.channel.disconnected)
        if self.is_abandoned:
            return
        if self._unsent_bytes is None:
            part = b"%x\r\n%b\r\n" % (len(part), part)
        elif len(part) > self._unsent_bytes:
            raise ValueError("The reply is longer than it stated.")
        else:
            self._unsent_bytes -= len(part)
        flow.transport.write(part)

    def end_reply(self) -> None:
        if self.is_abandoned:
            return
        if self._unsent_bytes is None:
            self.channel.flow.transport.write(b"0\r\n\r\n")
        elif self._unsent_bytes:
            raise ValueError("The reply is shorter than it stated.")
        self.reply_ended = True
        self._wake()
        self.channel.on_replied(self)

    async def _write_in_slices(self, body: bytes) -> None:
        """Written whole, it would be copied, and TLS would hide that the client is not reading."""
        self.channel.hold_reply(len(body))
        try:
            for start in range(0, len(body), _SLICE_BYTES):
                await self.write(body[start : start + _SLICE_BYTES])
        finally:
            self.channel.hold_reply(0)

    async def _write_stream(self, stream: AsyncGenerator[bytes, None]) -> bool:
        """False after a failure, when the reply must not end as if it were whole."""
        try:
            async with aclosing(stream):
                async for part in stream:
                    if self.is_abandoned:
                        break
                    await self._write_in_slices(part)
        except Exception as error:
            # The exception's own text is left out, because it may quote a message.
            logger.error("A reply was cut short by %s", type(error).__name__)
            return False
        return True

    async def _change(self) -> None:
        if self._changed is None:
            self._changed = asyncio.Event()
        self._changed.clear()
        await self._changed.wait()

    def _wake(self) -> None:
        if self._changed is not None:
            self._changed.set()
