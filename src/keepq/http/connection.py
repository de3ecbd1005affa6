"""One HTTP connection: its requests in order, and the limits on their size and their time."""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, cast

from msgspec import Struct

from keepq.base.clock import on_next_tick
from keepq.base.errors import AwsError, ServiceUnavailable
from keepq.http.dispatch import Dispatcher, as_aws_error
from keepq.http.exchange import Exchange, Flow
from keepq.http.messages import Request, Scope, head_bytes
from keepq.http.other_services import HTTP2_PREFACE, http2_refusal
from keepq.http.parser import RequestParser
from keepq.http.settings import HttpSettings
from keepq.wire.errors import MalformedHttpRequest, RequestEntityTooLarge

# The worst case is 8 MiB: 1 MiB of binary attributes as base64, each character written \u00XX.
BODY_BYTES_MAX = 9 * 1024 * 1024
# Lambda's figure: a zip of 50 MiB as base64, and the settings beside it.
ZIP_BODY_BYTES_MAX = 70_167_211
# An object of 5 GiB, and the framing of its chunks.
STREAM_BODY_BYTES_MAX = 6 * 1024**3
BODY_BYTES_PER_SECOND_MIN = 1024
PIPELINED_REQUESTS_MAX = 128
_TLS_GOODBYE_S = 0.5


class Shared(Struct):
    """What the connections of one server have in common."""

    settings: HttpSettings
    dispatcher: Dispatcher
    serve: Callable[[Exchange], Awaitable[None]]
    connections: set["Connection"] = set()
    tasks: set[asyncio.Task[None]] = set()


