"""What a node tells the database to keep of the messages that it drops."""

from keepq.base.limits import Limits
from keepq.store.postgres import rows
from keepq.store.postgres.database import Database
from keepq.store.records import Discard, QueueStorage


class DiscardLimits:
    """SQL cannot ask how much space is free, so the disk is low when it has just been full."""

    def __init__(self, database: Database, limits: Limits) -> None:
        self.keep_ms = limits.keep_discarded_seconds * 1000
        self._max_bytes = limits.max_discarded_bytes
        self._database = database

    @property
    def max_bytes(self) -> int:
        return 0 if self._database.disk_was_full() else self._max_bytes

    @property
    def keeps_any(self) -> bool:
        return self.keep_ms > 0 and self.max_bytes > 0

    def row(self, backlog: QueueStorage, discard: Discard | None) -> rows.Row | None:
        return rows.discard(discard, is_kept=self.keeps_any, retention_ms=backlog.retention_ms)
