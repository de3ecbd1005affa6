"""The ways in which messages enter a backlog: sent, published, dead-lettered or moved."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from keepq.store.records import (
    DEDUPLICATION_MS,
    Accepted,
    Backlog,
    Conflict,
    DeadLetterRoute,
    Fan,
    Fanned,
    Move,
    NewMessage,
    Put,
    Receipt,
    Remove,
    Turn,
)
from keepq.store.sqlite import documents
from keepq.store.sqlite.rows import Row
from keepq.store.sqlite.tables import Tables

_FIRST_IN_QUEUE = """SELECT message_id, sequence FROM deduplication
                     WHERE backlog_id = ?1 AND key = ?2 AND expires_at > ?4 LIMIT 1"""
_FIRST_IN_GROUP = """SELECT message_id, sequence FROM deduplication
                     WHERE backlog_id = ?1 AND key = ?2 AND group_id = ?3 AND expires_at > ?4"""


def send(
    tables: Tables,
    messages: Sequence[tuple[Backlog, NewMessage]],
    now_ms: int,
    *,
    deduplicate: bool = True,
) -> list[Accepted]:
    for backlog, _ in messages:
        tables.check(backlog)
    wall_ms = tables.wall_ms()
    accepted, payloads = [], []
    rows: dict[Backlog, list[Row]] = defaultdict(list)
    for backlog, message in messages:
        result = Accepted(message.message_id, tables.next_sequence(), False)
        if deduplicate and message.deduplication_key is not None:
            result = _first_with_key(tables, backlog, message, result, now_ms)
        if not result.duplicate:
            payloads.append((result.sequence, *message.payload))
            rows[backlog].append(_new_row(backlog, message, result.sequence, now_ms, wall_ms))
        accepted.append(result)
    tables.insert_payloads(payloads)
    tables.insert(rows)
    return accepted


def publish(tables: Tables, fans: Sequence[Fan], now_ms: int) -> list[Fanned]:
    for fan in fans:
        tables.check(fan.source)
    turns = [fan.turn and _take_turn(tables, fan.source, fan.turn, now_ms) for fan in fans]
    kept = [
        [] if turn and turn.duplicate else fan.copies for fan, turn in zip(fans, turns, strict=True)
    ]
    accepted = iter(send(tables, [copy for copies in kept for copy in copies], now_ms))
    return [
        Fanned(turn, list(islice(accepted, len(copies))))
        for turn, copies in zip(turns, kept, strict=True)
    ]


def move(
    tables: Tables,
    source: Backlog,
    moves: Sequence[Move],
    changes: Sequence[Put | Remove],
    now_ms: int,
) -> None:
    replacements = [(each.target, each.replacement) for each in moves]
    replace(tables, source, [each.receipt for each in moves], replacements, now_ms, even_held=True)
    documents.write(tables, changes, now_ms)


def replace(
    tables: Tables,
    source: Backlog,
    receipts: Sequence[Receipt],
    replacements: Sequence[tuple[Backlog, NewMessage]],
    now_ms: int,
    *,
    even_held: bool = False,
) -> None:
    tables.check(source)
    rows: dict[int, Row] = {}
    for receipt in receipts:
        row = tables.find(source, receipt, now_ms)
        if row is None or row.claim_number != receipt.claim_number or row.sequence in rows:
            raise Conflict
        if not even_held and row.state(source, now_ms) == "in-flight":
            raise Conflict
        rows[row.sequence] = row
    send(tables, replacements, now_ms, deduplicate=False)
    tables.remove(source, list(rows.values()))


def dead_letter(
    tables: Tables, source: Backlog, rows: Sequence[Row], route: DeadLetterRoute, now_ms: int
) -> None:
    tables.check(route.target)
    tables.remove(source, rows, keep_payloads=True)
    fifo = route.target.fifo
    moved = [
        Row(
            backlog_id=route.target.id,
            sequence=tables.next_sequence(),
            message_id=row.message_id,
            payload_id=row.payload_id,
            payload_bytes=row.payload_bytes,
            sent_at=tables.wall_ms() if fifo else row.sent_at,
            enqueued_at=now_ms if fifo or route.restart_retention else row.enqueued_at,
            visible_at=now_ms,
            group_id=row.group_id,
            deduplication_id=row.message_id if fifo else None,
            earlier_receives=row.earlier_receives + row.receives,
            first_received_at=row.first_received_at,
            dead_letter_source_arn=route.source_arn,
            failure_id=row.failure_id,
        )
        for row in rows
    ]
    tables.insert({route.target: moved})


def _take_turn(tables: Tables, source: Backlog, turn: Turn, now_ms: int) -> Accepted:
    candidate = Accepted(turn.message_id, turn.sequence, duplicate=False)
    first = _first_with_key(tables, source, turn.as_message(), candidate, now_ms)
    if first.duplicate:
        return first
    # A group's latest sequence is kept under a key that no publisher can use, as it has a space.
    tables.execute(
        """INSERT INTO deduplication VALUES (?1, 'latest ' || ?2, ?2, ?3, ?4, ?5)
           ON CONFLICT DO UPDATE SET expires_at = ?3, message_id = ?4, sequence = ?5
           WHERE sequence < ?5""",
        (source.id, turn.group_id, now_ms + DEDUPLICATION_MS, turn.message_id, turn.sequence),
    )
    if tables.connection.changes() == 0:
        raise Conflict
    return first


def _first_with_key(
    tables: Tables, backlog: Backlog, message: NewMessage, candidate: Accepted, now_ms: int
) -> Accepted:
    key = (backlog.id, message.deduplication_key, message.group_id or "")
    query = _FIRST_IN_GROUP if message.deduplicate_in_group else _FIRST_IN_QUEUE
    first = tables.execute(query, (*key, now_ms)).get
    if first is not None:
        message_id, sequence = first
        return Accepted(message_id, sequence, duplicate=True)
    tables.execute(
        "INSERT OR REPLACE INTO deduplication VALUES (?, ?, ?, ?, ?, ?)",
        (*key, now_ms + DEDUPLICATION_MS, candidate.message_id, candidate.sequence),
    )
    return candidate


def _new_row(
    backlog: Backlog, message: NewMessage, sequence: int, now_ms: int, wall_ms: int
) -> Row:
    return Row(
        backlog_id=backlog.id,
        sequence=sequence,
        message_id=message.message_id,
        payload_id=sequence,
        payload_bytes=len(message.payload.data),
        sent_at=wall_ms,
        enqueued_at=now_ms,
        visible_at=None if backlog.fifo else now_ms + message.delay_ms,
        group_id=message.group_id,
        deduplication_id=message.deduplication_id,
    )
