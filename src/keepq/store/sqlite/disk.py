"""Keeps enough of the disk free for consumers to work their way out of a full one.

Even a receive has to write. So sends stop at a floor of free space, and if something else fills
the disk, the log is reused from its start, and failing that a reserve file is given up.

It also notices when the files that are open are no longer those that the next start will find.
"""

import logging
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import apsw

from keepq.base.clock import Clock
from keepq.base.errors import ServiceUnavailable
from keepq.base.log_throttle import LogThrottle
from keepq.store.sqlite.files import FILE_NAME, LOG_NAME, log_of, read_header

RESERVE_NAME = "reserve"
LOG_KEPT_BYTES = 8 * 1024 * 1024
BULK_MARGIN_BYTES = 256 * 1024 * 1024
EXPENDABLE_MARGIN_BYTES = 32 * 1024 * 1024
"""How long before sends those writes are refused."""

_FLOOR_BYTES = 32 * 1024 * 1024
_LOW_MARGIN_BYTES = 8 * 1024 * 1024
_RESERVE_BYTES = 16 * 1024 * 1024
_SPARE_PAGES_BYTES = 3 * 1024 * 1024


logger = logging.getLogger(__name__)


class RunAgain(Exception):
    """The work has learnt what to avoid, but its transaction is spoilt."""


class Failures:
    """Turns the database's failures into replies, and logs each kind without flooding."""

    def __init__(self) -> None:
        self.found_damage = False
        self._log_throttle = LogThrottle(Clock())

    def report(self, text: str) -> None:
        if self._log_throttle.take(text):
            logger.error("%s", text)

    def note_damage(self) -> None:
        self.found_damage = True
        self.report(
            "The database file is damaged. Export the queues that can be read, then restore a"
            " backup or start with a new data directory"
        )

    def unavailable(self, error: apsw.Error | UnicodeDecodeError) -> ServiceUnavailable:
        schema_differs = isinstance(error, apsw.SQLError) and str(error).startswith("no such ")
        if schema_differs or isinstance(
            error, apsw.CorruptError | apsw.NotADBError | UnicodeDecodeError
        ):
            self.note_damage()
            return ServiceUnavailable("The server's database file is damaged.")
        self.report(f"The database failed: {error}")
        return ServiceUnavailable(f"The server's database failed: {error}.")


def free_page_bytes(connection: apsw.Connection) -> int:
    """Space inside the database file that SQLite will use again."""
    return int(connection.pragma("freelist_count") * connection.pragma("page_size"))


