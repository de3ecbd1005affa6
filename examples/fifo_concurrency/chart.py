"""Draws concurrency over time as SVG, with a lane under it for each message group."""

from collections.abc import Iterator
from html import escape

from timeline import Timeline

WIDTH, PANEL_HEIGHT = 880, 300
LEFT, PLOT_WIDTH = 84, 764
PLOT_TOP, PLOT_BOTTOM = 76, 186
LANES_TOP, LANES_HEIGHT = 200, 60
SLICES = 100
STYLE = """
text { font: 12px system-ui, sans-serif; fill: #57606a }
.title { font-size: 16px; font-weight: 600; fill: #1f2328 }
.grid { stroke: #e1e4e8 }
.level { fill: #0969da; fill-opacity: 0.14; stroke: #0969da; stroke-width: 2 }
.lane { fill: #bc6c25 }
"""


def draw(panels: list[tuple[str, str, Timeline]]) -> str:
    """Each panel has a title, a caption and a timeline."""
    height = PANEL_HEIGHT * len(panels) + 12
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" role="img">',
        f"<title>Handlers running over time</title><style>{STYLE}</style>",
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
    ]
    for number, (title, caption, timeline) in enumerate(panels):
        parts += [
            f'<g transform="translate(0 {number * PANEL_HEIGHT})">',
            f'<text class="title" x="{LEFT}" y="36">{escape(title)}</text>',
            label(LEFT, 56, caption, "start"),
            *axes(timeline),
            levels(timeline),
            *lanes(timeline),
            "</g>",
        ]
    return "\n".join([*parts, "</svg>\n"])


def axes(timeline: Timeline) -> Iterator[str]:
    for level in ticks(timeline.peak, most=4):
        y = y_of(level, timeline)
        yield f'<path class="grid" d="M{LEFT} {y}h{PLOT_WIDTH}"/>'
        yield label(LEFT - 8, y + 4, str(level), "end")
    for seconds in ticks(timeline.duration_s, most=10):
        yield label(x_of(seconds, timeline), LANES_TOP + LANES_HEIGHT + 18, f"{seconds} s")
    middle = (PLOT_TOP + PLOT_BOTTOM) / 2
    yield f'<g transform="rotate(-90 40 {middle})">{label(40, middle, "handlers running")}</g>'


def levels(timeline: Timeline) -> str:
    steps = "".join(
        f"V{y_of(peak, timeline)}h{PLOT_WIDTH / SLICES}" for peak in timeline.peaks(SLICES)
    )
    return f'<path class="level" d="M{LEFT} {PLOT_BOTTOM}{steps}V{PLOT_BOTTOM}"/>'


def lanes(timeline: Timeline) -> Iterator[str]:
    pitch = LANES_HEIGHT / len(timeline.spans)
    for lane, (group, spans) in enumerate(sorted(timeline.spans.items())):
        y = LANES_TOP + lane * pitch
        for start, end in joined(spans, gap_s=timeline.duration_s / SLICES):
            left, right = x_of(start, timeline), x_of(end, timeline)
            box = f'x="{left}" y="{y:.1f}" width="{right - left:.1f}" height="{pitch * 0.6:.1f}"'
            yield f'<rect class="lane" {box}/>'
        if len(timeline.spans) <= 5:
            yield label(LEFT - 8, y + pitch * 0.3 + 4, f"group {group}", "end")
    if len(timeline.spans) > 5:
        yield label(LEFT - 8, LANES_TOP + LANES_HEIGHT / 2, f"{len(timeline.spans)} groups", "end")


def joined(spans: list[tuple[float, float]], gap_s: float) -> list[tuple[float, float]]:
    """Thousands of spans are each thinner than a pixel, so near neighbours become one."""
    runs = spans[:1]
    for start, end in spans[1:]:
        if start - runs[-1][1] < gap_s:
            start = runs.pop()[0]
        runs.append((start, end))
    return runs


def ticks(top: float, most: int) -> range:
    step = next(step for step in (1, 2, 5, 10, 20, 50, 100) if top / step <= most)
    return range(0, int(top) + 1, step)


def x_of(seconds: float, timeline: Timeline) -> float:
    return round(LEFT + seconds / timeline.duration_s * PLOT_WIDTH, 1)


def y_of(level: int, timeline: Timeline) -> float:
    return round(PLOT_BOTTOM - level / timeline.peak * (PLOT_BOTTOM - PLOT_TOP), 1)


def label(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
