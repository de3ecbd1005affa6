"""A connection that draws on the server's budgets for what it reads and has yet to write."""

import asyncio
from itertools import chain
from typing import Any

from uvicorn import Config
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import RequestResponseCycle
from uvicorn.server import ServerState

from keepq.base.errors import ServiceUnavailable
from keepq.http.budgets import STREAM_BYTES, UNCOUNTED_BYTES, BodyAdmission, Budgets
from keepq.http.connection import BODY_BYTES_MAX, ZIP_BODY_BYTES_MAX, Connection
from keepq.http.dispatch import Dispatcher
from keepq.http.settings import HttpSettings

SMALL_BODY_BYTES = 64 * 1024
"""So much of any body is read without waiting for admission."""
_BYTES_PER_CHECK_MIN = 64 * 1024
_SLOW_CHECKS_MAX = 3
# Roughly what Python's objects add to the bytes that were sent.
_HEADER_OVERHEAD_BYTES = 128
_PIPELINED_OVERHEAD_BYTES = 4096


class _Flow(FlowControl):
    """uvicorn resumes reading whenever the app asks for more, which `held` overrules."""

    held = False

    def resume_reading(self) -> None:
        if self.read_paused and not self.held:
            super().resume_reading()


class BudgetedConnection(Connection):
    """The app also finds `receive_limiter`, `hold_reply` and `is_closing` in its scope's state."""

    flow: _Flow

    def __init__(
        self,
        config: Config,
        server_state: ServerState,
        settings: HttpSettings,
        dispatcher: Dispatcher,
        budgets: Budgets,
        for_handlers: bool,
    ) -> None:
        super().__init__(config, server_state, settings, dispatcher, for_handlers)
        self.app_state.update(receive_limiter=budgets.receive_limiter, hold_reply=self._hold_reply)
        self._budgets = budgets
        self._admission: BodyAdmission | None = None
        self._admitted: RequestResponseCycle | None = None
        self._joined_s = 0.0
        self._checked_body_bytes = self._slow_sending_checks = 0
        self._holds_input = False
        self._reply_bytes = self._slow_reading_checks = 0
        self._last_read_s = 0.0

    @property
    def is_being_served(self) -> bool:
        """Whether the client has sent one whole request, and only waits."""
        return self._owes_earlier_reply() and not (self.pipeline or self._unparsed_bytes)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _Flow(transport)
        self.app_state["is_closing"] = transport.is_closing
        transport.set_write_buffer_limits(UNCOUNTED_BYTES)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._budgets.hold_input(self, 0)
        self._budgets.hold_reply(self, 0)
        self.pipeline.clear()
        if self.cycle is not None:
            self._forget(self.cycle)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._in_body:
            self._ask_for_room()
        if (
            self._in_body
            or self._holds_input
            or self.pipeline
            or len(data) + self._unparsed_bytes > UNCOUNTED_BYTES
        ):
            self._count_input()

    def on_response_complete(self) -> None:
        finished = self._running
        super().on_response_complete()
        if self._holds_input and finished is not None:
            self._forget(finished)
            self._count_input()
        if self._in_body:
            self._ask_for_room()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._count_reply()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._count_reply()

    def body_admitted(self) -> None:
        self._admitted = self.cycle
        self._checked_body_bytes, self._slow_sending_checks = self._body_bytes, 0
        self._read_on()
        self._count_input()

    def check_sending(self, *, others_wait: bool) -> None:
        if self._admitted is None:
            if (
                self._admission
                and self.loop.time() - self._joined_s > self._settings.room_timeout_s
            ):
                self.shed()
        elif self._admitted.more_body:
            slow = self._body_bytes - self._checked_body_bytes < _BYTES_PER_CHECK_MIN
            self._checked_body_bytes = self._body_bytes
            self._slow_sending_checks = self._slow_sending_checks + 1 if slow else 0
            if others_wait and self._slow_sending_checks >= _SLOW_CHECKS_MAX:
                self.shed()

    def check_reading(self, *, others_wait: bool) -> None:
        self._slow_reading_checks += 1
        overdue = self.loop.time() - self._last_read_s > self._settings.reply_timeout_s
        if overdue or (others_wait and self._slow_reading_checks > _SLOW_CHECKS_MAX):
            self._drop()

    def shed(self) -> None:
        if self._in_body and not (self.cycle.response_started or self.flow.write_paused):
            self._read_on()
            self._refuse(ServiceUnavailable("The server is busy with other requests. Try again."))
            self._forget(self.cycle)
        else:
            self._drop()

    def _ask_for_room(self) -> None:
        cycle = self.cycle
        if self._body_bytes <= SMALL_BODY_BYTES or cycle is self._admitted:
            return
        if self._refused or cycle.response_complete:
            return  # The rest is thrown away.
        self.flow.held = self._waits_for_server = True
        self.flow.pause_reading()
        if self.pipeline or self._admission is not None or self._task is None:
            return  # It asks again when the request before it has ended.
        head = self._head()
        kind = self._dispatcher.body_kind(head)
        longest_bytes = ZIP_BODY_BYTES_MAX if kind == "zip" else BODY_BYTES_MAX
        self._joined_s = self.loop.time()
        self._admission = self._budgets.admission(kind)
        # The handler keeps the body even if the client leaves.
        self._task.add_done_callback(self._leave_admission)
        size_bytes = int(head.headers.get(b"content-length", longest_bytes))
        self._admission.join(self, STREAM_BYTES if kind == "stream" else size_bytes)

    def _leave_admission(self, _: object) -> None:
        admission, self._admission, self._admitted = self._admission, None, None
        if admission is not None:
            admission.leave(self)
        self._read_on()
        if self._in_body and not self.transport.is_closing():
            self._ask_for_room()

    def _read_on(self) -> None:
        if self.flow.held and not self.transport.is_closing():
            self.flow.held = self._waits_for_server = False
            if self._in_body:
                self._due_s = self.loop.time() + self._settings.body_timeout_s
                self._arm_timer()
            self.flow.resume_reading()

    def _count_input(self) -> None:
        size_bytes = 0
        if not (self._refused or self.disconnected.done()):
            size_bytes = self._unparsed_bytes + sum(
                _PIPELINED_OVERHEAD_BYTES + _head_bytes(cycle.scope) + len(cycle.body)
                for cycle, _ in self.pipeline
            )
            running = self._running
            if running is not None and not running.response_complete:
                size_bytes += _head_bytes(running.scope)
                if running is not self._admitted:
                    size_bytes += self._body_bytes if running is self.cycle else SMALL_BODY_BYTES
        held_before, self._holds_input = self._holds_input, size_bytes > UNCOUNTED_BYTES
        if held_before or self._holds_input:
            self._budgets.hold_input(self, size_bytes if self._holds_input else 0)

    def _forget(self, cycle: RequestResponseCycle) -> None:
        """uvicorn would keep a request for as long as its connection is idle."""
        cycle.body = bytearray()
        is_last = cycle.scope["headers"] is self.headers and not self._in_body
        if cycle.response_complete and is_last:
            self.url = b""
            self.headers.clear()
            if cycle is not self._fast_cycle:
                cycle.scope.update({"path": "", "raw_path": b"", "query_string": b""})

    def _hold_reply(self, size_bytes: int) -> None:
        """What the app holds while it writes in slices."""
        self._reply_bytes = size_bytes
        self._count_reply()

    def _count_reply(self) -> None:
        if self.disconnected.done():
            return
        self._last_read_s, self._slow_reading_checks = self.loop.time(), 0
        buffered_bytes = self.transport.get_write_buffer_size() if self.flow.write_paused else 0
        self._budgets.hold_reply(self, self._reply_bytes + buffered_bytes)


def _head_bytes(scope: Any) -> int:
    headers = scope["headers"]
    fields = _HEADER_OVERHEAD_BYTES * len(headers) + sum(map(len, chain.from_iterable(headers)))
    return fields + len(scope["raw_path"]) + len(scope["query_string"])
