"""Reads and writes message rows, and keeps the counters and group rows in step with them."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import apsw
from msgspec import structs

from keepq.model.clock import Clock
from keepq.store.records import Backlog, Conflict, Payload, Receipt, StoredMessage
from keepq.store.sqlite.failures import Failures, RunAgain
from keepq.store.sqlite.rows import Row

_INSERT = f"INSERT INTO message VALUES ({', '.join('?' * len(Row.__struct_fields__))})"
_ADD_TO_COUNT = "UPDATE backlog SET message_count = message_count + ? WHERE id = ?"
_TEXTS = ("message_id", "group_id", "deduplication_id", "dead_letter_source_arn")
_TEXTS_AS_BYTES = ", ".join(
    f"CAST({name} AS BLOB)" if name in _TEXTS else name for name in Row.__struct_fields__
)
_LOST_PAYLOAD = Payload(0, b"")
"""It fails its check above the store, as any damaged payload does."""


class Tables:
    def __init__(self, connection: apsw.Connection, clock: Clock, failures: Failures) -> None:
        self.connection = connection
        self.execute = connection.execute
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

    def save_last_sequence(self) -> None:
        """Call before each commit, so that a restart reuses no sequence."""
        if self._saved_sequence != self._last_sequence:
            self.execute("UPDATE store SET last_sequence = ?", (self._last_sequence,))
            self._saved_sequence = self._last_sequence

    def forget_saved_sequence(self) -> None:
        """Call after a rollback."""
        self._saved_sequence = None

    def check(self, backlog: Backlog) -> int:
        """Raise `Conflict` unless the backlog is current. Returns its number of rows."""
        message_count: int | None = self.execute(
            "SELECT message_count FROM backlog WHERE id = ? AND version = ?",
            (backlog.id, backlog.version),
        ).get
        if message_count is None:
            raise Conflict
        return message_count

    def check_all(self, backlogs: Collection[Backlog]) -> None:
        current = self.connection.executemany(
            "SELECT 1 FROM backlog WHERE id = ? AND version = ?",
            [(backlog.id, backlog.version) for backlog in backlogs],
        )
        if len(current.fetchall()) < len(backlogs):
            raise Conflict

    def select(self, clauses: str, bindings: Sequence[int | str]) -> list[Row]:
        """Rows by `SELECT * FROM message <clauses>`."""
        try:
            found = self.execute("SELECT * FROM message " + clauses, bindings)
            return [Row(*columns) for columns in found]
        except UnicodeDecodeError:
            self._failures.note_damage()
            found = self.execute(f"SELECT {_TEXTS_AS_BYTES} FROM message {clauses}", bindings)
            return [Row(*map(_as_text, columns)) for columns in found]

    def find(self, backlog: Backlog, receipt: Receipt, now_ms: int) -> Row | None:
        """The live message that a receipt names, whichever claim it is from."""
        rows = self.select(
            "WHERE backlog_id = ? AND sequence = ? AND enqueued_at > ?",
            (backlog.id, receipt.sequence, now_ms - backlog.retention_ms),
        )
        return rows[0] if rows and rows[0].message_id == receipt.message_id else None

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

    def delete_payloads(self, payload_ids: Sequence[int | None]) -> None:
        ids = [each for each in payload_ids if each and each not in self._irremovable_payloads]
        try:
            self.connection.executemany("DELETE FROM payload WHERE id = ?", zip(ids))
        except apsw.CorruptError:
            self._failures.note_damage()
            self._irremovable_payloads.update(ids)
            raise RunAgain from None

    def insert(self, arrivals: Mapping[Backlog, Sequence[Row]]) -> None:
        self.connection.executemany(
            _INSERT, [structs.astuple(row) for rows in arrivals.values() for row in rows]
        )
        self.connection.executemany(
            _ADD_TO_COUNT, [(len(rows), backlog.id) for backlog, rows in arrivals.items()]
        )
        for backlog, rows in arrivals.items():
            self._follow_heads(backlog, rows, each=1)

    def update(self, backlog: Backlog, rows: Sequence[Row]) -> None:
        """Save the columns that claiming, hiding and releasing change."""
        self.connection.executemany(
            """UPDATE message SET visible_at = ?, claim_number = ?, claimed_at = ?,
                   visibility_changed = ?, receives = ?, first_received_at = ?, failure_id = ?
               WHERE backlog_id = ? AND sequence = ?""",
            [
                (
                    row.visible_at,
                    row.claim_number,
                    row.claimed_at,
                    row.visibility_changed,
                    row.receives,
                    row.first_received_at,
                    row.failure_id,
                    row.backlog_id,
                    row.sequence,
                )
                for row in rows
            ],
        )
        self._follow_heads(backlog, rows, each=0)

    def remove(self, backlog: Backlog, rows: Sequence[Row], *, keep_payloads: bool = False) -> None:
        self.connection.executemany(
            "DELETE FROM message WHERE backlog_id = ? AND sequence = ?",
            [(row.backlog_id, row.sequence) for row in rows],
        )
        if not keep_payloads:
            self.delete_payloads(
                [each for row in rows for each in (row.payload_id, row.failure_id)]
            )
        if rows:
            self.execute(_ADD_TO_COUNT, (-len(rows), backlog.id))
        self._follow_heads(backlog, rows, each=-1)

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

    def _follow_heads(self, backlog: Backlog, rows: Sequence[Row], *, each: int) -> None:
        """Record that each of the rows was added (1), changed (0) or removed (-1)."""
        if backlog.fifo:
            for group_id, messages in Counter(row.group_id for row in rows).items():
                self._follow_head(backlog.id, group_id, added=each * messages)

    def _follow_head(self, backlog_id: int, group_id: str | None, *, added: int) -> None:
        self.execute(
            """INSERT INTO message_group
               SELECT ?1, ?2, ?3, sequence, visible_at IS NULL, coalesce(visible_at, enqueued_at)
               FROM message INDEXED BY message_by_group
               WHERE backlog_id = ?1 AND group_id = ?2 ORDER BY sequence LIMIT 1
               ON CONFLICT DO UPDATE SET
                   message_count = message_count + excluded.message_count,
                   head_sequence = excluded.head_sequence,
                   follows_delay = excluded.follows_delay,
                   due_at = excluded.due_at""",
            (backlog_id, group_id, added),
        )
        if self.connection.changes() == 0:
            self.execute(
                "DELETE FROM message_group WHERE backlog_id = ? AND group_id = ?",
                (backlog_id, group_id),
            )


def _as_text(column: Any) -> Any:
    return column.decode(errors="replace") if isinstance(column, bytes) else column
