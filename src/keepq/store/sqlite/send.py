"""The ways in which messages enter a queue: sent, published, dead-lettered, moved or put back."""

from collections.abc import Sequence
from itertools import islice

from keepq.store.records import (
    DEDUPLICATION_MS,
    LONG_DELAY_MS,
    Accepted,
    Conflict,
    DeadLetterRoute,
    DocumentKey,
    NewDiscard,
    NewMessage,
    PublishedMessage,
    PublishOutcome,
    Put,
    QueueStorage,
    Receipt,
    Remove,
    TopicSequence,
)
from keepq.store.sqlite import documents
from keepq.store.sqlite.rows import Row, insert_rows
from keepq.store.sqlite.tables import Tables

_FIRST_IN_QUEUE = """SELECT ?1, message_id, sequence FROM deduplication
                     WHERE backlog_id = ?2 AND key = ?3 AND expires_at > ?4 LIMIT 1"""
_FIRST_IN_GROUP = """SELECT ?1, message_id, sequence FROM deduplication
                     WHERE backlog_id = ?2 AND key = ?3 AND expires_at > ?4 AND group_id = ?5"""


def send(
    tables: Tables,
    messages: Sequence[tuple[QueueStorage, NewMessage]],
    now_ms: int,
    *,
    deduplicate: bool = True,
) -> list[Accepted]:
    rows: dict[QueueStorage, list[Row]] = {storage: [] for storage, _ in messages}
    for storage in rows:
        tables.check(storage)
    accepted = [
        Accepted(message.message_id, sequence, False)
        for (_, message), sequence in zip(
            messages, tables.draw_sequences(len(messages)), strict=True
        )
    ]
    if deduplicate:
        _deduplicate(tables, messages, accepted, now_ms)
    wall_ms = tables.wall_ms()
    payloads = []
    for (storage, message), result in zip(messages, accepted, strict=True):
        if result.duplicate:
            continue
        sequence, payload = result.sequence, message.payload
        payloads.append((sequence, payload.key_id, payload.data))
        rows[storage].append(
            Row(
                backlog_id=storage.id,
                sequence=sequence,
                message_id=message.message_id,
                payload_id=sequence,
                payload_bytes=len(payload.data),
                sent_at=wall_ms,
                enqueued_at=now_ms + (message.delay_ms if message.delay_ms > LONG_DELAY_MS else 0),
                visible_at=None if storage.fifo else now_ms + message.delay_ms,
                group_id=message.group_id,
                deduplication_id=message.deduplication_id,
                has_tenant=0 if storage.fifo or message.group_id is None else 1,
            )
        )
    tables.payloads.insert(payloads)
    tables.insert(rows)
    return accepted


def publish(
    tables: Tables, published: Sequence[PublishedMessage], now_ms: int
) -> list[PublishOutcome]:
    for each in published:
        if each.source is not None:
            tables.check(each.source)
    in_topics = [
        _accept_in_topic(tables, source, place, now_ms) if source and place else None
        for source, _, place, _ in published
    ]
    kept = [
        PublishedMessage(None, []) if in_topic and in_topic.duplicate else each
        for each, in_topic in zip(published, in_topics, strict=True)
    ]
    accepted = iter(send(tables, [copy for each in kept for copy in each.copies], now_ms))
    for each in kept:
        _discard_new(tables, each.discards, now_ms)
    return [
        PublishOutcome(in_topic, list(islice(accepted, len(each.copies))))
        for in_topic, each in zip(in_topics, kept, strict=True)
    ]


def _discard_new(tables: Tables, discards: Sequence[NewDiscard], now_ms: int) -> None:
    for source, message, discard in discards:
        sequence = tables.add_payload(message.payload)
        row = Row(
            backlog_id=0,
            sequence=sequence,
            message_id=message.message_id,
            payload_id=sequence,
            payload_bytes=len(message.payload.data),
            sent_at=tables.wall_ms(),
            enqueued_at=now_ms,
            visible_at=now_ms,
            group_id=message.group_id,
            deduplication_id=message.deduplication_id,
        )
        tables.discarded.keep(source, discard, [row], now_ms)


def replace(
    tables: Tables,
    source: QueueStorage,
    receipts: Sequence[Receipt],
    replacements: Sequence[tuple[QueueStorage, NewMessage]],
    changes: Sequence[Put | Remove],
    even_in_flight: bool,
    now_ms: int,
) -> None:
    tables.check(source)
    rows: dict[int, Row] = {}
    for receipt in receipts:
        row = tables.find(source, receipt, now_ms)
        if row is None or row.claim_number != receipt.claim_number or row.sequence in rows:
            raise Conflict
        if not even_in_flight and row.state(source, now_ms) == "in-flight":
            raise Conflict
        rows[row.sequence] = row
    send(tables, replacements, now_ms, deduplicate=False)
    tables.remove(source, list(rows.values()))
    if changes:
        documents.write(tables, changes, now_ms)


