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
from keepq.store.sqlite.recent import SHORT_QUEUE_ROWS
from keepq.store.sqlite.rows import Row
from keepq.store.sqlite.tables import Tables


def send(
    tables: Tables,
    messages: Sequence[tuple[QueueStorage, NewMessage]],
    now_ms: int,
    *,
    deduplicate: bool = True,
) -> list[Accepted]:
    added: dict[QueueStorage, list[Row]] = {}
    latest = None
    for storage, _ in messages:
        if storage is not latest:  # Hashing it costs more than all else that a message needs here.
            latest = storage
            if storage not in added:
                tables.check(storage)
                added[storage] = []
    accepted = [
        Accepted(message.message_id, sequence, False)
        for (_, message), sequence in zip(
            messages, tables.draw_sequences(len(messages)), strict=True
        )
    ]
    if deduplicate:
        tables.deduplication.mark_duplicates(messages, accepted, now_ms)
    wall_ms, latest = tables.wall_ms(), None
    payloads, soon_received = [], {}
    for (storage, message), result in zip(messages, accepted, strict=True):
        if result.duplicate:
            continue
        if storage is not latest:
            rows = added[latest := storage]
            is_short = tables.check(storage) < SHORT_QUEUE_ROWS
        row = Row(
            storage.id,
            result.sequence,
            message.message_id,
            result.sequence,
            len(message.payload.data),
            wall_ms,
            now_ms + message.delay_ms if message.delay_ms > LONG_DELAY_MS else now_ms,
            None if storage.fifo else now_ms + message.delay_ms,
            message.group_id,
            message.deduplication_id,
        )
        if message.group_id is not None and not storage.fifo:
            row.has_tenant = 1
        rows.append(row)
        payloads.append((result.sequence, message.payload.key_id, message.payload.data))
        if is_short:
            soon_received[result.sequence] = message.payload
    tables.payloads.insert(payloads)
    tables.insert(added)
    tables.recent.note_sent(soon_received)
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
    discards: Sequence[NewDiscard],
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
    _discard_new(tables, discards, now_ms)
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


def _accept_in_topic(
    tables: Tables, source: QueueStorage, place: TopicSequence, now_ms: int
) -> Accepted:
    accepted = [Accepted(place.message_id, place.sequence, duplicate=False)]
    tables.deduplication.mark_duplicates([(source, place.as_message())], accepted, now_ms)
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
