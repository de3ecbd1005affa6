"""Removes what nobody can see any more, in slices of a few milliseconds."""

import time

import apsw
import msgspec

from keepq.store.records import Discard, DocumentKey, QueueStorage
from keepq.store.sqlite import documents, items
from keepq.store.sqlite.disk import free_page_bytes
from keepq.store.sqlite.rows import SLICE_BYTES, SLICE_ROWS, Row, within_bytes
from keepq.store.sqlite.tables import Tables

FIFO_SLICE_ROWS = 100
"""Each row may be in another group, and so on other pages."""

_FREE_BYTES_KEPT = 32 * 1024 * 1024
"""A queue that comes and goes reuses this much, without the file shrinking and growing."""
_SHRINK_STEP_PAGES = 16
_SHRINK_SLICE_S = 0.003


def expire(tables: Tables, storage: QueueStorage, now_ms: int, limit: int) -> int:
    rows = tables.select(
        """INDEXED BY message_by_age
           WHERE backlog_id = ? AND enqueued_at <= ? ORDER BY enqueued_at LIMIT ?""",
        (storage.id, tables.cutoff_ms(storage, now_ms), limit),
    )
    rows = within_bytes(rows, SLICE_BYTES)
    if rows:
        tables.remove(storage, rows, keep_payloads=storage.expiry is not None)
        if storage.expiry is not None:
            _keep_expired(tables, storage, storage.expiry, rows, now_ms)
    elif has_expired(tables, storage, now_ms):
        raise apsw.CorruptError("an expired message is in the index, but not in the table")
    return len(rows)


def _keep_expired(
    tables: Tables, storage: QueueStorage, discard: Discard, rows: list[Row], now_ms: int
) -> None:
    source = documents.owner(tables, storage)
    if discard.reason != "expired":
        tables.discarded.keep(source, discard, rows, now_ms)
        return
    before_cut_ms, cut_sequence = tables.execute(
        "SELECT retention_before_cut_ms, cut_sequence FROM backlog WHERE id = ?", (storage.id,)
    ).get
    running_ms = tables.store_clock.running_ms

    def erase_at(row: Row) -> int:
        if row.sequence <= cut_sequence:  # It may have expired only now, by the cut.
            return running_ms(now_ms) + max(int(before_cut_ms), storage.retention_ms)
        return running_ms(row.enqueued_at) + 2 * storage.retention_ms

    tables.discarded.keep(source, discard, rows, now_ms, erase_at=erase_at)


def has_expired(tables: Tables, storage: QueueStorage, now_ms: int) -> bool:
    found = tables.execute(
        """SELECT 1 FROM message INDEXED BY message_by_age
           WHERE backlog_id = ? AND enqueued_at <= ? LIMIT 1""",
        (storage.id, tables.cutoff_ms(storage, now_ms)),
    )
    return found.get is not None


def sweep(tables: Tables, now_ms: int) -> bool:
    more_keys = [
        tables.deduplication.sweep(now_ms),
        _forget_keys(tables, "deduplication", "backlog_id, key, group_id", now_ms),
        _forget_keys(tables, "attempt", "backlog_id, key", now_ms),
    ]
    more_blobs = documents.sweep_blobs(tables.connection, now_ms)
    more_rows = (
        _clear_abandoned(tables, now_ms)
        or items.sweep(tables, now_ms)
        or (tables.disk_is_low() and items.erase_expendable(tables, now_ms))
        or tables.discarded.sweep(now_ms)
    )
    return more_rows or any(more_keys) or more_blobs or _shrink_file(tables)


def give_way(tables: Tables, now_ms: int) -> bool:
    """Erase a slice of what matters less than a new message. False if there is none."""
    return (
        items.sweep(tables, now_ms)
        or items.erase_expendable(tables, now_ms)
        or (tables.discarded.holds_any() and tables.discarded.give_way(SLICE_BYTES, now_ms) > 0)
    )


def _forget_keys(tables: Tables, table: str, primary_key: str, now_ms: int) -> bool:
    tables.execute(
        f"""DELETE FROM {table} WHERE ({primary_key}) IN
            (SELECT {primary_key} FROM {table} WHERE expires_at <= ? LIMIT ?)""",
        (now_ms, SLICE_ROWS),
    )
    return tables.connection.changes() == SLICE_ROWS


def _clear_abandoned(tables: Tables, now_ms: int) -> bool:
    found = tables.execute("SELECT id, discard FROM backlog WHERE version IS NULL LIMIT 1").get
    if found is None:
        return False
    backlog_id, kept_as = found
    rows = tables.select("WHERE backlog_id = ? ORDER BY sequence LIMIT ?", (backlog_id, SLICE_ROWS))
    if rows:
        # As if it were standard, because its groups are dropped below and need no upkeep.
        storage = QueueStorage(id=backlog_id, version=0, fifo=False, retention_ms=0)
        rows = within_bytes(rows, SLICE_BYTES)
        tables.remove(storage, rows, keep_payloads=kept_as is not None)
        if kept_as is not None:
            source, discard = msgspec.json.decode(kept_as, type=tuple[DocumentKey, Discard])
            tables.discarded.keep(source, discard, rows, now_ms)
        return True
    tables.execute(
        """DELETE FROM message_group WHERE backlog_id = ?1 AND group_id IN
           (SELECT group_id FROM message_group WHERE backlog_id = ?1 LIMIT ?2)""",
        (backlog_id, SLICE_ROWS),
    )
    if tables.connection.changes() < SLICE_ROWS:
        tables.execute("DELETE FROM backlog WHERE id = ?", (backlog_id,))
    return True


def _shrink_file(tables: Tables) -> bool:
    # Bounded by time, because the cost of a step grows with the list of free pages.
    until_s = time.monotonic() + _SHRINK_SLICE_S
    while free_page_bytes(tables.connection) > _FREE_BYTES_KEPT:
        if time.monotonic() >= until_s:
            return True
        tables.execute(f"PRAGMA incremental_vacuum({_SHRINK_STEP_PAGES})").fetchall()
    return False
