"""Works out the shapes of charts. The macro `chart` draws them."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from markupsafe import Markup

from keepq.console import formats

# The SVG is stretched to its box, and the labels are HTML, so text keeps its size on any screen.
_WIDTH = 600
_HEIGHT = 100
_ROUND_SECONDS = (2, 10, 30, 60, 120, 600, 1200, 3600, 7200, 21_600, 43_200)
_DAY_MS = 86_400_000

Tone = Literal["blue", "green", "amber", "red", "violet", "grey"]
Headline = Literal["latest", "peak", "total"]


class Series(NamedTuple):
    label: str
    values: Sequence[float | None]
    """One for each of the chart's times. None leaves a gap."""
    tone: Tone = "blue"


class Line(NamedTuple):
    label: str
    tone: Tone
    stroke: str
    fill: str
    readings: list[str]
    headline: str
    """What the legend shows while no time is pointed at."""


class Chart(NamedTuple):
    title: str
    lines: list[Line]
    times_ms: Sequence[int]
    scale: list[str]
    """From the top down."""
    headline: Headline


def chart(
    title: str,
    times_ms: Sequence[int],
    series: Sequence[Series],
    unit: Literal["number", "ms"] = "number",
    headline: Headline = "latest",
) -> Chart:
    """The times are evenly spaced, oldest first."""
    peak = max((value or 0 for each in series for value in each.values), default=0)
    top = _round_duration(peak) if unit == "ms" else _round_number(peak)
    write: Callable[[float | None], str] = formats.duration if unit == "ms" else formats.number
    lines = [
        Line(
            each.label,
            each.tone,
            *_paths(each.values, top),
            [*map(write, each.values)],
            write(_headline(each.values, headline)),
        )
        for each in series
    ]
    return Chart(title, lines, times_ms, [write(top), write(top / 2), write(0)], headline)


def sparkline(values: Sequence[float | None], tone: Tone = "blue") -> Markup:
    peak = max((value or 0 for value in values), default=0)
    stroke, fill = _paths(values, peak or 1)
    return Markup(
        '<svg class="spark {}" viewBox="0 0 600 100" preserveAspectRatio="none" aria-hidden="true">'
        '<path class="fill" d="{}"/><path class="stroke" d="{}"/></svg>'
    ).format(tone if peak else "grey", fill, stroke)


def _headline(values: Sequence[float | None], kind: Headline) -> float | None:
    if kind == "latest":
        return values[-1] if values else None
    known = [value or 0 for value in values]
    return max(known, default=0) if kind == "peak" else sum(known)


def _paths(values: Sequence[float | None], top: float) -> tuple[str, str]:
    """The line, and the area below it."""
    step = _WIDTH / max(1, len(values) - 1)
    stroke = fill = ""
    for is_gap, run in groupby(enumerate(values), key=lambda point: point[1] is None):
        if is_gap:
            continue
        points = [(index * step, _HEIGHT * (1 - (value or 0) / top)) for index, value in run]
        line = "M" + " ".join(f"{x:.0f},{y:.1f}" for x, y in points)
        stroke += line + "h0"  # Gives a lone point a dot.
        fill += f"{line}V{_HEIGHT}H{points[0][0]:.0f}Z"
    return stroke, fill


def _round_number(peak: float) -> float:
    if peak <= 0:
        return 2
    power = 10.0 ** math.floor(math.log10(peak))
    return next(step * power for step in (2, 4, 6, 8, 10) if step * power >= peak)


def _round_duration(peak_ms: float) -> float:
    if 0 < peak_ms < 1000:
        return _round_number(peak_ms)
    days_ms = math.ceil(peak_ms / _DAY_MS) * _DAY_MS
    return next((each * 1000 for each in _ROUND_SECONDS if each * 1000 >= peak_ms), days_ms)
