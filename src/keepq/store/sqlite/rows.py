"""The rows of messages and payloads, read and written many at a time and checked for damage.

A statement on many rows costs about half as much as one for each.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain
from typing import Annotated, Any, Literal, Protocol, TypeVar

import apsw
import msgspec
from msgspec import Meta, Struct

from keepq.store.records import Payload, QueueStorage, Receipt
from keepq.store.sqlite.disk import Failures, RunAgain

SLICE_ROWS = 250
"""As many as can be removed in a few milliseconds."""
SLICE_BYTES = 4 * 1024 * 1024
"""Freeing a large payload reads all of its pages."""
HIDDEN_MS_MAX = 86_400_000
"""Well past any short delay or visibility timeout."""

Count = Annotated[int, Meta(ge=0, lt=2**40)]
Time = Annotated[int, Meta(ge=0, lt=2**47)]

_ROWS_PER_INSERT = 10

_SELECT = "SELECT id, CAST(key_id AS INTEGER), CAST(data AS BLOB) FROM payload WHERE "
_ROWS_PER_PAGE_MAX = 500
_LOST = Payload(0, b"")
"""It fails its check above the store, as any damaged payload does."""


class HasPayload(Protocol):
    sequence: int
    payload_id: int
    payload_bytes: int
    dead_letter_source_arn: str | None


class HasSize(Protocol):
    @property
    def payload_bytes(self) -> int: ...


AnyRow = TypeVar("AnyRow", bound=HasPayload)
SizedRow = TypeVar("SizedRow", bound=HasSize)


class Row(Struct, array_like=True, gc=False):
    """The fields are the table's columns, in order."""

    backlog_id: int
    sequence: int
    message_id: str
    payload_id: int
    payload_bytes: Count
    sent_at: Time
    enqueued_at: Time
    visible_at: Time | None
    group_id: str | None
    deduplication_id: str | None
    claim_number: Count = 0
    claimed_at: Time | None = None
    visibility_changed: int = 0
    receives: Count = 0
    earlier_receives: Count = 0
    first_received_at: Time | None = None
    dead_letter_source_arn: str | None = None
    failure_id: int | None = None
    has_tenant: Literal[0, 1] = 0
    """Whether it has a group on a standard queue."""

    def receipt(self) -> Receipt:
        return Receipt(self.sequence, self.message_id, self.claim_number)

    def hidden_until(self, storage: QueueStorage) -> int:
        if self.visible_at is None:
            return self.enqueued_at + storage.fifo_delay_ms
        return self.visible_at

    def state(self, storage: QueueStorage, now_ms: int) -> Literal["ready", "in-flight", "delayed"]:
        if (self.visible_at or self.hidden_until(storage)) <= now_ms:
            return "ready"
        return "delayed" if self.claimed_at is None else "in-flight"


def checked(found: Iterable[tuple[Any, ...]], kind: type[list[AnyRow]]) -> list[AnyRow]:
    """SQLite checks a column's type only when writing, so a damaged row can hold anything."""
    try:
        rows = msgspec.convert(list(found), kind)
    except (msgspec.ValidationError, UnicodeDecodeError) as error:
        raise apsw.CorruptError(f"a row is damaged: {error}") from error
    for row in rows:
        # Only a dead letter has a new sequence. Removing this row would erase another's payload.
        if row.payload_id != row.sequence and row.dead_letter_source_arn is None:
            raise apsw.CorruptError("a row points at another's payload")
    return rows


def within_bytes(rows: list[SizedRow], max_bytes: int | None) -> list[SizedRow]:
    """The leading rows whose payloads fit, and always the first."""
    if max_bytes is not None:
        total_bytes = 0
        for count, row in enumerate(rows):
            total_bytes += row.payload_bytes
            if count and total_bytes > max_bytes:
                return rows[:count]
    return rows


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


class PayloadTable:
    """A payload on a damaged page reads as empty, and holds up no other."""

    def __init__(self, cursor: apsw.Cursor, failures: Failures) -> None:
        self._cursor = cursor
        self._failures = failures
        self._unreadable: set[int] = set()
        self._irremovable: set[int] = set()

    def insert(self, rows: Sequence[tuple[int, int, bytes]]) -> None:
        insert_rows(self._cursor, "payload", rows)

    def read(self, ids: list[int]) -> list[Payload]:
        found = {}
        if not self._failures.found_damage:
            try:
                found = self._select(*with_keys("id", ids, damaged=False))
            except apsw.CorruptError:
                self._meet_damage()
        if len(found) < len(ids):
            for payload_id in set(ids) - found.keys() - self._unreadable:
                try:
                    found |= self._select("id = ?", [(payload_id,)]) or self._walk_to(payload_id)
                except apsw.CorruptError:
                    self._unreadable.add(payload_id)
                    self._meet_damage()
        return [found.get(payload_id, _LOST) for payload_id in ids]

    def delete(self, ids: list[int]) -> None:
        if not self._failures.found_damage:
            condition, bindings = with_keys("id", ids, damaged=False)
            self._cursor.executemany("DELETE FROM payload WHERE " + condition, bindings)
            return
        for payload_id in set(ids) - self._irremovable:
            try:
                self._cursor.execute("DELETE FROM payload WHERE id = ?", (payload_id,))
            except apsw.CorruptError:
                self._irremovable.add(payload_id)
                self._meet_damage()

    def _select(self, condition: str, bindings: Sequence[tuple[int, ...]]) -> dict[int, Payload]:
        return {
            payload_id: Payload(key_id, data)
            for payload_id, key_id, data in self._cursor.executemany(_SELECT + condition, bindings)
            if key_id is not None and data is not None
        }

    def _walk_to(self, payload_id: int) -> dict[int, Payload]:
        """One damaged id leads seeks astray on its page, so come from an earlier page."""
        start = self._cursor.execute(
            "SELECT id FROM payload WHERE id < ? ORDER BY id DESC LIMIT 1 OFFSET ?",
            (payload_id, _ROWS_PER_PAGE_MAX),
        ).get
        onwards = "true" if start is None else f"id >= {start}"
        ids = self._cursor.execute(
            f"SELECT id FROM payload WHERE {onwards} LIMIT ?", (3 * _ROWS_PER_PAGE_MAX,)
        ).fetchall()
        if (payload_id,) not in ids:
            return {}
        return self._select(f"{onwards} LIMIT 1 OFFSET ?", [(ids.index((payload_id,)),)])

    def _meet_damage(self) -> None:
        self._failures.note_damage()
        if self._cursor.connection.in_transaction:
            raise RunAgain from None  # SQLite commits no transaction that has met damage.
