"""Reads and writes message rows, and keeps the counters and group rows in step with them."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, starmap
from operator import attrgetter
from typing import Any

import apsw
from msgspec import structs

from keepq.model.clock import Clock
from keepq.store.records import Backlog, Payload, Receipt, StoredMessage
from keepq.store.sqlite import heads
from keepq.store.sqlite.backlogs import Backlogs
from keepq.store.sqlite.failures import Failures, RunAgain
from keepq.store.sqlite.rows import Row

_INSERT = f"INSERT INTO message VALUES ({', '.join('?' * len(Row.__struct_fields__))})"
_CHANGING = (
    "visible_at",
    "claim_number",
    "claimed_at",
    "visibility_changed",
    "receives",
    "first_received_at",
    "failure_id",
)
_BY_KEY = "WHERE backlog_id = ? AND sequence = ?"
_UPDATE = f"UPDATE message SET {', '.join(f'{name} = ?' for name in _CHANGING)} {_BY_KEY}"
_DELETE = f"DELETE FROM message {_BY_KEY}"
_FOUND_AT_ONCE = 500
_TEXTS = ("message_id", "group_id", "deduplication_id", "dead_letter_source_arn")
_TEXTS_AS_BYTES = ", ".join(
    f"CAST({name} AS BLOB)" if name in _TEXTS else name for name in Row.__struct_fields__
)
_LOST_PAYLOAD = Payload(0, b"")
"""It fails its check above the store, as any damaged payload does."""

_key_of = attrgetter("backlog_id", "sequence")
_changing_and_key_of = attrgetter(*_CHANGING, "backlog_id", "sequence")
_payload_ids_of = attrgetter("payload_id", "failure_id")


class Tables:
    def __init__(self, connection: apsw.Connection, clock: Clock, failures: Failures) -> None:
        self.connection = connection
        self._cursor = connection.cursor()  # Making one costs as much as a short statement.
        self.execute = self._cursor.execute
        """Read all of a statement's rows before running the next."""
        self.backlogs = Backlogs(connection)
        self.check = self.backlogs.check
        self.wall_ms = clock.now_ms
        self._failures = failures
        self._unreadable_payloads: set[int] = set()
        self._irremovable_payloads: set[int] = set()
        self._last_sequence: int = self.execute("SELECT last_sequence FROM store").get
        self._saved_sequence: int | None = self._last_sequence

    def next_sequence(self) -> int:
        """Payload ids come from here too."""
        self._last_sequence += 1
        return self._last_sequence

    def save_counters(self) -> None:
        """Call before each commit, so that counts hold and a restart reuses no sequence."""
        self.backlogs.save()
        if self._saved_sequence != self._last_sequence:
            self.execute("UPDATE store SET last_sequence = ?", (self._last_sequence,))
            self._saved_sequence = self._last_sequence

    def forget_counters(self) -> None:
        """Call after a rollback."""
        self.backlogs.forget()
        self._saved_sequence = None

    def select(self, clauses: str, bindings: Sequence[int | str]) -> list[Row]:
        """Rows by `SELECT * FROM message <clauses>`."""
        try:
            found = self.execute("SELECT * FROM message " + clauses, bindings)
            return list(starmap(Row, found))
        except UnicodeDecodeError:
            self._failures.note_damage()
            found = self.execute(f"SELECT {_TEXTS_AS_BYTES} FROM message {clauses}", bindings)
            return [Row(*map(_as_text, columns)) for columns in found]

    def find(self, backlog: Backlog, receipt: Receipt, now_ms: int) -> Row | None:
        """The live message that a receipt names, whichever claim it is from."""
        return self.find_all(backlog, [receipt], now_ms)[0]

    def find_all(
        self, backlog: Backlog, receipts: Sequence[Receipt], now_ms: int
    ) -> list[Row | None]:
        rows = {}
        for at in range(0, len(receipts), _FOUND_AT_ONCE):
            sequences = [receipt.sequence for receipt in receipts[at : at + _FOUND_AT_ONCE]]
            marks = ",".join("?" * len(sequences))
            # The plus keeps SQLite from choosing the index by age, which would be a scan.
            for row in self.select(
                f"WHERE backlog_id = ? AND +enqueued_at > ? AND sequence IN ({marks})",
                (backlog.id, now_ms - backlog.retention_ms, *sequences),
            ):
                rows[row.sequence, row.message_id] = row
        return [rows.get((receipt.sequence, receipt.message_id)) for receipt in receipts]

    def stored(
        self, backlog: Backlog, row: Row, now_ms: int, *, with_failure: bool = False
    ) -> StoredMessage:
        return StoredMessage(
            receipt=row.receipt(),
            state=row.state(backlog, now_ms),
            payload=self._payload(row.payload_id),
            sent_at_ms=row.sent_at,
            first_received_at_ms=row.first_received_at,
            receive_count=row.earlier_receives + row.receives,
            group_id=row.group_id,
            deduplication_id=row.deduplication_id,
            dead_letter_source_arn=row.dead_letter_source_arn,
            failure=self._payload(row.failure_id) if with_failure and row.failure_id else None,
        )

    def insert_payload(self, payload_id: int, payload: Payload) -> None:
        self.insert_payloads([(payload_id, *payload)])

    def insert_payloads(self, rows: Sequence[tuple[int, int, bytes]]) -> None:
        self.connection.executemany("INSERT INTO payload VALUES (?, ?, ?)", rows)

    def delete_payloads(self, payload_ids: Iterable[int | None]) -> None:
        ids = [each for each in payload_ids if each and each not in self._irremovable_payloads]
        try:
            self.connection.executemany("DELETE FROM payload WHERE id = ?", zip(ids))
        except apsw.CorruptError:
            self._failures.note_damage()
            self._irremovable_payloads.update(ids)
            raise RunAgain from None

    def insert(self, arrivals: Mapping[Backlog, Sequence[Row]]) -> None:
        self.connection.executemany(_INSERT, map(structs.astuple, chain(*arrivals.values())))
        for backlog, rows in arrivals.items():
            self.backlogs.add(backlog, len(rows))
            if backlog.fifo:
                heads.follow_added(self._cursor, rows)

    def update(self, backlog: Backlog, rows: Sequence[Row]) -> None:
        """Save the columns that claiming, hiding and releasing change."""
        self.connection.executemany(_UPDATE, map(_changing_and_key_of, rows))
        if backlog.fifo:
            heads.follow_changed(self._cursor, rows)

    def remove(self, backlog: Backlog, rows: Sequence[Row], *, keep_payloads: bool = False) -> None:
        self.connection.executemany(_DELETE, map(_key_of, rows))
        if not keep_payloads:
            self.delete_payloads(chain.from_iterable(map(_payload_ids_of, rows)))
        self.backlogs.add(backlog, -len(rows))
        if backlog.fifo:
            heads.follow_removed(self._cursor, rows)

    def _payload(self, payload_id: int) -> Payload:
        if payload_id in self._unreadable_payloads:
            return _LOST_PAYLOAD
        query = "SELECT CAST(key_id AS INTEGER), CAST(data AS BLOB) FROM payload WHERE id = ?"
        try:
            columns = self.execute(query, (payload_id,)).get
        except apsw.CorruptError:
            self._failures.note_damage()
            self._unreadable_payloads.add(payload_id)
            if self.connection.in_transaction:
                raise RunAgain from None  # SQLite commits no transaction that has met damage.
            return _LOST_PAYLOAD
        return _LOST_PAYLOAD if columns is None or None in columns else Payload(*columns)


def _as_text(column: Any) -> Any:
    return column.decode(errors="replace") if isinstance(column, bytes) else column