class Connection(asyncio.Protocol):
    """A request is `_reading` until its body has come, and `_running` until it is answered.

    It may be both at once. One that comes while another runs waits in `_pipeline`.
    """

    flow: Flow
    transport: asyncio.Transport
    _parser: RequestParser

    def __init__(self, shared: Shared, state: dict[str, Any]) -> None:
        """Handlers find `state` in each request's scope, with `disconnected` added."""
        self._shared = shared
        self._settings = shared.settings
        self._loop = asyncio.get_running_loop()
        self.disconnected: asyncio.Future[None] = self._loop.create_future()
        self._state = state | {"disconnected": self.disconnected}
        self._reading: Exchange | None = None
        self._running: Exchange | None = None
        self._pipeline: deque[Exchange] = deque()
        self._next: asyncio.Future[Exchange | None] | None = None
        """What the task of the last request waits on, to serve the next too."""
        self._idle = self._refused = False
        # When the client must have sent more. Infinite while it owes us nothing.
        self._due_s = math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due_s = math.inf

    @property
    def is_idle(self) -> bool:
        """Between requests."""
        return self._idle and not self.transport.is_closing()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.flow = Flow(self.transport)
        self._parser = RequestParser(self, _root_scope(transport, self._state))
        self._shared.connections.add(self)
        self._expect_head()
        self._arm_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._shared.connections.discard(self)
        if self._running is not None:
            self._running.abandon()
        self._reading = self._running = None
        self._pipeline.clear()
        self._parser.close()
        if self._next is not None and not self._next.cancelled():
            self._next.set_result(None)
        self.flow.resume_writing()
        if self._timer is not None:
            self._timer.cancel()
        if not self.disconnected.done():
            self.disconnected.set_result(None)

    def data_received(self, data: bytes) -> None:
        if self._refused:
            return
        parser = self._parser
        try:
            parser.feed(data)
        except AwsError as error:
            if isinstance(error, MalformedHttpRequest) and data.startswith(HTTP2_PREFACE):
                self._refused = True
                self.transport.write(http2_refusal())
            self._refuse(error)
        if parser.unparsed_bytes or parser.in_head:
            self._expect_head()
        if self._due_s < self._timer_due_s:
            self._arm_timer()

    def pause_writing(self) -> None:
        self.flow.pause_writing()

    def resume_writing(self) -> None:
        self.flow.resume_writing()

    def shutdown(self) -> None:
        """Close, once the requests that have begun are answered."""
        if self._running is not None and not self._refused:
            (self._pipeline[-1] if self._pipeline else self._running).keep_alive = False
            return
        self.transport.close()
        if self.transport.get_extra_info("sslcontext"):
            # TLS waits for the client's goodbye, which an idle one never sends.
            self._loop.call_later(_TLS_GOODBYE_S, self.transport.abort)

    def on_whole(self, request: Request) -> None:
        self._due_s = math.inf
        exchange = Exchange(self, request, request.body, len(request.body))
        if self._next is not None and self._running is None:
            self._next.set_result(exchange)
            self._idle, self._running, self._next = False, exchange, None
        else:
            self._accept(exchange)

    def on_head(self, head: Request, keep_alive: bool) -> None:
        length_bytes = int(head.headers.get(b"content-length", 0))
        if length_bytes > BODY_BYTES_MAX:
            self._check_large_body(head, length_bytes)
        exchange = Exchange(self, head, more_body=True, keep_alive=keep_alive)
        exchange.expects_continue = head.headers.get(b"expect", b"").lower() == b"100-continue"
        self._accept(exchange)
        self._reading = exchange
        self._due_s = self._loop.time() + self._settings.body_timeout_s

    def on_body(self, part: bytes) -> None:
        exchange = self._reading
        assert exchange is not None
        exchange.add_body(part)
        if exchange.body_bytes > BODY_BYTES_MAX:
            self._check_large_body(exchange.request, exchange.body_bytes)
        # Bytes earn time, so a trickle cannot hold the connection for ever.
        self._due_s = min(
            self._due_s + len(part) / BODY_BYTES_PER_SECOND_MIN,
            self._loop.time() + self._settings.body_timeout_s,
        )

    def on_end(self) -> None:
        assert self._reading is not None
        self._reading.end_body()
        self._reading, self._due_s = None, math.inf
        if self._running is None:
            self._rest()

    def on_replied(self, exchange: Exchange) -> None:
        self._running = None
        if not exchange.keep_alive or self.transport.is_closing():
            self._close()
            return
        if self.flow.read_paused:
            self.flow.resume_reading()
        if self._pipeline:
            self._accept(self._pipeline.popleft())
        elif self._due_s == math.inf:
            self._rest()

    def hold_reply(self, size_bytes: int) -> None:
        """Told how much of a reply is in memory while it is written in slices."""

    def _accept(self, exchange: Exchange) -> None:
        self._idle = False
        if self._running is None:
            self._running = exchange
            exchange.task = task = self._loop.create_task(self._run(exchange))
            task.add_done_callback(self._shared.tasks.discard)
            self._shared.tasks.add(task)
        elif len(self._pipeline) < PIPELINED_REQUESTS_MAX:
            self._pipeline.append(exchange)
            self.flow.pause_reading()
        else:
            raise ServiceUnavailable("Too many requests wait on this connection.")

    async def _run(self, exchange: Exchange | None) -> None:
        """A request with the connection's layout leaves its task to the next, which saves 4%."""
        flow, serve = self.flow, self._shared.serve
        while exchange is not None:
            try:
                if flow.write_paused:  # A client that is behind gets no more messages to sit on.
                    await flow.drain()
                if flow.read_paused and not exchange.more_body:  # To notice if the client leaves.
                    flow.resume_reading()
                if not (exchange.is_abandoned or self.transport.is_closing()):
                    await serve(exchange)
            except Exception as error:
                await self._answer_failure(exchange, error)
            finally:
                if not (exchange.reply_ended or exchange.is_abandoned):
                    self._close()
            if exchange.request.verdict is None or self._next or self.disconnected.done():
                return
            exchange, self._next = None, self._loop.create_future()
            exchange = await self._next

    async def _answer_failure(self, exchange: Exchange, error: Exception) -> None:
        failure = as_aws_error(error)
        if not exchange.reply_started:
            exchange.keep_alive = False
            await exchange.reply(self._shared.dispatcher.refusal(exchange.request, failure))

    def _check_large_body(self, head: Request, body_bytes: int) -> None:
        dispatcher = self._shared.dispatcher
        limit = STREAM_BODY_BYTES_MAX if dispatcher.streams(head) else BODY_BYTES_MAX
        if dispatcher.admits_zip(head):
            limit = ZIP_BODY_BYTES_MAX
        if body_bytes > limit:
            raise RequestEntityTooLarge(f"The request's body is longer than {limit} bytes.")

    def _rest(self) -> None:
        self._idle = True
        self._due_s = self._loop.time() + self._settings.keep_alive_s
        if self._due_s < self._timer_due_s:
            self._arm_timer()

    def _expect_head(self) -> None:
        if self._idle or self._due_s == math.inf:
            self._idle = False
            self._due_s = self._loop.time() + self._settings.head_timeout_s

    def _arm_timer(self) -> None:
        """The timer is left alone when the deadline moves back, which it does on every request."""
        if self._due_s < self._timer_due_s:
            if self._timer is not None:
                self._timer.cancel()
            self._timer_due_s = self._due_s
            self._timer = self._loop.call_at(on_next_tick(self._due_s), self._check_deadline)

    def _check_deadline(self) -> None:
        self._timer_due_s = math.inf
        if self._due_s <= self._loop.time():
            if self.is_idle:
                self._close()
                return
            if self.transport.is_closing() or not (self.flow.held or self._owes_earlier_reply()):
                self._drop()
                return
            self._due_s = self._loop.time() + self._settings.body_timeout_s
        self._arm_timer()

    def _owes_earlier_reply(self) -> bool:
        """Whether a request before the one being read is still unanswered."""
        return self._running is not None and self._running is not self._reading

    def _close(self) -> None:
        """A transport stays open until the client has taken all that was written."""
        self.transport.close()
        if not self.disconnected.done():
            self._due_s = self._loop.time() + self._settings.reply_timeout_s
            self._arm_timer()

    def _drop(self) -> None:
        self._refused = True
        self.transport.abort()

    def _refuse(self, error: AwsError) -> None:
        if self._refused:
            return
        exchange = self._reading
        is_mid_reply = exchange is not None and exchange.reply_started and not exchange.reply_ended
        if is_mid_reply or self.transport.is_closing() or self._owes_earlier_reply():
            self._drop()
            return
        self._refused = True
        if exchange is None or not exchange.reply_ended:
            head = self._parser.head_so_far() if exchange is None else exchange.request
            response = self._shared.dispatcher.refusal(head, error)
            headers = [*response.headers(), (b"connection", b"close")]
            self.transport.write(head_bytes(response.status, headers) + response.body)
        if exchange is not None:
            exchange.abandon()
        self._reading = self._running = None
        self._parser.close()
        # Closing with input unread would reset the connection and lose the reply. So what still
        # comes is thrown away, until the client hangs up or its time runs out.
        if self.transport.can_write_eof():
            self.transport.write_eof()
        self.flow.resume_reading()


def _root_scope(transport: asyncio.BaseTransport, state: dict[str, Any]) -> Scope:
    server, client = transport.get_extra_info("sockname"), transport.get_extra_info("peername")
    return Scope(
        http_version="1.1",
        method="POST",
        scheme="https" if transport.get_extra_info("sslcontext") else "http",
        path="/",
        raw_path=b"/",
        query_string=b"",
        headers=[],
        server=server[:2] if server else None,
        client=client[:2] if client else None,
        state=state,
    )
