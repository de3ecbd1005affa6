"""The rates as an SVG bar chart: a panel for each case, each with its own linear scale."""

from collections.abc import Iterator
from html import escape

from benchmarks.peers.results import CASES, CONNECTIONS, Case, Result

MARGIN = 20
HEADER = 70
PANEL_WIDTH = 430
LABEL_WIDTH = 150
BAR_WIDTH_MAX = 205
ROW = 24
KEEPQ, SYNCED, IN_MEMORY = "#0b62d6", "#8db4ea", "#b9c0c9"
INK, FAINT_INK, FAILED_INK = "#1f2328", "#59636e", "#b42318"


def svg(results: list[Result]) -> str:
    panel_height = ROW * (len(results) + 2)
    width, height = 2 * (MARGIN + PANEL_WIDTH), HEADER + 2 * panel_height + MARGIN
    title = "Messages sent, received and deleted each second"
    method = (
        f"1 KiB bodies, {CONNECTIONS} connections. Bars are medians, and lines span the rounds."
    )
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="Helvetica, Arial, sans-serif" '
        'font-size="13" role="img">',
        f"<title>{title}</title>",
        f'<rect width="{width}" height="{height}" rx="8" fill="#fff"/>',
        _text(MARGIN, 32, title, extra='font-size="17" font-weight="bold"'),
        _text(MARGIN, 53, method, FAINT_INK),
    ]
    legend = {KEEPQ: "keepq: synced and encrypted", SYNCED: "Synced", IN_MEMORY: "In memory"}
    for x, (colour, label) in zip((MARGIN, 240, 330), legend.items(), strict=True):
        parts += [_bar(x, height - 18, 14, colour), _text(x + 20, height - 18, label, FAINT_INK)]
    for number, case in enumerate(CASES):
        row, column = divmod(number, 2)
        parts += _panel(results, case, MARGIN + column * PANEL_WIDTH, HEADER + row * panel_height)
    return "\n".join([*parts, "</svg>\n"])


def _panel(results: list[Result], case: Case, left: int, top: int) -> Iterator[str]:
    yield _text(left, top + 16, str(case), extra='font-weight="bold"')
    fastest = max((rate for each in results for rate in each.cases[case].messages_per_s), default=1)
    scale, zero = BAR_WIDTH_MAX / fastest, left + LABEL_WIDTH
    for number, result in enumerate(results):
        y, rounds = top + 16 + ROW * (number + 1), result.cases[case]
        yield _text(zero - 8, y, result.contender.label, extra='text-anchor="end"')
        if rounds.failure:
            yield _text(zero, y, "failed", FAILED_INK)
            continue
        colour = KEEPQ if number == 0 else SYNCED if result.contender.syncs else IN_MEMORY
        low, high = (zero + pick(rounds.messages_per_s) * scale for pick in (min, max))
        yield _bar(zero, y, max(1, rounds.rate * scale), colour)
        yield f'<path d="M{low:.1f} {y - 4}H{high:.1f}" stroke="{INK}" stroke-width="1.5"/>'
        yield _text(high + 6, y, f"{rounds.rate:,.0f}")


def _bar(x: float, baseline: float, width: float, colour: str) -> str:
    return f'<rect x="{x}" y="{baseline - 12}" width="{width:.1f}" height="16" fill="{colour}"/>'


def _text(x: float, y: float, words: str, colour: str = INK, extra: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" fill="{colour}" {extra}>{escape(words)}</text>'
