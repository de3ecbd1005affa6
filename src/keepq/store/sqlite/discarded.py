"""The tables of discarded messages, with their counts and their bounds in time and bytes.

A message's payload stays where it is, so discarding one writes only a short row.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import apsw
from msgspec import Struct, structs

from keepq.base.address import Address
from keepq.base.limits import Limits
from keepq.store.records import (
    DISCARDED_ROW_BYTES,
    LOSS_SHOWN_MS,
    Discard,
    DiscardCount,
    Discarded,
    DocumentKey,
    Page,
    Receipt,
    StoredMessage,
)
from keepq.store.sqlite.rows import (
    SLICE_BYTES,
    SLICE_ROWS,
    Count,
    PayloadTable,
    Row,
    Time,
    change_each,
    checked,
    insert_rows,
    within_bytes,
)
from keepq.store.sqlite.store_clock import StoreClock

_BY_KEY = "kind = ? AND account = ? AND region = ? AND name = ?"
_TOO_OLD = "INDEXED BY discarded_by_age WHERE discarded_at <= ?"
_PAST_ERASE_AT = "INDEXED BY discarded_by_erasure WHERE erase_at <= ?"
_OF_A_QUEUE = "source_id = ? AND NOT purged AND reason IN ('expired', 'filtered')"
_STEP_BYTES = 64 * 1024
"""Sources of about one size take turns to give up this much."""


class DiscardedRow(Struct, array_like=True):
    """The fields are the table's columns, in order."""

    source_id: int
    sequence: int
    count_id: int
    discarded_at: Time
    erase_at: Time | None
    discarded_wall_ms: Time
    message_id: str
    payload_id: int
    payload_bytes: Count
    sent_at: Time
    group_id: str | None
    deduplication_id: str | None
    claim_number: Count
    receives: Count
    earlier_receives: Count
    first_received_at: Time | None
    dead_letter_source_arn: str | None
    failure_id: int | None


