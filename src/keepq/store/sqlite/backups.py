"""Copies the database while it is in use, and puts a copy in a stopped server's directory."""

import asyncio
import os
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path

import apsw

from keepq.base.errors import ServiceUnavailable, StartupError
from keepq.base.tasks import yield_to_requests
from keepq.store.records import BackupRefused, CatalogUpdate, Payload
from keepq.store.sqlite import documents, files
from keepq.store.sqlite.database import create_directory
from keepq.store.sqlite.files import FILE_NAME, LOG_NAME, mark_as_backup, sync_directory
from keepq.store.sqlite.migration import check_format

_FILE_NAME = "backup.partial"
_STEP_PAGES = 512
_SPARE_BYTES = 64 * 1024 * 1024
"""Above the floor at which sends are refused."""

_UNFINISHED_NAME = "restore.partial"


class Backups:
    """A copy never falls behind, and shows the moment at which it ends.

    That is because SQLite applies a write to the copy as well if it comes through the connection
    that is being copied, and we have no other.
    """

    def __init__(self, directory: Path, connection: apsw.Connection) -> None:
        self._path = directory / _FILE_NAME
        self._connection = connection
        self._running = False
        self._path.unlink(missing_ok=True)  # Left by a crash.

    @asynccontextmanager
    async def take(self) -> AsyncIterator[Path]:
        if self._running:
            raise BackupRefused("Another backup is under way. Try again when it has ended.")
        self._running = True
        try:
            try:
                await self._copy()
                mark_as_backup(self._path)
            except (OSError, apsw.Error) as error:
                raise ServiceUnavailable(f"The backup failed: {error}.") from error
            yield self._path
        finally:
            # Freeing a large file takes a while, and must go on if the caller is cancelled.
            await asyncio.shield(self._clear())

    async def _clear(self) -> None:
        try:
            await asyncio.to_thread(self._path.unlink, missing_ok=True)
        finally:
            self._running = False

    async def _copy(self) -> None:
        pages = self._connection.pragma("page_count")
        self._require_room(pages)
        self._path.touch(mode=0o600)
        with closing(apsw.Connection(str(self._path))) as copy:
            # The file is thrown away after a crash, so it needs no protection from one.
            copy.pragma("journal_mode", "off")
            copy.pragma("synchronous", "off")
            with copy.backup("main", self._connection, "main") as backup:
                grown_pages = 0
                while not backup.step(_STEP_PAGES + grown_pages):
                    await yield_to_requests()
                    self._require_room(backup.remaining)
                    # Each step also covers the growth since the last, so senders cannot outrun it.
                    grown_pages = max(0, self._connection.pragma("page_count") - backup.page_count)

    def _require_room(self, pages: int) -> None:
        needed_bytes = pages * self._connection.pragma("page_size") + _SPARE_BYTES
        lacking_bytes = needed_bytes - shutil.disk_usage(self._path.parent).free
        if lacking_bytes > 0:
            raise BackupRefused(
                "A backup is first written to the server's data directory,"
                f" whose disk needs {lacking_bytes // 2**20 + 1} MiB more free space for that."
            )


class Contents:
    """What a database of any storage format holds. It is never written to."""

    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection

    async def catalog_read(self, since_revision: int) -> CatalogUpdate:
        return documents.read(self._connection, since_revision)

    def written_at_ms(self) -> int | None:
        wall_ms: int | None = self._connection.execute("SELECT saved_wall_ms FROM store").get
        return wall_ms

    def names(self, kind: str) -> list[str]:
        query = "SELECT name FROM document WHERE kind = ? ORDER BY id"
        return [name for (name,) in self._connection.execute(query, (kind,))]

    def message_count(self) -> int:
        query = "SELECT total(message_count) FROM backlog WHERE version IS NOT NULL"
        return int(self._connection.execute(query).get)

    def payloads(self) -> Iterator[tuple[str, Payload]]:
        """Each with its message's id. One that is missing is empty."""
        for message_id, key_id, data in self._connection.execute(
            """SELECT message_id, key_id, data
               FROM backlog JOIN message ON backlog_id = backlog.id
                   LEFT JOIN payload ON payload.id = payload_id
               WHERE version IS NOT NULL"""
        ):
            yield message_id, Payload(key_id or 0, data or b"")


