"""The catalog's documents, and the blobs that they need, a chunk at a time."""

import zlib
from collections.abc import Sequence

import apsw
import msgspec

from keepq.base.address import Address
from keepq.store.items import CheckDocument
from keepq.store.records import (
    BLOB_CHUNK_BYTES,
    BLOB_KEPT_MS,
    CatalogUpdate,
    Conflict,
    DamagedDocument,
    Document,
    DocumentKey,
    Put,
    QueueStorage,
    Remove,
)
from keepq.store.sqlite.tables import Tables

_REMOVALS_KEPT_REVISIONS = 10_000


def read(connection: apsw.Connection, since_revision: int) -> CatalogUpdate:
    revision = connection.execute("SELECT revision FROM store").get
    complete = since_revision == 0 or since_revision < revision - _REMOVALS_KEPT_REVISIONS
    if since_revision == revision:
        return CatalogUpdate(revision, [], [], complete)
    removals = connection.execute(
        "SELECT kind, account, region, name FROM removal WHERE revision > ?",
        (revision if complete else since_revision,),
    )
    removed = [DocumentKey(kind, Address(*address)) for kind, *address in removals]
    documents = connection.execute(
        """SELECT checksum, id, version, backlog_id, body,
               CAST(kind AS BLOB), CAST(account AS BLOB), CAST(region AS BLOB), CAST(name AS BLOB)
           FROM document WHERE version > ? ORDER BY version""",
        (0 if complete else since_revision,),
    )
    changed = []
    for checksum, document_id, version, storage_id, body, *names in documents:
        kind, *address = [(name or b"").decode(errors="replace") for name in names]
        key = DocumentKey(kind, Address(*address))
        if checksum != _checksum(document_id, kind, *address, version, storage_id, body):
            raise DamagedDocument(key)
        changed.append(Document(key, document_id, version, body, storage_id))
    return CatalogUpdate(revision, removed, changed, complete)


def owner(tables: Tables, storage: QueueStorage) -> DocumentKey:
    kind, *address = tables.execute(
        "SELECT kind, account, region, name FROM document WHERE version = ?", (storage.version,)
    ).get
    return DocumentKey(kind, Address(*address))


def check(tables: Tables, checks: Sequence[CheckDocument]) -> None:
    for each in checks:
        found = tables.execute(
            "SELECT kind, account, region, name FROM document WHERE version = ?",
            (each.expected_version,),
        ).get
        if found != (each.key.kind, *each.key.address):
            raise Conflict


def write(tables: Tables, changes: Sequence[Put | Remove], now_ms: int) -> None:
    connection = tables.connection
    # A refusal before any change spares the other writes in the transaction a second run.
    for first_change in {change.key: change for change in reversed(changes)}.values():
        _present(connection, first_change)
    tables.storages.forget_versions()
    for change in changes:
        document_id, storage_id = _present(connection, change)
        revision = connection.execute(
            "UPDATE store SET revision = revision + 1 RETURNING revision"
        ).get
        keeps_storage = isinstance(change, Put) and not change.new_storage
        connection.execute(
            "UPDATE backlog SET version = ? WHERE id = ?",
            (revision if keeps_storage else None, storage_id),
        )
        if storage_id is not None:
            _follow_change(tables, change, storage_id)
        needed = change.blobs if isinstance(change, Put) else ()
        if needed is not None:
            _set_blob_needs(connection, document_id or revision, needed, now_ms)
        if isinstance(change, Put):
            _put(connection, change, document_id or revision, revision, storage_id)
        else:
            _remove(connection, change.key, document_id, revision)


def _present(connection: apsw.Connection, change: Put | Remove) -> tuple[int | None, int | None]:
    """The ids of the document and its storage. Raises `Conflict` unless it is at its version."""
    present = connection.execute(
        """SELECT id, version, backlog_id FROM document
           WHERE kind = ? AND account = ? AND region = ? AND name = ?""",
        (change.key.kind, *change.key.address),
    ).get
    document_id, version, storage_id = present or (None, None, None)
    if version != change.expected_version:
        raise Conflict
    if isinstance(change, Remove) and change.if_empty:
        query = "SELECT EXISTS (SELECT 1 FROM message WHERE backlog_id = ?)"
        if connection.execute(query, (storage_id,)).get:
            raise Conflict
    return document_id, storage_id


