"""What goes into a Store and what comes back.

What is made for each message is in no cycle, so `gc=False` spares it the collector's bookkeeping.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Literal, NamedTuple

from msgspec import Struct

from keepq.base.address import Address
from keepq.base.errors import AwsError, ServiceUnavailable
from keepq.base.limits import SQS_DELAY_S_MAX

VISIBILITY_S_MAX = 43_200
DEDUPLICATION_MS = 300_000
"""How long a deduplication key or a receive attempt is remembered."""
BLOB_KEPT_MS = 3_600_000
BLOB_CHUNK_BYTES = 1024 * 1024
DISCARDED_ROW_BYTES = 256
"""What a discarded message counts for besides its payload."""
LOSS_SHOWN_MS = 86_400_000
LONG_DELAY_MS = SQS_DELAY_S_MAX * 1000
"""After a longer delay than SQS allows, retention starts only when the delay ends."""
NOISY_IN_FLIGHT_MIN = 30


class Conflict(Exception):
    """The caller's view was out of date. Nothing changed: read again and retry."""


class DamagedDocument(ServiceUnavailable):
    """Going on without it could drop a policy or a queue, so the catalog is not read past it."""

    def __init__(self, key: "DocumentKey") -> None:
        super().__init__(
            f"The stored {key.kind} {key.address.name!r} is damaged. Restore a backup."
        )


class BackupRefused(AwsError):
    """The text says what to do instead."""


class DocumentKey(NamedTuple):
    kind: str
    address: Address


DiscardReason = Literal["expired", "filtered", "undeliverable", "failed"]
"""The first two are a queue's, and a purge or the queue's deletion erases them."""


class Discard(Struct, frozen=True):
    """Why keepq dropped a message. It is stored in the clear, so it quotes nothing of it."""

    reason: DiscardReason
    cause: str = ""
    """Finer than the reason, such as a route and its refusal. Messages are counted by it."""
    target_arn: str | None = None
    """The queue that it was meant for, if that is not its source."""


class Document(Struct, frozen=True):
    key: DocumentKey
    id: int
    """Fixed for the document's life and never reused."""
    version: int
    """The catalog's revision at its last change."""
    body: bytes
    storage_id: int | None


class Put(Struct, frozen=True):
    key: DocumentKey
    expected_version: int | None
    """None to create the document."""
    body: bytes
    new_storage: bool = False
    """Give the document an empty storage, and abandon the one that it had."""
    blobs: tuple[str, ...] | None = None
    """The keys of all the blobs that it needs, or None if those have not changed."""
    retention_before_cut_ms: int | None = None
    """Given when the retention is shortened. It bounds how long the messages that are already
    there are kept once they expire, in place of the new one. Of several cuts, the longest holds."""


class Remove(Struct, frozen=True):
    """Remove a document, and abandon its storage."""

    key: DocumentKey
    expected_version: int
    discard: Discard | None = None
    """With this, `sweep` keeps its messages as discarded instead of erasing them."""
    if_empty: bool = False
    """With this, it conflicts unless `last_sequence` is 0."""


class CatalogUpdate(Struct, frozen=True):
    revision: int
    removed: list[DocumentKey]
    """Apply these first: a key that was used again is also in `changed`."""
    changed: list[Document]
    complete: bool
    """`changed` is the whole catalog, so whatever it lacks is gone."""
    rewound: bool = False
    """The database has lost the revision that was asked from, as after a restore."""


class QueueStorage(Struct, frozen=True, kw_only=True):
    """The messages of one queue since its last purge, with the settings that govern them."""

    id: int
    version: int
    """Of the owning document, as the caller knows it."""
    owner_id: int = 0
    """The queue whose metrics count its messages. The store ignores it."""
    fifo: bool
    retention_ms: int
    fifo_delay_ms: int = 0
    """Applied when reading, since a change also affects FIFO messages already queued."""
    expiry: Discard | None = Discard("expired")
    """How messages past the retention are kept. With None they are erased."""