@contextmanager
def opened_backup(path: Path) -> Iterator[Contents]:
    """Checks its structure first. Raises `StartupError`."""
    try:
        with path.open("rb") as file:
            if file.read(5) == b"PGDMP":
                raise StartupError(f"{path} is a dump of PostgreSQL. Restore it with pg_restore.")
        if files.commits_in_log(path):
            raise StartupError(
                f"{path} is not a backup: its latest changes are in {path.name}-wal. Start a server"
                " on the directory that holds both, and use `keepq backup`."
            )
        with closing(files.open_alone(path)) as connection:
            check_format(connection, str(path))
            if not connection.pragma("user_version"):
                raise apsw.NotADBError("it is empty")
            if damage := files.first_damage(connection):
                raise apsw.CorruptError(damage)
            yield Contents(connection)
    except OSError as error:
        raise StartupError(f"cannot read {path}: {error.strerror}.") from None
    except (apsw.Error, UnicodeDecodeError) as error:
        raise StartupError(f"{path} is damaged or is not a keepq backup ({error}).") from None


def holds_data(directory: Path) -> bool:
    return any(_has_bytes(directory / name) for name in (FILE_NAME, LOG_NAME))


@contextmanager
def locked(directory: Path) -> Iterator[Contents | None]:
    """Keeps servers off the database that is there, if any, which may well be damaged."""
    path = directory / FILE_NAME
    if not _has_bytes(path):  # SQLite would delete the log of an empty file.
        yield None
        return
    had_log = (directory / LOG_NAME).exists()
    try:
        connection = apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READWRITE)
        files.lock(connection, keep_log=had_log)
    except apsw.BusyError:
        raise StartupError(f"a keepq server is running on {directory}. Stop it first.") from None
    except apsw.Error as error:
        raise StartupError(f"cannot lock {path} ({error}). Run as the user who owns it.") from None
    with closing(connection):
        yield Contents(connection)


def install(backup: Path, directory: Path) -> Path | None:
    """Call it within `locked`. Returns the folder that has what was replaced. Raises `OSError`.

    One rename replaces the database. A crash just after it leaves the earlier log beside the
    backup, which a start refuses, and the same command then completes.
    """
    create_directory(directory)
    unfinished = directory / _UNFINISHED_NAME
    try:
        unfinished.unlink(missing_ok=True)
        unfinished.touch(mode=0o600)
        shutil.copyfile(backup, unfinished)
        files.mark_as_backup(unfinished)
        if os.name == "posix" and os.geteuid() == 0:  # For a server that has a user of its own.
            owner = directory.stat()
            os.chown(unfinished, owner.st_uid, owner.st_gid)
        _sync(unfinished)
        replaced = _keep_present_files(directory) if holds_data(directory) else None
        unfinished.replace(directory / FILE_NAME)
    finally:
        with suppress(OSError):
            unfinished.unlink()
    sync_directory(directory)
    (directory / LOG_NAME).unlink(missing_ok=True)
    sync_directory(directory)
    return replaced


def _keep_present_files(directory: Path) -> Path:
    prefix = time.strftime("replaced-%Y%m%dT%H%M%SZ-", time.gmtime())
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=directory))
    for name in (FILE_NAME, LOG_NAME):
        if _has_bytes(directory / name):
            try:
                os.link(directory / name, folder / name)
            except OSError:  # Some shared folders have no hard links.
                shutil.copy(directory / name, folder / name)
                _sync(folder / name)
    sync_directory(folder)
    sync_directory(directory)
    return folder


def _has_bytes(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _sync(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())
