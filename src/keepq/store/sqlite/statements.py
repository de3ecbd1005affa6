"""Statements on many rows at once, which cost about half as much as one for each."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain
from typing import Any

import apsw

_ROWS_PER_INSERT = 10


def runs(numbers: Iterable[int]) -> list[tuple[int, int]]:
    """The first and last of each run of consecutive numbers, for BETWEEN.

    Messages that arrive together tend to leave together, and IN would build a table each time.
    """
    ordered = sorted(set(numbers))
    if not ordered:
        return []
    first = last = ordered[0]
    if ordered[-1] - first == len(ordered) - 1:
        return [(first, ordered[-1])]
    found = []
    for number in ordered[1:]:
        if number != last + 1:
            found.append((first, last))
            first = number
        last = number
    return [*found, (first, last)]


def insert_rows(
    cursor: apsw.Cursor, table: str, rows: Sequence[Sequence[Any]], *, on_conflict: str = "FAIL"
) -> None:
    """Unlike ABORT, FAIL needs no journal to undo half a statement. The transaction is undone."""
    for start in range(0, len(rows), _ROWS_PER_INSERT):
        some = rows[start : start + _ROWS_PER_INSERT]
        cursor.execute(_insert(table, on_conflict, len(some[0]), len(some)), [*chain(*some)])


@cache
def _insert(table: str, on_conflict: str, columns: int, rows: int) -> str:
    marks = f"({','.join('?' * columns)})"
    return f"INSERT OR {on_conflict} INTO {table} VALUES {','.join([marks] * rows)}"
