"""Brings a database's storage format up to date, and erases what format 1 held in clear."""

import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path

import apsw

from keepq.base.errors import StartupError

_SCRIPTS = Path(__file__).with_name("migrations")
_APPLICATION_ID = int.from_bytes(b"kepq")
_PROGRESS_EVERY_S = 1
_STEPS_BETWEEN_LOOKS = 10_000

_SPARE_BYTES = 64 * 1024 * 1024

logger = logging.getLogger(__name__)


def check_format(connection: apsw.Connection, name: str) -> None:
    has_tables = connection.execute("SELECT count(*) FROM sqlite_schema").get > 0
    if has_tables and connection.pragma("application_id") != _APPLICATION_ID:
        raise apsw.NotADBError("it belongs to another program")
    found, known = connection.pragma("user_version"), len(_scripts())
    if found > known:
        raise StartupError(
            f"{name} has storage format {found}, which is newer than this keepq knows ({known})."
            " Upgrade keepq."
        )


def migrate(connection: apsw.Connection) -> None:
    """After a crash the format is the old one or the new one, and never in between."""
    # IMMEDIATE, so that a read-only file fails here and not at the first send.
    connection.execute("BEGIN IMMEDIATE")
    scripts, found = _scripts(), connection.pragma("user_version")
    upgrading = 0 < found < len(scripts)
    if upgrading:
        logger.info(
            "Migrating the data from storage format %d to %d. Messages: %s",
            found,
            len(scripts),
            f"{int(connection.execute('SELECT total(message_count) FROM backlog').get):,}",
        )
    for number, script in enumerate(scripts[found:], start=found + 1):
        with showing_progress(connection, f"Migrating to storage format {number}"):
            connection.execute(script)
        connection.pragma("application_id", _APPLICATION_ID)
        connection.pragma("user_version", number)
    connection.execute("COMMIT")
    if upgrading:
        logger.info("Migrated to storage format %d, which older keepqs cannot open", len(scripts))


@contextmanager
def showing_progress(connection: apsw.Connection, work: str) -> Iterator[None]:
    """Log a line each second for as long as the block's statements run."""
    begun_s = shown_s = time.monotonic()

    def show() -> bool:
        nonlocal shown_s
        if time.monotonic() >= shown_s + _PROGRESS_EVERY_S:
            shown_s = time.monotonic()
            logger.info("%s: %d s so far", work, shown_s - begun_s)
        return False  # True would interrupt the statement.

    connection.set_progress_handler(show, _STEPS_BETWEEN_LOOKS)
    try:
        yield
    finally:
        connection.set_progress_handler(None)


def _scripts() -> list[str]:
    """One for each format, from the files that start with its number."""
    by_format = groupby(sorted(_SCRIPTS.glob("*.sql")), lambda path: path.name[:3])
    return ["".join(path.read_text(encoding="utf-8") for path in paths) for _, paths in by_format]


def erase_old_secrets(connection: apsw.Connection, directory: Path) -> None:
    """Deleted rows stay readable in free pages and in the spare room of used ones.

    A backup copies both, and only VACUUM writes every page anew. It stays due until all of it is
    done, so a later start makes up for a crash or a failure.
    """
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
