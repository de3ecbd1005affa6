"""Discards expired messages, and removes purged, deleted and long-discarded ones, in slices.

No answer of AWS's API depends on this work, because the store already treats such messages as gone.
"""

import asyncio
from collections.abc import Callable, Iterable

from keepq.base.address import Address
from keepq.base.tasks import yield_to_requests
from keepq.resources.core import Core
from keepq.services.sqs.directory import Directory, QueueEntry, storage_of
from keepq.services.sqs.writer import Writer
from keepq.store.catalog import retried
from keepq.store.records import QueueStorage

_PAUSE_SHORTEST_MS = 1_000
_PAUSE_LONGEST_MS = 30_000
_QUEUES_PER_PAUSE = 1_000
"""A look reads every queue that has messages. Beyond this many, the pauses grow in step,
but never past a queue's retention, so that each message is seen by the time it expires."""
_BUSY_ROUND_MS = 1_000
"""How long one kind of work goes on before the other may run."""


class Janitor:
    def __init__(self, core: Core, directory: Directory, writer: Writer) -> None:
        self.catalog = core.catalog
        self._store = core.store
        self._clock = core.clock
        self._directory = directory
        self._writer = writer
        self._called = asyncio.Event()
        self._pause_ms = 0
        self._shortened: set[Address] = set()
        """Queues whose messages may expire before the next look."""
        directory.collection.watch(self._call_if_needed)
        self._other_storages: list[Callable[[], Iterable[QueueStorage]]] = []

    def also_expire(self, storages: Callable[[], Iterable[QueueStorage]]) -> None:
        """Also look after messages that belong to no queue."""
        self._other_storages.append(storages)

    def call(self) -> None:
        """There is something to sweep."""
        self._called.set()

    async def expire_all(self, queue: QueueEntry) -> None:
        while await self._expire_queue(queue):
            pass

    @retried
    async def run(self) -> None:
        expiry_due_ms = self._clock.steady_ms()
        while True:
            # Only when due, because this looks at every queue, and a mere purge also wakes us.
            now_ms = self._clock.steady_ms()
            if now_ms >= expiry_due_ms:
                self._shortened.clear()
                expiry_due_ms = now_ms + await self._expire()
            while self._shortened:
                if queue := self._directory.collection.get(self._shortened.pop()):
                    expiry_due_ms = min(expiry_due_ms, now_ms + await self._expire_sooner(queue))
            if not await self.sweep():
                left_ms = expiry_due_ms - self._clock.steady_ms()
                await self._clock.wait(self._called, min(left_ms, _PAUSE_LONGEST_MS))

    async def _expire(self) -> int:
        """Returns the time until the next look, which is 0 if expired messages are still there."""
        ages_ms = await self._store.oldest_ages_ms()
        stretch = max(1, len(ages_ms) / _QUEUES_PER_PAUSE)
        retentions_ms = [
            each.value.settings.retention_s * 1000 for each in self._directory.collection
        ]
        pause_ms = self._pause_ms = min([int(_PAUSE_LONGEST_MS * stretch), *retentions_ms])
        for queue in [queue for queue in self._directory.collection if queue.storage_id in ages_ms]:
            storage = storage_of(queue)
            left_ms = storage.retention_ms - ages_ms[storage.id]
            if left_ms <= 0:
                left_ms = 0 if await self._expire_queue(queue) else _PAUSE_SHORTEST_MS
            pause_ms = min(pause_ms, left_ms)
        for storage in [each for listing in self._other_storages for each in listing()]:
            if ages_ms.get(storage.id, 0) >= storage.retention_ms:
                await self._store.expire(storage)
                await yield_to_requests()
                pause_ms = 0
        shortest_ms = min(int(_PAUSE_SHORTEST_MS * stretch), self._pause_ms)
        return max(pause_ms, shortest_ms) if pause_ms else 0

    async def _expire_sooner(self, queue: QueueEntry) -> int:
        """Like `_expire`, but it looks at no other queue."""
        if await self._expire_queue(queue):
            return 0
        storage = storage_of(queue)
        oldest_age_ms = (await self._store.count(storage)).oldest_age_ms or 0
        return max(storage.retention_ms - oldest_age_ms, _PAUSE_SHORTEST_MS)

    async def _expire_queue(self, queue: QueueEntry) -> bool:
        """True if the round ended before the work did."""
        until_ms = self._clock.steady_ms() + _BUSY_ROUND_MS
        while await self._writer.expire(queue):
            await yield_to_requests()
            if self._clock.steady_ms() >= until_ms:
                return True
        return False

    async def sweep(self) -> bool:
        """True if the round ended before the work did."""
        until_ms = self._clock.steady_ms() + _BUSY_ROUND_MS
        while await self._store.sweep():
            await yield_to_requests()
            if self._clock.steady_ms() >= until_ms:
                return True
        return False

    def _call_if_needed(self, before: QueueEntry | None, after: QueueEntry | None) -> None:
        if after is not None:
            allowed_for_ms = before.value.settings.retention_s * 1000 if before else self._pause_ms
            if after.value.settings.retention_s * 1000 < allowed_for_ms:
                self._shortened.add(after.address)
        is_abandoned = before and (after is None or after.storage_id != before.storage_id)
        if self._shortened or is_abandoned:
            self._called.set()
