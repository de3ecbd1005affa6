"""What each table in PostgreSQL is made from in SQLite."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import apsw
import msgspec

_LEAD_MS = "(SELECT coalesce(saved_at - saved_wall_ms, 0) FROM store)"
"""How far steps of the wall clock have left it behind the SQLite store's timeline."""


class Table(NamedTuple):
    name: str
    columns: dict[str, str]
    """Each column in PostgreSQL, with the SQLite expression that fills it."""
    source: str
    """The SQLite table that has a row for each of its rows."""
    joins: str = ""
    converters: tuple[tuple[str, Callable[[Any], object]], ...] = ()
    large_rows: bool = False
    """A row may be about a MiB."""

    @property
    def query(self) -> str:
        return f"SELECT {', '.join(self.columns.values())} FROM {self.source} {self.joins}"

    def count(self, connection: apsw.Connection) -> int:
        return int(connection.execute(f"SELECT count(*) FROM {self.source}").get)

    def rows(self, connection: apsw.Connection) -> Iterator[list[Any]]:
        names = list(self.columns)
        converters = [(names.index(name), convert) for name, convert in self.converters]
        for row in map(list, connection.execute(self.query)):
            for place, convert in converters:
                row[place] = convert(row[place])
            yield row


def _same(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


def _times(names: str) -> dict[str, str]:
    return {name: f"{name} - {_LEAD_MS}" for name in names.split()}


def _receipts(text: bytes) -> list[tuple[int, str, int]]:
    return msgspec.json.decode(text, type=list[tuple[int, str, int]])


LAST_SEQUENCE = "SELECT last_sequence FROM store"

_SAME_KEY = "OVER (PARTITION BY backlog_id, key)"

TABLES = (
    Table("store", _same("only_row secret revision"), "store", converters=(("only_row", bool),)),
    Table("document", _same("id kind account region name version backlog_id body"), "document"),
    Table("removal", _same("revision kind account region name"), "removal"),
    Table("blob", {"key": "key", "total_bytes": "size_bytes"} | _times("needed_at"), "blob"),
    Table(
        "blob_chunk", _same("key offset_bytes") | {"bytes": "data"}, "blob_chunk", large_rows=True
    ),
    Table("blob_need", _same("document_id key"), "blob_need"),
    Table("backlog", _same("id version"), "backlog"),
    Table("counter", {"backlog_id": "id", "message_count": "message_count"}, "backlog"),
    Table(
        "message",
        _same("""
            backlog_id sequence message_id payload_bytes sent_at group_id
            deduplication_id claim_number visibility_changed receives earlier_receives
            first_received_at dead_letter_source_arn
        """)
        | _times("enqueued_at visible_at claimed_at")
        | {"failure_key_id": "note.key_id", "failure_data": "note.data"},
        "message",
        "LEFT JOIN payload AS note ON note.id = failure_id",
        converters=(("visibility_changed", bool),),
    ),
    Table(
        "payload",
        _same("backlog_id sequence")
        | {"key_id": "coalesce(key_id, 0)", "data": "coalesce(data, x'')"},
        "message",
        "LEFT JOIN payload ON payload.id = payload_id",
        large_rows=True,
    ),
    Table(
        "message_group",
        _same("backlog_id group_id message_count head_sequence follows_delay") | _times("due_at"),
        "message_group",
        converters=(("follows_delay", bool),),
    ),
    Table(
        "deduplication",
        _same("backlog_id key group_id message_id sequence")
        | _times("expires_at")
        | {
            # One use of each key has the scope '', and none outlives it.
            "scope": f"iif(group_id = min(group_id) {_SAME_KEY}, '', group_id)",
            "kept_until": f"max(expires_at) {_SAME_KEY} - {_LEAD_MS}",
        },
        "deduplication",
    ),
    Table(
        "attempt",
        _same("backlog_id key receipts") | _times("expires_at"),
        "attempt",
        converters=(("receipts", _receipts),),
    ),
)
