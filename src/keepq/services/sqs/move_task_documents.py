"""The catalog's document for a task that moves messages out of a dead-letter queue."""

from typing import Literal

from msgspec import Struct

from keepq.base.address import Caller


class MoveTask(Struct, frozen=True, kw_only=True):
    handle: str
    status: Literal["RUNNING", "COMPLETED", "CANCELLED", "FAILED"]
    starter: Caller
    """Every step is taken with the rights that this caller has by then."""
    source_arn: str
    source_queue_id: int
    """A later queue of the same name is not this task's source."""
    destination_arn: str | None
    messages_per_second: int | None
    started_at_ms: int
    last_sequence: int
    """Later arrivals stay, or a message that keeps failing would go round for ever."""
    to_move: int
    moved: int = 0
    next_step_at_ms: int = 0
    failure_reason: str | None = None
