"""Which queues use the journal, what each commit writes there, and when they spill."""

from collections.abc import Sequence
from operator import attrgetter
from typing import TYPE_CHECKING

from keepq.store.records import Payload, QueueStorage
from keepq.store.sqlite.journal import records
from keepq.store.sqlite.journal.mirror import Mirror
from keepq.store.sqlite.journal.records import Changes, QueueLog
from keepq.store.sqlite.rows import Row

if TYPE_CHECKING:
    from keepq.store.sqlite.tables import Tables

BUSY_SENDS = 50
"""A queue enters once it was sent this many messages, and more if it has rows to be read."""
_ROWS_READ_PER_SEND = 4
_ENTERING_ROWS_MAX = 1_500
QUEUE_ROWS_MAX = 3_000
QUEUE_BYTES_MAX = 4 * 1024 * 1024
"""Of records. With the rows, it bounds the pause of a spill."""
_QUEUES_MAX = 64
_ROWS_MAX = 20_000
_BYTES_MAX = 16 * 1024 * 1024
_STAY_MS = 20_000
"""Then the sweep spills it, so that an idle queue takes no memory and nothing deleted lingers."""

_has_tenant = attrgetter("has_tenant")


class JournaledQueue:
    """Its methods return the rows that are in the tables, for the caller to write there."""

    def __init__(self, storage_id: int, log: QueueLog, leaves_at_ms: int) -> None:
        self.log = log
        self.mirror: Mirror | None = None
        """Made on first use after a replay."""
        self.leaves_at_ms = leaves_at_ms
        self.unsaved = Changes(storage_id)
        self.unsaved_payloads: list[bytes] = []

    def add(self, rows: Sequence[Row], payloads: Sequence[Payload]) -> None:
        young_rows, young_payloads = self.log.rows, self.log.payloads
        key_ids, unsaved_payloads = self.unsaved.key_ids, self.unsaved_payloads
        for row, payload in zip(rows, payloads, strict=True):
            young_rows[row.sequence], young_payloads[row.sequence] = row, payload
            key_ids.append(payload.key_id)
            unsaved_payloads.append(payload.data)
        self.unsaved.added += rows

    def change(self, rows: Sequence[Row]) -> list[Row]:
        young = self.log.rows
        in_tables = [row for row in rows if row.sequence not in young]
        self.unsaved.changed += (
            [row for row in rows if row.sequence in young] if in_tables else rows
        )
        return in_tables

    def remove(self, rows: Sequence[Row]) -> list[Row]:
        young, payloads, in_tables = self.log.rows, self.log.payloads, []
        removed = self.unsaved.removed
        for row in rows:
            if young.pop(row.sequence, None) is None:
                in_tables.append(row)
            else:
                del payloads[row.sequence]
                removed.append(row.sequence)
        return in_tables


