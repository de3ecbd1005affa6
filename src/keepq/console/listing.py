"""Cuts a long list into pages."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from keepq.console.page_requests import PageRequest

ROWS_PER_PAGE = 50

T = TypeVar("T")


@dataclass(frozen=True)
class Listing(Generic[T]):
    rows: Sequence[T]
    total: int
    number: int
    last_number: int
    parameter: str


def listing(page_request: PageRequest, rows: Sequence[T], parameter: str = "page") -> Listing[T]:
    """The page that the query asks for or, since lists shrink, the nearest that there is."""
    last_number = max(1, math.ceil(len(rows) / ROWS_PER_PAGE))
    try:
        number = min(max(1, int(page_request.query(parameter))), last_number)
    except ValueError:
        number = 1
    start = (number - 1) * ROWS_PER_PAGE
    return Listing(rows[start : start + ROWS_PER_PAGE], len(rows), number, last_number, parameter)
