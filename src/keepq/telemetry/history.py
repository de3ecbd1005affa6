"""What queues and functions have been doing on all the nodes, for charts. It checks no rights.

A service hands its resources to `History.queues` or `History.runs` with `follow`. They are then
known by the ids of their catalog entries.
"""

import asyncio
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from keepq.base.address import Address
from keepq.base.clock import Clock
from keepq.base.errors import ServiceUnavailable
from keepq.encryption.master_key import MasterKey, Unreadable
from keepq.store.catalog import Collection, Entry
from keepq.store.protocol import NodeStatsTable, Store
from keepq.telemetry.counters import CounterTable, RunCounters
from keepq.telemetry.output import Line, Output
from keepq.telemetry.queue_history import QueueHistory
from keepq.telemetry.time_series import COARSE, FINE, Flows, Interval, Period, step_start_ms

_POSTING_MS = 300
"""Every node posts as a step ends. They get this long before the step is shown."""
_ENCRYPTION_CONTEXT = "node stats"


class RunPoint(NamedTuple):
    """Stands for the interval that ends at `at_ms`."""

    at_ms: int
    concurrency: int
    """The most that ran at once. In a cluster, the sum of the nodes' peaks in a fine step."""
    invocations: int
    errors: int
    throttles: int
    filtered: int


class RunHistory:
    """Of whatever invokes or is invoked, such as functions and mappings."""

    def __init__(self, period: Period) -> None:
        self._period = period
        self._flows = Flows(5, has_peak=True)
        self._tables: list[CounterTable[RunCounters]] = []

    def follow(self, resources: Collection[Any], counters: CounterTable[Any]) -> None:
        self._tables.append(counters)
        resources.watch(self._forget_deleted)

    def points(self, resource_id: int, span_ms: int, points_max: int = 120) -> list[RunPoint]:
        """Oldest first."""
        return [
            RunPoint(interval.end_ms, *self._flows.within(resource_id, interval))
            for interval in self._period.intervals([self._flows], resource_id, span_ms, points_max)
        ]

    def totals(self, resource_id: int) -> RunPoint:
        """Over the whole history, but with the concurrency of the latest step."""
        flows, until_ms = self._flows, self._period.until_ms
        peak, *_ = flows.within(resource_id, Interval(FINE, until_ms - FINE.step_ms, until_ms))
        _, *sums = flows.within(resource_id, Interval(COARSE, until_ms - COARSE.span_ms, until_ms))
        return RunPoint(until_ms, peak, *sums)

    def take_changes(self) -> dict[int, list[int]]:
        """This node's since the last call, in the order of `RunPoint`."""
        changes = {}
        for table in self._tables:
            for resource_id, before, now in table.take_changes():
                changes[resource_id] = [
                    now.peak,
                    now.invocations - before.invocations,
                    now.errors - before.errors,
                    now.throttles - before.throttles,
                    now.filtered - before.filtered,
                ]
                now.peak = now.running
                if now.running:
                    table.of(resource_id)  # A long invocation counts in the next step too.
        return changes

    def record(self, changes: dict[int, list[int]], at_ms: int) -> None:
        for resource_id, counts in changes.items():
            if any(resource_id in table for table in self._tables):
                self._flows.add(resource_id, at_ms, counts)

    def _forget_deleted(self, before: Entry[Any] | None, after: Entry[Any] | None) -> None:
        if before is not None and (after is None or after.id != before.id):
            self._flows.forget(before.id)


class _NodeStats(msgspec.Struct):
    """What a node did in one step, as it tells the other nodes."""

    at_ms: int
    queues: dict[int, list[int]]
    runs: dict[int, list[int]]
    output: list[tuple[Address, list[Line]]] = []


class History:
    def __init__(
        self,
        store: Store,
        clock: Clock,
        master_key: MasterKey,
        output: Output,
        node_stats: NodeStatsTable | None,
    ) -> None:
        self._clock = clock
        self._master_key = master_key
        self._output = output
        self._node_stats = node_stats
        now_ms = step_start_ms(clock.now_ms())
        self._period = Period(now_ms, now_ms)
        self.queues = QueueHistory(store, clock, self._period)
        self.runs = RunHistory(self._period)

    async def run(self) -> None:
        """Sample each step as it ends."""
        while True:
            now_ms = self._clock.now_ms()
            until_ms = step_start_ms(now_ms)
            if until_ms == self._period.until_ms:
                await self._clock.sleep(until_ms + FINE.step_ms - now_ms)
                continue
            with suppress(ServiceUnavailable):  # The store has logged it.
                await self._sample(until_ms - FINE.step_ms)
            self._period.until_ms = until_ms

    async def _sample(self, at_ms: int) -> None:
        own = _NodeStats(at_ms, self.queues.take_changes(), self.runs.take_changes())
        self._record(own, at_ms)
        if self._node_stats is not None:
            await self._exchange(self._node_stats, own)
        await self.queues.sample_depths(at_ms)

    async def _exchange(self, table: NodeStatsTable, own: _NodeStats) -> None:
        """What functions print may hold secrets, so the database sees none of it."""
        own.output = self._output.take_unshared()
        if own.queues or own.runs or own.output:
            encoded = msgspec.msgpack.encode(own)
            await table.post(self._master_key.wrap(encoded, _ENCRYPTION_CONTEXT))
        next_at_ms = own.at_ms + FINE.step_ms
        await self._clock.sleep(min(next_at_ms + _POSTING_MS - self._clock.now_ms(), _POSTING_MS))
        for encrypted in await table.read():
            # Under a root key that this node has yet to hear of, it costs a gap in a chart.
            with suppress(Unreadable):
                encoded = self._master_key.unwrap(encrypted, _ENCRYPTION_CONTEXT)
                other = msgspec.msgpack.decode(encoded, type=_NodeStats)
                self._record(other, min(other.at_ms, next_at_ms))
            await asyncio.sleep(0)

    def _record(self, stats: _NodeStats, at_ms: int) -> None:
        self.queues.record(stats.queues, at_ms)
        self.runs.record(stats.runs, at_ms)
        for function, lines in stats.output:
            self._output.keep(function, lines)
