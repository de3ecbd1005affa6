"""A connection that draws on the server's budgets for what it reads and has yet to write."""

import asyncio
from itertools import chain

from keepq.base.errors import ServiceUnavailable
from keepq.http.budgets import STREAM_BYTES, UNCOUNTED_BYTES, BodyAdmission, Budgets
from keepq.http.connection import BODY_BYTES_MAX, ZIP_BODY_BYTES_MAX, Connection, Shared
from keepq.http.exchange import Exchange

SMALL_BODY_BYTES = 64 * 1024
"""So much of any body is read without waiting for admission."""
_BYTES_PER_CHECK_MIN = 64 * 1024
_SLOW_CHECKS_MAX = 3
# Roughly what Python's objects add to the bytes that were sent.
_HEADER_OVERHEAD_BYTES = 128
_PIPELINED_OVERHEAD_BYTES = 4096


class BudgetedConnection(Connection):
    def __init__(self, shared: Shared, budgets: Budgets, for_handlers: bool) -> None:
        state = {"for_handlers": for_handlers, "receive_limiter": budgets.receive_limiter}
        super().__init__(shared, state)
        self._budgets = budgets
        self._admission: BodyAdmission | None = None
        self._admitted: Exchange | None = None
        self._joined_s = 0.0
        self._checked_body_bytes = self._slow_sending_checks = 0
        self._holds_input = False
        self._reply_bytes = self._slow_reading_checks = 0
        self._last_read_s = 0.0

    @property
    def is_being_served(self) -> bool:
        """Whether the client has sent one whole request, and only waits."""
        return self._owes_earlier_reply() and not (self._pipeline or self._parser.unparsed_bytes)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.transport.set_write_buffer_limits(UNCOUNTED_BYTES)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._budgets.hold_input(self, 0)
        self._budgets.hold_reply(self, 0)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._reading is not None:
            self._ask_for_room()
        if (
            self._reading is not None
            or self._holds_input
            or self._pipeline
            or len(data) + self._parser.unparsed_bytes > UNCOUNTED_BYTES
        ):
            self._count_input()

    def on_replied(self, exchange: Exchange) -> None:
        super().on_replied(exchange)
        if self._holds_input:
            self._count_input()
        if self._reading is not None:
            self._ask_for_room()

    def hold_reply(self, size_bytes: int) -> None:
        self._reply_bytes = size_bytes if size_bytes > UNCOUNTED_BYTES else 0
        self._count_reply()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._count_reply()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._count_reply()

    def body_admitted(self) -> None:
        self._admitted = self._running
        self._checked_body_bytes = self._running.body_bytes if self._running else 0
        self._slow_sending_checks = 0
        self._read_on()
        self._count_input()

    def check_sending(self, *, others_wait: bool) -> None:
        if self._admitted is None:
            if (
                self._admission
                and self._loop.time() - self._joined_s > self._settings.room_timeout_s
            ):
                self.shed()
        elif self._admitted.more_body:
            slow = self._admitted.body_bytes - self._checked_body_bytes < _BYTES_PER_CHECK_MIN
            self._checked_body_bytes = self._admitted.body_bytes
            self._slow_sending_checks = self._slow_sending_checks + 1 if slow else 0
            if others_wait and self._slow_sending_checks >= _SLOW_CHECKS_MAX:
                self.shed()

    def check_reading(self, *, others_wait: bool) -> None:
        self._slow_reading_checks += 1
        overdue = self._loop.time() - self._last_read_s > self._settings.reply_timeout_s
        if overdue or (others_wait and self._slow_reading_checks > _SLOW_CHECKS_MAX):
            self._drop()

    def shed(self) -> None:
        if self._reading and not (self._reading.reply_started or self.flow.write_paused):
            self._read_on()
            self._refuse(ServiceUnavailable("The server is busy with other requests. Try again."))
        else:
            self._drop()

    def _ask_for_room(self) -> None:
        exchange = self._reading
        if exchange is None or exchange.body_bytes <= SMALL_BODY_BYTES:
            return
        if exchange is self._admitted or self._refused or exchange.reply_ended:
            return  # It has room, or the rest is thrown away.
        self.flow.held = True
        self.flow.pause_reading()
        if self._admission is not None or exchange.task is None:
            return  # It asks again when the request before it has ended.
        head = exchange.request
        kind = self._shared.dispatcher.body_kind(head)
        longest_bytes = ZIP_BODY_BYTES_MAX if kind == "zip" else BODY_BYTES_MAX
        self._joined_s = self._loop.time()
        self._admission = self._budgets.admission(kind)
        # The handler keeps the body even if the client leaves.
        exchange.task.add_done_callback(self._leave_admission)
        size_bytes = int(head.headers.get(b"content-length", longest_bytes))
        self._admission.join(self, STREAM_BYTES if kind == "stream" else size_bytes)

    def _leave_admission(self, _: object) -> None:
        admission, self._admission, self._admitted = self._admission, None, None
        if admission is not None:
            admission.leave(self)
        self._read_on()
        if not self.transport.is_closing():
            self._ask_for_room()

    def _read_on(self) -> None:
        if self.flow.held and not self.transport.is_closing():
            self.flow.held = False
            if self._reading is not None:
                self._due_s = self._loop.time() + self._settings.body_timeout_s
                self._arm_timer()
            self.flow.resume_reading()

    def _count_input(self) -> None:
        size_bytes = 0
        if not (self._refused or self.disconnected.done()):
            size_bytes = self._parser.unparsed_bytes + sum(
                _PIPELINED_OVERHEAD_BYTES + _head_bytes(each) + len(each.unread)
                for each in self._pipeline
            )
            if running := self._running:
                size_bytes += _head_bytes(running)
                if running is not self._admitted:
                    size_bytes += running.body_bytes
        held_before, self._holds_input = self._holds_input, size_bytes > UNCOUNTED_BYTES
        if held_before or self._holds_input:
            self._budgets.hold_input(self, size_bytes if self._holds_input else 0)

    def _count_reply(self) -> None:
        if self.disconnected.done():
            return
        self._last_read_s, self._slow_reading_checks = self._loop.time(), 0
        buffered_bytes = self.transport.get_write_buffer_size() if self.flow.write_paused else 0
        self._budgets.hold_reply(self, self._reply_bytes + buffered_bytes)


def _head_bytes(exchange: Exchange) -> int:
    scope = exchange.request.scope
    headers = scope["headers"]
    fields = _HEADER_OVERHEAD_BYTES * len(headers) + sum(map(len, chain.from_iterable(headers)))
    return fields + len(scope["raw_path"]) + len(scope["query_string"])
