"""What a receipt allows: delete, change visibility, release and discard."""

from collections.abc import Sequence

from keepq.store.records import (
    VISIBILITY_S_MAX,
    Discard,
    Outcome,
    Payload,
    QueueStorage,
    Receipt,
    Release,
)
from keepq.store.sqlite import documents
from keepq.store.sqlite.rows import Row
from keepq.store.sqlite.tables import Tables


def delete(
    tables: Tables, storage: QueueStorage, receipts: Sequence[Receipt], now_ms: int
) -> list[Outcome]:
    tables.check(storage)
    outcomes, done = [], Outcome.DONE  # Looking up a member of an enum is slow.
    deleted: dict[int, Row] = {}
    for receipt, row in zip(receipts, tables.find_all(storage, receipts, now_ms), strict=True):
        if row is None or row.sequence in deleted:
            outcomes.append(Outcome.GONE)
        elif storage.fifo and _has_lapsed(storage, row, receipt, now_ms):
            outcomes.append(Outcome.LAPSED)
        else:
            outcomes.append(done)
            deleted[row.sequence] = row
    tables.remove(storage, list(deleted.values()))
    return outcomes


def change_visibility(
    tables: Tables,
    storage: QueueStorage,
    changes: Sequence[tuple[Receipt, int]],
    old_may_shorten: bool,
    now_ms: int,
) -> list[Outcome]:
    tables.check(storage)
    outcomes = []
    for receipt, hide_ms in changes:
        row = tables.find(storage, receipt, now_ms)
        visible_at = now_ms + hide_ms
        if row is None:
            outcomes.append(Outcome.GONE)
        elif storage.fifo and _has_lapsed(storage, row, receipt, now_ms):
            outcomes.append(Outcome.LAPSED)
        elif hide_ms and visible_at - (row.claimed_at or now_ms) >= VISIBILITY_S_MAX * 1000:
            outcomes.append(Outcome.TOO_LONG)
        else:
            outcomes.append(Outcome.DONE)
            may_shorten = old_may_shorten or row.claim_number == receipt.claim_number
            if may_shorten or visible_at > row.hidden_until(storage):
                row.visible_at = visible_at
                row.visibility_changed = 1
                tables.update(storage, [row])
    return outcomes


def release(
    tables: Tables, storage: QueueStorage, releases: Sequence[Release], now_ms: int
) -> None:
    tables.check(storage)
    for each in releases:
        row = tables.find(storage, each.receipt, now_ms)
        if row is None or row.claimed_at is None or row.claim_number != each.receipt.claim_number:
            continue
        if each.unclaim and each.hide_ms == 0:
            row.visible_at = min(row.enqueued_at, now_ms)  # Ahead of those that came after it.
        elif each.unclaim or not row.visibility_changed:
            row.visible_at = now_ms + each.hide_ms
        row.visibility_changed = 1
        if each.unclaim:
            row.claim_number += 1  # Spends the receipt, so the receive is given back only once.
            row.receives -= 1
            if row.receives + row.earlier_receives == 0:
                row.first_received_at = None
        if each.failure is not None:
            _note_failure(tables, row, each.failure)
        tables.update(storage, [row])


def discard(
    tables: Tables,
    storage: QueueStorage,
    receipts: Sequence[Receipt],
    why: Discard,
    failure: Payload | None,
    now_ms: int,
) -> int:
    tables.check(storage)
    latest = {
        row.sequence: row
        for receipt, row in zip(receipts, tables.find_all(storage, receipts, now_ms), strict=True)
        if row is not None and row.claim_number == receipt.claim_number
    }
    rows = list(latest.values())
    tables.remove(storage, rows, keep_payloads=True)
    if failure is not None:
        for row in rows:
            _note_failure(tables, row, failure)
    tables.discarded.keep(documents.owner(tables, storage), why, rows, now_ms)
    return len(rows)


def _note_failure(tables: Tables, row: Row, failure: Payload) -> None:
    if row.failure_id:
        tables.payloads.delete([row.failure_id])
    row.failure_id = tables.add_payload(failure)


def _has_lapsed(storage: QueueStorage, row: Row, receipt: Receipt, now_ms: int) -> bool:
    return row.claim_number != receipt.claim_number or row.hidden_until(storage) <= now_ms
