"""Sets damaged rows aside, so that the rest of their queue is served.

SQLite can neither change nor delete a row that disagrees with its indexes, and cannot seek past
one that it cannot parse. So the sound rows are copied to a new table. They are found by position,
which reads no other row. It holds up the server, and is tried only after a call has met damage.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import apsw

from keepq.base.address import Address
from keepq.base.errors import ServiceUnavailable
from keepq.base.limits import DELAY_S_MAX
from keepq.store.records import DISCARDED_ROW_BYTES, Discard, DocumentKey
from keepq.store.sqlite.discarded import DiscardedRow
from keepq.store.sqlite.disk import Disk, Failures
from keepq.store.sqlite.rows import HIDDEN_MS_MAX, Row, checked
from keepq.store.sqlite.tables import Tables

logger = logging.getLogger(__name__)

_PAUSE_S = 3600
"""After a try that found nothing to set aside, since the damage is then somewhere else."""
_UNINDEXED_MAX = 5
"""If an index lacks more rows than this, it is the index that is damaged."""
_UNKNOWN_ID = "00000000-0000-0000-0000-000000000000"
_IN_EVERY_INDEX = """SELECT EXISTS (SELECT 1 FROM message INDEXED BY message_by_age
        WHERE backlog_id = ?1 AND enqueued_at = ?3 AND sequence = ?2)
    AND (?4 IS NULL OR EXISTS (SELECT 1 FROM message INDEXED BY message_by_group
        WHERE backlog_id = ?1 AND group_id = ?4 AND sequence = ?2))
    AND (?5 IS NULL OR EXISTS (SELECT 1 FROM message INDEXED BY message_by_visibility
        WHERE backlog_id = ?1 AND has_tenant = ?6 AND visible_at = ?5 AND sequence = ?2))
    AND (?6 = 0 OR EXISTS (SELECT 1 FROM message INDEXED BY message_by_tenant
        WHERE backlog_id = ?1 AND group_id = ?4 AND visible_at = ?5 AND sequence = ?2
            AND has_tenant = 1))"""
_RECOUNT = f"""
    UPDATE backlog SET message_count = (SELECT count(*) FROM message WHERE backlog_id = backlog.id);

    -- The other columns of a group come from the row that min() chose.
    INSERT INTO message_group
    SELECT backlog_id, group_id, count(*), min(sequence),
        visible_at IS NULL, coalesce(visible_at, enqueued_at)
    FROM message WHERE group_id IS NOT NULL AND backlog_id IN temp.fifo
    GROUP BY backlog_id, group_id;

    DELETE FROM tenant;
    INSERT OR IGNORE INTO tenant
    SELECT backlog_id, group_id, count(*), min(visible_at), min(sequence)
    FROM message WHERE has_tenant = 1 GROUP BY backlog_id, group_id;

    UPDATE discard_count SET kept = 0, kept_bytes = 0;
    UPDATE discard_count SET kept = found.kept, kept_bytes = found.kept_bytes
    FROM (SELECT count_id, count(*) AS kept,
              sum(payload_bytes + {DISCARDED_ROW_BYTES}) AS kept_bytes
          FROM discarded GROUP BY count_id) AS found
    WHERE id = count_id;
    UPDATE discard_source SET kept_bytes = (
        SELECT coalesce(sum(kept_bytes), 0) FROM discard_count
        WHERE source_id = discard_source.id AND NOT purged);
    UPDATE store SET discarded_bytes = (SELECT coalesce(sum(kept_bytes), 0) FROM discard_source);
"""

Columns = tuple[Any, ...]
Damaged = dict[int, Columns]
"""By position in the table, with what could be read of each."""


class _Leftovers(NamedTuple):
    """What a damaged message's row says, of whatever types."""

    sequence: Any = None
    message_id: Any = None
    payload_id: Any = None


