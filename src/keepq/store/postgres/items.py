"""The item table's records, to and from `functions/items.sql`."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from keepq.store.items import (
    CheckCount,
    CheckDocument,
    ExpirePartition,
    ItemChange,
    ItemPage,
    KeyRange,
    PutItem,
    RemoveItem,
    RemoveRange,
    StoredItem,
    end_of,
)
from keepq.store.postgres.rows import Row
from keepq.store.records import Payload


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
