"""A row of the message table."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Protocol, TypeVar

import apsw
import msgspec
from msgspec import Meta, Struct

from keepq.store.records import QueueStorage, Receipt

SLICE_ROWS = 250
"""As many as can be removed in a few milliseconds."""
SLICE_BYTES = 4 * 1024 * 1024
"""Freeing a large payload reads all of its pages."""
HIDDEN_MS_MAX = 86_400_000
"""Well past any delay or visibility timeout."""


class HasPayload(Protocol):
    sequence: int
    payload_id: int
    payload_bytes: int
    dead_letter_source_arn: str | None


AnyRow = TypeVar("AnyRow", bound=HasPayload)

Count = Annotated[int, Meta(ge=0, lt=2**40)]
Time = Annotated[int, Meta(ge=0, lt=2**47)]


class Row(Struct, array_like=True):
    """The fields are the table's columns, in order."""

    backlog_id: int
    sequence: int
    message_id: str
    payload_id: int
    payload_bytes: Count
    sent_at: Time
    enqueued_at: Time
    visible_at: Time | None
    group_id: str | None
    deduplication_id: str | None
    claim_number: Count = 0
    claimed_at: Time | None = None
    visibility_changed: int = 0
    receives: Count = 0
    earlier_receives: Count = 0
    first_received_at: Time | None = None
    dead_letter_source_arn: str | None = None
    failure_id: int | None = None

    def receipt(self) -> Receipt:
        return Receipt(self.sequence, self.message_id, self.claim_number)

    def hidden_until(self, backlog: QueueStorage) -> int:
        if self.visible_at is None:
            return self.enqueued_at + backlog.fifo_delay_ms
        return self.visible_at

    def state(self, backlog: QueueStorage, now_ms: int) -> Literal["ready", "in-flight", "delayed"]:
        if self.hidden_until(backlog) <= now_ms:
            return "ready"
        return "delayed" if self.claimed_at is None else "in-flight"


def checked(found: Iterable[tuple[Any, ...]], kind: type[list[AnyRow]]) -> list[AnyRow]:
    """SQLite checks a column's type only when writing, so a damaged row can hold anything."""
    try:
        rows = msgspec.convert(list(found), kind)
    except (msgspec.ValidationError, UnicodeDecodeError) as error:
        raise apsw.CorruptError(f"a row is damaged: {error}") from error
    for row in rows:
        # Only a dead letter has a new sequence. Removing this row would erase another's payload.
        if row.payload_id != row.sequence and row.dead_letter_source_arn is None:
            raise apsw.CorruptError("a row points at another's payload")
    return rows


def within_bytes(rows: list[AnyRow], max_bytes: int | None) -> list[AnyRow]:
    """The leading rows whose payloads fit, and always the first."""
    if max_bytes is not None:
        total_bytes = 0
        for count, row in enumerate(rows):
            total_bytes += row.payload_bytes
            if count and total_bytes > max_bytes:
                return rows[:count]
    return rows
