"""The journal's format, and the replay that finds the messages which it holds."""

import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import apsw
import msgspec
from msgspec import Struct

from keepq.store.records import Payload
from keepq.store.sqlite.rows import Row


class Changes(Struct, array_like=True):
    """The field order is a storage format, and so is that of `Row`."""

    backlog_id: int
    added: list[Row] = []
    """Their payloads lie end to end in a column of their own."""
    key_ids: list[int] = []
    changed: list[Row] = []
    removed: list[int] = []


class Record(NamedTuple):
    id: int
    last_sequence: int
    """The highest that it or any earlier record of its queue added."""
    size_bytes: int


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Changes).decode


class QueueLog:
    """One queue's records, and the messages that they leave, by rising sequence."""

    def __init__(self) -> None:
        self.rows: dict[int, Row] = {}
        self.payloads: dict[int, Payload] = {}
        self.records: deque[Record] = deque()
        self.size_bytes = 0
        self._last_sequence = 0

    def note_record(self, record_id: int, changes: Changes, size_bytes: int) -> None:
        if changes.added:
            self._last_sequence = changes.added[-1].sequence
        self.records.append(Record(record_id, self._last_sequence, size_bytes))
        self.size_bytes += size_bytes

    def pop_spent(self) -> list[tuple[int]]:
        """The ids of the records that no message needs any more."""
        oldest = next(iter(self.rows), None)
        spent = []
        while self.records and (oldest is None or self.records[0].last_sequence < oldest):
            record = self.records.popleft()
            self.size_bytes -= record.size_bytes
            spent.append((record.id,))
        return spent

    def apply(self, changes: Changes, payloads: bytes) -> None:
        """A message that it does not know was added by a record that is spent, or damaged."""
        end = 0
        for row, key_id in zip(changes.added, changes.key_ids, strict=True):
            start, end = end, end + row.payload_bytes
            self.rows[row.sequence] = row
            self.payloads[row.sequence] = Payload(key_id, payloads[start:end])
        for row in changes.changed:
            if row.sequence in self.rows:
                self.rows[row.sequence] = row
        for sequence in changes.removed:
            self.rows.pop(sequence, None)
            self.payloads.pop(sequence, None)


class Replay(Struct):
    logs: dict[int, QueueLog] = {}
    """By the id of their storage."""
    damaged_records: int = 0
    has_damaged_page: bool = False
    """Then SQLite cannot delete from the table."""


def write(cursor: apsw.Cursor, record_id: int, changes: Changes, payloads: bytes) -> int:
    """Returns the record's size in bytes."""
    encoded = _encode(changes)
    cursor.execute(
        "INSERT OR FAIL INTO journal VALUES (?, ?, ?, ?)",
        (record_id, _checksum(record_id, encoded), encoded, payloads),
    )
    return len(encoded) + len(payloads)


def replay(connection: apsw.Connection) -> Replay:
    """It only reads. Call it outside a transaction, which meeting damage would spoil."""
    found = Replay()
    for record_id, checksum, encoded, payloads in _readable(connection, found):
        if (changes := _intact(record_id, checksum, encoded)) is None:
            found.damaged_records += 1
            continue
        log = found.logs.setdefault(changes.backlog_id, QueueLog())
        log.apply(changes, payloads or b"")
        log.note_record(record_id, changes, len(encoded) + len(payloads or b""))
    if found.damaged_records:
        for log in found.logs.values():
            _drop_moved(connection, log)
    return found


def _intact(record_id: int, checksum: int | None, encoded: bytes | None) -> Changes | None:
    if encoded is not None and checksum == _checksum(record_id, encoded):
        with suppress(msgspec.DecodeError):
            return _decode(encoded)
    return None


def _drop_moved(connection: apsw.Connection, log: QueueLog) -> None:
    """A payload in the table shows that a damaged record dead-lettered or discarded its message."""
    for sequence in [*log.rows]:
        with suppress(apsw.CorruptError):
            if connection.execute("SELECT 1 FROM payload WHERE id = ?", (sequence,)).get:
                del log.rows[sequence], log.payloads[sequence]


def _readable(connection: apsw.Connection, found: Replay) -> Iterator[tuple[Any, ...]]:
    """In order of id. It scans, since one damaged id would lead seeks for the others astray."""
    columns = "id, CAST(checksum AS INTEGER), CAST(changes AS BLOB)"
    with suppress(apsw.CorruptError):
        return iter(
            connection.execute(f"SELECT {columns}, CAST(payloads AS BLOB) FROM journal").fetchall()
        )
    found.has_damaged_page = True
    records: dict[int, tuple[Any, ...]] = {}
    for order in ("ASC", "DESC"):  # To get at both sides of a page that cannot be passed.
        at = f"FROM journal ORDER BY id {order} LIMIT 1 OFFSET ?"
        with suppress(apsw.CorruptError):
            ids = connection.execute(f"SELECT id FROM journal ORDER BY id {order}")
            for position, (record_id,) in enumerate(ids):
                records[record_id] = (record_id, None, None, None)
                with suppress(apsw.CorruptError):
                    head = connection.execute(f"SELECT {columns} {at}", (position,)).get
                    records[record_id] = (*head, None)
                    query = f"SELECT CAST(payloads AS BLOB) {at}"
                    records[record_id] = (*head, connection.execute(query, (position,)).get)
            break
        found.damaged_records = 1
    return iter([records[record_id] for record_id in sorted(records)])


def _checksum(record_id: int, encoded: bytes) -> int:
    return zlib.crc32(encoded, record_id & 0xFFFFFFFF)