class Payload(Struct, frozen=True, gc=False):
    """Bytes that mean nothing to the store."""

    key_id: int
    data: bytes


class NewMessage(Struct, frozen=True, gc=False):
    message_id: str
    """A UUID in its usual text form."""
    payload: Payload
    delay_ms: int = 0
    """Standard queues only."""
    group_id: str | None = None
    """Required on a FIFO queue. On a standard one, groups take turns."""
    deduplication_id: str | None = None
    """Shown to receivers, and nothing more."""
    deduplication_key: str | None = None
    """The message is dropped if the queue accepted this key in the last five minutes."""
    deduplicate_in_group: bool = False
    """Only if that was for the same group, whichever way the earlier message was sent."""
    size_bytes: int = 0
    """As SQS counts it, for metrics. The store ignores it."""


class Accepted(Struct, frozen=True, gc=False):
    """For a duplicate, the id and sequence are those of the first message."""

    message_id: str
    sequence: int
    duplicate: bool


class TopicSequence(NamedTuple):
    """A message's place in a FIFO topic. The sequence is from `draw_sequences`."""

    message_id: str
    sequence: int
    group_id: str
    deduplication_key: str
    deduplicate_in_group: bool

    def as_message(self) -> NewMessage:
        return NewMessage(
            message_id=self.message_id,
            payload=Payload(0, b""),
            group_id=self.group_id,
            deduplication_key=self.deduplication_key,
            deduplicate_in_group=self.deduplicate_in_group,
        )


class NewDiscard(NamedTuple):
    """A message that is dropped without ever having been in a queue."""

    source: DocumentKey
    """The document need not exist."""
    message: NewMessage
    discard: Discard


class PublishedMessage(NamedTuple):
    """One published message, as the copies that were made of it."""

    source: QueueStorage | None
    """None if there is no such topic or bus, and then it has only discards."""
    copies: list[tuple[QueueStorage, NewMessage]]
    topic_sequence: TopicSequence | None = None
    discards: Sequence[NewDiscard] = ()
    """The copies that no queue took. Like the others, they are dropped with a duplicate."""

    @property
    def size_bytes(self) -> int:
        messages = [copy for _, copy in self.copies] + [each.message for each in self.discards]
        return sum([len(message.payload.data) for message in messages])


class PublishOutcome(NamedTuple):
    message: Accepted | None
    """The topic's own answer. None unless it is a FIFO topic."""
    copies: list[Accepted]
    """Empty if the message is a duplicate."""


class Receipt(Struct, frozen=True, array_like=True, gc=False):
    """Names one claim of one message. With claim number 0, a message not yet claimed.

    The field order is a storage format.
    """

    sequence: int
    message_id: str
    claim_number: int


class StoredMessage(Struct, frozen=True, gc=False):
    receipt: Receipt
    state: Literal["ready", "in-flight", "delayed"]
    payload: Payload
    sent_at_ms: int
    first_received_at_ms: int | None
    receive_count: int
    """Includes receives in the queues that it was dead-lettered from."""
    group_id: str | None
    deduplication_id: str | None
    dead_letter_source_arn: str | None
    failure: Payload | None = None
    """The latest note from `release`. A claim does not read it."""
    earlier_receives: int = 0
    """The part of `receive_count` from before it was dead-lettered."""
    discarded: "Discarded | None" = None


class Discarded(Struct, frozen=True):
    discard: Discard
    at_ms: int
    """On the wall clock."""
    kept_for_ms: int
    """How much longer, unless it has to give way."""


class DiscardCount(Struct, frozen=True, kw_only=True):
    """Of the messages that one source dropped for one reason, cause and target."""

    source: DocumentKey
    discard: Discard
    kept: int
    kept_bytes: int
    """Of payloads, and a fixed amount for each row."""
    lost: int
    """Never kept, or erased to make room. It returns to 0 a day after the last such loss."""
    last_sequence: int
    """No kept message has a higher one."""


