"""The embedded store."""

from keepq.store.sqlite.store import SqliteStore

__all__ = ["SqliteStore"]
