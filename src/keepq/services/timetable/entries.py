"""The timetable: a partition of the item table with the next occurrence of each series."""

from typing import NamedTuple

from keepq.base.address import Address
from keepq.store.items import KeyRange, PutItem, RemoveItem
from keepq.store.records import DocumentKey, Payload

PARTITION = "timetable/due"
_TIME_BYTES = 8
_NO_VALUE = Payload(0, b"")
"""The key says it all, so a plan can add an entry without an encryption key."""


class Occurrence(NamedTuple):
    due_ms: int
    owner: DocumentKey
    """A schedule or a rule."""
    series_id: str

    @classmethod
    def of_key(cls, key: bytes) -> "Occurrence":
        series_id, kind, *address = key[_TIME_BYTES:].decode().split("\n", 4)
        owner = DocumentKey(kind, Address(*address))
        return cls(int.from_bytes(key[:_TIME_BYTES]), owner, series_id)

    @property
    def key(self) -> bytes:
        """A storage format, which sorts by time."""
        names = (self.series_id, self.owner.kind, *self.owner.address)
        return self.due_ms.to_bytes(_TIME_BYTES) + "\n".join(names).encode()

    def added(self) -> PutItem:
        return PutItem(PARTITION, self.key, _NO_VALUE)

    def removed(self, expected_version: int | None = None) -> RemoveItem:
        return RemoveItem(PARTITION, self.key, expected_version)


def due_by(now_ms: int) -> KeyRange:
    return KeyRange(PARTITION, end=(now_ms + 1).to_bytes(_TIME_BYTES))
