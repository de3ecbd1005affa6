"""The activity and depths of queues over time.

A queue is counted only after a change, or while it has hidden messages. Its depth is stored only
when it differs, and holds until the next one. So a queue at rest has figures and costs no writes.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec import Struct, structs

from keepq.base.address import Address
from keepq.base.clock import Clock
from keepq.encryption.items import Items
from keepq.encryption.master_key import Unreadable
from keepq.store.catalog import Collection, Entry
from keepq.store.protocol import Store
from keepq.store.records import MessageCounts, QueueStorage
from keepq.telemetry.counters import CounterTable, QueueCounters, figures_between
from keepq.telemetry.summaries import Summary
from keepq.telemetry.time_series import KEPT_MS, MINUTE_MS, Activities, Rows, Subject, floor_ms

SQS = "AWS/SQS"

# The figures of a depth, by the names that they are stored under.
_COUNTS = {
    "ready": attrgetter("ready"),
    "in_flight": attrgetter("in_flight"),
    "delayed": attrgetter("delayed"),
    "groups_in_flight": attrgetter("groups_in_flight"),
    "noisy_groups": attrgetter("noisy_groups"),
    "quiet_ready": attrgetter("in_quiet_groups.ready"),
    "quiet_in_flight": attrgetter("in_quiet_groups.in_flight"),
    "quiet_delayed": attrgetter("in_quiet_groups.delayed"),
}
_AGES_MS = {
    "oldest_age_s": attrgetter("oldest_age_ms"),
    "quiet_oldest_age_s": attrgetter("in_quiet_groups.oldest_age_ms"),
}

_COUNTS_PER_STEP_MAX = 250
_RECOUNTS_PER_STEP_MAX = 10
"""Of queues that are not known to have changed. This is all that idle queues cost."""
_SURVEY_EVERY_MS = 300_000
"""Finds what nobody told of, such as the last work of a node that died."""
_CHEAP_HIDDEN_MAX = 20_000
"""A count costs in proportion to the hidden messages. Up to this many, it is never reused."""
_REUSE_MS_PER_HIDDEN = 0.06
"""A minute for a million."""
_AGE_JITTER_MS = 2_000
"""Two counts of a queue at rest differ by the time that they took."""


def queue_subject(queue: Address) -> Subject:
    return Subject(queue.account, queue.region, SQS, (("QueueName", queue.name),))


class Depth(Struct):
    """A queue's last count in a step. The names of its fields are stored."""

    queue_id: int = 0
    counts: dict[str, int] = {}
    """Those that are above zero, by the name of their figure."""
    arrivals_ms: dict[str, int] = {}
    """For each age, when its message came."""
    counted_at_ns: int = 0
    """In the real time, which orders the counts of several nodes."""

    def is_like(self, other: "Depth") -> bool:
        return self.counts == other.counts and all(
            abs(self.arrivals_ms.get(name, 0) - other.arrivals_ms.get(name, 0)) < _AGE_JITTER_MS
            for name in self.arrivals_ms | other.arrivals_ms
        )

    def figures(self, at_ms: int) -> dict[str, int]:
        ages_s = {name: max(0, at_ms - ms) // 1000 for name, ms in self.arrivals_ms.items()}
        return self.counts | ages_s


class _CostlyCount(NamedTuple):
    counts: MessageCounts
    counted_at_ms: float
    good_until_ms: float


class QueueHistory:
    def __init__(self, store: Store, items: Items, clock: Clock, activities: Activities) -> None:
        self._store = store
        self._clock = clock
        self._activities = activities
        # The oldest minute's depth may have been stored a whole retention before it.
        self.depths = Rows(items, clock, "depth", Depth, 2 * KEPT_MS)
        self._queues: dict[int, Entry[Any]] = {}
        self._costly: dict[int, _CostlyCount] = {}
        self._due: dict[int, Depth | None] = {}
        """The ids of the queues to count, the longest waiting first, with any depth last seen."""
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

    async def levels(
        self,
        subject: Subject,
        queue: Entry[Any] | None,
        start_ms: int,
        end_ms: int,
        step_ms: int = MINUTE_MS,
    ) -> dict[int, dict[str, int]]:
        """The figures at the end of each step, or now, by its start. Those left out are zero.

        `queue` is the one that has the name now. An earlier one's figures end with its last change.
        """
        now_ms = self._clock.now_ms()
        start_ms, end_ms = (
            max(start_ms, floor_ms(now_ms - KEPT_MS, step_ms)),
            min(end_ms, now_ms + 1),
        )
        depth = _latest(await self.depths.last_before(subject, step_ms, start_ms))
        rows = await self.depths.read(subject, step_ms, start_ms, end_ms)
        changes = dict(sorted(rows, key=lambda row: row[1].counted_at_ns))
        last_changed_ms = {each.queue_id: at_ms for at_ms, each in rows}
        present_ms = floor_ms(now_ms, step_ms)
        if queue and start_ms <= present_ms < end_ms:
            for counts in (await self.count([queue])).values():
                changes[present_ms] = self._depth_of(queue, counts)
        levels = {}
        for at_ms in range(start_ms, end_ms, step_ms):
            depth = changes.get(at_ms, depth)
            if queue and at_ms + step_ms > queue.value.created_at_ms:
                depth = depth if depth and depth.queue_id == queue.id else Depth(queue.id)
            elif depth is None or at_ms > last_changed_ms.get(depth.queue_id, -1):
                continue
            levels[at_ms] = depth.figures(min(at_ms + step_ms, now_ms))
        return levels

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

    def collect(self, at_ms: int) -> None:
        """Add what this node has done since the last call to the minute of `at_ms`."""
        for queue_id, before, now in self._counters.take_changes():
            figures = figures_between(before, now)
            if sent := now.sent - before.sent:
                sizes = now.smallest_sent_bytes, now.largest_sent_bytes
                figures["sent_bytes"] = Summary(sent, now.sent_bytes - before.sent_bytes, *sizes)
                now.smallest_sent_bytes, now.largest_sent_bytes = math.inf, 0.0
            if figures:
                self._activities.add(queue_subject(self._queues[queue_id].address), at_ms, figures)
            if figures.keys() - {"empty_receives"}:
                self._due[queue_id] = None

    def has_work(self) -> bool:
        return bool(self._due or self._unsure or (self._queues and self._is_survey_due()))

    def recount_all(self) -> None:
        self._due = dict.fromkeys(self._queues)

    async def sample_depths(self, at_ms: int, *, everything: bool) -> None:
        if not everything:
            self._survey()
        chosen = {
            queue_id: self._queues[queue_id]
            for queue_id in islice(self._due, None if everything else _COUNTS_PER_STEP_MAX)
        }
        # Taken first, so that a queue which changes during its count is due again.
        seen = {queue_id: self._due.pop(queue_id) for queue_id in chosen}
        try:
            for queue_id, counts in (await self.count(chosen.values())).items():
                depth = self._depth_of(chosen[queue_id], counts)
                await self._note(chosen[queue_id], depth, seen[queue_id], at_ms)
                del seen[queue_id]
                if (counts.in_flight or counts.delayed) and queue_id in self._queues:
                    self._due.setdefault(queue_id, depth)  # They come back by time alone.
        finally:
            self._due |= dict.fromkeys(seen.keys() & self._queues.keys())

    async def _note(self, queue: Entry[Any], depth: Depth, last: Depth | None, at_ms: int) -> None:
        subject = queue_subject(queue.address)
        if last is None:
            with suppress(Unreadable):  # The store's is read, since any node may have written it.
                last = _latest(await self.depths.last_before(subject, MINUTE_MS, at_ms + MINUTE_MS))
        if not depth.is_like(last if last and last.queue_id == queue.id else Depth()):
            for row in self.depths.to_change(subject, at_ms):
                for name in Depth.__struct_fields__:
                    setattr(row, name, getattr(depth, name))

    def _depth_of(self, queue: Entry[Any], counts: MessageCounts) -> Depth:
        now_ms = self._clock.now_ms()
        raised = {name: count for name, read in _COUNTS.items() if (count := read(counts))}
        ages_ms = ((name, read(counts)) for name, read in _AGES_MS.items())
        arrivals_ms = {name: now_ms - age_ms for name, age_ms in ages_ms if age_ms is not None}
        return Depth(queue.id, raised, arrivals_ms, time.time_ns())

    def _survey(self) -> None:
        """Makes a few queues due, in the room that those which have changed leave."""
        if not self._unsure and self._is_survey_due():
            self._unsure.extend(self._queues)
            self._surveyed_at_ms = self._clock.steady_ms()
        room = max(_COUNTS_PER_STEP_MAX - len(self._due), _RECOUNTS_PER_STEP_MAX)
        for _ in range(min(len(self._unsure), self._unsure_per_step, room)):
            if (queue_id := self._unsure.popleft()) in self._queues:
                self._due[queue_id] = None
        if not self._unsure:
            # Only the first survey hurries, since a crash may have lost the latest depths.
            self._unsure_per_step = _RECOUNTS_PER_STEP_MAX

    def _is_survey_due(self) -> bool:
        return self._clock.steady_ms() >= self._surveyed_at_ms + _SURVEY_EVERY_MS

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
        if after is not None:
            self._queues[after.id] = after
            if before is not None:
                self._due[after.id] = None  # It may have been purged.


def _latest(depths: Iterable[Depth]) -> Depth | None:
    return max(depths, key=lambda depth: depth.counted_at_ns, default=None)
