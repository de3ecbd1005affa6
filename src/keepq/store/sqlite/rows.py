"""A row of the message table."""

from typing import Literal, Protocol, TypeVar

from msgspec import Struct

from keepq.store.records import Backlog, Receipt

SLICE_ROWS = 250
"""As many as can be removed in a few milliseconds."""
SLICE_BYTES = 4 * 1024 * 1024
"""Freeing a large payload reads all of its pages."""


class HasPayload(Protocol):
    payload_bytes: int


AnyRow = TypeVar("AnyRow", bound=HasPayload)


class Row(Struct):
    """The fields are the table's columns, in order."""

    backlog_id: int
    sequence: int
    message_id: str
    payload_id: int
    payload_bytes: int
    sent_at: int
    enqueued_at: int
    visible_at: int | None
    group_id: str | None
    deduplication_id: str | None
    claim_number: int = 0
    claimed_at: int | None = None
    visibility_changed: bool = False
    receives: int = 0
    earlier_receives: int = 0
    first_received_at: int | None = None
    dead_letter_source_arn: str | None = None
    failure_id: int | None = None

    def receipt(self) -> Receipt:
        return Receipt(self.sequence, self.message_id, self.claim_number)

    def hidden_until(self, backlog: Backlog) -> int:
        if self.visible_at is None:
            return self.enqueued_at + backlog.fifo_delay_ms
        return self.visible_at

    def state(self, backlog: Backlog, now_ms: int) -> Literal["ready", "in-flight", "delayed"]:
        if self.hidden_until(backlog) <= now_ms:
            return "ready"
        return "delayed" if self.claimed_at is None else "in-flight"


def within_bytes(rows: list[AnyRow], max_bytes: int | None) -> list[AnyRow]:
    """The leading rows whose payloads fit, and always the first."""
    if max_bytes is not None:
        total_bytes = 0
        for count, row in enumerate(rows):
            total_bytes += row.payload_bytes
            if count and total_bytes > max_bytes:
                return rows[:count]
    return rows
