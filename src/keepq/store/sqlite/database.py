"""Opens the database: locks it, makes it durable and brings its format up to date."""

import logging
from contextlib import suppress
from pathlib import Path

import apsw

from keepq.base.errors import StartupError
from keepq.store.sqlite import files
from keepq.store.sqlite.disk import LOG_KEPT_BYTES, RESERVE_NAME
from keepq.store.sqlite.files import FILE_NAME, LOG_NAME, sync_directory
from keepq.store.sqlite.migration import check_format, migrate

_CACHE_KIB = 64 * 1024
_STATEMENTS_KEPT = 200
_OPEN_FLAGS = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE

logger = logging.getLogger(__name__)


def open_database(directory: Path | None) -> apsw.Connection:
    """Without a directory, the database is in memory."""
    if directory is None:
        return _connect(None)
    path = directory / FILE_NAME
    try:
        if not path.is_file() or not path.stat().st_size:
            _create(path)
        return _connect(path)
    except apsw.BusyError as error:
        raise StartupError(
            f"The data directory {directory} is locked by another keepq server."
            " Stop that server, or choose another directory with --data."
        ) from error
    except (apsw.NotADBError, apsw.CorruptError, UnicodeDecodeError) as error:
        raise StartupError(
            f"{path} is damaged or is not a keepq database ({error})."
            " Restore a backup with `keepq restore`, or choose another directory with --data."
        ) from error
    except (OSError, apsw.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise StartupError(
            f"Cannot write to the data directory {directory} ({cause})."
            " Make it a writable directory with free space, or choose another with --data."
        ) from error


def create_directory(directory: Path) -> None:
    missing = [each for each in (directory, *directory.absolute().parents) if not each.exists()]
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    for created in missing:
        sync_directory(created.parent)


def _create(path: Path) -> None:
    directory = path.parent
    if files.commits_in_log(path):  # SQLite would delete it.
        raise StartupError(
            f"{path} is missing or empty, but its log {LOG_NAME} is there. Put the file back, or"
            " restore a backup with `keepq restore`. To start with no data, remove the log."
        )
    if (directory / RESERVE_NAME).exists():
        if path.exists():
            raise apsw.CorruptError("it is empty, but the directory has been in use")
        logger.warning("%s is missing from a directory that was in use. It starts empty", path)
    create_directory(directory)
    if not path.exists():
        path.touch(mode=0o600)  # SQLite gives its log the same mode.
        sync_directory(directory)


def _connect(path: Path | None) -> apsw.Connection:
    name = ":memory:" if path is None else str(path)
    had_log = path is not None and files.log_of(path).exists()
    connection = apsw.Connection(name, flags=_OPEN_FLAGS, statementcachesize=_STATEMENTS_KEPT)
    try:
        files.lock(connection, keep_log=had_log)
        if path is not None:
            files.require_own_log(connection, path)
        check_format(connection, name)
        connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0)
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
            frames, _ = connection.wal_checkpoint()
            if path is not None:
                _report_lost_commits(path, frames)
        migrate(connection)
        with suppress(apsw.FullError):  # So that the file says which format it has.
            connection.wal_checkpoint()
    except BaseException:
        connection.close()
        raise
    return connection


def _report_lost_commits(path: Path, whole_frames: int) -> None:
    """SQLite takes damage for the end of the log. A crash tears only the commit under way."""
    commits = files.commits_in_log(path, after_frames=whole_frames)
    if commits > 1:
        logger.error(
            "%s is damaged, and its last %d commits cannot be read. Unless the disk had refused"
            " them, messages that they sent are lost, and those that they deleted come back",
            files.log_of(path),
            commits,
        )
