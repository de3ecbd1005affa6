"""Looks at queues without changing them."""

from typing import Any

from keepq.store.records import (
    NOISY_IN_FLIGHT_MIN,
    Group,
    MessageCounts,
    NoisyGroups,
    Page,
    QueueStorage,
    StoredMessage,
)
from keepq.store.sqlite import ready
from keepq.store.sqlite.rows import within_bytes
from keepq.store.sqlite.tables import Tables

_FIRST_COUNT_LIMIT = 20_000
_QUIET_SAMPLED = 100


def count(tables: Tables, storage: QueueStorage, now_ms: int) -> MessageCounts:
    message_count = tables.check(storage)
    cutoff_ms = tables.cutoff_ms(storage, now_ms)
    oldest_ms = tables.execute(
        """SELECT min(enqueued_at) FROM message INDEXED BY message_by_age
           WHERE backlog_id = ? AND enqueued_at > ? AND enqueued_at <= ?""",
        (storage.id, cutoff_ms, now_ms),
    ).get
    in_flight, delayed = count_hidden(tables, storage, now_ms)
    if storage.fifo_delay_ms:
        delayed += tables.execute(
            """SELECT count(*) FROM message INDEXED BY message_by_age
               WHERE backlog_id = ? AND enqueued_at > ? AND visible_at IS NULL""",
            (storage.id, max(cutoff_ms, now_ms - storage.fifo_delay_ms)),
        ).get
    return MessageCounts(
        ready=_count_live(tables, storage, message_count, cutoff_ms) - in_flight - delayed,
        in_flight=in_flight,
        delayed=delayed,
        oldest_age_ms=None
        if oldest_ms is None
        else max(0, tables.store_clock.age_ms(oldest_ms, now_ms)),
        groups_in_flight=_count_groups_in_flight(tables, storage, now_ms)
        if storage.fifo and in_flight
        else 0,
        noisy=_count_noisy(tables, storage, in_flight, now_ms)
        if not storage.fifo and in_flight >= NOISY_IN_FLIGHT_MIN
        else None,
    )


def _count_noisy(
    tables: Tables, storage: QueueStorage, all_in_flight: int, now_ms: int
) -> NoisyGroups | None:
    cutoff_ms = tables.cutoff_ms(storage, now_ms)
    noisy: list[Any] = tables.execute(
        """SELECT group_id, count(claimed_at) AS in_flight, count(*),
               (SELECT message_count FROM tenant WHERE backlog_id = ?1 AND group_id = m.group_id)
           FROM message AS m INDEXED BY message_by_visibility
           WHERE backlog_id = ?1 AND has_tenant = 1 AND visible_at > ?2 AND enqueued_at > ?3
           GROUP BY group_id HAVING in_flight >= ?4 AND in_flight * 10 > ?5""",
        (storage.id, now_ms, cutoff_ms, NOISY_IN_FLIGHT_MIN, all_in_flight),
    ).fetchall()
    if not noisy:
        return None
    names, *figures = zip(*noisy, strict=True)
    in_flight, hidden, total = (sum(filter(None, each)) for each in figures)
    next_in_line = tables.tenants.due(storage.id, cutoff_ms, ready.ANY_SEQUENCE, _QUIET_SAMPLED)
    sampled = tables.select(
        """INDEXED BY message_by_group
           WHERE backlog_id = ? AND group_id = ? ORDER BY sequence LIMIT 1""",
        *[(storage.id, each) for each in next_in_line if each not in names],
    )
    sampled += tables.select(
        """INDEXED BY message_by_visibility
           WHERE backlog_id = ? AND has_tenant = 0 AND visible_at > ?
           ORDER BY visible_at LIMIT ?""",
        (storage.id, cutoff_ms, _QUIET_SAMPLED),
    )
    arrivals_ms = [row.enqueued_at for row in sampled if cutoff_ms < row.enqueued_at <= now_ms]
    oldest_ms = min(arrivals_ms, default=0)
    age_ms = tables.store_clock.age_ms(oldest_ms, now_ms) if oldest_ms else None
    return NoisyGroups(len(names), total - hidden, in_flight, hidden - in_flight, age_ms)


def _count_groups_in_flight(tables: Tables, storage: QueueStorage, now_ms: int) -> int:
    """A FIFO message has no delay of its own, so any other hidden head is in flight."""
    held: int = tables.execute(
        """SELECT count(*) FROM message_group INDEXED BY group_by_due
           WHERE backlog_id = ? AND follows_delay = 0 AND due_at > ?""",
        (storage.id, now_ms),
    ).get
    return held