class Salvage:
    def __init__(self, tables: Tables, disk: Disk | None, failures: Failures) -> None:
        self._tables = tables
        self._connection = tables.connection
        self._disk = disk
        self._failures = failures
        self._next_try_s = 0.0

    def may_help(self, error: Exception) -> bool:
        damage = isinstance(error, apsw.CorruptError | apsw.ConstraintError | UnicodeDecodeError)
        return damage and time.monotonic() >= self._next_try_s

    def run(self, error: Exception) -> None:
        """Call outside a transaction, and then repeat the work that failed."""
        self._next_try_s = time.monotonic() + _PAUSE_S
        self._tables.execute("SELECT 1").fetchall()  # A statement left half read locks its table.
        try:
            if self._disk is not None:
                self._disk.require_own_bytes()
            messages, discarded = self._damaged_messages(), self._damaged_discarded()
            if not (messages or discarded or isinstance(error, apsw.CorruptError)):
                return
            self._failures.note_damage()
            reports = self._rebuild_somehow(messages, discarded)
        except (apsw.Error, ServiceUnavailable) as failure:
            logger.error("Cannot set damaged messages aside: %s", failure)
            return
        for report in reports:
            logger.error("%s", report)
        if reports:
            self._next_try_s = 0

    def _damaged_messages(self) -> Damaged:
        damaged: Damaged = {}
        unindexed: Damaged = {}
        index_is_sound = True
        cursor = self._connection.cursor()
        latest_ms = self._tables.store_clock.now_ms() + HIDDEN_MS_MAX
        for position, columns in self._scan("message"):
            try:
                [row] = checked([columns], list[Row])
            except apsw.CorruptError:
                damaged[position] = columns
                continue
            long_delay_ms = DELAY_S_MAX * 1000 if row.visible_at == row.enqueued_at else 0
            if (row.visible_at or 0) > latest_ms + long_delay_ms:
                damaged[position] = columns
            elif index_is_sound:
                index_is_sound = False
                with suppress(apsw.CorruptError):
                    key = (
                        row.backlog_id,
                        row.sequence,
                        row.enqueued_at,
                        row.group_id,
                        row.visible_at,
                        row.has_tenant,
                    )
                    if not cursor.execute(_IN_EVERY_INDEX, key).get:
                        unindexed[position] = columns
                    index_is_sound = len(unindexed) <= _UNINDEXED_MAX
        return damaged | unindexed if index_is_sound else damaged

    def _damaged_discarded(self) -> Damaged:
        counts = set(self._connection.execute("SELECT source_id, id FROM discard_count"))
        running_ms = self._tables.store_clock.running_ms(self._tables.store_clock.now_ms())
        damaged: Damaged = {}
        for position, columns in self._scan("discarded"):
            with suppress(apsw.CorruptError):
                [row] = checked([columns], list[DiscardedRow])
                if (row.source_id, row.count_id) in counts and row.discarded_at <= running_ms:
                    continue
            damaged[position] = columns
        return damaged

    def _scan(self, table: str) -> Iterator[tuple[int, Columns]]:
        """Each row with its position. One that cannot be read has no columns."""
        query = f"SELECT * FROM {table} NOT INDEXED LIMIT -1 OFFSET ?"
        position = 0
        while True:
            try:
                for columns in self._connection.execute(query, (position,)):
                    yield position, columns
                    position += 1
                return
            except (apsw.CorruptError, UnicodeDecodeError):
                # This raises too if it is the page that cannot be read, and not just the row.
                self._connection.execute(query.replace("*", "1").replace("-1", "1"), (position,))
                yield position, ()
                position += 1

    def _rebuild_somehow(self, messages: Damaged, discarded: Damaged) -> list[str]:
        """Damage may keep an old index from being read, and an old table from being dropped."""
        for read_index, drop_old in ((True, True), (True, False), (False, True)):
            with suppress(apsw.CorruptError):
                return self._rebuild(messages, discarded, read_index=read_index, drop_old=drop_old)
        return self._rebuild(messages, discarded, read_index=False, drop_old=False)

    def _rebuild(
        self, messages: Damaged, discarded: Damaged, *, read_index: bool, drop_old: bool
    ) -> list[str]:
        """Returns what to log."""
        execute, tables = self._connection.execute, self._tables
        try:
            execute("BEGIN")
            old_messages = self._copy("message", messages)
            old_discarded = self._copy("discarded", discarded)
            missing = self._missing_from_copy(old_messages) if read_index else []
            for table, old in (("message", old_messages), ("discarded", old_discarded)):
                self._move_indexes(old, table, drop_old)
            execute(
                """CREATE TEMP TABLE fifo AS SELECT DISTINCT backlog_id FROM message_group;
                   DELETE FROM message_group;"""
                + _RECOUNT
                + "DROP TABLE temp.fifo"
            )
            reports = [self._set_aside(*each, [*messages.values()]) for each in missing]
            if len(missing) < len(messages):
                reports.append(f"Dropped {len(messages) - len(missing)} damaged message rows")
            if discarded:
                reports.append(f"Dropped {len(discarded)} damaged rows of discarded messages")
            tables.save_counters()
            tables.store_clock.save()
            execute("UPDATE store SET commits = commits + 1; COMMIT")
            return reports
        finally:
            tables.forget_counters()
            tables.store_clock.forget_saved()
            if self._connection.in_transaction:
                execute("ROLLBACK")

    def _copy(self, table: str, damaged: Damaged) -> str:
        """Returns the name that the old table now has."""
        execute = self._connection.execute
        definition = execute("SELECT sql FROM sqlite_schema WHERE name = ?", (table,)).get
        old = f"damaged_{table}_{self._tables.next_sequence()}"
        execute(f"ALTER TABLE {table} RENAME TO {old}; {definition}")
        start = 0
        for end in [*sorted(damaged), 2**62]:
            # A row whose damaged key equals another's is left out as well.
            execute(
                f"INSERT OR IGNORE INTO {table} SELECT * FROM {old} NOT INDEXED LIMIT ? OFFSET ?",
                (end - start, start),
            )
            start = end + 1
        return old

    def _missing_from_copy(self, old: str) -> list[tuple[int, int]]:
        """An index still knows the queue and sequence of a row that no longer does."""
        found: list[Any] = self._connection.execute(
            f"""SELECT backlog_id, sequence FROM {old} AS old INDEXED BY message_by_age
                WHERE NOT EXISTS (SELECT 1 FROM message
                                  WHERE backlog_id = old.backlog_id AND sequence = old.sequence)"""
        ).fetchall()
        return [key for key in found if all(isinstance(part, int) for part in key)]

    def _move_indexes(self, old: str, table: str, drop_old: bool) -> None:
        execute = self._connection.execute
        indexes: list[Any] = execute(
            "SELECT name, sql FROM sqlite_schema WHERE type = 'index' AND tbl_name = ?", (old,)
        ).fetchall()
        for name, definition in indexes:
            execute(f"DROP INDEX {name}")
            execute(definition.replace(f'"{old}"', table))
        if drop_old:
            execute(f"DROP TABLE {old}")

    def _set_aside(self, backlog_id: int, sequence: int, damaged: list[Columns]) -> str:
        """Keep the message as a discarded one, if its payload can be told. Returns what to log."""
        execute, tables = self._connection.execute, self._tables
        owner = execute(
            "SELECT kind, account, region, name FROM document WHERE backlog_id = ?", (backlog_id,)
        ).get
        if owner is None:
            return "Dropped a damaged message row that belonged to no queue"
        source = DocumentKey(owner[0], Address(*owner[1:]))
        all_leftovers = [_Leftovers(*columns[1:4]) for columns in damaged]
        leftovers = next(
            (each for each in all_leftovers if sequence in (each.sequence, each.payload_id)),
            all_leftovers[0] if len(all_leftovers) == 1 else _Leftovers(),
        )
        readable = isinstance(leftovers.message_id, str) and len(leftovers.message_id) == 36
        message_id = leftovers.message_id if readable else _UNKNOWN_ID
        report = (
            f"Message {message_id!a} of the {source.kind} {source.address.name} has a damaged row"
        )
        payload = execute(
            """SELECT id, length(data) FROM payload WHERE id IN (?, ?)
               AND NOT EXISTS (SELECT 1 FROM message WHERE payload.id IN (payload_id, failure_id))
               AND NOT EXISTS (SELECT 1 FROM discarded WHERE payload.id IN (payload_id, failure_id))
               ORDER BY id = ?1 DESC LIMIT 1""",
            (sequence, leftovers.payload_id),
        ).get
        if payload is None:
            return f"{report}, and its body cannot be found"
        now_ms = tables.store_clock.now_ms()
        row = Row(
            backlog_id=backlog_id,
            sequence=payload[0],
            message_id=message_id,
            payload_id=payload[0],
            payload_bytes=payload[1] or 0,
            sent_at=tables.wall_ms(),
            enqueued_at=now_ms,
            visible_at=now_ms,
            group_id=None,
            deduplication_id=None,
        )
        discard = Discard("undeliverable" if source.kind == "queue" else "failed", "damaged row")
        tables.discarded.keep(source, discard, [row], now_ms)
        return f"{report}. It was set aside: see `keepq peek {source.address.name} --discarded`"
