"""The item table's records, to and from `functions/items.sql`, and the bound on buckets."""

import logging
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from keepq.base.clock import Clock
from keepq.base.log_throttle import LogThrottle
from keepq.store.items import (
    BUCKET_PARTITIONS,
    CheckCount,
    CheckDocument,
    ExpirePartition,
    ItemChange,
    ItemPage,
    KeyRange,
    PutItem,
    QuotaExceeded,
    RemoveItem,
    RemoveRange,
    StoredItem,
    end_of,
)
from keepq.store.postgres.database import Database
from keepq.store.postgres.rows import Row
from keepq.store.records import Payload

_BUCKET_BYTES = "SELECT coalesce(sum(size_bytes), 0)::bigint FROM keepq.bucket_counter"

logger = logging.getLogger(__name__)


class BucketQuota:
    """keepq cannot see the database's free space, so this keeps uploads from filling it."""

    def __init__(self, database: Database, max_bytes: int) -> None:
        self._database = database
        self._max_bytes = max_bytes
        self._log_throttle = LogThrottle(Clock())

    async def check(self, changes: Sequence[ItemChange]) -> None:
        """It takes no lock, so writes that are under way can pass the bound by their size."""
        added_bytes = sum(
            each.size_bytes
            for each in changes
            if isinstance(each, PutItem) and each.partition.startswith(BUCKET_PARTITIONS)
        )
        if not added_bytes:
            return
        [(held_bytes,)] = await self._database.fetch(_BUCKET_BYTES)
        if held_bytes + added_bytes > self._max_bytes:
            refusal = QuotaExceeded(self._max_bytes)
            if self._log_throttle.take("refused"):
                logger.warning("An upload was refused. %s", refusal.message)
            raise refusal


def item_changes(changes: Sequence[ItemChange]) -> list[Row]:
    """By partition. Only within one does their order matter."""
    return [_item_change(each) for each in sorted(changes, key=attrgetter("partition"))]


def _item_change(change: ItemChange) -> Row:
    no_value = (None,) * 5
    named = (type(change).__name__, change.partition)
    match change:
        case PutItem(value=value):
            kept = (change.keep_ms, change.expendable, value.key_id, value.data, change.size_bytes)
            return (*named, change.key, None, change.expected_version, *kept)
        case RemoveItem():
            return (*named, change.key, None, change.expected_version, *no_value)
        case RemoveRange():
            return (*named, change.start, end_of(change), None, *no_value)
        case ExpirePartition(in_ms=number) | CheckCount(item_count=number):
            return (*named, None, None, number, *no_value)


def document_check(check: CheckDocument) -> Row:
    return (check.key.kind, *check.key.address, check.expected_version)


def stored_item(row: Any) -> StoredItem:
    key, version, size_bytes, key_id, data = row
    return StoredItem(key, version, size_bytes, None if data is None else Payload(key_id, data))


def item_page(keys: KeyRange, found: list[Any]) -> ItemPage:
    items = [stored_item(row) for row in found if row["version"] is not None]
    has_more = found and found[-1]["key"] is None
    return ItemPage(items, keys.past(found[-2]["key"]) if has_more else None)
