"""What a producer hands to the fan-out, and how producers write JSON and times."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from keepq.base.address import Address, Caller
from keepq.base.messages import OutgoingMessage
from keepq.base.targets import TargetAddress as TargetAddress
from keepq.base.targets import TargetKind as TargetKind
from keepq.base.targets import parse_target as parse_target
from keepq.store.catalog import Entry
from keepq.store.records import Discard, DocumentKey

SourceEntry = Entry[Any]
"""A topic or a bus. It has storage, and gets a new version whenever one of its routes does."""

RefusalCode = Literal["NO_RESOURCE", "NO_PERMISSIONS", "INVALID_PARAMETER", "KMS_DISABLED", "LOOP"]
_EPOCH = datetime(1970, 1, 1)


def queue_address(arn: object) -> Address | None:
    """None unless it is an ARN that a queue could have."""
    target = parse_target(arn) if isinstance(arn, str) else None
    return target.address if target and target.kind == "queue" else None


class Route(Struct, frozen=True, kw_only=True):
    """The way to one target, such as a subscription, or one target of a rule."""

    name: str
    """Unique in its producer, such as the subscription's id, or `rule/target`."""
    description: str
    """What the reason for a discarded copy calls it."""
    source_arn: str
    """Of the producer or its rule, which the target's policy sees as `aws:SourceArn`."""
    target_arn: str
    dead_letter_arn: str | None = None
    granted: bool = False
    """Declared in keepq.toml, so its target and dead-letter queue need no policy that allows it."""
    enabled: bool = True
    filtered: bool = False
    """It has a filter policy or a pattern."""
    source_account: str | None = None
    """For a source whose ARN names no account, such as a bucket."""
    caller: Caller | None = None
    """Whose rights it has, if not those of its service."""

    @property
    def principal(self) -> str:
        """The service that sends its copies, such as sns.amazonaws.com."""
        return f"{self.source_arn.split(':', 3)[2]}.amazonaws.com"


class Source(NamedTuple):
    """A producer, as the map and the checks see it."""

    kind: str
    """Such as `topic` or `bus`."""
    entry: SourceEntry
    routes: Sequence[Route]


class Refusal(NamedTuple):
    """Why a target did not take a copy."""

    code: RefusalCode
    message: str


class EventFields(NamedTuple):
    """What makes an event of a copy's body, which becomes its detail."""

    source: str
    detail_type: str
    resources: Sequence[str] = ()


class Copy(Struct, frozen=True):
    route: Route
    message: OutgoingMessage
    as_dead_letter: Callable[[Refusal], OutgoingMessage] | None = None
    """What the dead-letter queue gets, if that is not the message itself."""
    refusal: Refusal | None = None
    """Set if the copy could not even be made, such as a template's result that is too large."""
    checked_like: OutgoingMessage | None = None
    """An earlier copy's message, whose checks hold for this one: only an id in the body differs."""
    subject: str | None = None
    """For a topic."""
    event: EventFields | None = None
    """For a bus. Without it, the body is a whole event."""


class Delivery(NamedTuple):
    """The copies of a producer that is neither a topic nor a bus."""

    source: DocumentKey
    """What is undeliverable is discarded under this. The document need not exist."""
    copies: Sequence[Copy]


class Ordering(NamedTuple):
    """What a FIFO topic needs to know of a message."""

    group_id: str
    deduplication_id: str
    deduplicate_in_group: bool


class Publication(Struct, frozen=True, kw_only=True):
    """A message that has been matched against the routes of its source. Nothing is stored yet."""

    source: SourceEntry
    message_id: str
    """A UUID in its usual text form."""
    copies: Callable[[str | None], Iterable[Copy]]
    """Is given the FIFO sequence number. A generator lets a publish be paced and bounded."""
    filtered: int = 0
    """The subscriptions or rules that did not match."""
    ordering: Ordering | None = None


class Unrouted(Struct, frozen=True, kw_only=True):
    """A message that is acknowledged although its source does not exist, and so is discarded."""

    source: DocumentKey
    message_id: str
    message: OutgoingMessage
    sender_id: str
    discard: Discard
    advice: str = ""
    """For the log, in place of the discard's cause."""


def to_json(value: object) -> str:
    return sendable(msgspec.json.encode(value).decode())


def sendable(json_text: str) -> str:
    """Escapes the only two characters that JSON allows in a string and SQS does not."""
    if json_text.isascii():
        return json_text
    return json_text.replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")


@lru_cache(maxsize=2)  # Most calls in a row are for one second.
def time_in_seconds(epoch_s: float) -> str:
    """Raises OverflowError outside the years 1 to 9999."""
    return (_EPOCH + timedelta(seconds=epoch_s)).isoformat(timespec="seconds") + "Z"


def time_in_milliseconds(epoch_ms: int) -> str:
    return f"{time_in_seconds(epoch_ms // 1000)[:-1]}.{epoch_ms % 1000:03}Z"
