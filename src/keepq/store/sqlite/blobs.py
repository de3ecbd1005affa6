"""The SQL of blobs. Each call handles at most one chunk."""

from collections.abc import Sequence

import apsw

from keepq.store.records import BLOB_CHUNK_BYTES, BLOB_KEPT_MS


def write_chunk(
    connection: apsw.Connection, key: str, data: bytes, offset_bytes: int, now_ms: int
) -> None:
    connection.execute("INSERT OR REPLACE INTO blob VALUES (?, ?, ?)", (key, len(data), now_ms))
    connection.execute(
        "INSERT OR IGNORE INTO blob_chunk VALUES (?, ?, ?)",
        (key, offset_bytes, data[offset_bytes : offset_bytes + BLOB_CHUNK_BYTES]),
    )


def size_bytes(connection: apsw.Connection, key: str) -> int | None:
    size: int | None = connection.execute("SELECT size_bytes FROM blob WHERE key = ?", (key,)).get
    return size


def read_chunk(connection: apsw.Connection, key: str, offset_bytes: int) -> bytes:
    """Empty if it is missing."""
    query = "SELECT data FROM blob_chunk WHERE key = ? AND offset_bytes = ?"
    return connection.execute(query, (key, offset_bytes)).get or b""


def set_needs(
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


def sweep(connection: apsw.Connection, now_ms: int) -> bool:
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