class DeadLetterRoute(Struct, frozen=True, kw_only=True):
    target: QueueStorage
    max_receives: int
    """Compared with the receives in the source alone, so a chain of queues tries each link."""
    source_arn: str
    restart_retention: bool
    """On a FIFO queue retention restarts whatever this says."""


class ClaimRequest(Struct, frozen=True, kw_only=True):
    limit: int
    """With 0, it only reports what there is to claim."""
    hide_ms: int
    max_bytes: int | None = None
    """Of payloads together. The first message is taken even if it is larger."""
    max_groups: int | None = None
    """FIFO only."""
    attempt_id: str | None = None
    """FIFO only: SQS's ReceiveRequestAttemptId."""
    dead_letter: DeadLetterRoute | None = None
    max_in_flight: int | None = None
    lookahead: int | None = None
    """FIFO only: see just this many of the oldest messages."""
    find_next: bool = False
    """Fill in `Claim.next_in_ms`."""
    groups_counted_max: int = 0
    """FIFO only: count `Claim.ready_groups` this far."""


class Claim(Struct, kw_only=True):
    messages: list[StoredMessage]
    replayed: bool = False
    """These messages were first given to an earlier claim with the same attempt id."""
    dead_lettered: int = 0
    expired: int = 0
    unfinished: bool = False
    """It stopped to bound its work on dead or expired messages, so another claim may find more."""
    over_limit: bool = False
    """`max_in_flight` was already reached."""
    next_in_ms: int | None = None
    """When to claim again if nothing else happens: 0 for now, None for never.

    On a FIFO queue it is no later than the oldest message expires, which may unblock its group.
    """
    ready_groups: int = 0
    """The groups that the next claim could take from."""


class Outcome(Enum):
    """What became of a receipt."""

    DONE = auto()
    GONE = auto()
    """The message is no longer in this queue."""
    LAPSED = auto()
    """FIFO only: the claim's time ran out, or there was a later claim."""
    TOO_LONG = auto()
    """The message would stay hidden for 12 hours or more after its latest claim."""


class Release(Struct, frozen=True, kw_only=True):
    receipt: Receipt
    hide_ms: int = 0
    """From now. Ignored if its visibility was changed since its claim, unless unclaiming."""
    unclaim: bool = False
    """Nobody saw the message, so the receive does not count. If not hidden, it keeps its place."""
    failure: Payload | None = None


class Move(Struct, frozen=True):
    receipt: Receipt
    target: QueueStorage
    replacement: NewMessage


class Page(Struct, frozen=True):
    messages: list[StoredMessage]
    next_after: int | None
    """Where the next page starts, or None at the end. A page before the end may be empty."""


class Group(Struct, frozen=True):
    group_id: str
    message_count: int
    head_sequence: int
    blocked_for_ms: int
    """How much longer its oldest message is in flight or delayed. FIFO only."""


class NoisyGroups(Struct, frozen=True):
    """A standard queue's groups that have over a tenth of its messages in flight, and at least
    `NOISY_IN_FLIGHT_MIN`. That is AWS's rule. It is only reported, since all groups take turns."""

    groups: int
    ready: int
    in_flight: int
    delayed: int
    quiet_oldest_age_ms: int | None
    """Among the other messages. It looks only at the hundred groups that are next in line."""


class MessageCounts(Struct, frozen=True):
    ready: int
    in_flight: int
    delayed: int
    oldest_age_ms: int | None
    """A message has no age during a long delay."""
    groups_in_flight: int = 0
    """FIFO groups whose oldest message is in flight."""
    noisy: NoisyGroups | None = None

    @property
    def noisy_groups(self) -> int:
        return self.noisy.groups if self.noisy else 0

    @property
    def in_quiet_groups(self) -> "MessageCounts":
        if self.noisy is None:
            return self
        return MessageCounts(
            max(0, self.ready - self.noisy.ready),  # A group counts those that just expired.
            self.in_flight - self.noisy.in_flight,
            self.delayed - self.noisy.delayed,
            self.noisy.quiet_oldest_age_ms,
        )

    @property
    def total(self) -> int:
        return self.ready + self.in_flight + self.delayed
