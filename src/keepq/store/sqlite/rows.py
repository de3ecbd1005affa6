"""A row of the message table."""

from typing import Literal

from msgspec import Struct

from keepq.store.records import Backlog, Receipt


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

    def is_expired(self, backlog: Backlog, now_ms: int) -> bool:
        return self.enqueued_at <= now_ms - backlog.retention_ms

    def hidden_until(self, backlog: Backlog) -> int:
        if self.visible_at is None:
            return self.enqueued_at + backlog.fifo_delay_ms
        return self.visible_at

    def state(self, backlog: Backlog, now_ms: int) -> Literal["ready", "in-flight", "delayed"]:
        if self.hidden_until(backlog) <= now_ms:
            return "ready"
        return "delayed" if self.claimed_at is None else "in-flight"


def within_bytes(rows: list[Row], max_bytes: int | None) -> list[Row]:
    """The leading rows whose payloads fit, and always the first."""
    if max_bytes is not None:
        total_bytes = 0
        for count, row in enumerate(rows):
            total_bytes += row.payload_bytes
            if count and total_bytes > max_bytes:
                return rows[:count]
    return rows
