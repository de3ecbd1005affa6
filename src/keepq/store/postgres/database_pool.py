"""The connections to one primary. When it grants no more, calls take turns on those there are."""

import asyncio
import logging
import time
from collections import deque
from contextlib import suppress

from keepq.base.clock import Clock
from keepq.base.log_throttle import LogThrottle
from keepq.store.postgres.address import DatabaseAddress, Host
from keepq.store.postgres.database_connections import Connection, Unusable, connect

_CONNECTIONS_MAX = 9
_CONNECT_TIMEOUT_S = 5
_ASK_AGAIN_AFTER_S = 1
_CLOSE_TIMEOUT_S = 1

logger = logging.getLogger(__name__)


class Pool:
    def __init__(self, address: DatabaseAddress, host: Host, first: Connection) -> None:
        self.host = host
        self._address = address
        self._idle = [first]
        self._busy: set[Connection] = set()
        self._waiting: deque[asyncio.Future[Connection]] = deque()
        self._growing: asyncio.Task[None] | None = None
        self._closing: set[asyncio.Task[None]] = set()
        self._refused_at_s = -float("inf")
        self._log_throttle = LogThrottle(Clock())

    @property
    def was_just_refused(self) -> bool:
        return time.monotonic() < self._refused_at_s + _ASK_AGAIN_AFTER_S

    async def take(self, *, urgent: bool = False) -> Connection:
        """The first to be free or made. Raises `Unusable` if there is none to wait for."""
        while self._idle:
            connection = self._idle.pop()
            if not connection.is_closed():
                self._busy.add(connection)
                return connection
        turn: asyncio.Future[Connection] = asyncio.get_running_loop().create_future()
        self._waiting.insert(0 if urgent else len(self._waiting), turn)
        self._grow()
        try:
            return await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and turn.exception() is None:
                self.give(turn.result())
            raise

    def give(self, connection: Connection) -> None:
        """One that was taken, or a new one."""
        if connection.is_closed():
            self.discard(connection)
        elif self._has_waiters():
            self._busy.add(connection)
            self._waiting.popleft().set_result(connection)
        else:
            self._busy.discard(connection)
            self._idle.append(connection)

    def discard(self, connection: Connection) -> None:
        self._busy.discard(connection)
        task = asyncio.create_task(_close(connection))
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
        self._grow()

    def drop(self) -> None:
        """End every connection, and so every call that has one or waits for one."""
        if self._growing is not None:
            self._growing.cancel()
            self._growing = None
        self._fail_waiters("the connections were dropped.")
        for connection in (*self._idle, *self._busy):
            connection.terminate()
        self._idle.clear()
        self._busy.clear()

    async def close(self) -> None:
        growing = [] if self._growing is None else [self._growing]
        idle, self._idle = self._idle, []
        self.drop()
        await asyncio.gather(*map(_close, idle), *self._closing, *growing, return_exceptions=True)

    def _has_waiters(self) -> bool:
        while self._waiting and self._waiting[0].done():
            self._waiting.popleft()
        return bool(self._waiting)

    def _fail_waiters(self, cause: str) -> None:
        while self._has_waiters():
            self._waiting.popleft().set_exception(Unusable(cause))

    def _grow(self) -> None:
        if self._has_waiters() and (self._growing is None or self._growing.done()):
            self._growing = asyncio.create_task(self._connect_while_needed())

    async def _connect_while_needed(self) -> None:
        while self._has_waiters() and len(self._busy) < _CONNECTIONS_MAX:
            if self._busy and self.was_just_refused:
                await asyncio.sleep(_ASK_AGAIN_AFTER_S / 10)
                continue
            try:
                self.give(await connect(self._address, self.host, _CONNECT_TIMEOUT_S))
            except Unusable as refusal:
                self._refused_at_s = time.monotonic()
                if held := len(self._busy) + len(self._idle):
                    self._warn(held, refusal)
                else:
                    self._fail_waiters(str(refusal))

    def _warn(self, held: int, refusal: Unusable) -> None:
        if self._log_throttle.take("refused"):
            logger.warning(
                "no further connection to the database, so calls share the %d that this node"
                " has. %s",
                held,
                refusal,
            )


async def _close(connection: Connection) -> None:
    """Closing waits for a cancel request to get out, which frees a session that is stuck."""
    with suppress(Exception):
        async with asyncio.timeout(_CLOSE_TIMEOUT_S):
            await connection.close()
