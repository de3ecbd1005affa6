"""A message on its way in, at rest and on its way out."""

from msgspec import Struct


class MessageAttribute(Struct, frozen=True, array_like=True):
    """Once checked, it has exactly one of the two values. The field order is a storage format."""

    data_type: str
    string_value: str | None = None
    binary_value: bytes | None = None


class Content(Struct, frozen=True, array_like=True, gc=False):
    """The part of a message that never changes. The field order is a storage format."""

    body: str
    attributes: dict[str, MessageAttribute]
    sender_id: str
    trace_header: str | None = None
    body_md5: str | None = None
    """As its sender was told it, which spares each receive the work."""


class OutgoingMessage(Struct, frozen=True, gc=False):
    """A message as its sender gave it."""

    body: str
    attributes: dict[str, MessageAttribute] = {}
    delay_s: int | None = None
    group_id: str | None = None
    deduplication_id: str | None = None
    trace_header: str | None = None


class Sent(Struct, frozen=True, gc=False):
    message_id: str
    sequence_number: str | None
    """On FIFO queues and topics only."""
    body_md5: str = ""
    """From queues only."""
    duplicate: bool = False
    """A queue dropped it as a repeat, and the id is that of the first."""


class Failure(Struct, frozen=True, kw_only=True):
    """Why a handler did not finish with a message. It stays with the message."""

    error_type: str
    message: str
    stack_trace: tuple[str, ...] = ()
    function_arn: str = ""
    request_id: str = ""
    failed_at_ms: int = 0
