"""Copies the database while it is in use.

SQLite applies a write to the copy as well if it comes through the connection that is being copied,
and we have no other. So the copy never falls behind, and shows the moment at which it ends.
"""

import asyncio
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

import apsw

from keepq.base.errors import ServiceUnavailable
from keepq.base.pacing import breathe
from keepq.store.records import BackupRefused
from keepq.store.sqlite.files import mark_as_backup

_FILE_NAME = "backup.partial"
_STEP_PAGES = 512
_SPARE_BYTES = 64 * 1024 * 1024
"""Above the floor at which sends are refused."""


class Backups:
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
                    await breathe()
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
