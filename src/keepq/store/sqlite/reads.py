"""Looks at queues without changing them."""

from keepq.store.records import Group, MessageCounts, Page, QueueStorage, StoredMessage
from keepq.store.sqlite import ready
from keepq.store.sqlite.rows import within_bytes
from keepq.store.sqlite.tables import Tables

_FIRST_COUNT_LIMIT = 20_000


def count(tables: Tables, storage: QueueStorage, now_ms: int) -> MessageCounts:
    message_count = tables.check(storage)
    cutoff_ms = tables.cutoff_ms(storage, now_ms)
    oldest_ms = tables.execute(
        """SELECT min(enqueued_at) FROM message INDEXED BY message_by_age
           WHERE backlog_id = ? AND enqueued_at > ?""",
        (storage.id, cutoff_ms),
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
    )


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
           WHERE backlog_id = ? AND visible_at > ? AND enqueued_at > ?""",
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
    [rows] = ready.batches(
        tables, storage, now_ms, limit=limit, max_bytes=max_bytes, last_sequence=last_sequence
    )
    return tables.stored(storage, rows, now_ms, with_failures=True)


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
    messages = tables.stored(storage, live, now_ms, with_failures=True)
    return Page(messages, page[-1].sequence if len(page) < len(rows) else None)


def groups(
    tables: Tables, storage: QueueStorage, after: str, limit: int, now_ms: int
) -> list[Group]:
    tables.check(storage)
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
