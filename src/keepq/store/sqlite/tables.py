"""Reads and writes message rows, and keeps the counters and group rows in step with them."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from operator import attrgetter

import apsw
from msgspec import structs

from keepq.base.limits import Limits
from keepq.store.records import Conflict, Payload, QueueStorage, Receipt, StoredMessage
from keepq.store.sqlite.deduplication import Deduplication
from keepq.store.sqlite.discarded import DiscardedTable
from keepq.store.sqlite.disk import Failures
from keepq.store.sqlite.recent import Recent
from keepq.store.sqlite.rows import PayloadTable, Row, change_each, checked, insert_rows, with_keys
from keepq.store.sqlite.store_clock import StoreClock
from keepq.store.sqlite.tenants import TenantTable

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
_MARK_CLAIMED = """UPDATE OR FAIL message
                    SET visible_at = ?, claimed_at = ?, visibility_changed = 0,
                        claim_number = claim_number + 1, receives = receives + 1,
                        first_received_at = coalesce(first_received_at, ?) """
_ROWS = list[Row]

_changing_and_key_of = attrgetter(*_CHANGING, "backlog_id", "sequence")


class QueueStorages:
    """Their versions and counts, which are read once, and written once for each commit.

    No other connection can write, so what was read holds until a catalog change or a rollback.
    """

    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection
        self._versions: dict[int, int] = {}
        self._counts: dict[int, int] = defaultdict(int)
        """It holds only for the queues in `_versions`."""
        self._unsaved: dict[int, int] = defaultdict(int)

    def check(self, storage: QueueStorage) -> int:
        """Raise `Conflict` unless the queue is current. Returns its number of rows."""
        if self._versions.get(storage.id) != storage.version:
            found = self._connection.execute(
                "SELECT message_count FROM backlog WHERE id = ? AND version = ?",
                (storage.id, storage.version),
            ).fetchall()
            if not found:
                # Were the caller's version still the catalog's, it would try again for ever.
                query = "SELECT 1 FROM document WHERE version = ? AND backlog_id = ?"
                if self._connection.execute(query, (storage.version, storage.id)).get:
                    raise apsw.CorruptError("a queue's version is not its document's")
                raise Conflict
            [(saved_count,)] = found
            if not isinstance(saved_count, int):
                raise apsw.CorruptError("a queue's count is not a number")
            self._versions[storage.id] = storage.version
            self._counts[storage.id] = saved_count + self._unsaved.get(storage.id, 0)
        return self._counts[storage.id]

    def add(self, storage: QueueStorage, messages: int) -> None:
        self._counts[storage.id] += messages
        self._unsaved[storage.id] += messages

    def save(self) -> None:
        """Call before a commit."""
        if not self._unsaved:
            return
        self._connection.executemany(
            "UPDATE backlog SET message_count = message_count + ? WHERE id = ?",
            [(added, backlog_id) for backlog_id, added in self._unsaved.items() if added],
        )
        self._unsaved.clear()

    def forget_versions(self) -> None:
        """Call before a change to the catalog."""
        self._versions.clear()
        self._counts.clear()

    def forget(self) -> None:
        """Call after a rollback."""
        self.forget_versions()
        self._unsaved.clear()


class Tables:
    def __init__(
        self,
        connection: apsw.Connection,
        store_clock: StoreClock,
        limits: Limits,
        failures: Failures,
        disk_is_low: Callable[[], bool],
    ) -> None:
        self.connection = connection
        self.cursor = connection.cursor()  # Making one costs as much as a short statement.
        self.execute = self.cursor.execute
        """Read all of a statement's rows before running the next."""
        self.payloads = PayloadTable(self.cursor, failures)
        self.storages = QueueStorages(connection)
        self.check = self.storages.check
        self.recent = Recent()
        self.deduplication = Deduplication(self.cursor, failures, store_clock.now_ms())
        self.discarded = DiscardedTable(
            self.cursor, self.payloads, store_clock, limits, disk_is_low
        )
        self.tenants = TenantTable(self.cursor, store_clock.now_ms, self.draw_sequences)
        self.disk_is_low = disk_is_low
        self.store_clock = store_clock
        self.wall_ms = store_clock.wall_ms
        self.failures = failures
        self._last_sequence: int = self.execute("SELECT last_sequence FROM store").get
        self._saved_sequence: int | None = self._last_sequence

    def draw_sequences(self, count: int) -> range:
        """Payload ids come from here too."""
        first = self._last_sequence + 1
        self._last_sequence += count
        return range(first, first + count)

    def next_sequence(self) -> int:
        return self.draw_sequences(1)[0]

    def add_payload(self, payload: Payload) -> int:
        payload_id = self.next_sequence()
        self.payloads.insert([(payload_id, payload.key_id, payload.data)])
        return payload_id

    def save_counters(self) -> None:
        """Call before each commit, so that counts hold and a restart reuses no sequence."""
        self.storages.save()
        if self._saved_sequence != self._last_sequence:
            self.execute("UPDATE store SET last_sequence = ?", (self._last_sequence,))
            self._saved_sequence = self._last_sequence

    def forget_counters(self) -> None:
        """Call after a rollback."""
        self.storages.forget()
        self.recent.forget()
        self._saved_sequence = None

    def cutoff_ms(self, storage: QueueStorage, now_ms: int) -> int:
        """Messages that arrived at this time or before have expired."""
        return self.store_clock.earlier_ms(now_ms, storage.retention_ms)

    def select(self, clauses: str, *bindings: Sequence[int | str]) -> list[Row]:
        """Rows by `SELECT * FROM message <clauses>`, for each set of bindings in turn."""
        return checked(self.cursor.executemany("SELECT * FROM message " + clauses, bindings), _ROWS)

    def find(self, storage: QueueStorage, receipt: Receipt, now_ms: int) -> Row | None:
        """The live message that a receipt names, whichever claim it is from."""
        return self.find_all(storage, [receipt], now_ms)[0]

    def find_all(
        self, storage: QueueStorage, receipts: Sequence[Receipt], now_ms: int
    ) -> list[Row | None]:
        claimed, read = self.recent.claimed, {}
        if unknown := [each.sequence for each in receipts if each.sequence not in claimed]:
            where, bindings = self._where(storage, unknown)
            read = {row.sequence: row for row in self.select(where, *bindings)}
        cutoff_ms = self.cutoff_ms(storage, now_ms)
        return [
            row
            if (row := claimed.get(receipt.sequence) or read.get(receipt.sequence))
            and row.backlog_id == storage.id
            and row.message_id == receipt.message_id
            and row.enqueued_at > cutoff_ms
            else None
            for receipt in receipts
        ]

    def stored(
        self,
        storage: QueueStorage,
        rows: Sequence[Row],
        now_ms: int,
        *,
        for_claim: bool = False,
    ) -> list[StoredMessage]:
        """A claim needs no failures. Any other reader is shown what the tables hold."""
        ids = [row.payload_id for row in rows]
        payloads = self.recent.take_payloads(ids) if for_claim else {}
        if len(payloads) < len(ids):
            older = [each for each in ids if each not in payloads]
            payloads.update(zip(older, self.payloads.read(older), strict=True))
        return [
            StoredMessage(
                Receipt(row.sequence, row.message_id, row.claim_number),
                row.state(storage, now_ms),
                payloads[row.payload_id],
                row.sent_at,
                row.first_received_at,
                row.earlier_receives + row.receives,
                row.group_id,
                row.deduplication_id,
                row.dead_letter_source_arn,
                self.payloads.read([row.failure_id])[0]
                if row.failure_id and not for_claim
                else None,
                row.earlier_receives,
            )
            for row in rows
        ]

    def insert(self, added: Mapping[QueueStorage, Sequence[Row]]) -> None:
        """Rows whose payloads are in the table."""
        insert_rows(self.cursor, "message", [*map(structs.astuple, chain(*added.values()))])
        for storage, rows in added.items():
            self.storages.add(storage, len(rows))
            if storage.fifo:
                _update_groups_of_added(self.cursor, rows)
            else:
                self.tenants.note_added(rows)

    def mark_claimed(
        self, storage: QueueStorage, rows: Sequence[Row], now_ms: int, hide_ms: int
    ) -> None:
        """Count a receive and hide, both in the table and in `rows`."""
        visible_at_ms, wall_ms = now_ms + hide_ms, self.wall_ms()
        for row in rows:
            row.visible_at, row.claimed_at, row.visibility_changed = visible_at_ms, now_ms, 0
            row.claim_number += 1
            row.receives += 1
            row.first_received_at = row.first_received_at or wall_ms
        if not rows:
            return
        sequences = [row.sequence for row in rows]
        where, bindings = self._where(storage, sequences, visible_at_ms, now_ms, wall_ms)
        change_each(self.cursor, _MARK_CLAIMED + where, bindings, len(rows))
        self.recent.note_claimed(rows)
        if storage.fifo:
            _update_groups_of_changed(self.cursor, rows)
        else:
            self.tenants.note_claimed(rows, now_ms)

    def update(self, storage: QueueStorage, rows: Sequence[Row]) -> None:
        """Save the columns that hiding and releasing change."""
        self.cursor.executemany(_UPDATE, map(_changing_and_key_of, rows))
        if storage.fifo:
            _update_groups_of_changed(self.cursor, rows)
        else:
            self.tenants.note_changed(rows)

    def remove(
        self, storage: QueueStorage, rows: Sequence[Row], *, keep_payloads: bool = False
    ) -> None:
        if not rows:
            return
        where, bindings = self._where(storage, [row.sequence for row in rows])
        change_each(self.cursor, "DELETE FROM message " + where, bindings, len(rows))
        self.recent.note_removed(rows)
        if not keep_payloads:
            failure_ids = [row.failure_id for row in rows if row.failure_id]
            self.payloads.delete([row.payload_id for row in rows] + failure_ids)
        self.storages.add(storage, -len(rows))
        if storage.fifo:
            _update_groups_of_removed(self.cursor, rows)
        else:
            self.tenants.note_removed(rows)

    def _where(
        self, storage: QueueStorage, sequences: list[int], *earlier_bindings: int
    ) -> tuple[str, list[tuple[int, ...]]]:
        condition, bindings = with_keys(
            "sequence",
            sequences,
            *earlier_bindings,
            storage.id,
            storage.id,
            damaged=self.failures.found_damage,
        )
        # The queue is checked again for the same reason as the start of a range.
        return f"WHERE backlog_id = ? AND +backlog_id = ? AND {condition}", bindings


