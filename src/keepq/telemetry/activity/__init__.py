"""What has been happening on all the nodes, for the console and commands. It checks no rights.

Resources are named by the ids of their catalog entries. Points come oldest first, and each stands
for the interval that ends at its `at_ms`.
"""

from typing import NamedTuple

from keepq.base.clock import Clock
from keepq.base.tasks import Background
from keepq.services.lambda_.registry import FunctionEntry
from keepq.services.lambda_.runtime.output import Line
from keepq.services.lambda_.service import Functions
from keepq.services.sqs.service import Sqs
from keepq.store.leases import NodeStatsTable
from keepq.store.protocol import Store
from keepq.telemetry.activity.sampler import Sampler
from keepq.telemetry.time_series import COARSE, FINE, Flows, History, Interval, intervals

_RATES_SPAN_MS = 30_000


class Rates(NamedTuple):
    sent_per_s: float = 0
    received_per_s: float = 0
    deleted_per_s: float = 0
    dead_lettered_per_s: float = 0


class QueuePoint(NamedTuple):
    at_ms: int
    ready: int
    in_flight: int
    delayed: int
    oldest_age_ms: int
    sent_per_s: float
    received_per_s: float
    deleted_per_s: float
    dead_lettered_per_s: float


class RunPoint(NamedTuple):
    at_ms: int
    concurrency: int
    """The most that ran at once. In a cluster, the sum of the nodes' peaks in a fine step."""
    invocations: int
    errors: int
    throttles: int
    filtered: int


class Activity:
    def __init__(
        self,
        store: Store,
        sqs: Sqs,
        functions: Functions,
        clock: Clock,
        bulletins: NodeStatsTable | None = None,
    ) -> None:
        self._sampler = Sampler(store, sqs, functions, clock, bulletins)
        self._background = Background(clock)
        self.depths = self._sampler.depths

    def start(self) -> None:
        self._background.start("Recording the history", self._sampler.run)

    async def stop(self) -> None:
        await self._background.stop()

    def queue_history(self, queue_id: int, span_ms: int, points_max: int = 120) -> list[QueuePoint]:
        levels, flows = self._sampler.queue_levels, self._sampler.queue_flows
        points = []
        for interval in self._intervals([levels, flows], queue_id, span_ms, points_max):
            ready, in_flight, delayed, oldest_at_ms = map(int, levels.at_end_of(queue_id, interval))
            age_ms = max(0, interval.end_ms - oldest_at_ms) if oldest_at_ms else 0
            rates = self._rates(queue_id, interval)
            points.append(QueuePoint(interval.end_ms, ready, in_flight, delayed, age_ms, *rates))
        return points

    def queue_rates(self, queue_id: int) -> Rates:
        """Over the last half minute."""
        flows = self._sampler.queue_flows
        found = flows.has(queue_id) and self._intervals([flows], queue_id, _RATES_SPAN_MS, 1)
        return self._rates(queue_id, found[0]) if found else Rates()

    def sparkline(self, queue_id: int, points_max: int = 30) -> list[int]:
        """Messages in any state, over the last quarter of an hour. Empty if it never had any."""
        levels = self._sampler.queue_levels
        if not levels.has(queue_id):
            return []
        return [
            int(sum(levels.at_end_of(queue_id, interval)[:3]))
            for interval in self._intervals([levels], queue_id, FINE.span_ms, points_max)
        ]

    def function_history(
        self, function_id: int, span_ms: int, points_max: int = 120
    ) -> list[RunPoint]:
        return self._runs(self._sampler.function_flows, function_id, span_ms, points_max)

    def mapping_history(
        self, mapping_id: int, span_ms: int, points_max: int = 120
    ) -> list[RunPoint]:
        return self._runs(self._sampler.mapping_flows, mapping_id, span_ms, points_max)

    def function_totals(self, function_id: int) -> RunPoint:
        """Over the whole history, but with the concurrency of the latest step."""
        return self._totals(self._sampler.function_flows, function_id)

    def mapping_totals(self, mapping_id: int) -> RunPoint:
        return self._totals(self._sampler.mapping_flows, mapping_id)

    def output(self, function: FunctionEntry, cursor: str = "") -> tuple[list[Line], str]:
        """The lines that are new to the cursor, and the next cursor, which any node will take."""
        return self._sampler.output.read(function, cursor)

    def _totals(self, flows: Flows, resource_id: int) -> RunPoint:
        until_ms = self._sampler.until_ms
        peak, *_ = flows.within(resource_id, Interval(FINE, until_ms - FINE.step_ms, until_ms))
        _, *sums = flows.within(resource_id, Interval(COARSE, until_ms - COARSE.span_ms, until_ms))
        return RunPoint(until_ms, peak, *sums)

    def _runs(
        self, flows: Flows, resource_id: int, span_ms: int, points_max: int
    ) -> list[RunPoint]:
        return [
            RunPoint(interval.end_ms, *flows.within(resource_id, interval))
            for interval in self._intervals([flows], resource_id, span_ms, points_max)
        ]

    def _rates(self, queue_id: int, interval: Interval) -> Rates:
        length_s = (interval.end_ms - max(interval.start_ms, self._sampler.since_ms)) / 1000
        counts = self._sampler.queue_flows.within(queue_id, interval)
        return Rates(*(count / length_s for count in counts))

    def _intervals(
        self, histories: list[History], resource_id: int, span_ms: int, points_max: int
    ) -> tuple[Interval, ...]:
        until_ms = self._sampler.until_ms
        since_ms = max(self._sampler.since_ms, until_ms - span_ms)
        return intervals(histories, resource_id, since_ms, until_ms, points_max)
