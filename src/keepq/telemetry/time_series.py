"""The last hours of some figures for each resource, in bounded memory.

A row is kept only for a step in which something happened, so a quiet resource costs nothing.
"""

from array import array
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple


class Resolution(NamedTuple):
    step_ms: int
    span_ms: int


FINE = Resolution(2_000, 15 * 60_000)
COARSE = Resolution(60_000, 6 * 3_600_000)

_ROWS_MAX = 400_000
"""For one resolution of one series. Past it, the resources' histories get shorter."""


class Interval(NamedTuple):
    resolution: Resolution
    start_ms: int
    end_ms: int


class _Rows:
    __slots__ = ("starts_ms", "values", "whole_since_ms")

    def __init__(self) -> None:
        self.starts_ms = array("q")
        self.values = array("d")
        self.whole_since_ms = 0

    def offset(self, start_ms: int, width: int, rows_max: int) -> int:
        """Where the step's values are. A step that is new gets zeros."""
        if (excess := len(self.starts_ms) - rows_max) > 0:
            del self.starts_ms[:excess], self.values[: excess * width]
            self.whole_since_ms = self.starts_ms[0]
        index = bisect_left(self.starts_ms, start_ms)
        if index == len(self.starts_ms) or self.starts_ms[index] != start_ms:
            self.starts_ms.insert(index, start_ms)
            self.values[index * width : index * width] = array("d", [0]) * width
        return index * width


class TimeSeries:
    def __init__(self, width: int) -> None:
        self._width = width
        self._rows: dict[Resolution, dict[int, _Rows]] = {FINE: {}, COARSE: {}}

    def forget(self, resource_id: int) -> None:
        for by_id in self._rows.values():
            by_id.pop(resource_id, None)

    def has(self, resource_id: int) -> bool:
        return resource_id in self._rows[FINE]

    def whole_since_ms(self, resource_id: int, resolution: Resolution) -> int:
        rows = self._rows[resolution].get(resource_id)
        return 0 if rows is None else rows.whole_since_ms

    def _place(
        self, resource_id: int, resolution: Resolution, at_ms: int
    ) -> tuple["array[float]", int]:
        by_id = self._rows[resolution]
        rows = by_id.get(resource_id) or by_id.setdefault(resource_id, _Rows())
        step_ms, span_ms = resolution
        rows_max = min(span_ms // step_ms, _ROWS_MAX // len(by_id)) + 1
        return rows.values, rows.offset(at_ms - at_ms % step_ms, self._width, rows_max)


class Levels(TimeSeries):
    """Figures that hold until they are set again, such as a queue's depth. They begin at zero."""

    def set(self, resource_id: int, at_ms: int, levels: Sequence[float]) -> None:
        if list(levels) == self.at_end_of(resource_id, Interval(FINE, at_ms, at_ms + 1)):
            return
        for resolution in (FINE, COARSE):
            values, offset = self._place(resource_id, resolution, at_ms)
            values[offset : offset + self._width] = array("d", levels)

    def is_raised(self, resource_id: int) -> bool:
        """Whether any of the latest figures is above zero."""
        rows = self._rows[FINE].get(resource_id)
        return rows is not None and any(rows.values[-self._width :])

    def at_end_of(self, resource_id: int, interval: Interval) -> list[float]:
        rows = self._rows[interval.resolution].get(resource_id)
        if rows is None or not (before := bisect_left(rows.starts_ms, interval.end_ms)):
            return [0] * self._width
        return rows.values[(before - 1) * self._width : before * self._width].tolist()


class Flows(TimeSeries):
    """Counts of events. With `has_peak`, the first figure is instead the most there were at once.

    What several nodes report for one fine step is added up, peaks too.
    """

    def __init__(self, width: int, *, has_peak: bool = False) -> None:
        super().__init__(width)
        self._peak_column = 0 if has_peak else None

    def add(self, resource_id: int, at_ms: int, counts: Sequence[int]) -> None:
        fine, fine_at = self._place(resource_id, FINE, at_ms)
        coarse, coarse_at = self._place(resource_id, COARSE, at_ms)
        for column, count in enumerate(counts):
            fine[fine_at + column] += count
            if column == self._peak_column:
                coarse[coarse_at + column] = max(coarse[coarse_at + column], fine[fine_at + column])
            else:
                coarse[coarse_at + column] += count

    def within(self, resource_id: int, interval: Interval) -> list[int]:
        width = self._width
        rows = self._rows[interval.resolution].get(resource_id)
        if rows is None:
            return [0] * width
        first = bisect_left(rows.starts_ms, interval.start_ms) * width
        end = bisect_left(rows.starts_ms, interval.end_ms) * width
        columns = [rows.values[first + column : end : width] for column in range(width)]
        return [
            int(max(values, default=0) if column == self._peak_column else sum(values))
            for column, values in enumerate(columns)
        ]




@dataclass
class Period:
    """The time that has been sampled."""

    since_ms: int
    until_ms: int

    def intervals(
        self, series: Sequence[TimeSeries], resource_id: int, span_ms: int, count_max: int
    ) -> tuple[Interval, ...]:
        """Divide as much of the last span as is still known, as finely as it is known."""

        def whole_since_ms(resolution: Resolution) -> int:
            kept = (each.whole_since_ms(resource_id, resolution) for each in series)
            return max(self.until_ms - resolution.span_ms, *kept)

        since_ms = max(self.since_ms, self.until_ms - span_ms)
        resolution = FINE if since_ms >= whole_since_ms(FINE) else COARSE
        since_ms = max(since_ms, whole_since_ms(resolution))
        return _divided(resolution, since_ms, self.until_ms, count_max)


def step_start_ms(at_ms: int) -> int:
    return at_ms - at_ms % FINE.step_ms


@lru_cache(maxsize=16)
def _divided(
    resolution: Resolution, since_ms: int, until_ms: int, count_max: int
) -> tuple[Interval, ...]:
    if since_ms >= until_ms:
        return ()
    step_ms = resolution.step_ms
    first, end = since_ms // step_ms, -(-until_ms // step_ms)
    steps_each = -(-(end - first) // count_max)
    return tuple(
        Interval(resolution, max(first, step - steps_each) * step_ms, min(until_ms, step * step_ms))
        for step in reversed(range(end, first, -steps_each))
    )
