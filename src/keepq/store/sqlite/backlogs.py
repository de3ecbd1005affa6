"""The versions and counts of backlogs, which are read once, and written once for each commit.

No other connection can write, so what was read holds until a catalog change or a rollback.
"""

from collections import defaultdict

import apsw

from keepq.store.records import Conflict, QueueStorage


class QueueStorages:
    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection
        self._versions: dict[int, int] = {}
        self._counts: dict[int, int] = defaultdict(int)
        """It holds only for the backlogs in `_versions`."""
        self._unsaved: dict[int, int] = defaultdict(int)

    def check(self, backlog: QueueStorage) -> int:
        """Raise `Conflict` unless the backlog is current. Returns its number of rows."""
        if self._versions.get(backlog.id) != backlog.version:
            found = self._connection.execute(
                "SELECT message_count FROM backlog WHERE id = ? AND version = ?",
                (backlog.id, backlog.version),
            ).fetchall()
            if not found:
                raise Conflict
            [(saved_count,)] = found
            if not isinstance(saved_count, int):
                raise apsw.CorruptError("a backlog's count is not a number")
            self._versions[backlog.id] = backlog.version
            self._counts[backlog.id] = saved_count + self._unsaved.get(backlog.id, 0)
        return self._counts[backlog.id]

    def add(self, backlog: QueueStorage, messages: int) -> None:
        self._counts[backlog.id] += messages
        self._unsaved[backlog.id] += messages

    def save(self) -> None:
        """Call before a commit."""
        self._connection.executemany(
            "UPDATE backlog SET message_count = message_count + ? WHERE id = ?",
            [(added, backlog_id) for backlog_id, added in self._unsaved.items() if added],
        )
        self._unsaved.clear()

    def forget_versions(self) -> None:
        """Call before a change to the catalog."""
        self._versions.clear()
        self._counts.clear()

    def forget(self) -> None:
        """Call after a rollback."""
        self.forget_versions()
        self._unsaved.clear()
