"""The claim: hides ready messages, after clearing dead and expired ones out of the way."""

import sys
from itertools import chain

import msgspec
from msgspec.structs import replace

from keepq.store.records import DEDUPLICATION_MS, Claim, ClaimRequest, QueueStorage, Receipt
from keepq.store.sqlite import cleaning, reads, ready, send
from keepq.store.sqlite.rows import Row
from keepq.store.sqlite.tables import Tables

_CLEARED_MAX = 100
"""How many dead messages one claim moves, and how many expired ones it removes."""


def may_share(request: ClaimRequest) -> bool:
    """Whether equal requests can be served together, since none depends on what the others took."""
    limited = request.max_in_flight is not None or request.lookahead is not None
    return request.attempt_id is None and request.hide_ms > 0 and not limited


def claim(
    tables: Tables, storage: QueueStorage, request: ClaimRequest, count: int, now_ms: int
) -> list[Claim]:
    """Serve `count` equal requests. The first reports what was cleared out of the way."""
    message_count = tables.check(storage)
    first = Claim(messages=[])
    if storage.fifo:
        # An expired head stands between a consumer and the rest of its group.
        first.expired = cleaning.expire(tables, storage, now_ms, _CLEARED_MAX)
        first.unfinished = first.expired > 0 and cleaning.has_expired(tables, storage, now_ms)
    horizon = _horizon(tables, storage, request, message_count)

    if rows := _earlier_attempt(tables, storage, request, now_ms):
        first.replayed = True
        batches = [rows]
        for row in rows:
            row.visible_at, row.claimed_at = now_ms + request.hide_ms, now_ms
        tables.update(storage, rows)
    elif room := _room_in_flight(tables, storage, request, message_count, now_ms):
        limit = min(room, request.limit)
        batches = _deliverable(tables, storage, request, count, limit, horizon, now_ms, first)
        rows = [*chain(*batches)]
        if limit > 0 and not rows and not first.unfinished:
            ready.confirm_none(tables, storage, now_ms, horizon)
        tables.mark_claimed(storage, rows, now_ms, request.hide_ms)
        _remember_attempt(tables, storage, request, rows, now_ms)
    else:
        first.over_limit = True
        batches = [[]]

    if request.find_next:
        first.next_in_ms = _next_in_ms(tables, storage, horizon, now_ms, first)
    if storage.fifo and request.groups_counted_max:
        counted_max = request.groups_counted_max
        first.ready_groups = ready.count_groups(tables, storage, now_ms, counted_max, horizon)
    messages = tables.stored(storage, rows, now_ms, for_claim=True)
    end = len(batches[0])
    first.messages, served = messages[:end], [first]
    for batch in batches[1:]:
        start, end = end, end + len(batch)
        served.append(replace(first, messages=messages[start:end], expired=0, dead_lettered=0))
    return served


def _deliverable(
    tables: Tables,
    storage: QueueStorage,
    request: ClaimRequest,
    count: int,
    limit: int,
    horizon: int,
    now_ms: int,
    result: Claim,
) -> list[list[Row]]:
    route = request.dead_letter
    while True:
        batches = ready.batches(
            tables,
            storage,
            now_ms,
            count=count,
            limit=limit,
            max_bytes=request.max_bytes,
            max_groups=request.max_groups,
            last_sequence=horizon,
        )
        if route is None:
            return batches
        dead = [row for row in chain(*batches) if row.receives >= route.max_receives]
        if not dead:
            return batches
        send.dead_letter(tables, storage, dead, route, now_ms)
        result.dead_lettered += len(dead)
        if result.dead_lettered >= _CLEARED_MAX or horizon != ready.ANY_SEQUENCE:
            result.unfinished = True  # A horizon has to be found again, too.
            return [[row for row in rows if row.receives < route.max_receives] for rows in batches]


def _horizon(
    tables: Tables, storage: QueueStorage, request: ClaimRequest, message_count: int
) -> int:
    """The last sequence that the claim may see."""
    if not storage.fifo or request.lookahead is None or message_count <= request.lookahead:
        return ready.ANY_SEQUENCE
    sequence: int | None = tables.execute(
        "SELECT sequence FROM message WHERE backlog_id = ? ORDER BY sequence LIMIT 1 OFFSET ?",
        (storage.id, request.lookahead - 1),
    ).get
    return sequence or ready.ANY_SEQUENCE


def _room_in_flight(
    tables: Tables, storage: QueueStorage, request: ClaimRequest, message_count: int, now_ms: int
) -> int:
    if request.max_in_flight is None or message_count < request.max_in_flight:
        return sys.maxsize
    in_flight, _ = reads.count_hidden(tables, storage, now_ms)
    return max(0, request.max_in_flight - in_flight)


def _next_in_ms(
    tables: Tables, storage: QueueStorage, horizon: int, now_ms: int, result: Claim
) -> int | None:
    if result.unfinished:
        return 0
    if result.over_limit:
        visible_at = ready.first_visible_after(tables, storage, now_ms, now_ms)
        due_in_ms = None if visible_at is None else visible_at - now_ms
    else:
        due_in_ms = ready.next_in_ms(tables, storage, now_ms, horizon)
    if not storage.fifo or due_in_ms == 0:
        return due_in_ms
    times_ms = (due_in_ms, ready.expiry_in_ms(tables, storage, now_ms))
    return min((each for each in times_ms if each is not None), default=None)


def _earlier_attempt(
    tables: Tables, storage: QueueStorage, request: ClaimRequest, now_ms: int
) -> list[Row]:
    if request.attempt_id is None or not storage.fifo:
        return []
    receipts = tables.execute(
        "SELECT receipts FROM attempt WHERE backlog_id = ? AND key = ? AND expires_at > ?",
        (storage.id, request.attempt_id, now_ms),
    ).get
    rows = []
    for receipt in msgspec.json.decode(receipts or b"[]", type=list[Receipt]):
        row = tables.find(storage, receipt, now_ms)
        if row is None or row.claim_number != receipt.claim_number or row.visibility_changed:
            return []
        rows.append(row)
    return rows


def _remember_attempt(
    tables: Tables, storage: QueueStorage, request: ClaimRequest, rows: list[Row], now_ms: int
) -> None:
    if request.attempt_id is not None and storage.fifo and rows:
        receipts = msgspec.json.encode([row.receipt() for row in rows])
        tables.execute(
            "INSERT OR REPLACE INTO attempt VALUES (?, ?, ?, ?)",
            (storage.id, request.attempt_id, now_ms + DEDUPLICATION_MS, receipts),
        )
