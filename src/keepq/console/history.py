"""The stored history, as the console's charts and counts show it."""

from collections import Counter, defaultdict
from typing import NamedTuple

from keepq.console.charts import Chart, Series, chart
from keepq.console.page_requests import PageRequest
from keepq.resources.core import Core
from keepq.services.sqs.directory import QueueEntry
from keepq.telemetry.history import SAVE_EVERY_MS
from keepq.telemetry.queue_history import queue_subject
from keepq.telemetry.summaries import Figures, Summary, add_figures
from keepq.telemetry.time_series import HOUR_MS, KEPT_MS, MINUTE_MS, Subject, floor_ms


class Span(NamedTuple):
    """The time up to now that a page shows, and how much of it each point stands for."""

    length_ms: int
    point_ms: int

    @property
    def step_ms(self) -> int:
        return MINUTE_MS if self.point_ms < HOUR_MS else HOUR_MS

    def times_ms(self, now_ms: int) -> range:
        first_ms = floor_ms(now_ms, self.point_ms) + self.point_ms - self.length_ms
        return range(first_ms, now_ms + 1, self.point_ms)


SPANS = {
    "15m": Span(15 * MINUTE_MS, MINUTE_MS),
    "1h": Span(HOUR_MS, MINUTE_MS),
    "6h": Span(6 * HOUR_MS, 5 * MINUTE_MS),
    "1d": Span(24 * HOUR_MS, HOUR_MS),
    "14d": Span(KEPT_MS, 3 * HOUR_MS),
}


class Runs(NamedTuple):
    """Of a function or a mapping."""

    running: int
    totals: Counter[str]
    times_ms: range
    points: list[Figures]

    def sums(self, figure: str) -> list[float]:
        return [point.get(figure, Summary()).total for point in self.points]

    def peaks(self) -> list[float]:
        return [point.get("concurrency", Summary.of(0)).maximum for point in self.points]


def chosen_span(request: PageRequest, default: str = "1h") -> Span:
    return SPANS.get(request.query("span"), SPANS[default])


async def runs(core: Core, subject: Subject, span: Span) -> Runs:
    times_ms = span.times_ms(core.clock.now_ms())
    points = await _points(core, subject, times_ms, span.step_ms)
    totals: Counter[str] = Counter()
    for point in points:
        totals.update({name: int(summary.total) for name, summary in point.items()})
    return Runs(await core.history.running(subject), totals, times_ms, points)


def run_charts(found: Runs) -> list[Chart]:
    outcomes = [
        Series("Errors", found.sums("errors"), "red"),
        Series("All", found.sums("invocations"), "grey"),
    ]
    held_back = [
        Series("Throttles", found.sums("throttles"), "amber"),
        Series("Filtered messages", found.sums("filtered"), "violet"),
    ]
    return [
        chart(
            "Concurrent executions",
            found.times_ms,
            [Series("Peak", found.peaks())],
            headline="peak",
        ),
        chart("Invocations in each interval", found.times_ms, outcomes, headline="total"),
        chart(
            "Throttled and filtered in each interval", found.times_ms, held_back, headline="total"
        ),
    ]


async def rates(core: Core, queue: QueueEntry) -> defaultdict[str, float]:
    """A second, by the name of each counter, over this minute and the last."""
    now_ms, subject = core.clock.now_ms(), queue_subject(queue.address)
    start_ms = floor_ms(now_ms) - MINUTE_MS
    length_s = _length_s(queue, start_ms, now_ms)
    found: defaultdict[str, float] = defaultdict(float)
    for figures in (await core.history.figures(subject, start_ms, now_ms + 1)).values():
        for name, summary in figures.items():
            found[name] += summary.total / length_s
    return found


async def trend(core: Core, queue: QueueEntry) -> list[int]:
    """Messages in any state, over the last quarter of an hour."""
    span = SPANS["15m"]
    levels = await _levels(core, queue, span.times_ms(core.clock.now_ms()), span.step_ms)
    return [sum(each.get(name, 0) for name in ("ready", "in_flight", "delayed")) for each in levels]


async def queue_charts(core: Core, queue: QueueEntry, span: Span) -> list[Chart]:
    now_ms = core.clock.now_ms()
    times_ms = span.times_ms(now_ms)
    levels = await _levels(core, queue, times_ms, span.step_ms)
    points = await _points(core, queue_subject(queue.address), times_ms, span.step_ms)

    def level(name: str, scale: int = 1) -> list[int]:
        return [each.get(name, 0) * scale for each in levels]

    def rate(name: str) -> list[float]:
        return [
            point.get(name, Summary()).total
            / _length_s(queue, at_ms, min(at_ms + span.point_ms, now_ms))
            for at_ms, point in zip(times_ms, points, strict=True)
        ]

    depth = [
        Series("Ready", level("ready"), "blue"),
        Series("In flight", level("in_flight"), "amber"),
        Series("Delayed", level("delayed"), "violet"),
    ]
    age = [Series("Age", level("oldest_age_s", 1000), "amber")]
    flows = [
        Series("Sent", rate("sent"), "blue"),
        Series("Received", rate("received"), "violet"),
        Series("Deleted", rate("deleted"), "green"),
        Series("Died", rate("dead_lettered"), "red"),
    ]
    return [
        chart("Depth", times_ms, depth),
        chart("Oldest message", times_ms, age, "ms"),
        chart("Messages a second", times_ms, flows),
    ]


async def _points(core: Core, subject: Subject, times_ms: range, step_ms: int) -> list[Figures]:
    points: list[Figures] = [{} for _ in times_ms]
    steps = await core.history.figures(subject, times_ms.start, times_ms.stop, step_ms)
    for at_ms, figures in steps.items():
        add_figures(points[(at_ms - times_ms.start) // times_ms.step], figures)
    return points


async def _levels(
    core: Core, queue: QueueEntry, times_ms: range, step_ms: int
) -> list[dict[str, int]]:
    """The last of each point."""
    subject, queues = queue_subject(queue.address), core.history.queues
    steps = await queues.levels(subject, queue, times_ms.start, times_ms.stop, step_ms)
    last = {floor_ms(at_ms, times_ms.step): levels for at_ms, levels in steps.items()}
    return [last.get(at_ms, {}) for at_ms in times_ms]


def _length_s(queue: QueueEntry, start_ms: int, end_ms: int) -> float:
    if queue.value.created_at_ms < end_ms:
        start_ms = max(start_ms, queue.value.created_at_ms)
    return max(end_ms - start_ms, SAVE_EVERY_MS) / 1000
