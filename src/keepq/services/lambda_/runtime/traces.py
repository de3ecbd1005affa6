"""Carries a trace header from an event to its handler, and counts the hops of a loop in it.

AWS's SDKs copy the handler's header onto what it sends. Its `Lineage` lists the functions that the
chain has passed, each as a hash and the number of its repeats.
"""

import re
import secrets
import time
import zlib
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

from keepq.base.address import Address

HOPS_MAX = 16
LOOP_STOPPED = (
    f"The function was invoked {HOPS_MAX} times in one chain of requests, so the recursive loop"
    " was stopped. To allow it, set RecursiveLoop to Allow with PutFunctionRecursionConfig."
)

_HEADER = re.compile(r"[ -~]{1,1024}")
_FUNCTIONS_MAX = 16
_LINEAGE_ENTRY = re.compile(r"([0-9a-f]{8}):([0-9]{1,9})(?![0-9])")


class Trace(NamedTuple):
    header: str
    earlier_hops: int
    """How often the function has already run in this chain."""


def usable_header(header: str | None) -> str | None:
    """Only one short line of ASCII can be passed on in a header."""
    return header if header and _HEADER.fullmatch(header) else None


def next_trace(function: Address, headers: Sequence[str | None] = ()) -> Trace:
    """A batch continues the chain in which the function has run most often."""
    own = f"{zlib.crc32(':'.join(function).encode()):08x}"
    usable = [each for each in headers if each and usable_header(each)]
    given = max(usable, key=lambda header: _lineage(header).get(own, -1), default="")
    fields = {
        "Root": f"1-{int(time.time()):08x}-{secrets.token_hex(12)}",
        "Parent": secrets.token_hex(8),
        "Sampled": "0",
    }
    for part in given.split(";"):
        name, _, value = part.strip().partition("=")
        if name and value:
            fields[name] = value
    lineage = _lineage(given)
    lineage[own] = lineage.pop(own, -1) + 1
    latest = list(lineage.items())[-_FUNCTIONS_MAX:]
    fields["Lineage"] = "|".join(f"{each}:{repeats}" for each, repeats in latest)
    return Trace(";".join(f"{name}={value}" for name, value in fields.items()), lineage[own])


def _lineage(header: str) -> dict[str, int]:
    text = unquote(header.partition("Lineage=")[2].partition(";")[0])
    return {each: int(repeats) for each, repeats in _LINEAGE_ENTRY.findall(text)}