class DiscardedTable:
    def __init__(
        self,
        cursor: apsw.Cursor,
        payloads: PayloadTable,
        store_clock: StoreClock,
        limits: Limits,
        disk_is_low: Callable[[], bool],
    ) -> None:
        self._cursor = cursor
        self._execute: Callable[..., Any] = cursor.execute
        self._payloads = payloads
        self._store_clock = store_clock
        self._keep_ms = limits.keep_discarded_seconds * 1000
        self._max_bytes = limits.max_discarded_bytes
        self._disk_is_low = disk_is_low

    def keep(
        self,
        source: DocumentKey,
        discard: Discard,
        rows: Sequence[Row],
        now_ms: int,
        *,
        erase_at: Callable[[Row], int] | None = None,
    ) -> None:
        """Take over the payloads of rows that are in no queue. `erase_at` is in running time."""
        if not rows:
            return
        running_ms, wall_ms = self._store_clock.running_ms(now_ms), self._store_clock.wall_ms()
        source_id, count_id = self._ids(source, discard)
        if not self._keep_ms or self._disk_is_low():
            self._delete_payloads(rows)
            self._count_lost(count_id, len(rows), running_ms)
            return
        kept = [
            DiscardedRow(
                source_id=source_id,
                sequence=row.sequence,
                count_id=count_id,
                discarded_at=running_ms,
                erase_at=erase_at(row) if erase_at else None,
                discarded_wall_ms=wall_ms,
                message_id=row.message_id,
                payload_id=row.payload_id,
                payload_bytes=row.payload_bytes,
                sent_at=row.sent_at,
                group_id=row.group_id,
                deduplication_id=row.deduplication_id,
                claim_number=row.claim_number,
                receives=row.receives,
                earlier_receives=row.earlier_receives,
                first_received_at=row.first_received_at,
                dead_letter_source_arn=row.dead_letter_source_arn,
                failure_id=row.failure_id,
            )
            for row in rows
        ]
        insert_rows(self._cursor, "discarded", [*map(structs.astuple, kept)])
        added_bytes = _size_bytes(kept)
        self._execute(
            """UPDATE discard_count SET kept = kept + ?, kept_bytes = kept_bytes + ?,
                   last_sequence = max(last_sequence, ?) WHERE id = ?""",
            (len(kept), added_bytes, max(row.sequence for row in kept), count_id),
        )
        self._add_bytes(source_id, added_bytes)
        # Here and not only in the sweep, which a flood could outrun.
        while added_bytes > 0 and (freed_bytes := self.give_way(self._excess_bytes(), now_ms)):
            added_bytes -= freed_bytes

    def find(self, source: DocumentKey, receipt: Receipt, now_ms: int) -> DiscardedRow | None:
        rows = self._select(
            """WHERE source_id = ? AND sequence = ? AND message_id = ?
               AND NOT (SELECT purged FROM discard_count WHERE id = count_id)""",
            (self._source_id(source), receipt.sequence, receipt.message_id),
        )
        return rows[0] if rows and self._left_ms(rows[0], now_ms) > 0 else None

    def browse(
        self, source: DocumentKey, after: int, limit: int, max_bytes: int, now_ms: int
    ) -> Page:
        source_id = self._source_id(source)
        rows = self._select(
            "WHERE source_id = ? AND sequence > ? ORDER BY sequence LIMIT ?",
            (source_id, after, limit + 1),
        )
        if after == 0:
            query = "SELECT total(kept) FROM discard_count WHERE source_id = ?"
            if len(rows) < min(limit, self._execute(query, (source_id,)).get):
                raise apsw.CorruptError("discarded messages cannot all be found")
        page = within_bytes(rows[:limit], max_bytes)
        found = self._cursor.executemany(
            "SELECT id, reason, cause, target_arn FROM discard_count WHERE id = ? AND NOT purged",
            {(row.count_id,) for row in page},
        )
        discards = {id_: Discard(reason, cause, arn or None) for id_, reason, cause, arn in found}
        live = [row for row in page if row.count_id in discards and self._left_ms(row, now_ms) > 0]
        payloads = self._payloads.read([row.payload_id for row in live])
        messages = [
            StoredMessage(
                receipt=Receipt(row.sequence, row.message_id, row.claim_number),
                state="ready",
                payload=payload,
                sent_at_ms=row.sent_at,
                first_received_at_ms=row.first_received_at,
                receive_count=row.earlier_receives + row.receives,
                group_id=row.group_id,
                deduplication_id=row.deduplication_id,
                dead_letter_source_arn=row.dead_letter_source_arn,
                failure=self._payloads.read([row.failure_id])[0] if row.failure_id else None,
                earlier_receives=row.earlier_receives,
                discarded=Discarded(
                    discards[row.count_id], row.discarded_wall_ms, self._left_ms(row, now_ms)
                ),
            )
            for row, payload in zip(live, payloads, strict=True)
        ]
        return Page(messages, page[-1].sequence if len(page) < len(rows) else None)

    def counts(self, source: DocumentKey | None, now_ms: int) -> list[DiscardCount]:
        found = self._execute(
            f"""SELECT kind, account, region, name, reason, cause, target_arn,
                    kept, counted.kept_bytes, lost * (lost_until > ?), last_sequence
                FROM discard_source JOIN discard_count AS counted ON source_id = discard_source.id
                WHERE NOT purged {f"AND {_BY_KEY}" if source else ""}""",
            (
                self._store_clock.running_ms(now_ms),
                *((source.kind, *source.address) if source else ()),
            ),
        )
        return [
            DiscardCount(
                source=DocumentKey(kind, Address(*address)),
                discard=Discard(reason, cause, target_arn or None),
                kept=kept,
                kept_bytes=kept_bytes,
                lost=lost,
                last_sequence=last,
            )
            for kind, *address, reason, cause, target_arn, kept, kept_bytes, lost, last in found
            if kept or lost
        ]

    def remove(self, rows: Sequence[DiscardedRow], *, lost_at_ms: int | None = None) -> None:
        keys = [(row.source_id, row.sequence) for row in rows]
        statement = "DELETE FROM discarded WHERE source_id = ? AND sequence = ?"
        change_each(self._cursor, statement, keys, len(rows))
        self._delete_payloads(rows)
        by_count = defaultdict(list)
        for row in rows:
            by_count[row.source_id, row.count_id].append(row)
        for (source_id, count_id), some in by_count.items():
            purged = self._execute(
                """UPDATE discard_count SET kept = kept - ?, kept_bytes = kept_bytes - ?
                   WHERE id = ? RETURNING purged""",
                (len(some), _size_bytes(some), count_id),
            ).get
            if not purged:
                self._add_bytes(source_id, -_size_bytes(some))
                if lost_at_ms is not None:
                    self._count_lost(count_id, len(some), self._store_clock.running_ms(lost_at_ms))

    def purge(self, queue: DocumentKey) -> None:
        """It takes no longer for many messages, since the sweep removes the rows."""
        if (source_id := self._source_id(queue)) is None:
            return
        sizes_bytes = self._execute(
            f"""UPDATE discard_count SET purged = 1, lost = 0, lost_until = 0
                WHERE {_OF_A_QUEUE} RETURNING kept_bytes""",
            (source_id,),
        ).fetchall()
        self._add_bytes(source_id, -sum(size_bytes for (size_bytes,) in sizes_bytes))

    def holds_any(self) -> bool:
        return bool(self._execute("SELECT EXISTS (SELECT 1 FROM discarded)").get)

    def has_overdue(self, now_ms: int) -> bool:
        running_ms = self._store_clock.running_ms(now_ms)
        found = self._execute(
            f"""SELECT EXISTS (SELECT 1 FROM discarded {_TOO_OLD})
                OR EXISTS (SELECT 1 FROM discarded {_PAST_ERASE_AT})""",
            (running_ms - self._keep_ms, running_ms),
        )
        return bool(found.get)

    def erase_overdue(self, now_ms: int) -> bool:
        """True if there were any."""
        if not self.has_overdue(now_ms):
            return False
        running_ms = self._store_clock.running_ms(now_ms)
        rows = self._select(f"{_TOO_OLD} LIMIT ?", (running_ms - self._keep_ms, SLICE_ROWS))
        rows = rows or self._select(f"{_PAST_ERASE_AT} LIMIT ?", (running_ms, SLICE_ROWS))
        if not rows:
            raise apsw.CorruptError("a discarded message is in an index, but not in the table")
        self.remove(within_bytes(rows, SLICE_BYTES))
        return True

    def give_way(self, wanted_bytes: int, now_ms: int) -> int:
        """Erase a slice of the largest source's oldest messages. Returns the bytes freed."""
        if wanted_bytes <= 0:
            return 0
        if purged_bytes := self._erase_purged():
            return purged_bytes
        largest = self._execute(
            "SELECT id, kept_bytes FROM discard_source ORDER BY kept_bytes DESC LIMIT 2"
        ).fetchall()
        if not largest:
            return 0
        if len(largest) == 2:  # Only until the next is as large.
            wanted_bytes = min(wanted_bytes, max(largest[0][1] - largest[1][1], _STEP_BYTES))
        oldest = self._select(
            "WHERE source_id = ? ORDER BY sequence LIMIT ?",
            (largest[0][0], min(SLICE_ROWS, wanted_bytes // DISCARDED_ROW_BYTES + 1)),
        )
        rows, freed_bytes = [], 0
        for row in oldest:
            if freed_bytes >= min(wanted_bytes, SLICE_BYTES):
                break
            rows.append(row)
            freed_bytes += _size_bytes([row])
        self.remove(rows, lost_at_ms=now_ms)
        return freed_bytes

    def sweep(self, now_ms: int) -> bool:
        """True if there may be more."""
        if self._erase_purged() or self.erase_overdue(now_ms):
            return True
        wanted_bytes = SLICE_BYTES if self._disk_is_low() else self._excess_bytes()
        return self.give_way(wanted_bytes, now_ms) > 0 or self._forget_empty_counts(now_ms)

    def _erase_purged(self) -> int:
        """Returns the bytes freed."""
        found = self._execute(
            "SELECT source_id, id FROM discard_count WHERE purged AND kept > 0 LIMIT 1"
        ).get
        if found is None:
            return 0
        rows = self._select(
            "WHERE source_id = ? AND count_id = ? ORDER BY sequence LIMIT ?", (*found, SLICE_ROWS)
        )
        rows = within_bytes(rows, SLICE_BYTES)
        self.remove(rows)
        if not rows:
            raise apsw.CorruptError("discarded messages were miscounted")
        return _size_bytes(rows)

    def _forget_empty_counts(self, now_ms: int) -> bool:
        empty = self._execute(
            "SELECT source_id, id FROM discard_count WHERE kept = 0 AND lost_until <= ? LIMIT ?",
            (self._store_clock.running_ms(now_ms), SLICE_ROWS),
        ).fetchall()
        self._forget_counts(empty)
        return len(empty) == SLICE_ROWS

    def _forget_counts(self, ids: Sequence[tuple[int, int]]) -> None:
        for source_id, count_id in ids:
            self._execute("DELETE FROM discard_count WHERE id = ?", (count_id,))
            self._execute(
                """DELETE FROM discard_source WHERE id = ?1
                   AND NOT EXISTS (SELECT 1 FROM discard_count WHERE source_id = ?1)""",
                (source_id,),
            )

    def _select(self, clauses: str, bindings: Sequence[int | str | None]) -> list[DiscardedRow]:
        found = self._execute("SELECT * FROM discarded " + clauses, bindings)
        return checked(found, list[DiscardedRow])

    def _left_ms(self, row: DiscardedRow, now_ms: int) -> int:
        until_ms = row.discarded_at + self._keep_ms
        return min(until_ms, row.erase_at or until_ms) - self._store_clock.running_ms(now_ms)

    def _source_id(self, source: DocumentKey) -> int | None:
        source_id: int | None = self._execute(
            f"SELECT id FROM discard_source WHERE {_BY_KEY}", (source.kind, *source.address)
        ).get
        return source_id

    def _ids(self, source: DocumentKey, discard: Discard) -> tuple[int, int]:
        """Of the source and the count, which are made if need be."""
        source_id = self._source_id(source)
        if source_id is None:
            source_id = self._execute(
                "INSERT INTO discard_source VALUES (NULL, ?, ?, ?, ?, 0) RETURNING id",
                (source.kind, *source.address),
            ).get
        key = (source_id, discard.reason, discard.cause, discard.target_arn or "")
        count_id = self._execute(
            """SELECT id FROM discard_count
               WHERE (source_id, reason, cause, target_arn) = (?, ?, ?, ?) AND NOT purged""",
            key,
        ).get
        if count_id is None:
            count_id = self._execute(
                """INSERT INTO discard_count (source_id, reason, cause, target_arn)
                   VALUES (?, ?, ?, ?) RETURNING id""",
                key,
            ).get
        return source_id, count_id

    def _excess_bytes(self) -> int:
        return int(self._execute("SELECT discarded_bytes FROM store").get) - self._max_bytes

    def _add_bytes(self, source_id: int, added_bytes: int) -> None:
        self._execute(
            "UPDATE discard_source SET kept_bytes = kept_bytes + ? WHERE id = ?",
            (added_bytes, source_id),
        )
        self._execute("UPDATE store SET discarded_bytes = discarded_bytes + ?", (added_bytes,))

    def _count_lost(self, count_id: int, lost: int, running_ms: int) -> None:
        self._execute(
            """UPDATE discard_count SET lost = lost * (lost_until > ?1) + ?2, lost_until = ?1 + ?3
               WHERE id = ?4""",
            (running_ms, lost, LOSS_SHOWN_MS, count_id),
        )

    def _delete_payloads(self, rows: Sequence[Row | DiscardedRow]) -> None:
        failure_ids = [row.failure_id for row in rows if row.failure_id]
        self._payloads.delete([row.payload_id for row in rows] + failure_ids)


def _size_bytes(rows: Sequence[DiscardedRow]) -> int:
    return sum(row.payload_bytes + DISCARDED_ROW_BYTES for row in rows)
