"""Fair queues: the message groups of a standard queue, its tenants, take turns."""

from collections import Counter
from collections.abc import Callable, Sequence

import apsw

from keepq.store.sqlite.rows import Row

_FIRST_VISIBLE = """(SELECT min(visible_at) FROM message INDEXED BY message_by_tenant
                     WHERE backlog_id = ?1 AND group_id = ?2 AND has_tenant = 1)"""
_ADD = """INSERT INTO tenant VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
          SET message_count = message_count + excluded.message_count,
              due_at = min(due_at, excluded.due_at)"""
_SERVE = f"""UPDATE OR FAIL tenant SET due_at = max(?3, coalesce({_FIRST_VISIBLE}, 0)), turn = ?4
             WHERE backlog_id = ?1 AND group_id = ?2"""
_CHANGE = f"""UPDATE OR FAIL tenant
              SET due_at = max(min(due_at, ?3), coalesce({_FIRST_VISIBLE}, 0)),
                  message_count = message_count - ?4
              WHERE backlog_id = ?1 AND group_id = ?2"""
_DROP = "DELETE FROM tenant WHERE backlog_id = ? AND group_id = ? AND message_count = ?"


class TenantTable:
    """Each method is called after the messages' own rows were written, with any of one queue."""

    def __init__(
        self, cursor: apsw.Cursor, now_ms: Callable[[], int], draw_turns: Callable[[int], range]
    ) -> None:
        self._cursor = cursor
        self._now_ms = now_ms
        self._draw_turns = draw_turns
        self._ungrouped_went_first: set[int] = set()

    def due(self, backlog_id: int, after_ms: int, now_ms: int, limit: int) -> list[str]:
        """Those whose turn is next."""
        found = self._cursor.execute(
            """SELECT group_id FROM tenant INDEXED BY tenant_by_due
               WHERE backlog_id = ? AND due_at > ? AND due_at <= ? ORDER BY due_at, turn LIMIT ?""",
            (backlog_id, after_ms, now_ms, limit),
        )
        return [group_id for (group_id,) in found]

    def ungrouped_go_first(self, backlog_id: int) -> bool:
        """Whether messages without a group start this claim. They start every other one."""
        self._ungrouped_went_first ^= {backlog_id}
        return backlog_id in self._ungrouped_went_first

    def note_added(self, rows: Sequence[Row]) -> None:
        added: dict[str | None, list[Row]] = {}
        for row in rows:
            if row.has_tenant:
                added.setdefault(row.group_id, []).append(row)
        for group_id, members in added.items():
            first, due_at = members[0], min([row.visible_at or 0 for row in members])
            tenant = (first.backlog_id, group_id, len(members), due_at, first.sequence)
            self._cursor.execute(_ADD, tenant)

    def note_claimed(self, rows: Sequence[Row], now_ms: int) -> None:
        """They go to the back of the line."""
        if served := _tenants_of(rows):
            turns = zip(served, self._draw_turns(len(served)), strict=True)
            self._cursor.executemany(_SERVE, [(*each, now_ms, turn) for each, turn in turns])

    def note_changed(self, rows: Sequence[Row]) -> None:
        for tenant in _tenants_of(rows):
            self._cursor.execute(_CHANGE, (*tenant, self._now_ms(), 0))

    def note_removed(self, rows: Sequence[Row]) -> None:
        if removed := _tenants_of(rows):
            now_ms = self._now_ms()
            self._cursor.executemany(_DROP, [(*each, count) for each, count in removed.items()])
            self._cursor.executemany(
                _CHANGE, [(*each, now_ms, count) for each, count in removed.items()]
            )


def _tenants_of(rows: Sequence[Row]) -> dict[tuple[int, str | None], int]:
    """With how many of the rows each has."""
    tenants = [(row.backlog_id, row.group_id) for row in rows if row.has_tenant]
    return Counter(tenants) if tenants else {}
