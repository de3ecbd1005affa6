"""Copies of what was just written, for the call that usually follows.

A receive needs the payload that a send stored, and a delete needs the row that a receive changed.
The tables always have both, so a copy can be dropped at any time.
"""

from collections.abc import Sequence

from keepq.store.records import Payload
from keepq.store.sqlite.rows import Row

SHORT_QUEUE_ROWS = 2_000
"""In a longer queue, a payload would be dropped long before its receive."""
PAYLOAD_BYTES_MAX = 4 * 1024 * 1024
ROWS_MAX = 5_000

_OBJECT_BYTES = 512
"""What a payload takes besides its data."""


class Recent:
    """At a bound, it starts afresh."""

    def __init__(self) -> None:
        self.claimed: dict[int, Row] = {}
        """By sequence. Whoever changes such a row changes this object, or replaces it."""
        self._payloads: dict[int, Payload] = {}
        self._payload_bytes = 0

    def note_sent(self, payloads: dict[int, Payload]) -> None:
        """By id. An id is never reused, and its payload never changes."""
        size_bytes = sum([len(each.data) + _OBJECT_BYTES for each in payloads.values()])
        if self._payload_bytes + size_bytes > PAYLOAD_BYTES_MAX:
            self._payloads, self._payload_bytes = {}, 0
        if size_bytes <= PAYLOAD_BYTES_MAX:
            self._payloads |= payloads
            self._payload_bytes += size_bytes

    def take_payloads(self, ids: Sequence[int]) -> dict[int, Payload]:
        """Those that are here."""
        taken = {}
        if kept := self._payloads:
            for payload_id in ids:
                if payload := kept.pop(payload_id, None):
                    taken[payload_id] = payload
                    self._payload_bytes -= len(payload.data) + _OBJECT_BYTES
        return taken

    def note_claimed(self, rows: Sequence[Row]) -> None:
        if len(self.claimed) + len(rows) > ROWS_MAX:
            self.claimed = {}
        claimed = self.claimed
        for row in rows:
            claimed[row.sequence] = row

    def note_removed(self, rows: Sequence[Row]) -> None:
        claimed = self.claimed
        for row in rows:
            claimed.pop(row.sequence, None)

    def forget(self) -> None:
        """Call after a rollback. Call it now and then too, so that nothing purged lingers."""
        self.claimed, self._payloads, self._payload_bytes = {}, {}, 0
