"""Writes the history: every step, from this node's counters and the other nodes' bulletins."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from keepq.base.clock import Clock
from keepq.base.errors import ServiceUnavailable
from keepq.services.lambda_.documents import EventSourceMapping
from keepq.services.lambda_.service import Functions
from keepq.services.sqs.directory import QueueEntry
from keepq.services.sqs.service import Sqs
from keepq.store.catalog import Entry
from keepq.store.leases import NodeStatsTable
from keepq.store.protocol import Store
from keepq.telemetry.activity.depths import Depths
from keepq.telemetry.activity.node_stats import (
    EncryptedNodeStats,
    NodeStats,
    QueueChanges,
    RunChanges,
)
from keepq.telemetry.activity.output import ClusterOutput
from keepq.telemetry.time_series import FINE, Flows, Levels

_COUNTS_PER_STEP_MAX = 250
_RECOUNTS_PER_STEP_MAX = 10
"""Of queues that are not known to have changed. This is all that idle queues cost."""
_SURVEY_EVERY_MS = 300_000
"""Finds what nobody told of, such as the last work of a node that died."""
_POSTING_S = 0.3
"""Every node posts as a step ends. They get this long before the step is shown."""


class Sampler:
    """A queue is counted only after a change, or while it has hidden messages."""

    def __init__(
        self,
        store: Store,
        sqs: Sqs,
        functions: Functions,
        clock: Clock,
        bulletins: NodeStatsTable | None,
    ) -> None:
        self.depths = Depths(store, sqs.directory, clock)
        self.output = ClusterOutput(functions.runner)
        self.queue_levels = Levels(4)
        """Ready, in flight, delayed, and when the oldest message arrived."""
        self.queue_flows = Flows(4)
        self.function_flows = Flows(5, has_peak=True)
        self.mapping_flows = Flows(5, has_peak=True)
        self.since_ms = self.until_ms = _step_start_ms(clock.now_ms())
        self._store = store
        self._clock = clock
        self._functions = functions
        self._bulletins = EncryptedNodeStats(bulletins, sqs.master_key) if bulletins else None
        self._queue_changes = QueueChanges(sqs.directory.counters)
        self._function_changes = RunChanges(functions.registry.counters)
        self._mapping_changes = RunChanges(functions.supervisor.counters)
        self._queues: dict[int, QueueEntry] = {}
        self._due: dict[int, None] = {}
        """The ids of the queues to count, the longest waiting first."""
        self._unsure: deque[int] = deque()
        """The ids that the latest survey has yet to count."""
        self._unsure_per_step = _COUNTS_PER_STEP_MAX
        self._ran_before: set[int] = set()
        self._surveyed_at_ms = -math.inf

        sqs.directory.queues.watch(self._queue_changed)
        functions.registry.functions.watch(partial(_when_deleted, self.function_flows.forget))
        functions.registry.functions.watch(partial(_when_deleted, self.output.forget))
        mappings = sqs.catalog.collection("mapping", EventSourceMapping)
        mappings.watch(partial(_when_deleted, self.mapping_flows.forget))

    async def run(self) -> None:
        while True:
            now_ms = self._clock.now_ms()
            if _step_start_ms(now_ms) == self.until_ms:
                await self._clock.sleep(self.until_ms + FINE.step_ms - now_ms)
                continue
            until_ms = _step_start_ms(now_ms)
            with suppress(ServiceUnavailable):  # The store has logged it.
                await self._sample(until_ms - FINE.step_ms)
            self.until_ms = until_ms

    async def _sample(self, at_ms: int) -> None:
        own = NodeStats(
            node=self.output.node,
            at_ms=at_ms,
            queues=self._queue_changes.take(),
            functions=self._function_changes.take(),
            mappings=self._mapping_changes.take(),
        )
        self._record(own, at_ms)
        if self._bulletins is not None:
            await self._exchange(self._bulletins, own)
        await self._survey()
        await self._count(at_ms)

    async def _exchange(self, bulletins: EncryptedNodeStats, own: NodeStats) -> None:
        # Output is split into lines a moment after it is printed, so perhaps in the next step.
        if ran := self._ran_before | own.functions.keys():
            functions = [each for each in self._functions.registry.functions if each.id in ran]
            own.output = self.output.take_untold(functions)
        self._ran_before = set(own.functions)
        await bulletins.post(own)
        await asyncio.sleep(_POSTING_S)
        for bulletin in await bulletins.read():
            self._record(bulletin, min(bulletin.at_ms, own.at_ms + FINE.step_ms))
            for function_id, lines in bulletin.output.items():
                self.output.hear(bulletin.node, function_id, lines)
            await asyncio.sleep(0)

    def _record(self, bulletin: NodeStats, at_ms: int) -> None:
        for queue_id, counts in bulletin.queues.items():
            if queue_id in self._queues:
                self.queue_flows.add(queue_id, at_ms, counts)
                self._due[queue_id] = None
        for function_id, counts in bulletin.functions.items():
            if function_id in self._functions.registry.counters:
                self.function_flows.add(function_id, at_ms, counts)
        for mapping_id, counts in bulletin.mappings.items():
            if mapping_id in self._functions.supervisor.counters:
                self.mapping_flows.add(mapping_id, at_ms, counts)

    async def _survey(self) -> None:
        """Makes a few queues due, in the room that those which have changed leave."""
        now_ms = self._clock.steady_ms()
        if not self._unsure and now_ms >= self._surveyed_at_ms + _SURVEY_EVERY_MS:
            in_use = await self._store.oldest_ages_ms()
            self._unsure.extend(
                queue.id
                for queue in self._queues.values()
                if queue.backlog_id in in_use or self.queue_levels.is_raised(queue.id)
            )
            self._surveyed_at_ms = now_ms
        room = max(_COUNTS_PER_STEP_MAX - len(self._due), _RECOUNTS_PER_STEP_MAX)
        for _ in range(min(len(self._unsure), self._unsure_per_step, room)):
            if (queue_id := self._unsure.popleft()) in self._queues:
                self._due[queue_id] = None
        if not self._unsure:
            # Only the first survey hurries, since the charts are empty without it.
            self._unsure_per_step = _RECOUNTS_PER_STEP_MAX

    async def _count(self, at_ms: int) -> None:
        chosen = [self._queues[each] for each in islice(self._due, _COUNTS_PER_STEP_MAX)]
        found = await self.depths.count(chosen)
        now_ms = self._clock.now_ms()
        for queue in chosen:
            counts = found.get(queue.id)
            if counts is None or self._queues.get(queue.id) is not queue:
                continue
            # In whole seconds, so that a queue at rest keeps the same figures.
            age_ms = counts.oldest_age_ms
            oldest_at_ms = 0 if age_ms is None else round(now_ms - age_ms, -3)
            levels = [counts.ready, counts.in_flight, counts.delayed, oldest_at_ms]
            self.queue_levels.set(queue.id, at_ms, levels)
            del self._due[queue.id]
            if counts.in_flight or counts.delayed:
                self._due[queue.id] = None  # They come back by time alone.

    def _queue_changed(self, before: QueueEntry | None, after: QueueEntry | None) -> None:
        if before is not None:
            del self._queues[before.id]
            self._due.pop(before.id, None)
            if after is None or after.id != before.id:
                self.queue_levels.forget(before.id)
                self.queue_flows.forget(before.id)
        if after is not None:
            self._queues[after.id] = after
            if before is not None:
                self._due[after.id] = None  # It may have been purged.


def _when_deleted(
    forget: Callable[[int], None], before: Entry[Any] | None, after: Entry[Any] | None
) -> None:
    if before is not None and (after is None or after.id != before.id):
        forget(before.id)


def _step_start_ms(at_ms: int) -> int:
    return at_ms - at_ms % FINE.step_ms
