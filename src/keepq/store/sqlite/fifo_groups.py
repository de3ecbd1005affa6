"""Keeps each FIFO group's row in step with its oldest message, the head.

Each statement writes one row, which spares SQLite a journal for undoing it halfway.
"""

from collections.abc import Sequence

import apsw

from keepq.store.sqlite.rows import Row


def follow_added(cursor: apsw.Cursor, rows: Sequence[Row]) -> None:
    """New rows have the highest sequences, so a group that exists keeps its head."""
    for members in _by_group(rows):
        first = members[0]
        cursor.execute(
            """INSERT INTO message_group VALUES (?1, ?2, ?3, ?4, ?5 IS NULL, coalesce(?5, ?6))
               ON CONFLICT DO UPDATE SET message_count = message_count + ?3""",
            (
                first.backlog_id,
                first.group_id,
                len(members),
                first.sequence,
                first.visible_at,
                first.enqueued_at,
            ),
        )


def follow_changed(cursor: apsw.Cursor, rows: Sequence[Row]) -> None:
    """A group's rows come oldest first, so only its first can be the head."""
    for first, *_ in _by_group(rows):
        cursor.execute(
            """UPDATE message_group SET follows_delay = ?4 IS NULL, due_at = coalesce(?4, ?5)
               WHERE backlog_id = ?1 AND group_id = ?2 AND head_sequence = ?3""",
            (first.backlog_id, first.group_id, first.sequence, first.visible_at, first.enqueued_at),
        )


def follow_removed(cursor: apsw.Cursor, rows: Sequence[Row]) -> None:
    for members in _by_group(rows):
        group = (members[0].backlog_id, members[0].group_id)
        head = cursor.execute(
            """SELECT sequence, visible_at IS NULL, coalesce(visible_at, enqueued_at)
               FROM message INDEXED BY message_by_group
               WHERE backlog_id = ? AND group_id = ? ORDER BY sequence LIMIT 1""",
            group,
        ).get
        if head is None:
            cursor.execute(
                """DELETE FROM message_group
                   WHERE backlog_id = ? AND group_id = ? AND message_count = ?""",
                (*group, len(members)),
            )
            if not cursor.connection.changes():
                raise apsw.CorruptError("a group's messages cannot all be found")
        else:
            cursor.execute(
                """UPDATE message_group SET message_count = message_count - ?,
                       head_sequence = ?, follows_delay = ?, due_at = ?
                   WHERE backlog_id = ? AND group_id = ?""",
                (len(members), *head, *group),
            )


def _by_group(rows: Sequence[Row]) -> list[list[Row]]:
    groups: dict[str | None, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.group_id, []).append(row)
    return list(groups.values())
