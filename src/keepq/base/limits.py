"""The one table of quotas and traps. Its fields are the keys of `[limits]` in keepq.toml."""

from typing import Annotated

from msgspec import Meta, Struct

SQS_DELAY_S_MAX = 900
DELAY_S_MAX = 14 * 86_400

Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Positive = Annotated[int, Meta(ge=1, le=2**31 - 1)]


class Limits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The defaults are keepq's own. For a count or a time, 0 means that there is no limit."""

    max_message_bytes: Annotated[int, Meta(ge=1024, le=1_048_576)] = 1_048_576
    """Also bounds the sum of a batch, and a queue's MaximumMessageSize."""
    max_delay_seconds: Annotated[int, Meta(ge=SQS_DELAY_S_MAX, le=DELAY_S_MAX)] = SQS_DELAY_S_MAX
    queue_reuse_seconds: Count = 0
    purge_interval_seconds: Count = 0
    max_in_flight: Count = 0
    fifo_calls_per_second: Count = 0
    fifo_high_throughput_calls_per_second: Count = 0
    fifo_lookahead: Count = 0
    max_active_move_tasks: Count = 0
    move_task_seconds: Count = 0
    dead_letter_retention_from_send: bool = False
    old_handles_shorten_visibility: bool = False
    fifo_queue_false_refused: bool = False
    """AWS knows the attribute FifoQueue only as true, even at creation."""
    downtime_counts_towards_retention: bool = False
    keep_discarded_seconds: Count = 345_600
    """How long a message that keepq dropped can be got back. Here 0 keeps none."""
    max_discarded_bytes: Annotated[int, Meta(ge=1_048_576, le=2**62)] = 1_073_741_824
    keep_logs_seconds: Count = 1_209_600
    """For a log group that has no retention of its own."""
    max_log_bytes: Annotated[int, Meta(ge=65_536, le=2**62)] = 268_435_456
    max_log_bytes_per_second: Positive = 4_194_304
    """Of each function, on each node."""
    max_postgres_bucket_bytes: Annotated[int, Meta(ge=1_048_576, le=2**62)] = 10_737_418_240
    """Of all buckets together. On SQLite, keepq watches the disk instead."""

    fifo_failure_holds_group: bool = True
    """When a handler reports a FIFO message as failed, its group's later ones are kept too."""
    differing_filters_on_a_queue: bool = False
    """Each of two such mappings would delete the other's messages."""
    filters_on_unknown_keys: bool = False
    """Such a filter can never match, so its mapping would discard what it was meant to handle."""
    unasked_item_failures_retried: bool = True
    """A reply's batchItemFailures count even if the mapping did not ask for them."""
    retries_in_smaller_batches: bool = True
    """So that no message is dead-lettered for another's fault."""
    failed_load_spends_receive: bool = False
    """Also an attempt of an asynchronous event."""
    visibility_must_cover_timeout: bool = False
    """Refuse a new, enabled mapping whose function may run for longer than the queue hides."""
    recursive_loops_stopped: bool = False
    """Otherwise a function that feeds itself runs on, and is logged once."""
    roles_enforced_without_keys: bool = False
    scaling_start: Positive = 5
    scaling_per_minute: Count = 300
    """Here 0 means no growth."""
    scaling_ceiling: Positive = 1_250
    max_workers: Positive = 64
    max_handler_memory_percent: Annotated[int, Meta(ge=0, le=100)] = 70
    """Of the machine's, for all handler processes together."""
    memory_size_enforced: bool = False
    worker_idle_seconds: Positive = 300
    shutdown_seconds: Count = 25
    """How long running invocations get after SIGTERM. Here 0 means no time at all."""


LIKE_AWS = Limits(
    queue_reuse_seconds=60,
    purge_interval_seconds=60,
    max_in_flight=120_000,
    fifo_calls_per_second=300,
    fifo_high_throughput_calls_per_second=3_000,
    fifo_lookahead=120_000,
    max_active_move_tasks=100,
    move_task_seconds=36 * 3600,
    dead_letter_retention_from_send=True,
    old_handles_shorten_visibility=True,
    fifo_queue_false_refused=True,
    downtime_counts_towards_retention=True,
    fifo_failure_holds_group=False,
    differing_filters_on_a_queue=True,
    filters_on_unknown_keys=True,
    unasked_item_failures_retried=False,
    retries_in_smaller_batches=False,
    failed_load_spends_receive=True,
    visibility_must_cover_timeout=True,
    recursive_loops_stopped=True,
    roles_enforced_without_keys=True,
    memory_size_enforced=True,
)


class Misbehaviour(Struct, frozen=True, kw_only=True):
    """How often, from 0 to 1, standard queues do on purpose what AWS's may do by chance."""

    seed: int
    duplicates: float = 0
    """The share of messages that come back once after their delete."""
    reordering: float = 0
    """The share of messages that let later ones go first."""
    empty_polls: float = 0
    """The share of short polls that find nothing."""

    def __str__(self) -> str:
        return (
            f"seed = {self.seed}, duplicates = {self.duplicates},"
            f" reordering = {self.reordering}, empty_polls = {self.empty_polls}"
        )
