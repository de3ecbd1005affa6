"""The records of the item table: ordered keys and opaque values, in partitions.

A partition is a name, which starts with its service's, such as "logs/17". It exists while it has
items. Names and keys are stored in the clear. Keys sort bytewise.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from keepq.base.errors import AwsError, ServiceUnavailable
from keepq.store.records import DocumentKey, Payload, PublishOutcome, Put, Remove

ABSENT = 0
"""The version of an item that is not there."""
KEY_BYTES_MAX = 2_048
"""PostgreSQL cannot index much more."""
ITEM_ROW_BYTES = 64
"""What an item counts for besides its key and value."""
BUCKET_PARTITIONS = "s3/"


class DiskLow(ServiceUnavailable):
    """A write was refused so that the space that is left goes to messages."""

    def __init__(self) -> None:
        super().__init__("The server's disk is low, and what is left of it is kept for messages.")


class QuotaExceeded(AwsError):
    """Not a 503, since an SDK would then send the whole upload again."""

    def __init__(self, max_bytes: int) -> None:
        super().__init__(
            f"All buckets together may hold {max_bytes:,} bytes. Raise max_postgres_bucket_bytes"
            " under [limits], or delete objects, which frees their room in about ten minutes."
        )


class PutItem(Struct, frozen=True):
    partition: str
    key: bytes
    value: Payload
    expected_version: int | None = None
    """None for any."""
    keep_ms: int | None = None
    """It expires this long after the write. Time in which no server ran counts."""
    expendable: bool = False
    """Such items are refused when the disk is low, and then erased, the oldest first."""

    @property
    def size_bytes(self) -> int:
        return len(self.key) + len(self.value.data) + ITEM_ROW_BYTES


class RemoveItem(Struct, frozen=True):
    partition: str
    key: bytes
    expected_version: int | None = None


class RemoveRange(Struct, frozen=True):
    """Remove the items of earlier writes from `start` to before `end`. `sweep` frees the space."""

    partition: str
    start: bytes = b""
    end: bytes | None = None


class ExpirePartition(Struct, frozen=True):
    """Set when all of a partition goes, with whatever it has by then: 0 is now, and None never."""

    partition: str
    in_ms: int | None = 0


class CheckCount(Struct, frozen=True):
    """Conflicts unless this is the partition's `PartitionSize.item_count`."""

    partition: str
    item_count: int


class CheckDocument(Struct, frozen=True):
    """Conflicts unless the catalog's document is at this version."""

    key: DocumentKey
    expected_version: int


ItemChange = PutItem | RemoveItem | RemoveRange | ExpirePartition | CheckCount
Change = ItemChange | CheckDocument | Put | Remove


class Written(NamedTuple):
    version: int
    """Of every item that the write put. No other write ever has it."""
    published: list[PublishOutcome]


class KeyRange(Struct, frozen=True):
    partition: str
    start: bytes = b""
    end: bytes | None = None
    """The first key that is not in the range."""
    descending: bool = False

    @classmethod
    def of_prefix(cls, partition: str, prefix: bytes, *, descending: bool = False) -> "KeyRange":
        stem = prefix.rstrip(b"\xff")
        end = stem[:-1] + bytes([stem[-1] + 1]) if stem else None
        return cls(partition, prefix, end, descending)

    def past(self, key: bytes) -> "KeyRange":
        """What is left once this key has been read."""
        if self.descending:
            return KeyRange(self.partition, self.start, key, descending=True)
        return KeyRange(self.partition, key + b"\0", self.end)


class StoredItem(Struct, frozen=True):
    key: bytes
    version: int
    size_bytes: int
    """What it counts for in its partition."""
    value: Payload | None
    """None if values were not asked for."""


class ItemPage(NamedTuple):
    items: list[StoredItem]
    rest: KeyRange | None
    """None at the end. A page before the end may be empty."""


class PartitionSize(NamedTuple):
    """Until `sweep` gets to them, it includes items that expired or were in a removed range."""

    item_count: int
    size_bytes: int


def end_of(keys: KeyRange | RemoveRange) -> bytes:
    return b"\xff" * (KEY_BYTES_MAX + 1) if keys.end is None else keys.end


def is_expendable(changes: Sequence[ItemChange]) -> bool:
    return any(isinstance(each, PutItem) and each.expendable for each in changes)


def split(
    changes: Sequence[Change],
) -> tuple[list[ItemChange], list[CheckDocument], list[Put | Remove]]:
    """By the part of the store that they are for. Raises `ValueError` for a key past the limit."""
    items = [each for each in changes if isinstance(each, ItemChange)]
    if any(isinstance(each, PutItem) and len(each.key) > KEY_BYTES_MAX for each in items):
        raise ValueError(f"an item's key has over {KEY_BYTES_MAX} bytes")
    checks = [each for each in changes if isinstance(each, CheckDocument)]
    return items, checks, [each for each in changes if isinstance(each, Put | Remove)]
