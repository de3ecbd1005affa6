"""Where long polls wait, in memory and without a transaction.

Polls on one backlog share a room. News of work wakes only as many sleepers as it takes to carry
that work. Whoever claims next reports when there will be more, which wakes the next sleeper or
sets the room's one timer. So no poll is woken just to look.
"""

import asyncio
from types import TracebackType

from keepq.base.clock import Clock, Timer
from keepq.store.catalog import Catalog
from keepq.store.records import QueueStorage


class _Room:
    def __init__(self, backlog: QueueStorage, clock: Clock) -> None:
        self.backlog = backlog
        self.watches = 0
        self.unanswered_wakes = 0
        self.sleepers: dict[asyncio.Future[bool], int] = {}
        """Oldest first, each with the number of messages that it can take."""
        self._clock = clock
        self._timer: Timer | None = None

    def wake(self, messages: float) -> None:
        while messages > 0 and self.sleepers:
            sleeper = next(iter(self.sleepers))
            capacity = self.sleepers.pop(sleeper)
            if not sleeper.done():
                sleeper.set_result(True)
                messages -= capacity
        if messages > 0:
            self.unanswered_wakes += 1

    def wake_in(self, delay_ms: int) -> None:
        if self._timer is None or self._clock.steady_ms() + delay_ms < self._timer.due_ms:
            self.stop_timer()
            self._timer = self._clock.call_later(delay_ms, self._ring)

    def stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _ring(self) -> None:
        self._timer = None
        self.wake(1)


class Waiters:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._rooms: dict[int, _Room] = {}

    def watch(self, backlog: QueueStorage) -> "Watch":
        """Enter this before claiming, so that news between the claim and the sleep is heard."""
        return Watch(self._rooms, backlog, self._clock)

    def are_waiting(self, backlog_id: int) -> bool:
        return backlog_id in self._rooms

    def wake(self, backlog_id: int, *, messages: int = 1, in_ms: int = 0) -> None:
        room = self._rooms.get(backlog_id)
        if room is None:
            return
        if in_ms > 0:
            room.wake_in(in_ms)
        else:
            room.wake(messages)

    def awaited_storages(self) -> list[QueueStorage]:
        return [room.backlog for room in self._rooms.values() if room.sleepers]

    def wake_all(self, backlog_id: int) -> None:
        if room := self._rooms.get(backlog_id):
            room.wake(float("inf"))

    def wake_everyone(self) -> None:
        for backlog_id in self._rooms:
            self.wake_all(backlog_id)


class Watch:
    """One poll's stay in a room: a claim, and then perhaps a sleep."""

    def __init__(self, rooms: dict[int, _Room], backlog: QueueStorage, clock: Clock) -> None:
        self._rooms = rooms
        self._backlog = backlog
        self._clock = clock

    def __enter__(self) -> "Watch":
        if self._backlog.id not in self._rooms:
            self._rooms[self._backlog.id] = _Room(self._backlog, self._clock)
        self._room = self._rooms[self._backlog.id]
        self._room.backlog = self._backlog  # Its settings may have changed.
        self._room.watches += 1
        self._wakes_seen = self._room.unanswered_wakes
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._room.watches -= 1
        if self._room.watches == 0:
            self._room.stop_timer()
            del self._rooms[self._backlog.id]
        elif error is not None:
            self._room.wake(1)  # This poll may have been woken for work that it did not take.

    async def sleep(
        self, capacity: int, timeout_ms: float, abandoned: asyncio.Future[None] | None
    ) -> bool:
        """True if woken, and then the caller must claim. False if time is up or it is abandoned."""
        if self._room.unanswered_wakes != self._wakes_seen:
            return True
        woken: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._room.sleepers[woken] = capacity
        try:
            return await self._clock.answer(woken, timeout_ms, abandoned)
        finally:
            self._room.sleepers.pop(woken, None)


class News:
    def __init__(self, catalog: Catalog, waiters: Waiters) -> None:
        self._catalog = catalog
        self._waiters = waiters

    def awaited_storages(self) -> list[QueueStorage]:
        return self._waiters.awaited_storages()

    def storage_due(self, backlog_id: int) -> None:
        self._waiters.wake(backlog_id)

    async def catalog_changed(self) -> None:
        await self._catalog.refresh()
