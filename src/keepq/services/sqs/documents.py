"""What a queue is, apart from its messages. Field names here are a storage format."""

from typing import Literal

from msgspec import Struct

from keepq.base.address import Caller


class RedrivePolicy(Struct, frozen=True):
    target_arn: str
    max_receives: int


class RedriveAllowPolicy(Struct, frozen=True):
    permission: Literal["allowAll", "denyAll", "byQueue"]
    source_arns: tuple[str, ...] = ()

    def admits(self, source_arn: str) -> bool:
        return self.permission == "allowAll" or source_arn in self.source_arns


class QueueSettings(Struct, frozen=True, kw_only=True):
    """A queue's attributes, parsed. The defaults are AWS's."""

    fifo: bool = False
    delay_s: int = 0
    max_message_bytes: int = 1_048_576
    retention_s: int = 345_600
    receive_wait_s: int = 0
    visibility_s: int = 30
    policy: str | None = None
    redrive: RedrivePolicy | None = None
    redrive_allow: RedriveAllowPolicy | None = None
    managed_encryption: bool = True
    kms_key_id: str | None = None
    kms_key_reuse_s: int = 300
    content_based_deduplication: bool = False
    deduplication_scope: Literal["queue", "messageGroup"] = "queue"
    throughput_limit: Literal["perQueue", "perMessageGroupId"] = "perQueue"


class QueueDeclaration(Struct, frozen=True, kw_only=True):
    """A queue as keepq.toml describes it."""

    name: str
    attributes: dict[str, str] = {}
    """By their AWS names, as CreateQueue takes them."""
    tags: dict[str, str] = {}


class Queue(Struct, frozen=True, kw_only=True):
    """The catalog's document for a queue."""

    settings: QueueSettings
    tags: dict[str, str]
    created_at_ms: int
    modified_at_ms: int
    purged_at_ms: int | None = None
    declaration: QueueDeclaration | None = None
    """What keepq.toml last said of it. A declared queue is found from every region."""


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