# A FIFO group's row follows its oldest message, the head. Each statement below writes one row,
# which spares SQLite a journal for undoing it halfway.


def _update_groups_of_added(cursor: apsw.Cursor, rows: Sequence[Row]) -> None:
    """New rows have the highest sequences, so a group that exists keeps its head."""
    for members in _by_group(rows):
        first = members[0]
        cursor.execute(
            """INSERT INTO message_group VALUES (?1, ?2, ?3, ?4, ?5 IS NULL, coalesce(?5, ?6))
               ON CONFLICT DO UPDATE SET message_count = message_count + ?3""",
            (
                first.backlog_id,
                first.group_id,
                len(members),
                first.sequence,
                first.visible_at,
                first.enqueued_at,
            ),
        )


def _update_groups_of_changed(cursor: apsw.Cursor, rows: Sequence[Row]) -> None:
    """A group's rows come oldest first, so only its first can be the head."""
    for first, *_ in _by_group(rows):
        cursor.execute(
            """UPDATE message_group SET follows_delay = ?4 IS NULL, due_at = coalesce(?4, ?5)
               WHERE backlog_id = ?1 AND group_id = ?2 AND head_sequence = ?3""",
            (first.backlog_id, first.group_id, first.sequence, first.visible_at, first.enqueued_at),
        )


def _update_groups_of_removed(cursor: apsw.Cursor, rows: Sequence[Row]) -> None:
    for members in _by_group(rows):
        group = (members[0].backlog_id, members[0].group_id)
        head = cursor.execute(
            """SELECT sequence, visible_at IS NULL, coalesce(visible_at, enqueued_at)
               FROM message INDEXED BY message_by_group
               WHERE backlog_id = ? AND group_id = ? ORDER BY sequence LIMIT 1""",
            group,
        ).get
        if head is None:
            cursor.execute(
                """DELETE FROM message_group
                   WHERE backlog_id = ? AND group_id = ? AND message_count = ?""",
                (*group, len(members)),
            )
            if not cursor.connection.changes():
                raise apsw.CorruptError("a group's messages cannot all be found")
        else:
            cursor.execute(
                """UPDATE message_group SET message_count = message_count - ?,
                       head_sequence = ?, follows_delay = ?, due_at = ?
                   WHERE backlog_id = ? AND group_id = ?""",
                (len(members), *head, *group),
            )


def _by_group(rows: Sequence[Row]) -> list[list[Row]]:
    groups: dict[str | None, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.group_id, []).append(row)
    return list(groups.values())
