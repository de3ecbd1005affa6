"""What each table in PostgreSQL is made from in SQLite."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import apsw
import msgspec

from keepq.store.items import BUCKET_PARTITIONS
from keepq.store.records import DISCARDED_ROW_BYTES, LOSS_SHOWN_MS

_LEAD_MS = "(SELECT coalesce(saved_at - saved_wall_ms, 0) FROM store)"
"""How far steps of the wall clock have left it behind the SQLite store's clock."""


class Table(NamedTuple):
    name: str
    columns: dict[str, str]
    """Each column in PostgreSQL, with the SQLite expression that fills it."""
    source: str
    """The SQLite table or query that has a row for each of its rows."""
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


def _json_list(text: str | None) -> list[object] | None:
    return None if text is None else msgspec.json.decode(text, type=list[object])


LAST_SEQUENCE = "SELECT last_sequence FROM store"

_SAME_KEY = "OVER (PARTITION BY backlog_id, key)"

_PLANNED = "CAST(discard AS TEXT) ->> "
_ENDING_BACKLOG = """iif(reason IN ('expired', 'filtered'), (
    SELECT backlog_id FROM document AS d
    WHERE (d.kind, d.account, d.region, d.name) = (s.kind, s.account, s.region, s.name)), NULL)"""
_DISCARD_COUNTS = f"""(
    SELECT c.*, json_array(kind, account, region, name) AS source,
        coalesce({_ENDING_BACKLOG}, 0) AS backlog_id
    FROM discard_count AS c JOIN discard_source AS s ON s.id = source_id WHERE NOT purged)"""
_DISCARDED = f"""(
    SELECT discarded.*, source, backlog_id, reason, cause, target_arn
    FROM discarded JOIN {_DISCARD_COUNTS} AS counted ON counted.id = count_id)"""
_WITH_PAYLOADS = f"""(
    SELECT backlog_id, sequence, payload_id FROM message
    UNION ALL SELECT backlog_id, sequence, payload_id FROM {_DISCARDED})"""
_OUTAGES = """(
    SELECT running_at + downtime_ms AS ends_at,
        downtime_ms - lag(downtime_ms, 1, 0) OVER (ORDER BY running_at) AS length_ms
    FROM outage ORDER BY running_at DESC)"""
_OF_BUCKET = f"name GLOB '{BUCKET_PARTITIONS}*'"
_FAILURE = {"failure_key_id": "note.key_id", "failure_data": "note.data"}
_WITH_FAILURE = "LEFT JOIN payload AS note ON note.id = failure_id"

TABLES = (
    Table("store", _same("only_row secret revision"), "store", converters=(("only_row", bool),)),
    Table("document", _same("id kind account region name version backlog_id body"), "document"),
    Table("removal", _same("revision kind account region name"), "removal"),
    Table("blob", {"key": "key", "total_bytes": "size_bytes"} | _times("needed_at"), "blob"),
    Table(
        "blob_chunk", _same("key offset_bytes") | {"bytes": "data"}, "blob_chunk", large_rows=True
    ),
    Table("blob_need", _same("document_id key"), "blob_need"),
    Table(
        "item_partition",
        _same("id name item_count size_bytes") | _times("expires_at") | {"of_bucket": _OF_BUCKET},
        "item_partition",
        converters=(("of_bucket", bool),),
    ),
    Table(
        "bucket_counter",
        _same("size_bytes"),
        f"(SELECT total(size_bytes) AS size_bytes FROM item_partition WHERE {_OF_BUCKET})",
        converters=(("size_bytes", int),),
    ),
    Table(
        "item",
        _same("partition_id key version size_bytes expendable key_id data") | _times("expires_at"),
        "item",
        converters=(("expendable", bool),),
        large_rows=True,
    ),
    Table("item_removal", _same("id partition_id version start_key end_key"), "item_removal"),
    Table(
        "timeline",
        _same("only_row")
        | {
            "running_at": "saved_wall_ms",
            "lead_ms": "0",
            "downtime_ms": "(SELECT coalesce(max(downtime_ms), 0) FROM outage)",
            "outage_ends": f"(SELECT json_group_array(ends_at - {_LEAD_MS}) FROM {_OUTAGES})",
            "outage_lengths_ms": f"(SELECT json_group_array(length_ms) FROM {_OUTAGES})",
        },
        "(SELECT only_row, saved_wall_ms FROM store WHERE saved_at IS NOT NULL)",
        converters=(
            ("only_row", bool),
            ("outage_ends", _json_list),
            ("outage_lengths_ms", _json_list),
        ),
    ),
    Table(
        "backlog",
        _same("id version retention_before_cut_ms cut_sequence")
        | {
            "discard_source": f"""iif(discard IS NULL, NULL,
                json_array({_PLANNED}'$[0][0]', {_PLANNED}'$[0][1][0]',
                    {_PLANNED}'$[0][1][1]', {_PLANNED}'$[0][1][2]'))""",
            "discard_reason": f"{_PLANNED}'$[1].reason'",
            "discard_cause": f"{_PLANNED}'$[1].cause'",
            "discard_target_arn": f"coalesce({_PLANNED}'$[1].target_arn', '')",
        },
        "backlog",
        converters=(("discard_source", _json_list),),
    ),
    Table("counter", {"backlog_id": "id", "message_count": "message_count"}, "backlog"),
    Table(
        "message",
        _same("""
            backlog_id sequence message_id payload_bytes sent_at group_id
            deduplication_id claim_number visibility_changed receives earlier_receives
            first_received_at dead_letter_source_arn
        """)
        | _times("enqueued_at visible_at claimed_at")
        | {"tenant": "iif(has_tenant, group_id, NULL)"}
        | _FAILURE,
        "message",
        _WITH_FAILURE,
        converters=(("visibility_changed", bool),),
    ),
    Table(
        "discarded",
        _same("""
            source sequence backlog_id reason cause target_arn discarded_wall_ms message_id
            claim_number sent_at first_received_at receives earlier_receives group_id
            deduplication_id dead_letter_source_arn
        """)
        | _times("discarded_at erase_at")
        | {"size_bytes": f"payload_bytes + {DISCARDED_ROW_BYTES}"}
        | _FAILURE,
        _DISCARDED,
        _WITH_FAILURE,
        converters=(("source", _json_list),),
    ),
    Table(
        "discard_count",
        _same("source reason cause target_arn backlog_id kept kept_bytes lost last_sequence")
        | {"lost_at": f"nullif(lost_until, 0) - {LOSS_SHOWN_MS} - {_LEAD_MS}"},
        _DISCARD_COUNTS,
        converters=(("source", _json_list),),
    ),
    Table(
        "payload",
        _same("backlog_id sequence")
        | {"key_id": "coalesce(key_id, 0)", "data": "coalesce(data, x'')"},
        _WITH_PAYLOADS,
        "LEFT JOIN payload ON payload.id = payload_id",
        large_rows=True,
    ),
    Table(
        "message_group",
        _same("backlog_id group_id message_count head_sequence follows_delay") | _times("due_at"),
        "message_group",
        converters=(("follows_delay", bool),),
    ),
    Table("tenant", _same("backlog_id group_id message_count turn") | _times("due_at"), "tenant"),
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
