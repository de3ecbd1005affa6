"""Risky set-ups, as a table of pure rules. Each looks at one queue and yields its risks."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct

from keepq.base.address import Address
from keepq.base.limits import SQS_DELAY_S_MAX
from keepq.base.text import duration
from keepq.services.sqs.documents import QueueSettings
from keepq.store.records import VISIBILITY_S_MAX, MessageCounts

_TIMEOUTS_IN_VISIBILITY = 6
_RETENTION_S_MAX = 1_209_600
DOMINATED_MESSAGES_MIN = 100
_DOMINANT_SHARE = 0.5
_EXPIRING_SHARE = 0.8


class Consumer(NamedTuple):
    """A function that a mapping feeds from the queue."""

    function: str
    timeout_s: int


class DeadLetterQueue(NamedTuple):
    name: str
    retention_s: int


class LargestGroup(NamedTuple):
    group_id: str
    message_count: int


class CheckedQueue(Struct, frozen=True, kw_only=True):
    address: Address
    settings: QueueSettings
    counts: MessageCounts
    is_dead_letter_queue: bool = False
    target_is_missing: bool = False
    """Its redrive policy names a queue that does not exist."""
    dead_letter_queue: DeadLetterQueue | None = None
    consumers: tuple[Consumer, ...] = ()
    largest_group: LargestGroup | None = None


class Finding(NamedTuple):
    rule: str
    queue: Address
    cause: str
    fix: str
    arn: str | None = None
    """Given if `queue` is in fact the address of a bus or a function."""


Risks = Iterator[tuple[str, str]]
"""Each is a cause and its fix."""


def _short_visibility(queue: CheckedQueue) -> Risks:
    visibility_s = queue.settings.visibility_s
    for function, timeout_s in queue.consumers:
        wanted_s = min(_TIMEOUTS_IN_VISIBILITY * timeout_s, VISIBILITY_S_MAX)
        if visibility_s < wanted_s:
            yield (
                f"Its visibility timeout, {visibility_s} s, is under six times the {timeout_s} s"
                f" timeout of the function {function}, which leaves retries too little time.",
                f"Set VisibilityTimeout to {wanted_s} or more, or shorten the function's timeout.",
            )


def _no_dead_letter_queue(queue: CheckedQueue) -> Risks:
    effect = "so a message that always fails is retried until it expires."
    if queue.settings.redrive is not None and queue.target_is_missing:
        name = queue.settings.redrive.target_arn.rpartition(":")[2]
        yield (
            f"Its dead-letter queue, {name}, does not exist, {effect}",
            f"Create {name}, or name another queue in the RedrivePolicy.",
        )
    elif queue.settings.redrive is None and not queue.is_dead_letter_queue:
        yield (
            f"It has no dead-letter queue, {effect}",
            "Create one, and name it in a RedrivePolicy (dead_letter in keepq.toml).",
        )


def _short_dead_letter_retention(queue: CheckedQueue) -> Risks:
    target, retention_s = queue.dead_letter_queue, queue.settings.retention_s
    if target is None or target.retention_s > retention_s:
        return
    fix = f"Set MessageRetentionPeriod of {target.name} to {_RETENTION_S_MAX} (14 days)"
    if retention_s >= _RETENTION_S_MAX:
        fix += f", and that of {queue.address.name} to less"
    yield (
        f"Its dead-letter queue, {target.name}, has a retention of {duration(target.retention_s)},"
        f" no longer than its own {duration(retention_s)}, so dead letters may expire unseen.",
        f"{fix}.",
    )


def _dominant_group(queue: CheckedQueue) -> Risks:
    counts, group = queue.counts, queue.largest_group
    total = counts.total
    if group is None or total < DOMINATED_MESSAGES_MIN:
        return
    if queue.is_dead_letter_queue and not queue.consumers:
        return  # Nobody works through it, so its groups hold nothing up.
    if group.message_count > _DOMINANT_SHARE * total:
        yield (
            f"The group {group.group_id} holds {min(group.message_count, total):,} of its"
            f" {total:,} messages. A group is handled in order, so more consumers will not help.",
            "Send with finer group ids, such as one for each customer or order.",
        )


def _near_expiry(queue: CheckedQueue) -> Risks:
    age_s, retention_s = (queue.counts.oldest_age_ms or 0) // 1000, queue.settings.retention_s
    if age_s >= _EXPIRING_SHARE * retention_s:
        action = "Redrive" if queue.is_dead_letter_queue else "Consume"
        longer = ", or raise MessageRetentionPeriod" if retention_s < _RETENTION_S_MAX else ""
        yield (
            f"Its oldest message expires in {duration(max(retention_s - age_s, 0))}, at the end"
            f" of a retention of {duration(retention_s)}.",
            f"{action} or export its messages{longer}.",
        )


def _delay_spends_retention(queue: CheckedQueue) -> Risks:
    delay_s, retention_s = queue.settings.delay_s, queue.settings.retention_s
    ages_meanwhile = queue.settings.fifo or delay_s <= SQS_DELAY_S_MAX
    if ages_meanwhile and delay_s >= _EXPIRING_SHARE * retention_s:
        yield (
            f"Its delay of {duration(delay_s)} counts towards its retention of"
            f" {duration(retention_s)}, so messages may expire before anyone can receive them.",
            "Raise MessageRetentionPeriod, or shorten DelaySeconds.",
        )


RULES: dict[str, Callable[[CheckedQueue], Risks]] = {
    "near-expiry": _near_expiry,
    "delay-spends-retention": _delay_spends_retention,
    "dominant-group": _dominant_group,
    "short-visibility": _short_visibility,
    "no-dead-letter-queue": _no_dead_letter_queue,
    "short-dead-letter-retention": _short_dead_letter_retention,
}


def findings(queues: Iterable[CheckedQueue]) -> list[Finding]:
    return [
        Finding(name, queue.address, cause, fix)
        for queue in queues
        for name, rule in RULES.items()
        for cause, fix in rule(queue)
    ]
