"""Figures, times and addresses as the pages write them."""

import re
import time
from urllib.parse import quote, urlencode

from markupsafe import Markup

from keepq.base import text
from keepq.base.address import Address, parse_arn
from keepq.base.messages import Failure
from keepq.http.app import CONSOLE
from keepq.store.records import DocumentKey

NO_REGION = "-"
"""In the path of a resource that has none, such as a bucket."""
NOTHING = "\N{EN DASH}"

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")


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
    return text.duration(max(0, int(ms // 1000)), brief=True)


def exact_duration(seconds: int) -> str:
    """For a setting, which must not be rounded."""
    return text.duration(seconds, exact=True)


def moment(ms: int, style: str = "full") -> Markup:
    """In UTC, which the page's script turns into local time. `style` may be minute or second."""
    utc = time.gmtime(ms // 1000)
    pattern = {"full": "%Y-%m-%d %H:%M:%S UTC", "second": "%H:%M:%S", "minute": "%H:%M"}[style]
    return Markup('<time datetime="{}" data-style="{}">{}</time>').format(
        time.strftime("%Y-%m-%dT%H:%M:%SZ", utc), style, time.strftime(pattern, utc)
    )


def without_colours(output: str) -> str:
    """Many loggers colour their lines for a terminal, and a page would show the codes."""
    return _COLOUR_CODE.sub("", output)


def queue_path(address: Address) -> str:
    return _path("queues", address)


def function_path(address: Address) -> str:
    return _path("functions", address)


def failed_function(failure: Failure) -> Address | None:
    named = parse_arn(failure.function_arn, "lambda")
    return named._replace(name=named.name.split(":")[1]) if named else None


def output_path(failure: Failure) -> str | None:
    """Of the invocation that failed a message."""
    function = failed_function(failure)
    if function is None or not failure.request_id:
        return None
    query = urlencode({"request": failure.request_id, "at": failure.failed_at_ms})
    return f"{function_path(function)}?{query}#output"


def mapping_path(address: Address) -> str:
    return _path("mappings", address)


def discarded_path(source: DocumentKey) -> str:
    return _path(f"discarded/{source.kind}", source.address)


def _path(kind: str, address: Address) -> str:
    return CONSOLE + "/".join([kind, *(quote(part or NO_REGION, safe="") for part in address)])
