"""Counts queues for charts and scrapes, without letting a large count hold up other requests."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import structs

from keepq.base.clock import Clock
from keepq.services.sqs.directory import Directory, QueueEntry, storage_of
from keepq.store.protocol import Store
from keepq.store.records import MessageCounts

_CHEAP_HIDDEN_MAX = 20_000
"""A count costs in proportion to the hidden messages. Up to this many, it is never reused."""
_REUSE_MS_PER_HIDDEN = 0.06
"""A minute for a million."""


class _Costly(NamedTuple):
    counts: MessageCounts
    counted_at_ms: float
    good_until_ms: float


class Depths:
    def __init__(self, store: Store, directory: Directory, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._costly: dict[int, _Costly] = {}
        directory.queues.watch(self._forget)

    async def count(self, queues: Iterable[QueueEntry]) -> dict[int, MessageCounts]:
        """By queue id. A queue that is deleted or changed meanwhile may be left out."""
        found: dict[int, MessageCounts] = {}
        due = []
        for queue in queues:
            if reused := self._reused(queue.id):
                found[queue.id] = reused
            else:
                due.append(queue)
        return found | await self._count_anew(due)

    async def _count_anew(self, queues: Sequence[QueueEntry]) -> dict[int, MessageCounts]:
        counted = await self._store.counts([storage_of(queue) for queue in queues])
        found = {each.id: counted[each.backlog_id] for each in queues if each.backlog_id in counted}
        now_ms = self._clock.steady_ms()
        for queue_id, counts in found.items():
            if (hidden := counts.in_flight + counts.delayed) > _CHEAP_HIDDEN_MAX:
                good_until_ms = now_ms + hidden * _REUSE_MS_PER_HIDDEN
                self._costly[queue_id] = _Costly(counts, now_ms, good_until_ms)
            else:
                self._costly.pop(queue_id, None)
        return found

    def _reused(self, queue_id: int) -> MessageCounts | None:
        costly = self._costly.get(queue_id)
        if costly is None or (now_ms := self._clock.steady_ms()) >= costly.good_until_ms:
            return None
        age_ms = (costly.counts.oldest_age_ms or 0) + int(now_ms - costly.counted_at_ms)
        return structs.replace(costly.counts, oldest_age_ms=age_ms)

    def _forget(self, before: QueueEntry | None, after: QueueEntry | None) -> None:
        if before is not None:
            self._costly.pop(before.id, None)
