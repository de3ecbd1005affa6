"""Figures, times and addresses as the pages write them."""

import time
from urllib.parse import quote

from markupsafe import Markup

from keepq.api.app import CONSOLE
from keepq.model.address import Address

NOTHING = "\N{EN DASH}"


def number(value: float | None) -> str:
    """Whole from 10 up, and to two significant digits below."""
    if value is None:
        return NOTHING
    if 0 < value < 0.01:
        return "<0.01"
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def duration(ms: float | None) -> str:
    if ms is None:
        return NOTHING
    if 0 < ms < 1000:
        return f"{ms:.0f} ms"
    seconds = int(ms // 1000)
    for size, unit, part, part_unit in (
        (86_400, "d", 3600, "h"),
        (3600, "h", 60, "min"),
        (60, "min", 1, "s"),
    ):
        if seconds >= size:
            whole, rest = seconds // size, seconds % size // part
            return f"{whole} {unit}" + (f" {rest} {part_unit}" if rest and whole < 10 else "")
    return f"{seconds} s"


def moment(ms: int, style: str = "full") -> Markup:
    """In UTC, which the page's script turns into local time. `style` may be minute or second."""
    utc = time.gmtime(ms // 1000)
    pattern = {"full": "%Y-%m-%d %H:%M:%S UTC", "second": "%H:%M:%S", "minute": "%H:%M"}[style]
    return Markup('<time datetime="{}" data-style="{}">{}</time>').format(
        time.strftime("%Y-%m-%dT%H:%M:%SZ", utc), style, time.strftime(pattern, utc)
    )


def queue_path(address: Address) -> str:
    return _path("queues", address)


def function_path(address: Address) -> str:
    return _path("functions", address)


def mapping_path(address: Address) -> str:
    return _path("mappings", address)


def _path(kind: str, address: Address) -> str:
    return CONSOLE + "/".join([kind, *(quote(part, safe="") for part in address)])
