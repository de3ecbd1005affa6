"""The database's two files as bytes, and whether they belong together.

SQLite applies any log that has the right name. Beside another copy of the database, such as a
backup, that mixes pages of two moments. The offsets are from https://sqlite.org/fileformat.html.
"""

import os
import struct
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import apsw

from keepq.base.errors import StartupError
from keepq.store.sqlite.migration import showing_progress

FILE_NAME = "keepq.db"
LOG_NAME = FILE_NAME + "-wal"

_HEADER = struct.Struct(">18xB41xI36x")
_JOURNAL_MODE_AT = 18
_WITHOUT_LOG = 1
_LOG_HEADER = struct.Struct(">8xI4x8s8x")
_FRAME_HEADER = struct.Struct(">4xI8s8x")
_BACKUP_SCHEMA_VERSION = 1
"""SQLite's backups start counting again. A server's own file has counted each of its tables."""
_UNREADABLE = (apsw.CorruptError, apsw.NotADBError, apsw.SQLError, UnicodeDecodeError)


class Header(NamedTuple):
    is_backup: bool
    storage_format: int


class _State(NamedTuple):
    secret: bytes
    storage_format: int
    schema_version: int
    commits: int
    """Always 0 in format 1."""


def sync_directory(directory: Path) -> None:
    """Make the names in a directory survive a power loss. Windows has no such call."""
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def open_alone(path: Path) -> apsw.Connection:
    """To read one file as it is, with no log and no lock."""
    flags = apsw.SQLITE_OPEN_URI | apsw.SQLITE_OPEN_READONLY
    return apsw.Connection(f"{path.absolute().as_uri()}?immutable=1", flags)


def first_damage(connection: apsw.Connection) -> str | None:
    """Reads every page, and compares every index with its table."""
    try:
        verdict: str = connection.execute("PRAGMA integrity_check(1)").get
    except _UNREADABLE as error:
        return str(error)
    return None if verdict == "ok" else verdict.splitlines()[-1]


def mark_as_backup(path: Path) -> None:
    """Say in its header that it has no log. A server changes that before it starts one."""
    with path.open("r+b") as file:
        file.seek(_JOURNAL_MODE_AT)
        file.write(bytes([_WITHOUT_LOG, _WITHOUT_LOG]))


def read_header(connection: apsw.Connection) -> Header | None:
    """Of the file itself, whatever the log holds. None if the file is too short for one."""
    # Through SQLite, since closing a descriptor of our own would release its lock.
    whole, data = connection.read("main", 0, 0, _HEADER.size)
    journal_mode, storage_format = _HEADER.unpack(data)
    return Header(journal_mode == _WITHOUT_LOG, storage_format) if whole else None


def log_of(path: Path) -> Path:
    return Path(f"{os.path.realpath(path)}-wal")


def commits_in_log(path: Path, *, after_frames: int = 0) -> int:
    """Of the log beside `path`. Checksums are not read, so it may count one that was torn."""
    commits = 0
    with suppress(FileNotFoundError, struct.error), log_of(path).open("rb") as log:
        page_bytes, salts = _LOG_HEADER.unpack(log.read(_LOG_HEADER.size))
        log.seek(after_frames * (_FRAME_HEADER.size + page_bytes), os.SEEK_CUR)
        while True:
            pages_after_commit, frame_salts = _FRAME_HEADER.unpack(log.read(_FRAME_HEADER.size))
            if frame_salts != salts:
                break
            commits += pages_after_commit > 0
            log.seek(page_bytes, os.SEEK_CUR)
    return commits


def lock(connection: apsw.Connection, *, keep_log: bool) -> None:
    """Raises `apsw.BusyError`. With `keep_log`, closing neither applies the log nor removes it."""
    connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, int(keep_log))
    # The first read takes the lock, and the operating system frees it when we die.
    with suppress(*_UNREADABLE):  # The next read says so again.
        connection.pragma("locking_mode", "exclusive")
        connection.pragma("schema_version")


def require_own_log(connection: apsw.Connection, path: Path) -> None:
    """Call it after `lock`. Raises `StartupError`."""
    commits = commits_in_log(path)
    if commits and _log_is_foreign(connection, path, commits):
        raise StartupError(
            f"{path} does not belong with {LOG_NAME} beside it: the file was replaced, as by a"
            " backup, and the log is the earlier file's. Neither was changed. To use this file,"
            f" move {LOG_NAME} out of the directory and start again. To recover the earlier data,"
            f" put the earlier {FILE_NAME} back. `keepq restore` restores a backup safely."
        )


def _log_is_foreign(connection: apsw.Connection, path: Path, log_commits: int) -> bool:
    header = read_header(connection)
    if header is None or header.is_backup:
        return True
    with closing(open_alone(path)) as file_alone:
        alone = _state(file_alone)
        # A crash during a checkpoint leaves a file that makes sense only with its log. So nothing
        # that it says counts against the log until it has proved whole.
        return (
            alone is not None
            and not _continues(connection, alone, log_commits)
            and first_damage(file_alone) is None
        )


def _continues(connection: apsw.Connection, alone: _State, log_commits: int) -> bool:
    """Whether the log leads from the state of the file alone to the one that `connection` sees."""
    together = _state(connection)
    if together is None or together.secret != alone.secret:
        return False
    if together.commits > alone.commits + log_commits:
        return False
    if alone.storage_format > 1 and together.commits >= alone.commits:
        return True
    is_unmarked_backup = alone.schema_version == _BACKUP_SCHEMA_VERSION
    if is_unmarked_backup and together.storage_format == 1 < together.schema_version:
        return False
    # Format 1 counts no commits, and a log may have lost its end. Only the result can tell.
    with showing_progress(connection, "Checking the data after a crash"):
        return first_damage(connection) is None


def _state(connection: apsw.Connection) -> _State | None:
    try:
        storage_format = connection.pragma("user_version")
        commits = "commits" if storage_format > 1 else "0"
        match connection.execute(f"SELECT secret, {commits} FROM store").get:
            case (bytes(secret), int(count)):
                return _State(secret, storage_format, connection.pragma("schema_version"), count)
    except _UNREADABLE:
        pass
    return None