class Journal:
    """Call `restore` before each transaction or read, and `save` before each commit."""

    def __init__(self, tables: "Tables") -> None:
        self.changes = 0
        """It rises with each change, as SQLite's own count does."""
        self._tables = tables
        self._queues: dict[int, JournaledQueue] = {}
        self._unsaved: dict[int, JournaledQueue] = {}
        self._sends: dict[int, int] = {}
        self._sends_since_ms = 0
        self._is_restored = False
        self._is_damaged = self._has_damaged_page = False

    def restore(self) -> None:
        if self._is_restored:
            return
        found = records.replay(self._tables.connection)
        self._queues = {each: JournaledQueue(each, log, 0) for each, log in found.logs.items()}
        self._is_restored = True
        self._has_damaged_page = found.has_damaged_page
        self._is_damaged = found.has_damaged_page or found.damaged_records > 0
        if self._is_damaged:
            self._tables.failures.note_damage()
        if found.damaged_records:
            self._tables.failures.report(
                f"Skipped damaged records of the journal: {found.damaged_records}. Each held one"
                " commit to one queue. Messages that it sent are lost, and those that it received"
                " or deleted may come again"
            )

    def forget(self) -> None:
        """Call after a rollback."""
        self._is_restored = False
        self._queues, self._unsaved = {}, {}

    def mirror(self, storage: QueueStorage) -> Mirror | None:
        """None if the queue is in the tables alone."""
        queue = self._queues.get(storage.id)
        if queue is None:
            return None
        if queue.mirror is None or queue.mirror.storage.fifo_delay_ms != storage.fifo_delay_ms:
            older = self._tables.select("WHERE backlog_id = ? ORDER BY sequence", (storage.id,))
            queue.mirror = Mirror(storage, [*older, *queue.log.rows.values()])
        return queue.mirror

    def young_rows(self, storage_id: int | None) -> dict[int, Row]:
        """Those that are not in the tables."""
        queue = self._queues.get(storage_id or 0)
        return queue.log.rows if queue else {}

    def young_payloads(self, storage: QueueStorage) -> dict[int, Payload]:
        queue = self._queues.get(storage.id)
        return queue.log.payloads if queue else {}

    def first_arrivals_ms(self) -> dict[int, int]:
        """Among the young messages, by the id of each storage that has any."""
        return {
            storage_id: min([row.enqueued_at for row in queue.log.rows.values()])
            for storage_id, queue in self._queues.items()
            if queue.log.rows
        }

    def add(self, storage: QueueStorage, rows: Sequence[Row], payloads: Sequence[Payload]) -> bool:
        """False if they belong in the tables."""
        if not storage.fifo and any(map(_has_tenant, rows)):
            return False
        if storage.id not in self._queues and not self._enter(storage, len(rows)):
            return False
        mirror = self.mirror(storage)
        if mirror is None or len(mirror.rows) + len(rows) > QUEUE_ROWS_MAX:
            return False
        mirror.add(rows)
        self._changing(storage).add(rows, payloads)
        return True

    def change(self, storage: QueueStorage, rows: Sequence[Row]) -> Sequence[Row]:
        """Call after changing the rows. Returns those that are in the tables."""
        if not rows or (mirror := self.mirror(storage)) is None:
            return rows
        mirror.note_changed(rows)
        return self._changing(storage).change(rows)

    def remove(
        self, storage: QueueStorage, rows: Sequence[Row], *, keep_payloads: bool
    ) -> Sequence[Row]:
        """Returns those that are in the tables. Payloads that are kept go there."""
        if not rows or (mirror := self.mirror(storage)) is None:
            return rows
        mirror.remove(rows)
        queue = self._changing(storage)
        if keep_payloads:
            self._insert_payloads(queue, [row.sequence for row in rows])
        elif failure_ids := [row.failure_id for row in rows if row.failure_id]:
            self._tables.payloads.delete(failure_ids)
        return queue.remove(rows)

    def spill(self, storage_id: int) -> None:
        """Leave the queue to the tables, until it has again been busy for a while."""
        if (queue := self._queues.pop(storage_id, None)) is None:
            return
        self.changes += 1
        self._unsaved.pop(storage_id, None)
        self._delete([(record.id,) for record in queue.log.records])  # First, to reuse its pages.
        if rows := [*queue.log.rows.values()]:
            self._insert_payloads(queue, [*queue.log.rows])
            fifo = rows[0].group_id is not None
            storage = QueueStorage(id=storage_id, version=0, fifo=fifo, retention_ms=0)
            self._tables.insert({storage: rows})

    def spill_all(self) -> None:
        if self._has_damaged_page:
            execute = self._tables.execute
            definition = execute("SELECT sql FROM sqlite_schema WHERE name = 'journal'").get
            old = f"damaged_journal_{self._tables.next_sequence()}"
            execute(f"ALTER TABLE journal RENAME TO {old}; {definition}")
        elif self._is_damaged:
            self._tables.execute("DELETE FROM journal")
        self._is_damaged = self._has_damaged_page = False
        for storage_id in [*self._queues]:
            self.spill(storage_id)

    def is_in_use(self) -> bool:
        return bool(self._queues) or self._is_damaged

    def is_due(self, now_ms: int) -> bool:
        """Whether `sweep` has work."""
        if now_ms >= self._sends_since_ms + _STAY_MS:
            self._sends, self._sends_since_ms = {}, now_ms
        return self._is_damaged or any(now_ms >= q.leaves_at_ms for q in self._queues.values())

    def sweep(self, now_ms: int) -> None:
        """Spill one queue whose time is up."""
        for storage_id, queue in self._queues.items():
            if now_ms >= queue.leaves_at_ms:
                return self.spill(storage_id)
        return None

    def begin(self) -> None:
        """Call first in each transaction."""
        if self._is_damaged:
            self.spill_all()

    def save(self) -> None:
        while self._unsaved:
            storage_id, queue = self._unsaved.popitem()
            self._delete(queue.log.pop_spent())
            changes, payloads = queue.unsaved, b"".join(queue.unsaved_payloads)
            queue.unsaved, queue.unsaved_payloads = Changes(storage_id), []
            if self._is_over_bounds(queue, len(payloads)):
                self.spill(storage_id)
            elif queue.log.rows and (changes.added or changes.changed or changes.removed):
                record_id = self._tables.next_sequence()
                size_bytes = records.write(self._tables.cursor, record_id, changes, payloads)
                queue.log.note_record(record_id, changes, size_bytes)

    def _is_over_bounds(self, queue: JournaledQueue, added_bytes: int) -> bool:
        # A spill needs room, which a disk may lack while consumers work their way out of it.
        slack = 1 if added_bytes else 2
        if queue.log.size_bytes + added_bytes > slack * QUEUE_BYTES_MAX:
            return True
        rows, size_bytes = 0, added_bytes
        for each in self._queues.values():
            rows += len((each.mirror or each.log).rows)
            size_bytes += each.log.size_bytes
        return rows > slack * _ROWS_MAX or size_bytes > slack * _BYTES_MAX

    def _enter(self, storage: QueueStorage, sent: int) -> bool:
        tables = self._tables
        sends = self._sends[storage.id] = self._sends.get(storage.id, 0) + sent
        count = tables.check(storage)
        if sends < BUSY_SENDS + count // _ROWS_READ_PER_SEND or count > _ENTERING_ROWS_MAX:
            return False
        del self._sends[storage.id]
        if tables.failures.found_damage:  # A mirror needs every row, and so would every call.
            return False
        has_tenants = "SELECT EXISTS (SELECT 1 FROM tenant WHERE backlog_id = ?)"
        if len(self._queues) >= _QUEUES_MAX or tables.execute(has_tenants, (storage.id,)).get:
            return False
        leaves_at_ms = tables.store_clock.now_ms() + _STAY_MS
        self._queues[storage.id] = JournaledQueue(storage.id, QueueLog(), leaves_at_ms)
        return True

    def _changing(self, storage: QueueStorage) -> JournaledQueue:
        self.changes += 1
        queue = self._unsaved[storage.id] = self._queues[storage.id]
        return queue

    def _insert_payloads(self, queue: JournaledQueue, sequences: list[int]) -> None:
        young = queue.log.payloads
        self._tables.payloads.insert(
            [(each, young[each].key_id, young[each].data) for each in sequences if each in young]
        )

    def _delete(self, record_ids: list[tuple[int]]) -> None:
        if record_ids:
            self._tables.cursor.executemany("DELETE FROM journal WHERE id = ?", record_ids)