def _count_live(tables: Tables, storage: QueueStorage, message_count: int, cutoff_ms: int) -> int:
    """From the smaller side of the cutoff, since a whole backlog may expire at once."""
    limit = _FIRST_COUNT_LIMIT
    while True:
        for comparison in ("<=", ">"):
            counted: int = tables.execute(
                f"""SELECT count(*) FROM (SELECT 1 FROM message INDEXED BY message_by_age
                    WHERE backlog_id = ? AND enqueued_at {comparison} ? LIMIT ?)""",
                (storage.id, cutoff_ms, limit),
            ).get
            if counted < limit:
                return counted if comparison == ">" else message_count - counted
        limit *= 100


def count_hidden(tables: Tables, storage: QueueStorage, now_ms: int) -> tuple[int, int]:
    """Messages in flight, and messages with a delay of their own."""
    in_flight, hidden = tables.execute(
        """SELECT count(claimed_at), count(*) FROM message INDEXED BY message_by_visibility
           WHERE backlog_id = ? AND has_tenant IN (0, 1) AND visible_at > ? AND enqueued_at > ?""",
        (storage.id, now_ms, tables.cutoff_ms(storage, now_ms)),
    ).get
    return in_flight, hidden - in_flight


def peek_ready(
    tables: Tables,
    storage: QueueStorage,
    limit: int,
    max_bytes: int,
    last_sequence: int,
    now_ms: int,
) -> list[StoredMessage]:
    tables.check(storage)
    if storage.fifo:
        [rows] = ready.batches(
            tables, storage, now_ms, limit=limit, max_bytes=max_bytes, last_sequence=last_sequence
        )
    else:
        rows = ready.longest_visible(tables, storage, now_ms, limit, last_sequence)
        rows = within_bytes(rows, max_bytes)
    return tables.stored(storage, rows, now_ms)


def browse(
    tables: Tables, storage: QueueStorage, after: int, limit: int, max_bytes: int, now_ms: int
) -> Page:
    tables.check(storage)
    rows = tables.select(
        "WHERE backlog_id = ? AND sequence > ? ORDER BY sequence LIMIT ?",
        (storage.id, after, limit + 1),
    )
    page = within_bytes(rows[:limit], max_bytes)
    cutoff_ms = tables.cutoff_ms(storage, now_ms)
    live = [row for row in page if row.enqueued_at > cutoff_ms]
    messages = tables.stored(storage, live, now_ms)
    return Page(messages, page[-1].sequence if len(page) < len(rows) else None)


def groups(
    tables: Tables, storage: QueueStorage, after: str, limit: int, now_ms: int
) -> list[Group]:
    tables.check(storage)
    if not storage.fifo:
        tenants = tables.execute(
            """SELECT group_id, message_count,
                   (SELECT min(sequence) FROM message INDEXED BY message_by_group
                    WHERE backlog_id = ?1 AND group_id = tenant.group_id), 0
               FROM tenant WHERE backlog_id = ?1 AND group_id > ?2 ORDER BY group_id LIMIT ?3""",
            (storage.id, after, limit),
        )
        return [Group(*columns) for columns in tenants]
    found = tables.execute(
        """SELECT group_id, message_count, head_sequence, max(0, due_at + follows_delay * ? - ?)
           FROM message_group WHERE backlog_id = ? AND group_id > ? ORDER BY group_id LIMIT ?""",
        (storage.fifo_delay_ms, now_ms, storage.id, after, limit),
    )
    return [Group(*columns) for columns in found]


def last_sequence(tables: Tables, storage: QueueStorage) -> int:
    tables.check(storage)
    query = "SELECT max(sequence) FROM message WHERE backlog_id = ?"
    return tables.execute(query, (storage.id,)).get or 0


def oldest_ages_ms(tables: Tables, now_ms: int) -> dict[int, int]:
    found = tables.execute(
        """SELECT id, (SELECT min(enqueued_at) FROM message INDEXED BY message_by_age
                       WHERE backlog_id = backlog.id)
           FROM backlog WHERE version IS NOT NULL AND message_count > 0"""
    )
    return {
        backlog_id: tables.store_clock.age_ms(oldest_ms, now_ms)
        for backlog_id, oldest_ms in found
        if oldest_ms is not None
    }


def holds_messages(tables: Tables) -> bool:
    queued = tables.execute("SELECT 1 FROM message LIMIT 1").get
    return queued is not None or tables.discarded.holds_any()
