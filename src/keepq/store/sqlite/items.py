"""The item table, with the counts of its partitions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from keepq.store.items import (
    ABSENT,
    CheckCount,
    ExpirePartition,
    ItemChange,
    ItemPage,
    KeyRange,
    PartitionSize,
    PutItem,
    RemoveItem,
    RemoveRange,
    StoredItem,
    end_of,
)
from keepq.store.records import Conflict, Payload
from keepq.store.sqlite.rows import SLICE_BYTES, SLICE_ROWS, within_bytes
from keepq.store.sqlite.tables import Tables

_SELECT = """
    SELECT rowid, partition_id, key, version, size_bytes,
        (expires_at IS NULL OR expires_at > ?) AND NOT EXISTS (
            SELECT 1 FROM item_removal AS r
            WHERE r.partition_id = item.partition_id AND r.end_key > item.key
                AND r.start_key <= item.key AND r.version > item.version)
    FROM item """
_IN_RANGE = "WHERE partition_id = ? AND key >= ? AND key < ? ORDER BY key"


class _Row(NamedTuple):
    row_id: int
    partition_id: int
    key: bytes
    version: int
    payload_bytes: int
    is_live: bool


class _Partition(NamedTuple):
    id: int
    item_count: int


def write(tables: Tables, changes: Sequence[ItemChange], version: int, now_ms: int) -> None:
    touched = set()
    for change in changes:
        partition = _find(tables, change.partition, now_ms)
        if isinstance(change, CheckCount):
            if (partition.item_count if partition else 0) != change.item_count:
                raise Conflict
            continue
        partition_id = partition.id if partition else _create(tables, change.partition)
        touched.add(partition_id)
        match change:
            case PutItem() | RemoveItem():
                _replace(tables, partition_id, change, version, now_ms)
            case RemoveRange():
                tables.execute(
                    "INSERT INTO item_removal VALUES (?, ?, ?, ?, ?)",
                    (tables.next_sequence(), partition_id, version, change.start, end_of(change)),
                )
            case ExpirePartition():
                tables.execute(
                    "UPDATE item_partition SET expires_at = ? + ? WHERE id = ?",
                    (now_ms, change.in_ms, partition_id),
                )
    _drop_if_empty(tables, touched)


def get(tables: Tables, name: str, keys: Sequence[bytes], now_ms: int) -> list[StoredItem]:
    partition = _find(tables, name, now_ms)
    if partition is None:
        return []
    rows = [_row(tables, partition.id, key, now_ms) for key in keys]
    return [_stored(tables, row, values=True) for row in rows if row and row.is_live]


def read(
    tables: Tables, keys: KeyRange, limit: int, max_bytes: int, values: bool, now_ms: int
) -> ItemPage:
    partition = _find(tables, keys.partition, now_ms)
    if partition is None:
        return ItemPage([], None)
    clauses = f"{_IN_RANGE} {'DESC' if keys.descending else ''} LIMIT ?"
    rows = _select(tables, now_ms, clauses, partition.id, keys.start, end_of(keys), limit + 1)
    taken = within_bytes(rows[:limit], max_bytes if values else None)
    items = [_stored(tables, row, values=values) for row in taken if row.is_live]
    return ItemPage(items, keys.past(taken[-1].key) if len(taken) < len(rows) else None)


def partition_sizes(tables: Tables, prefix: str, now_ms: int) -> dict[str, PartitionSize]:
    found = tables.execute(
        """SELECT name, item_count, size_bytes FROM item_partition
           WHERE name >= ?1 AND name < ?1 || char(1114111) AND item_count > 0
               AND (expires_at IS NULL OR expires_at > ?2)""",
        (prefix, now_ms),
    )
    return {name: PartitionSize(*size) for name, *size in found}


def sweep(tables: Tables, now_ms: int) -> bool:
    """Erase a slice of the items that are gone. True if there was something to do."""
    return (
        _sweep_partition(tables, now_ms)
        or _sweep_range(tables, now_ms)
        or _erase_slice(tables, now_ms, "WHERE expires_at <= ? ORDER BY expires_at", now_ms)
    )


def erase_expendable(tables: Tables, now_ms: int) -> bool:
    """A slice of the oldest. True if there were any."""
    erased = _erase_slice(tables, now_ms, "WHERE expendable ORDER BY version")
    if erased:
        tables.failures.report("The disk is low, so the oldest logs and metrics are being erased")
    return erased


def _find(tables: Tables, name: str, now_ms: int) -> _Partition | None:
    found = tables.execute(
        """SELECT id, item_count FROM item_partition
           WHERE name = ? AND (expires_at IS NULL OR expires_at > ?)""",
        (name, now_ms),
    ).get
    return _Partition(*found) if found else None


def _create(tables: Tables, name: str) -> int:
    partition_id = tables.next_sequence()
    tables.execute("UPDATE item_partition SET name = NULL WHERE name = ?", (name,))  # It expired.
    tables.execute("INSERT INTO item_partition VALUES (?, ?, 0, 0, NULL)", (partition_id, name))
    return partition_id


def _replace(
    tables: Tables, partition_id: int, change: PutItem | RemoveItem, version: int, now_ms: int
) -> None:
    old = _row(tables, partition_id, change.key, now_ms)
    if change.expected_version not in (None, old.version if old and old.is_live else ABSENT):
        raise Conflict
    if old is not None:
        _erase(tables, [old])
    if isinstance(change, PutItem):
        value, size_bytes = change.value, change.size_bytes
        expires_at = None if change.keep_ms is None else now_ms + change.keep_ms
        row = (partition_id, change.key, version, size_bytes, expires_at, change.expendable)
        tables.execute(
            "INSERT OR FAIL INTO item VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (*row, value.key_id, value.data),
        )
        _count(tables, partition_id, 1, size_bytes)


def _select(tables: Tables, now_ms: int, clauses: str, *bindings: Any) -> list[_Row]:
    return [_Row(*row) for row in tables.execute(_SELECT + clauses, (now_ms, *bindings))]


def _row(tables: Tables, partition_id: int, key: bytes, now_ms: int) -> _Row | None:
    rows = _select(tables, now_ms, "WHERE partition_id = ? AND key = ?", partition_id, key)
    return rows[0] if rows else None


def _stored(tables: Tables, row: _Row, *, values: bool) -> StoredItem:
    query = "SELECT key_id, data FROM item WHERE rowid = ?"
    value = Payload(*tables.execute(query, (row.row_id,)).get) if values else None
    return StoredItem(row.key, row.version, row.payload_bytes, value)


def _count(tables: Tables, partition_id: int, items: int, size_bytes: int) -> None:
    tables.execute(
        """UPDATE item_partition SET item_count = item_count + ?, size_bytes = size_bytes + ?
           WHERE id = ?""",
        (items, size_bytes, partition_id),
    )


def _erase(tables: Tables, rows: Sequence[_Row]) -> None:
    tables.cursor.executemany("DELETE FROM item WHERE rowid = ?", [(row.row_id,) for row in rows])
    sizes: dict[int, list[int]] = defaultdict(list)
    for row in rows:
        sizes[row.partition_id].append(row.payload_bytes)
    for partition_id, sizes_bytes in sizes.items():
        _count(tables, partition_id, -len(sizes_bytes), -sum(sizes_bytes))


def _drop_if_empty(tables: Tables, partition_ids: Iterable[int]) -> None:
    tables.cursor.executemany(
        "DELETE FROM item_partition WHERE id = ? AND item_count = 0 AND expires_at IS NULL",
        [(each,) for each in partition_ids],
    )


def _erase_slice(tables: Tables, now_ms: int, clauses: str, *bindings: int) -> bool:
    rows = _select(tables, now_ms, f"{clauses} LIMIT ?", *bindings, SLICE_ROWS)
    rows = within_bytes(rows, SLICE_BYTES)
    _erase(tables, rows)
    _drop_if_empty(tables, {row.partition_id for row in rows})
    return bool(rows)


def _sweep_partition(tables: Tables, now_ms: int) -> bool:
    """Small partitions share a slice."""
    expired: list[Any] = tables.execute(
        """SELECT id, item_count, size_bytes FROM item_partition
           WHERE expires_at <= ? ORDER BY expires_at LIMIT ?""",
        (now_ms, SLICE_ROWS // 5),
    ).fetchall()
    rows_left, bytes_left = SLICE_ROWS, SLICE_BYTES
    for place, (partition_id, item_count, size_bytes) in enumerate(expired):
        rows_left, bytes_left = rows_left - item_count, bytes_left - size_bytes
        if place > 0 and min(rows_left, bytes_left) < 0:
            break
        _erase_slice(tables, now_ms, "WHERE partition_id = ?", partition_id)
        tables.execute(
            """DELETE FROM item_partition
               WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM item WHERE partition_id = ?1)""",
            (partition_id,),
        )
    return bool(expired)


def _sweep_range(tables: Tables, now_ms: int) -> bool:
    found = tables.execute("SELECT * FROM item_removal LIMIT 1").get
    if found is None:
        return False
    row_id, partition_id, version, start, end = found
    rows = _select(tables, now_ms, f"{_IN_RANGE} LIMIT ?", partition_id, start, end, SLICE_ROWS)
    rows = within_bytes(rows, SLICE_BYTES)
    _erase(tables, [row for row in rows if row.version < version])
    _drop_if_empty(tables, [partition_id])
    if rows:
        tables.execute(
            "UPDATE item_removal SET start_key = ? WHERE id = ?", (rows[-1].key + b"\0", row_id)
        )
    else:
        tables.execute("DELETE FROM item_removal WHERE id = ?", (row_id,))
    return True
