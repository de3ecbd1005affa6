"""Keeps enough of the disk free for consumers to work their way out of a full one.

Even a receive has to write. So sends stop at a floor of free space, and if something else fills
the disk, a reserve file is given up.
"""

import logging
import shutil
from contextlib import suppress
from pathlib import Path

import apsw

from keepq.model.errors import ServiceUnavailable

_FLOOR_BYTES = 32 * 1024 * 1024
_RESERVE_BYTES = 16 * 1024 * 1024

logger = logging.getLogger(__name__)


def free_page_bytes(connection: apsw.Connection) -> int:
    """Space inside the database file that SQLite will use again."""
    return int(connection.pragma("freelist_count") * connection.pragma("page_size"))


class Disk:
    def __init__(self, directory: Path, connection: apsw.Connection) -> None:
        self._directory = directory
        self._connection = connection
        self._reserve = directory / "reserve"
        self._refusing = False

    def require_room(self, size_bytes: int) -> None:
        lacking_bytes = _FLOOR_BYTES + size_bytes - shutil.disk_usage(self._directory).free
        if lacking_bytes <= 0 or lacking_bytes <= free_page_bytes(self._connection):
            self._refusing = False
            return
        if not self._refusing:
            logger.error("The disk of %s is nearly full, so sends are refused", self._directory)
            self._refusing = True
        raise ServiceUnavailable(
            "The server's disk is nearly full. Messages can be received and deleted, but not sent."
        )

    def keep_reserve(self) -> None:
        with suppress(OSError):  # The next sweep tries again.
            if self._reserve.exists() and self._reserve.stat().st_size == _RESERVE_BYTES:
                return
            if shutil.disk_usage(self._directory).free >= _FLOOR_BYTES + _RESERVE_BYTES:
                self._reserve.write_bytes(bytes(_RESERVE_BYTES))

    def release_reserve(self) -> bool:
        """True if there was one."""
        try:
            self._reserve.unlink()
        except OSError:
            return False
        logger.error("The disk of %s is full, so its reserve was released", self._directory)
        return True