def _follow_change(tables: Tables, change: Put | Remove, storage_id: int) -> None:
    """Settle what becomes of the messages that the document drops, or has dropped."""
    if isinstance(change, Remove) or change.new_storage:
        tables.discarded.purge(change.key)
    if isinstance(change, Remove):
        if change.discard is not None:
            kept_as = msgspec.json.encode((change.key, change.discard))
            tables.execute("UPDATE backlog SET discard = ? WHERE id = ?", (kept_as, storage_id))
    elif change.retention_before_cut_ms is not None:
        # An earlier cut is forgotten once the messages from before it have left.
        tables.execute(
            """UPDATE backlog
               SET cut_sequence = ?1,
                   retention_before_cut_ms = max(?2, retention_before_cut_ms * EXISTS (
                       SELECT 1 FROM message WHERE backlog_id = ?3 AND sequence <= cut_sequence))
               WHERE id = ?3""",
            (tables.next_sequence(), change.retention_before_cut_ms, storage_id),
        )


def _put(
    connection: apsw.Connection, put: Put, document_id: int, revision: int, storage_id: int | None
) -> None:
    if put.new_storage:
        storage_id = revision
        connection.execute(
            "INSERT INTO backlog (id, version, message_count) VALUES (?, ?, 0)",
            (storage_id, revision),
        )
    columns = (document_id, put.key.kind, *put.key.address, revision, storage_id, put.body)
    connection.execute(
        "INSERT OR REPLACE INTO document VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (*columns, _checksum(*columns)),
    )


def _checksum(*columns: object) -> int:
    return zlib.crc32(msgspec.msgpack.encode(columns))


def _remove(
    connection: apsw.Connection, key: DocumentKey, document_id: int | None, revision: int
) -> None:
    connection.execute("DELETE FROM document WHERE id = ?", (document_id,))
    connection.execute(
        "INSERT INTO removal VALUES (?, ?, ?, ?, ?)", (revision, key.kind, *key.address)
    )
    connection.execute(
        "DELETE FROM removal WHERE revision <= ?", (revision - _REMOVALS_KEPT_REVISIONS,)
    )


def write_blob_chunk(
    connection: apsw.Connection, key: str, data: bytes, offset_bytes: int, now_ms: int
) -> None:
    connection.execute("INSERT OR REPLACE INTO blob VALUES (?, ?, ?)", (key, len(data), now_ms))
    connection.execute(
        "INSERT OR IGNORE INTO blob_chunk VALUES (?, ?, ?)",
        (key, offset_bytes, data[offset_bytes : offset_bytes + BLOB_CHUNK_BYTES]),
    )


def blob_size_bytes(connection: apsw.Connection, key: str) -> int | None:
    size: int | None = connection.execute("SELECT size_bytes FROM blob WHERE key = ?", (key,)).get
    return size


def read_blob_chunk(connection: apsw.Connection, key: str, offset_bytes: int) -> bytes:
    """Empty if it is missing."""
    query = "SELECT data FROM blob_chunk WHERE key = ? AND offset_bytes = ?"
    return connection.execute(query, (key, offset_bytes)).get or b""


def _set_blob_needs(
    connection: apsw.Connection, document_id: int, keys: Sequence[str], now_ms: int
) -> None:
    connection.execute(
        """UPDATE blob SET needed_at = ?
           WHERE key IN (SELECT key FROM blob_need WHERE document_id = ?)""",
        (now_ms, document_id),
    )
    connection.execute("DELETE FROM blob_need WHERE document_id = ?", (document_id,))
    needs = [(document_id, key) for key in keys]
    connection.executemany("INSERT OR IGNORE INTO blob_need VALUES (?, ?)", needs)


def sweep_blobs(connection: apsw.Connection, now_ms: int) -> bool:
    """True if there was something to remove."""
    key = connection.execute(
        """SELECT key FROM blob
           WHERE needed_at <= ? AND key NOT IN (SELECT key FROM blob_need) LIMIT 1""",
        (now_ms - BLOB_KEPT_MS,),
    ).get
    if key is None:
        return False
    connection.execute(
        "DELETE FROM blob_chunk WHERE rowid = (SELECT rowid FROM blob_chunk WHERE key = ? LIMIT 1)",
        (key,),
    )
    if connection.changes() == 0:
        connection.execute("DELETE FROM blob WHERE key = ?", (key,))
    return True
