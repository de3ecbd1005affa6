"""The table of payloads. One on a damaged page reads as empty, and holds up no other."""

from collections.abc import Sequence

import apsw

from keepq.store.records import Payload
from keepq.store.sqlite.failures import Failures, RunAgain
from keepq.store.sqlite.statements import insert_rows, with_keys

_SELECT = "SELECT id, CAST(key_id AS INTEGER), CAST(data AS BLOB) FROM payload WHERE "
_ROWS_PER_PAGE_MAX = 500
_LOST = Payload(0, b"")
"""It fails its check above the store, as any damaged payload does."""


class PayloadTable:
    def __init__(self, cursor: apsw.Cursor, failures: Failures) -> None:
        self._cursor = cursor
        self._failures = failures
        self._unreadable: set[int] = set()
        self._irremovable: set[int] = set()

    def insert(self, rows: Sequence[tuple[int, int, bytes]]) -> None:
        insert_rows(self._cursor, "payload", rows)

    def read(self, ids: list[int]) -> list[Payload]:
        found = {}
        if not self._failures.found_damage:
            try:
                found = self._select(*with_keys("id", ids, damaged=False))
            except apsw.CorruptError:
                self._meet_damage()
        if len(found) < len(ids):
            for payload_id in set(ids) - found.keys() - self._unreadable:
                try:
                    found |= self._select("id = ?", [(payload_id,)]) or self._walk_to(payload_id)
                except apsw.CorruptError:
                    self._unreadable.add(payload_id)
                    self._meet_damage()
        return [found.get(payload_id, _LOST) for payload_id in ids]

    def delete(self, ids: list[int]) -> None:
        if not self._failures.found_damage:
            condition, bindings = with_keys("id", ids, damaged=False)
            self._cursor.executemany("DELETE FROM payload WHERE " + condition, bindings)
            return
        for payload_id in set(ids) - self._irremovable:
            try:
                self._cursor.execute("DELETE FROM payload WHERE id = ?", (payload_id,))
            except apsw.CorruptError:
                self._irremovable.add(payload_id)
                self._meet_damage()

    def _select(self, condition: str, bindings: Sequence[tuple[int, ...]]) -> dict[int, Payload]:
        return {
            payload_id: Payload(key_id, data)
            for payload_id, key_id, data in self._cursor.executemany(_SELECT + condition, bindings)
            if key_id is not None and data is not None
        }

    def _walk_to(self, payload_id: int) -> dict[int, Payload]:
        """One damaged id leads seeks astray on its page, so come from an earlier page."""
        start = self._cursor.execute(
            "SELECT id FROM payload WHERE id < ? ORDER BY id DESC LIMIT 1 OFFSET ?",
            (payload_id, _ROWS_PER_PAGE_MAX),
        ).get
        onwards = "true" if start is None else f"id >= {start}"
        ids = self._cursor.execute(
            f"SELECT id FROM payload WHERE {onwards} LIMIT ?", (3 * _ROWS_PER_PAGE_MAX,)
        ).fetchall()
        if (payload_id,) not in ids:
            return {}
        return self._select(f"{onwards} LIMIT 1 OFFSET ?", [(ids.index((payload_id,)),)])

    def _meet_damage(self) -> None:
        self._failures.note_damage()
        if self._cursor.connection.in_transaction:
            raise RunAgain from None  # SQLite commits no transaction that has met damage.