class Disk:
    def __init__(self, directory: Path, connection: apsw.Connection, failures: Failures) -> None:
        self._directory = directory
        self._connection = connection
        self._reserve = directory / RESERVE_NAME
        self._failures = failures
        self._room_bytes = 0
        """Above the floor, less what the writes that wait for the next commit will take."""
        path = directory.absolute() / FILE_NAME
        paths = {FILE_NAME: path, LOG_NAME: log_of(path)}
        self._opened = {name: (each, each.stat()) for name, each in paths.items()}
        # The file's own, which lags behind the log's until a checkpoint.
        header = read_header(connection)
        self._storage_format = header.storage_format if header else 0
        self._overwritten = False
        """Whether another file's bytes were copied into ours. Then nothing in it can be trusted."""

    def require_files(self) -> None:
        """What is written to a file that has lost its name is gone when the server stops."""
        for name, (path, opened) in self._opened.items():
            try:
                if os.path.samestat(opened, path.stat()):
                    continue
                fate = "was replaced"
            except OSError as error:
                self._free_bytes()  # It says so if the whole directory has gone.
                gone = isinstance(error, FileNotFoundError)
                fate = "was removed" if gone else f"cannot be reached ({error.strerror})"
            if name == LOG_NAME:
                self.rewind_log()  # The database file is still there, and can take all of it.
                advice = f"Its contents were moved to {FILE_NAME}. Restart the server"
            else:
                advice = "Before you stop it, save its data with `keepq backup` or `keepq export`"
            self._failures.report(
                f"{path} {fate} under the running server, so sends are refused. {advice}"
            )
            raise ServiceUnavailable(f"The server's database file {name} {fate}.")
        self.require_own_bytes()

    def require_own_bytes(self) -> None:
        """`cp` onto the database keeps its name and its inode, but a backup's header shows."""
        if not self._overwritten:
            try:
                header = read_header(self._connection)
            except apsw.Error as error:
                raise self._failures.unavailable(error) from error
            if header and not header.is_backup and header.storage_format >= self._storage_format:
                return
            self._overwritten = True
            self._connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        self._failures.report(
            f"{self._directory / FILE_NAME} was overwritten under the running server, so all calls"
            " that write are refused. Stop the server, and use `keepq restore`"
        )
        raise ServiceUnavailable(f"The server's database file {FILE_NAME} was overwritten.")

    def has_room(self, size_bytes: int) -> bool:
        lacking_bytes = _FLOOR_BYTES + size_bytes - self._free_bytes()
        return lacking_bytes <= 0 or lacking_bytes <= free_page_bytes(self._connection)

    def is_low(self) -> bool:
        """Whether sends will soon be refused, so that discarded messages have to give way."""
        try:
            return not self.has_room(_LOW_MARGIN_BYTES)
        except ServiceUnavailable:
            return False  # Erasing would not help.

    def take_room(self, size_bytes: int) -> bool:
        if size_bytes >= self._room_bytes:
            self.require_files()
            self._room_bytes = self._free_bytes() - _FLOOR_BYTES
        if size_bytes < self._room_bytes or self.has_room(size_bytes):
            self._room_bytes -= size_bytes
            return True
        return False

    def refuse(self) -> NoReturn:
        self._failures.report(f"The disk of {self._directory} is nearly full, so sends are refused")
        raise ServiceUnavailable(
            "The server's disk is nearly full. Messages can be received and deleted, but not sent."
        )

    def forget_room(self) -> None:
        """Call at each commit, so that the sends of the next one look at the disk again."""
        self._room_bytes = 0

    def keep_reserve(self) -> None:
        with suppress(OSError, ServiceUnavailable):  # The next sweep tries again.
            if self._reserve.exists() and self._reserve.stat().st_size == _RESERVE_BYTES:
                return
            fits = self._free_bytes() >= 2 * _RESERVE_BYTES
            if fits and self.has_room(_RESERVE_BYTES):
                self._reserve.write_bytes(bytes(_RESERVE_BYTES))

    def rewind_log(self) -> bool:
        """True if the next commit can overwrite the log, in space that we already hold."""
        try:
            self._connection.wal_checkpoint()
        except apsw.Error:
            return False
        return True

    def release_reserve(self) -> bool:
        """True if there was one."""
        try:
            self._reserve.unlink()
        except OSError:
            return False
        with suppress(OSError, apsw.Error):
            self._occupy_freed_space()
        self._failures.report(f"The disk of {self._directory} is full, so its reserve was released")
        return True

    def _free_bytes(self) -> int:
        try:
            return shutil.disk_usage(self._directory).free
        except OSError as error:
            # Its files may still be open, but what is written to them would be lost.
            self._failures.report(f"Cannot reach {self._directory}: {error.strerror}")
            raise ServiceUnavailable("The server cannot reach its data directory.") from None

    def _occupy_freed_space(self) -> None:
        """Before whatever filled the disk takes it too, make it a longer log and free pages."""
        self.rewind_log()
        # SQLite ignores a log's tail until it overwrites it, and holds no lock on this file.
        with Path(self._connection.filename_wal).open("ab") as log:
            log.write(bytes(max(0, LOG_KEPT_BYTES - log.tell())))
        # A receive can split pages, and a log that needs the file to grow could never be rewound.
        self._connection.execute(
            "INSERT OR REPLACE INTO blob_chunk VALUES ('', 0, zeroblob(?))", (_SPARE_PAGES_BYTES,)
        )
        self._connection.execute("DELETE FROM blob_chunk WHERE key = ''")
        self.rewind_log()
