"""Opens the database: locks it, makes it durable and brings its format up to date."""

import os
from contextlib import suppress
from pathlib import Path

import apsw

from keepq.model.errors import StartupError
from keepq.store.sqlite.disk import LOG_KEPT_BYTES, RESERVE_NAME

FILE_NAME = "keepq.db"

_MIGRATIONS = Path(__file__).with_name("migrations")
_APPLICATION_ID = int.from_bytes(b"kepq")
_CACHE_KIB = 64 * 1024
_STATEMENTS_KEPT = 200
_OPEN_FLAGS = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE


def open_database(directory: Path | None) -> apsw.Connection:
    """Without a directory, the database is in memory."""
    if directory is None:
        return _connect(":memory:")
    path = directory / FILE_NAME
    try:
        if path.is_file() and not path.stat().st_size and (directory / RESERVE_NAME).exists():
            raise apsw.CorruptError("it is empty, but the directory has been in use")
        _create(path)
        return _connect(str(path))
    except apsw.BusyError as error:
        raise StartupError(
            f"The data directory {directory} is locked by another keepq server."
            " Stop that server, or choose another directory with --data."
        ) from error
    except (apsw.NotADBError, apsw.CorruptError, UnicodeDecodeError) as error:
        raise StartupError(
            f"{path} is damaged or is not a keepq database ({error})."
            " Restore it from a backup, or choose another directory with --data."
        ) from error
    except (OSError, apsw.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise StartupError(
            f"Cannot write to the data directory {directory} ({cause})."
            " Make it a writable directory with free space, or choose another with --data."
        ) from error


def sync_directory(directory: Path) -> None:
    """Make the names in a directory survive a power loss. Windows has no such call."""
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _create(path: Path) -> None:
    missing = [each for each in (path, *path.absolute().parents) if not each.exists()]
    if not missing:
        return
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600)  # SQLite gives its log the same mode.
    for created in missing:
        sync_directory(created.parent)


def _connect(name: str) -> apsw.Connection:
    connection = apsw.Connection(name, flags=_OPEN_FLAGS, statementcachesize=_STATEMENTS_KEPT)
    try:
        # The first read takes the lock, and the operating system frees it when we die.
        connection.pragma("locking_mode", "exclusive")
        check_format(connection, name)
        if connection.pragma("page_count") == 0:
            connection.pragma("auto_vacuum", "incremental")
        connection.pragma("journal_mode", "wal")
        connection.pragma("synchronous", "full")
        connection.pragma("fullfsync", True)  # On macOS, fsync alone stops at the disk's cache.
        connection.pragma("journal_size_limit", LOG_KEPT_BYTES)
        connection.pragma("cache_size", -_CACHE_KIB)
        connection.pragma("temp_store", "memory")
        # Otherwise a statement with `LIMIT ?` is compiled again every time that it runs.
        connection.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)
        # A server that was killed may have left a commit that was written but never synced. It
        # is visible now, and replies will rest on it. This syncs the log even on a full disk.
        with suppress(apsw.FullError):
            connection.wal_checkpoint()
        _migrate(connection)
    except BaseException:
        connection.close()
        raise
    return connection


def _scripts() -> list[Path]:
    return sorted(_MIGRATIONS.glob("*.sql"))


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


def _migrate(connection: apsw.Connection) -> None:
    # IMMEDIATE, so that a read-only file fails here and not at the first send.
    connection.execute("BEGIN IMMEDIATE")
    found = connection.pragma("user_version")
    for number, script in enumerate(_scripts()[found:], start=found + 1):
        connection.execute(script.read_text(encoding="utf-8"))
        connection.pragma("application_id", _APPLICATION_ID)
        connection.pragma("user_version", number)
    connection.execute("COMMIT")
