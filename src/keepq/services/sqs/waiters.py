"""Where long polls wait, in memory and without a transaction.

Polls on one queue share a wait list. New messages wake only as many sleepers as it takes to receive
them. Whoever claims next reports when there will be more, which wakes the next sleeper or sets
the list's one timer. So no poll is woken just to look.
"""

import asyncio
from types import TracebackType

from keepq.base.clock import Clock, Timer
from keepq.resources.core import Core
from keepq.store.records import QueueStorage


class _WaitList:
    def __init__(self, storage: QueueStorage, clock: Clock) -> None:
        self.storage = storage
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
    """It is also the store's `Listener`, and so hears of what other nodes do."""

    def __init__(self, core: Core) -> None:
        self._clock = core.clock
        self._catalog = core.catalog
        self._lists: dict[int, _WaitList] = {}

    def watch(self, storage: QueueStorage) -> "Watch":
        """Enter this before claiming, so that no wake between the claim and the sleep is missed."""
        return Watch(self._lists, storage, self._clock)

    def are_waiting(self, storage_id: int) -> bool:
        return storage_id in self._lists

    def wake(self, storage_id: int, *, messages: int = 1, in_ms: int = 0) -> None:
        waiting = self._lists.get(storage_id)
        if waiting is None:
            return
        if in_ms > 0:
            waiting.wake_in(in_ms)
        else:
            waiting.wake(messages)

    def storage_due(self, storage_id: int) -> None:
        self.wake(storage_id)

    async def catalog_changed(self) -> None:
        await self._catalog.refresh()

    def awaited_storages(self) -> list[QueueStorage]:
        return [waiting.storage for waiting in self._lists.values() if waiting.sleepers]

    def wake_all(self, storage_id: int) -> None:
        if waiting := self._lists.get(storage_id):
            waiting.wake(float("inf"))

    def wake_everyone(self) -> None:
        for storage_id in self._lists:
            self.wake_all(storage_id)


class Watch:
    """One poll's stay on a wait list: a claim, and then perhaps a sleep."""

    def __init__(self, lists: dict[int, _WaitList], storage: QueueStorage, clock: Clock) -> None:
        self._lists = lists
        self._backlog = storage
        self._clock = clock

    def __enter__(self) -> "Watch":
        if self._backlog.id not in self._lists:
            self._lists[self._backlog.id] = _WaitList(self._backlog, self._clock)
        self._list = self._lists[self._backlog.id]
        self._list.storage = self._backlog  # Its settings may have changed.
        self._list.watches += 1
        self._wakes_seen = self._list.unanswered_wakes
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._list.watches -= 1
        if self._list.watches == 0:
            self._list.stop_timer()
            del self._lists[self._backlog.id]
        elif error is not None:
            self._list.wake(1)  # This poll may have been woken for work that it did not take.

    async def sleep(
        self, capacity: int, timeout_ms: float, abandoned: asyncio.Future[None] | None
    ) -> bool:
        """True if woken, and then the caller must claim. False if time is up or it is abandoned."""
        if self._list.unanswered_wakes != self._wakes_seen:
            return True
        woken: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._list.sleepers[woken] = capacity
        try:
            return await self._clock.answer(woken, timeout_ms, abandoned)
        finally:
            self._list.sleepers.pop(woken, None)
