"""The depths and rates of queues over time.

A queue is counted only after a change, or while it has hidden messages.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, NamedTuple

from msgspec import structs

from keepq.base.clock import Clock
from keepq.store.catalog import Collection, Entry
from keepq.store.protocol import Store
from keepq.store.records import MessageCounts, QueueStorage
from keepq.telemetry.counters import CounterTable, QueueCounters
from keepq.telemetry.time_series import FINE, Flows, Interval, Levels, Period

_RATES_SPAN_MS = 30_000
_COUNTS_PER_STEP_MAX = 250
_RECOUNTS_PER_STEP_MAX = 10
"""Of queues that are not known to have changed. This is all that idle queues cost."""
_SURVEY_EVERY_MS = 300_000
"""Finds what nobody told of, such as the last work of a node that died."""
_CHEAP_HIDDEN_MAX = 20_000
"""A count costs in proportion to the hidden messages. Up to this many, it is never reused."""
_REUSE_MS_PER_HIDDEN = 0.06
"""A minute for a million."""


class Rates(NamedTuple):
    sent_per_s: float = 0
    received_per_s: float = 0
    deleted_per_s: float = 0
    dead_lettered_per_s: float = 0


class QueuePoint(NamedTuple):
    """Stands for the interval that ends at `at_ms`."""

    at_ms: int
    ready: int
    in_flight: int
    delayed: int
    oldest_age_ms: int
    sent_per_s: float
    received_per_s: float
    deleted_per_s: float
    dead_lettered_per_s: float


class _CostlyCount(NamedTuple):
    counts: MessageCounts
    counted_at_ms: float
    good_until_ms: float


class QueueHistory:
    def __init__(self, store: Store, clock: Clock, period: Period) -> None:
        self._store = store
        self._clock = clock
        self._period = period
        self._levels = Levels(4)
        """Ready, in flight, delayed, and when the oldest message arrived."""
        self._flows = Flows(4)
        self._queues: dict[int, Entry[Any]] = {}
        self._costly: dict[int, _CostlyCount] = {}
        self._due: dict[int, None] = {}
        """The ids of the queues to count, the longest waiting first."""
        self._unsure: deque[int] = deque()
        """The ids that the latest survey has yet to count."""
        self._unsure_per_step = _COUNTS_PER_STEP_MAX
        self._surveyed_at_ms = -math.inf

    def follow(
        self,
        queues: Collection[Any],
        counters: CounterTable[QueueCounters],
        storage_of: Callable[[Entry[Any]], QueueStorage],
    ) -> None:
        """Call it once, before anything else."""
        self._counters = counters
        self._storage_of = storage_of
        queues.watch(self._queue_changed)

    def points(self, queue_id: int, span_ms: int, points_max: int = 120) -> list[QueuePoint]:
        """Oldest first."""
        levels, points = self._levels, []
        for interval in self._period.intervals(
            [levels, self._flows], queue_id, span_ms, points_max
        ):
            ready, in_flight, delayed, oldest_at_ms = map(int, levels.at_end_of(queue_id, interval))
            age_ms = max(0, interval.end_ms - oldest_at_ms) if oldest_at_ms else 0
            rates = self._rates(queue_id, interval)
            points.append(QueuePoint(interval.end_ms, ready, in_flight, delayed, age_ms, *rates))
        return points

    def rates(self, queue_id: int) -> Rates:
        """Over the last half minute."""
        flows = self._flows
        found = flows.has(queue_id) and self._period.intervals([flows], queue_id, _RATES_SPAN_MS, 1)
        return self._rates(queue_id, found[0]) if found else Rates()

    def sparkline(self, queue_id: int, points_max: int = 30) -> list[int]:
        """Messages in any state, over the last quarter of an hour. Empty if it never had any."""
        levels = self._levels
        if not levels.has(queue_id):
            return []
        return [
            int(sum(levels.at_end_of(queue_id, interval)[:3]))
            for interval in self._period.intervals([levels], queue_id, FINE.span_ms, points_max)
        ]

    async def count(self, queues: Iterable[Entry[Any]]) -> dict[int, MessageCounts]:
        """By queue id. One that is deleted or changed meanwhile may be left out.

        A costly count is reused for a while, so that it does not hold up other requests.
        """
        found: dict[int, MessageCounts] = {}
        due = []
        for queue in queues:
            if reused := self._reused_count(queue.id):
                found[queue.id] = reused
            else:
                due.append(queue)
        counted = await self._store.counts([self._storage_of(queue) for queue in due])
        now_ms = self._clock.steady_ms()
        for queue in due:
            if queue.storage_id not in counted:
                continue
            counts = found[queue.id] = counted[queue.storage_id]
            if (hidden := counts.in_flight + counts.delayed) > _CHEAP_HIDDEN_MAX:
                good_until_ms = now_ms + hidden * _REUSE_MS_PER_HIDDEN
                self._costly[queue.id] = _CostlyCount(counts, now_ms, good_until_ms)
            else:
                self._costly.pop(queue.id, None)
        return found

    def take_changes(self) -> dict[int, list[int]]:
        """This node's since the last call, in the order of `Rates`, where a depth has changed."""
        changes = {}
        for queue_id, before, now in self._counters.take_changes():
            growth = [a - b for a, b in zip(_totals(now), _totals(before), strict=True)]
            if any(growth):
                changes[queue_id] = growth[:-1]
        return changes

    def record(self, changes: dict[int, list[int]], at_ms: int) -> None:
        for queue_id, counts in changes.items():
            if queue_id in self._queues:
                self._flows.add(queue_id, at_ms, counts)
                self._due[queue_id] = None

    async def sample_depths(self, at_ms: int) -> None:
        await self._survey()
        chosen = [self._queues[each] for each in islice(self._due, _COUNTS_PER_STEP_MAX)]
        found = await self.count(chosen)
        now_ms = self._clock.now_ms()
        for queue in chosen:
            counts = found.get(queue.id)
            if counts is None or self._queues.get(queue.id) is not queue:
                continue
            # In whole seconds, so that a queue at rest keeps the same figures.
            age_ms = counts.oldest_age_ms
            oldest_at_ms = 0 if age_ms is None else round(now_ms - age_ms, -3)
            levels = [counts.ready, counts.in_flight, counts.delayed, oldest_at_ms]
            self._levels.set(queue.id, at_ms, levels)
            del self._due[queue.id]
            if counts.in_flight or counts.delayed:
                self._due[queue.id] = None  # They come back by time alone.

    async def _survey(self) -> None:
        """Makes a few queues due, in the room that those which have changed leave."""
        now_ms = self._clock.steady_ms()
        if not self._unsure and now_ms >= self._surveyed_at_ms + _SURVEY_EVERY_MS:
            in_use = await self._store.oldest_ages_ms()
            self._unsure.extend(
                queue.id
                for queue in self._queues.values()
                if queue.storage_id in in_use or self._levels.is_raised(queue.id)
            )
            self._surveyed_at_ms = now_ms
        room = max(_COUNTS_PER_STEP_MAX - len(self._due), _RECOUNTS_PER_STEP_MAX)
        for _ in range(min(len(self._unsure), self._unsure_per_step, room)):
            if (queue_id := self._unsure.popleft()) in self._queues:
                self._due[queue_id] = None
        if not self._unsure:
            # Only the first survey hurries, since the charts are empty without it.
            self._unsure_per_step = _RECOUNTS_PER_STEP_MAX

    def _rates(self, queue_id: int, interval: Interval) -> Rates:
        length_s = (interval.end_ms - max(interval.start_ms, self._period.since_ms)) / 1000
        return Rates(*(count / length_s for count in self._flows.within(queue_id, interval)))

    def _reused_count(self, queue_id: int) -> MessageCounts | None:
        costly = self._costly.get(queue_id)
        if costly is None or (now_ms := self._clock.steady_ms()) >= costly.good_until_ms:
            return None
        age_ms = (costly.counts.oldest_age_ms or 0) + int(now_ms - costly.counted_at_ms)
        return structs.replace(costly.counts, oldest_age_ms=age_ms)

    def _queue_changed(self, before: Entry[Any] | None, after: Entry[Any] | None) -> None:
        if before is not None:
            del self._queues[before.id]
            self._due.pop(before.id, None)
            self._costly.pop(before.id, None)
            if after is None or after.id != before.id:
                self._levels.forget(before.id)
                self._flows.forget(before.id)
        if after is not None:
            self._queues[after.id] = after
            if before is not None:
                self._due[after.id] = None  # It may have been purged.


def _totals(counters: QueueCounters) -> list[int]:
    others = counters.expired + counters.moved_in + counters.moved_out
    return [counters.sent, counters.received, counters.deleted, counters.dead_lettered, others]
