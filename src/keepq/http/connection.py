"""uvicorn's HTTP connection, with limits on the size of a request and the time that it takes."""

import asyncio
import math

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn import Config
from uvicorn._types import ASGI3Application, HTTPScope
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)
from uvicorn.server import ServerState

from keepq.base.clock import on_next_tick
from keepq.base.errors import AccessDenied, AwsError
from keepq.http.dispatch import Dispatcher
from keepq.http.fast_path import FastCycle, fits_fast_path
from keepq.http.messages import Request
from keepq.http.other_services import HTTP2_PREFACE, http2_refusal
from keepq.http.settings import HttpSettings
from keepq.wire.errors import (
    MalformedHttpRequest,
    RequestEntityTooLarge,
    RequestHeaderSectionTooLarge,
)

# httptools can parse no longer URL than this.
HEAD_BYTES_MAX = 64 * 1024
HEADERS_MAX = 128
# The worst case is 8 MiB: 1 MiB of binary attributes as base64, each character written \u00XX.
BODY_BYTES_MAX = 9 * 1024 * 1024
# Lambda's figure: a zip of 50 MiB as base64, and the settings beside it.
ZIP_BODY_BYTES_MAX = 70_167_211
# An object of 5 GiB, and the framing of its chunks.
STREAM_BODY_BYTES_MAX = 6 * 1024**3
BODY_BYTES_PER_SECOND_MIN = 1024
PIPELINED_REQUESTS_MAX = 128
_TLS_GOODBYE_S = 0.5


