"""Finds the messages that can be handed out, at a cost that does not grow with the backlog.

A message is never visible before it arrives, so one that became visible before the retention
cutoff has expired. Starting each scan at the cutoff skips a mass of those without reading them.
"""

import math
from itertools import chain, groupby, zip_longest
from operator import attrgetter
from typing import Any

import apsw

from keepq.store.records import QueueStorage
from keepq.store.sqlite.rows import HIDDEN_MS_MAX, Row, within_bytes
from keepq.store.sqlite.tables import Tables

ANY_SEQUENCE = 2**63 - 1

_SKEW_MS = 60_000
"""How far ahead of this store's time a message that was transferred may have arrived."""

_IS_READY = "backlog_id = ?1 AND visible_at > ?2 AND visible_at <= ?3 AND enqueued_at > ?2"
_LONGEST_VISIBLE = f"""INDEXED BY message_by_visibility
                       WHERE {_IS_READY} AND sequence <= ?4 AND has_tenant = ?6
                       ORDER BY visible_at, sequence LIMIT ?5"""
_OF_TENANT = f"""INDEXED BY message_by_tenant
                 WHERE {_IS_READY} AND group_id = ?4 AND has_tenant = 1
                 ORDER BY visible_at, sequence LIMIT ?5"""
_VISIBLE_AFTER = """SELECT visible_at FROM message INDEXED BY message_by_visibility
                    WHERE backlog_id = ?1 AND visible_at > ?2 AND enqueued_at > ?3
                        AND has_tenant ="""


def batches(
    tables: Tables,
    storage: QueueStorage,
    now_ms: int,
    *,
    count: int = 1,
    limit: int,
    max_bytes: int | None,
    max_groups: int | None = None,
    last_sequence: int = ANY_SEQUENCE,
) -> list[list[Row]]:
    """What `count` claims would find, one after the other. No two share a FIFO group."""
    if storage.fifo:
        groups_max = min(limit, max_groups or limit)
        return _fifo_batches(
            tables, storage, now_ms, count, limit, max_bytes, groups_max, last_sequence
        )
    rows = _in_turns(tables, storage, now_ms, count * limit)
    found = []
    taken = 0
    for _ in range(count):
        found.append(within_bytes(rows[taken : taken + limit], max_bytes))
        taken += len(found[-1])
    return found


def longest_visible(
    tables: Tables, storage: QueueStorage, now_ms: int, limit: int, last_sequence: int
) -> list[Row]:
    """Of a standard queue, whatever their groups."""
    bounds = (storage.id, tables.cutoff_ms(storage, now_ms), now_ms, last_sequence, limit)
    rows = tables.select(_LONGEST_VISIBLE, (*bounds, 0), (*bounds, 1))
    return sorted(rows, key=attrgetter("visible_at", "sequence"))[:limit]


