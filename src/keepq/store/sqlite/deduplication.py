"""Remembers for five minutes which message was the first with each key."""

from collections.abc import Sequence

from keepq.store.records import (
    DEDUPLICATION_MS,
    Accepted,
    Conflict,
    NewMessage,
    QueueStorage,
    TopicSequence,
)
from keepq.store.sqlite.statements import insert_rows
from keepq.store.sqlite.tables import Tables

_FIRST_IN_QUEUE = """SELECT ?1, message_id, sequence FROM deduplication
                     WHERE backlog_id = ?2 AND key = ?3 AND expires_at > ?4 LIMIT 1"""
_FIRST_IN_GROUP = """SELECT ?1, message_id, sequence FROM deduplication
                     WHERE backlog_id = ?2 AND key = ?3 AND expires_at > ?4 AND group_id = ?5"""


def settle(
    tables: Tables,
    messages: Sequence[tuple[QueueStorage, NewMessage]],
    accepted: list[Accepted],
    now_ms: int,
) -> None:
    """In `accepted`, put the first message with its key in the place of each duplicate."""
    keyed = [
        (place, backlog.id, message.deduplication_key, message)
        for place, (backlog, message) in enumerate(messages)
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


def take_turn(tables: Tables, source: QueueStorage, turn: TopicSequence, now_ms: int) -> Accepted:
    accepted = [Accepted(turn.message_id, turn.sequence, duplicate=False)]
    settle(tables, [(source, turn.as_message())], accepted, now_ms)
    [first] = accepted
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