class Connection(HttpToolsProtocol):
    """The app finds `disconnected` and `for_handlers` in its scope's state."""

    # With uvicorn's there are too many attributes for CPython's quick lookup in an instance.
    __slots__ = (
        "_body_bytes",
        "_dispatcher",
        "_due_s",
        "_fast_cycle",
        "_fast_request",
        "_idle",
        "_in_body",
        "_in_head",
        "_refused",
        "_running",
        "_settings",
        "_task",
        "_timer",
        "_timer_due_s",
        "_unparsed_bytes",
        "_waits_for_server",
        "cycle",
        "disconnected",
        "flow",
        "headers",
        "loop",
        "parser",
        "pipeline",
        "scope",
        "transport",
        "url",
    )

    def __init__(
        self,
        config: Config,
        server_state: ServerState,
        settings: HttpSettings,
        dispatcher: Dispatcher,
        for_handlers: bool,
    ) -> None:
        self.disconnected: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        state = {"disconnected": self.disconnected, "for_handlers": for_handlers}
        super().__init__(config, server_state, state)
        self._settings = settings
        self._dispatcher = dispatcher
        self._refused = False
        self._task: asyncio.Task[None] | None = None
        self._running: RequestResponseCycle | None = None
        self._fast_cycle: FastCycle | None = None
        # A request that will take the fast path once its body is here.
        self._fast_request: Request | None = None
        self._idle = False
        self._in_head = self._in_body = False
        self._waits_for_server = False
        self._body_bytes = 0
        # Read since the parser last finished a head or gave some body. It buffers them unseen.
        self._unparsed_bytes = 0
        # When the client must have sent more. Infinite while it owes us nothing.
        self._due_s = math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due_s = math.inf

    @property
    def is_idle(self) -> bool:
        """Between requests."""
        return self._idle and not self.transport.is_closing()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_head()
        self._arm_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._fast_request = self._fast_cycle = None
        if self._running is not None:
            self._running.disconnected = True  # uvicorn tells only the last of a pipeline.
        if self._timer is not None:
            self._timer.cancel()
        if not self.disconnected.done():
            self.disconnected.set_result(None)

    def data_received(self, data: bytes) -> None:
        if self._refused:
            return
        self._unparsed_bytes += len(data)
        try:
            self.parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            self._ignore_upgrade(data[upgrade.args[0] :])
        except HttpParserError:
            if data.startswith(HTTP2_PREFACE):
                self._refused = True
                self.transport.write(http2_refusal())
            self._refuse(MalformedHttpRequest("The request is not valid HTTP/1.1."))
        if self._unparsed_bytes or self._in_head:
            self._expect_head()
            if self._unparsed_bytes > HEAD_BYTES_MAX:
                self._refuse(_head_too_large())
            elif self.headers and len(self.headers) > HEADERS_MAX:
                self._refuse(_too_many_headers())
        if self._due_s < self._timer_due_s:
            self._arm_timer()

    def shutdown(self) -> None:
        if self._refused:
            self.transport.close()
        else:
            super().shutdown()
        if self.scheme == "https" and self.transport.is_closing():
            # TLS waits for the client's goodbye, which an idle one never sends.
            self.loop.call_later(_TLS_GOODBYE_S, self.transport.abort)

    def on_message_begin(self) -> None:
        """In place of uvicorn's, which makes a scope that the fast path has no need of."""
        self._in_head = True
        self.url = b""
        self.headers = []

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        if self._refused or self.parser.should_upgrade():
            return
        headers = dict(self.headers)
        length_bytes = int(headers.get(b"content-length", 0))
        if self._unparsed_bytes > HEAD_BYTES_MAX and self._head_bytes() > HEAD_BYTES_MAX:
            self._refuse(_head_too_large())
        elif len(self.headers) > HEADERS_MAX:
            self._refuse(_too_many_headers())
        elif length_bytes > BODY_BYTES_MAX and (error := self._size_error(length_bytes)):
            self._refuse(error)
        elif len(self.pipeline) >= PIPELINED_REQUESTS_MAX:
            self._drop()
        else:
            if self._is_free() and fits_fast_path(self, headers, length_bytes):
                self._begin_fast(headers)
            else:
                self.scope = self._new_scope()
                self.expect_100_continue = headers.get(b"expect", b"").lower() == b"100-continue"
                super().on_headers_complete()
            self._in_head = self._idle = False
            self._in_body = True
            self._body_bytes = self._unparsed_bytes = 0
            self._due_s = self.loop.time() + self._settings.body_timeout_s

    def on_body(self, body: bytes) -> None:
        if self._refused:
            return
        self._unparsed_bytes = 0
        self._body_bytes += len(body)
        fast = self._fast_request
        if fast is not None and len(body) == self._body_bytes:
            fast.body = body  # Nearly always the whole, so the deadline need not move.
            return
        if self._body_bytes > BODY_BYTES_MAX and (error := self._size_error(self._body_bytes)):
            self._refuse(error)
            return
        # Bytes earn time, so a trickle cannot hold the connection for ever.
        self._due_s = min(
            self._due_s + len(body) / BODY_BYTES_PER_SECOND_MIN,
            self.loop.time() + self._settings.body_timeout_s,
        )
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self._refused or not self._in_body:
            return
        self._in_body = False
        self._unparsed_bytes = 0
        self._due_s = math.inf
        request, cycle = self._fast_request, self._fast_cycle
        if request is not None and cycle is not None:
            self._fast_request = None
            if cycle.body:
                request.body += cycle.body
                cycle.body.clear()
            self._task = cycle.start(request)
        elif self.cycle.response_complete:
            self._rest()
        else:
            super().on_message_complete()

    def on_response_complete(self) -> None:
        """In place of uvicorn's, which makes a timer for every request."""
        if self.transport.is_closing():
            self._limit_closing()
            return
        if self.flow.read_paused:
            self.flow.resume_reading()
        if self.pipeline:
            self._start_asgi_task(*self.pipeline.pop())
        elif self._due_s == math.inf:
            self._rest()

    def _rest(self) -> None:
        self._idle = True
        self._due_s = self.loop.time() + self.timeout_keep_alive
        self._arm_timer()

    def _is_free(self) -> bool:
        """Whether every earlier request is answered, and the client keeps up with the replies."""
        return (self.cycle is None or self.cycle.response_complete) and not self.flow.write_paused

    def _begin_fast(self, headers: dict[bytes, bytes]) -> None:
        cycle = self._fast_cycle
        if cycle is None or cycle.is_spent:
            cycle = self._fast_cycle = FastCycle(self, self._new_scope(), self._dispatcher)
        cycle.begin(self.headers)
        self.cycle = self._running = cycle
        self._fast_request = Request(cycle.scope, b"", headers)

    def _new_scope(self) -> HTTPScope:
        """uvicorn fills in the method and path once it has let the request in."""
        return {  # type: ignore[typeddict-item]
            "type": "http",
            "asgi": {"version": self.asgi_version, "spec_version": "2.3"},
            "http_version": "1.1",
            "server": self.server,
            "client": self.client,
            "scheme": self.scheme or "http",
            "root_path": "",
            "headers": self.headers,
            "state": self.app_state.copy(),
        }

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: ASGI3Application) -> None:
        self._running = cycle
        work = self._run_when_read(cycle, app) if self.flow.write_paused else cycle.run_asgi(app)
        self._task = self.loop.create_task(work)
        self._task.add_done_callback(self.tasks.discard)
        self.tasks.add(self._task)

    async def _run_when_read(self, cycle: RequestResponseCycle, app: ASGI3Application) -> None:
        """A client that is behind with its replies gets no more messages to sit on."""
        await self.flow.drain()
        await cycle.run_asgi(app)

    def _limit_closing(self) -> None:
        """A transport stays open until the client has taken all that was written."""
        if not self.disconnected.done():
            self._due_s = self.loop.time() + self._settings.reply_timeout_s
            self._arm_timer()

    def _ignore_upgrade(self, rest: bytes) -> None:
        """Parse the request again without the offer, which makes httptools skip its body.

        Java's HttpClient offers HTTP/2 in this way by default.
        """
        method = self.parser.get_method()
        if method == b"CONNECT":
            self._drop()
            return
        version = self.parser.get_http_version().encode()
        lines = [b"%s %s HTTP/%s" % (method, self.url, version)]
        lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = HttpRequestParser(self)
        self._unparsed_bytes = 0
        self.data_received(b"\r\n".join([*lines, b"", rest]))

    def _size_error(self, body_bytes: int) -> AwsError | None:
        """For a body past the usual limit."""
        head = self._head()
        limit = STREAM_BODY_BYTES_MAX if self._dispatcher.streams(head) else BODY_BYTES_MAX
        try:
            if self._dispatcher.admits_zip(head):
                limit = ZIP_BODY_BYTES_MAX
        except AccessDenied as error:
            return error
        if body_bytes <= limit:
            return None
        return RequestEntityTooLarge(f"The request's body is longer than {limit} bytes.")

    def _head(self) -> Request:
        """The request so far."""
        scope = self._new_scope()
        scope["method"] = self.parser.get_method().decode("latin-1")
        scope["raw_path"], _, scope["query_string"] = self.url.partition(b"?")
        return Request(scope, b"")

    def _head_bytes(self) -> int:
        return len(self.url) + sum(len(name + b": \r\n" + value) for name, value in self.headers)

    def _expect_head(self) -> None:
        if self._idle or self._due_s == math.inf:
            self._idle = False
            self._due_s = self.loop.time() + self._settings.head_timeout_s

    def _arm_timer(self) -> None:
        """The timer is left alone when the deadline moves back, which it does on every request."""
        if self._due_s < self._timer_due_s:
            if self._timer is not None:
                self._timer.cancel()
            self._timer_due_s = self._due_s
            self._timer = self.loop.call_at(on_next_tick(self._due_s), self._check_deadline)

    def _check_deadline(self) -> None:
        self._timer_due_s = math.inf
        if self._due_s <= self.loop.time():
            if self.is_idle:
                self.transport.close()
                self._limit_closing()
                return
            if self.transport.is_closing() or not (
                self._waits_for_server or self._owes_earlier_reply()
            ):
                self._drop()
                return
            self._due_s = self.loop.time() + self._settings.body_timeout_s
        self._arm_timer()

    def _owes_earlier_reply(self) -> bool:
        """Whether a request before the one being read is still unanswered."""
        if self._in_body:
            return bool(self.pipeline)
        return self.cycle is not None and not self.cycle.response_complete

    def _drop(self) -> None:
        self._refused = True
        self.transport.abort()

    def _refuse(self, error: AwsError) -> None:
        if self._refused:
            return
        if self.headers is None or self.transport.is_closing() or self._owes_earlier_reply():
            self._drop()
            return
        self._refused = True
        if self._in_body:
            self.cycle.disconnected = True
            self.cycle.message_event.set()
        response = self._dispatcher.refusal(self._head(), error)
        response.extra_headers.append((b"connection", b"close"))
        self.transport.write(STATUS_LINE[response.status] + response.head() + response.body)
        # Closing with input unread would reset the connection and lose the reply. So what still
        # comes is thrown away, until the client hangs up or its time runs out.
        if self.transport.can_write_eof():
            self.transport.write_eof()
        self.flow.resume_reading()
        self._fast_request = None
        self.headers.clear()
        self.url = b""


def _too_many_headers() -> AwsError:
    return RequestHeaderSectionTooLarge(f"The request has more than {HEADERS_MAX} headers.")


def _head_too_large() -> AwsError:
    return RequestHeaderSectionTooLarge(
        f"The request's URL and headers are longer than {HEAD_BYTES_MAX} bytes."
    )