def next_in_ms(
    tables: Tables, storage: QueueStorage, now_ms: int, last_sequence: int
) -> int | None:
    """How long until `batches` finds something, if nothing else happens."""
    if storage.fifo:
        groups = _groups_due(tables, storage, now_ms, ANY_SEQUENCE // 2, 1, last_sequence)
        due_at = groups[0][0] if groups else None
    else:
        due_at = first_visible_after(tables, storage, tables.cutoff_ms(storage, now_ms), now_ms)
    return None if due_at is None else max(0, due_at - now_ms)


def confirm_none(tables: Tables, storage: QueueStorage, now_ms: int, last_sequence: int) -> None:
    """Call when `batches` found nothing, which is how some damage shows."""
    # SQLite passes over an index entry whose row it cannot find.
    if next_in_ms(tables, storage, now_ms, last_sequence) == 0:
        raise apsw.CorruptError("a ready message is in the index, but not in the table")
    if not storage.fifo:
        return
    cutoff_ms = tables.cutoff_ms(storage, now_ms)
    for follows_delay, latest_ms in ((False, now_ms + HIDDEN_MS_MAX), (True, now_ms + _SKEW_MS)):
        found = tables.execute(
            """SELECT 1 FROM message_group INDEXED BY group_by_due
               WHERE backlog_id = ?1 AND follows_delay = ?2 AND due_at <= ?3
               UNION ALL
               SELECT 1 FROM message_group INDEXED BY group_by_due
               WHERE backlog_id = ?1 AND follows_delay = ?2 AND due_at > ?4
               LIMIT 1""",
            (storage.id, follows_delay, cutoff_ms, latest_ms),
        ).get
        if found:
            raise apsw.CorruptError("a group is due at an impossible time")


def expiry_in_ms(tables: Tables, storage: QueueStorage, now_ms: int) -> int | None:
    """How long until the oldest message expires."""
    oldest_ms: int | None = tables.execute(
        "SELECT min(enqueued_at) FROM message INDEXED BY message_by_age WHERE backlog_id = ?",
        (storage.id,),
    ).get
    if oldest_ms is None:
        return None
    return max(0, storage.retention_ms - tables.store_clock.age_ms(oldest_ms, now_ms))


def count_groups(
    tables: Tables, storage: QueueStorage, now_ms: int, counted_max: int, last_sequence: int
) -> int:
    return len(_groups_due(tables, storage, now_ms, now_ms, counted_max, last_sequence))


def first_visible_after(
    tables: Tables, storage: QueueStorage, after_ms: int, now_ms: int
) -> int | None:
    visible_at: int | None = tables.execute(
        f"{_VISIBLE_AFTER} 0 UNION ALL {_VISIBLE_AFTER} 1 ORDER BY 1 LIMIT 1",
        (storage.id, after_ms, tables.cutoff_ms(storage, now_ms)),
    ).get
    return visible_at


def _in_turns(tables: Tables, storage: QueueStorage, now_ms: int, limit: int) -> list[Row]:
    """Messages without a group get every other place. What is left over goes to the oldest."""
    cutoff_ms = tables.cutoff_ms(storage, now_ms)
    bounds = (storage.id, cutoff_ms, now_ms, ANY_SEQUENCE, limit)
    rows = tables.select(_LONGEST_VISIBLE, (*bounds, 0))
    if due := tables.tenants.due(storage.id, cutoff_ms, now_ms, limit):
        share = math.ceil(limit / len(due))
        found = tables.select(_OF_TENANT, *[(*bounds[:3], each, share) for each in due])
        grouped = _dealt([list(each) for _, each in groupby(found, attrgetter("group_id"))])
        ungrouped_first = rows and tables.tenants.ungrouped_go_first(storage.id)
        rows = _dealt([rows, grouped] if ungrouped_first else [grouped, rows])
    if len(rows) < limit and (oldest := tables.select(_LONGEST_VISIBLE, (*bounds, 1))):
        taken = {row.sequence for row in rows}
        rows += [row for row in oldest if row.sequence not in taken]
    return rows[:limit]


def _dealt(hands: list[list[Row]]) -> list[Row]:
    """The first of each, then the second of each, and so on."""
    return [row for row in chain(*zip_longest(*hands)) if row is not None]


def _fifo_batches(
    tables: Tables,
    storage: QueueStorage,
    now_ms: int,
    count: int,
    limit: int,
    max_bytes: int | None,
    groups_max: int,
    last_sequence: int,
) -> list[list[Row]]:
    groups = _groups_due(tables, storage, now_ms, now_ms, count * groups_max, last_sequence)
    cutoff_ms = tables.cutoff_ms(storage, now_ms)
    found = []
    taken = 0
    for _ in range(count):
        batch: list[Row] = []
        for _, head_sequence, group_id in groups[taken : taken + groups_max]:
            taken += 1
            oldest = tables.select(
                """INDEXED BY message_by_group
                   WHERE backlog_id = ? AND group_id = ? AND sequence <= ?
                   ORDER BY sequence LIMIT ?""",
                (storage.id, group_id, last_sequence, limit - len(batch)),
            )
            if not oldest or oldest[0].sequence != head_sequence:
                raise apsw.CorruptError("a group's oldest message cannot be found")
            for row in oldest:
                if row.hidden_until(storage) > now_ms or row.enqueued_at <= cutoff_ms:
                    break
                batch.append(row)
            if len(batch) == limit:
                break
        found.append(within_bytes(batch, max_bytes))
        if len(found[-1]) < len(batch):
            # The groups that did not fit at all are left for the next claim.
            taken -= len({row.group_id for row in batch} - {row.group_id for row in found[-1]})
    return found


def _groups_due(
    tables: Tables, storage: QueueStorage, now_ms: int, by_ms: int, limit: int, last_sequence: int
) -> list[tuple[int, int, str]]:
    """The due time, head sequence and id of the groups that are first due by a time."""
    groups: list[Any] = []
    for follows_delay, delay_ms in ((False, 0), (True, storage.fifo_delay_ms)):
        groups += tables.execute(
            """SELECT due_at + ?3, head_sequence, group_id
               FROM message_group INDEXED BY group_by_due
               WHERE backlog_id = ?1 AND follows_delay = ?2
                   AND due_at > ?4 AND due_at <= ?5 - ?3 AND head_sequence <= ?6
               ORDER BY due_at, head_sequence LIMIT ?7""",
            (
                storage.id,
                follows_delay,
                delay_ms,
                tables.cutoff_ms(storage, now_ms),
                by_ms,
                last_sequence,
                limit,
            ),
        ).fetchall()
    return sorted(groups)[:limit]