def replace_discarded(
    tables: Tables,
    source: DocumentKey,
    receipts: Sequence[Receipt],
    replacements: Sequence[tuple[QueueStorage, NewMessage]],
    now_ms: int,
) -> None:
    rows = {}
    for receipt in receipts:
        row = tables.discarded.find(source, receipt, now_ms)
        if row is None or row.sequence in rows:
            raise Conflict
        rows[row.sequence] = row
    by_id = {row.message_id: row for row in rows.values()}
    accepted = send(tables, replacements, now_ms, deduplicate=False)
    for (storage, message), new in zip(replacements, accepted, strict=True):
        if old := by_id.get(message.message_id):
            failures = tables.payloads.read([old.failure_id]) if old.failure_id else []
            failure_id = tables.add_payload(failures[0]) if failures else None
            tables.execute(
                """UPDATE message SET failure_id = ?, dead_letter_source_arn = ?
                   WHERE backlog_id = ? AND sequence = ?""",
                (failure_id, old.dead_letter_source_arn, storage.id, new.sequence),
            )
    tables.discarded.remove(list(rows.values()))


def dead_letter(
    tables: Tables, source: QueueStorage, rows: Sequence[Row], route: DeadLetterRoute, now_ms: int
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
            has_tenant=0 if fifo or row.group_id is None else 1,
        )
        for row in rows
    ]
    tables.insert({route.target: moved})


def _deduplicate(
    tables: Tables,
    messages: Sequence[tuple[QueueStorage, NewMessage]],
    accepted: list[Accepted],
    now_ms: int,
) -> None:
    """In `accepted`, put the first message with its key in the place of each duplicate."""
    keyed = [
        (place, storage.id, message.deduplication_key, message)
        for place, (storage, message) in enumerate(messages)
        if message.deduplication_key is not None
    ]
    if not keyed:
        return
    stored = _stored_firsts(tables, keyed, now_ms)
    expires_at_ms = now_ms + DEDUPLICATION_MS
    firsts: dict[tuple[object, ...], Accepted] = {}
    rows = []
    for place, backlog_id, key, message in keyed:
        group_id = message.group_id or ""
        in_queue, in_group = (backlog_id, key), (backlog_id, key, group_id)
        scope = in_group if message.deduplicate_in_group else in_queue
        if first := stored.get(place) or firsts.get(scope):
            accepted[place] = Accepted(first.message_id, first.sequence, duplicate=True)
        else:
            first = firsts[in_group] = accepted[place]
            firsts.setdefault(in_queue, first)
            rows.append((*in_group, expires_at_ms, first.message_id, first.sequence))
    insert_rows(tables.cursor, "deduplication", rows, on_conflict="REPLACE")


def _accept_in_topic(
    tables: Tables, source: QueueStorage, place: TopicSequence, now_ms: int
) -> Accepted:
    accepted = [Accepted(place.message_id, place.sequence, duplicate=False)]
    _deduplicate(tables, [(source, place.as_message())], accepted, now_ms)
    [first] = accepted
    if first.duplicate:
        return first
    # A group's latest sequence is kept under a key that no publisher can use, as it has a space.
    tables.execute(
        """INSERT INTO deduplication VALUES (?1, 'latest ' || ?2, ?2, ?3, ?4, ?5)
           ON CONFLICT DO UPDATE SET expires_at = ?3, message_id = ?4, sequence = ?5
           WHERE sequence < ?5""",
        (source.id, place.group_id, now_ms + DEDUPLICATION_MS, place.message_id, place.sequence),
    )
    if tables.connection.changes() == 0:
        raise Conflict
    return first


def _stored_firsts(
    tables: Tables, keyed: list[tuple[int, int, str, NewMessage]], now_ms: int
) -> dict[int, Accepted]:
    """By the place of the message that repeats it."""
    in_queue, in_group = [], []
    for place, backlog_id, key, message in keyed:
        if message.deduplicate_in_group:
            in_group.append((place, backlog_id, key, now_ms, message.group_id or ""))
        else:
            in_queue.append((place, backlog_id, key, now_ms))
    return {
        place: Accepted(message_id, sequence, duplicate=True)
        for query, bindings in ((_FIRST_IN_QUEUE, in_queue), (_FIRST_IN_GROUP, in_group))
        for place, message_id, sequence in tables.cursor.executemany(query, bindings)
    }
