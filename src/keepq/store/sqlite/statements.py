"""Statements on many rows at once, which cost about half as much as one for each."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain
from typing import Any

import apsw

_ROWS_PER_INSERT = 10


def with_keys(
    column: str, keys: Iterable[int], *bindings: int, damaged: bool
) -> tuple[str, list[tuple[int, ...]]]:
    """A condition that finds these keys, and the `bindings` followed by its own for each run of it.

    Messages that arrive together tend to leave together, so consecutive keys go as one range. A
    range also reads the rows around it, so in a damaged file each key goes alone.
    """
    if damaged:
        return f"{column} = ?", [(*bindings, key) for key in set(keys)]
    # SQLite trusts its seek for the start of a range, and a damaged page can make it land early.
    condition = f"{column} BETWEEN ? AND ? AND +{column} >= ?"
    return condition, [(*bindings, first, last, first) for first, last in _runs(keys)]


def change_each(
    cursor: apsw.Cursor, statement: str, bindings: Sequence[Sequence[int]], rows: int
) -> None:
    """A damaged key can lead a seek past rows that an index has just found."""
    changes_before = cursor.connection.total_changes()
    cursor.executemany(statement, bindings)
    if cursor.connection.total_changes() - changes_before != rows:
        raise apsw.CorruptError("a row is not where its key says")


def _runs(numbers: Iterable[int]) -> list[tuple[int, int]]:
    """The first and last of each run of consecutive numbers."""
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
