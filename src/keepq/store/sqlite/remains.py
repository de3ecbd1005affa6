"""Rids an upgraded file of the secrets that format 1 held in clear.

Deleted rows stay readable in free pages and in the spare room of used ones, and a backup copies
both. Only VACUUM writes every page anew.
"""

import logging
import shutil
from contextlib import suppress
from pathlib import Path

import apsw

from keepq.store.sqlite.migration import showing_progress

_SPARE_BYTES = 64 * 1024 * 1024

logger = logging.getLogger(__name__)


def erase(connection: apsw.Connection, directory: Path) -> None:
    """It stays due until all of it is done, so a later start makes up for a crash or a failure."""
    if not connection.execute("SELECT vacuum_due FROM store").get:
        return None
    used_pages = connection.pragma("page_count") - connection.pragma("freelist_count")
    used_bytes = used_pages * connection.pragma("page_size")
    # Once for a temporary copy, and once more for the log.
    lacking_bytes = 2 * used_bytes + _SPARE_BYTES - shutil.disk_usage(directory).free
    if lacking_bytes > 0:
        return _put_off(f"the disk needs {lacking_bytes // 2**20 + 1} MiB more free space")
    logger.info("Rewriting the database (%d MiB) once, to erase old secrets", used_bytes // 2**20)
    try:
        _rewrite(connection)
    except (apsw.FullError, apsw.IOError, apsw.CantOpenError, apsw.CorruptError) as error:
        with suppress(apsw.Error):
            connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
        _put_off(f"{error}, here or in TMPDIR")
    return None


def _rewrite(connection: apsw.Connection) -> None:
    temp_store = connection.pragma("temp_store")
    connection.pragma("temp_store", "file")  # The copy may not fit in memory.
    try:
        with showing_progress(connection, "Rewriting the database"):
            connection.execute("VACUUM")
    finally:
        connection.pragma("temp_store", temp_store)
    connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
    connection.execute("UPDATE store SET vacuum_due = 0")


def _put_off(cause: str) -> None:
    logger.warning(
        "The database could not be rewritten (%s). Until a later start does that, it and its"
        " backups may hold endpoints' URLs and commands' arguments in clear",
        cause,
    )
