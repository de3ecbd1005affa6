"""A message on its way in, at rest and on its way out."""

from msgspec import Struct


class MessageAttribute(Struct, frozen=True, array_like=True):
    """Once checked, it has exactly one of the two values. The field order is a storage format."""

    data_type: str
    string_value: str | None = None
    binary_value: bytes | None = None


class Content(Struct, frozen=True, array_like=True):
    """The part of a message that never changes. The field order is a storage format."""

    body: str
    attributes: dict[str, MessageAttribute]
    sender_id: str
    trace_header: str | None = None
    body_md5: str | None = None
    """As its sender was told it, which spares each receive the work."""


class OutgoingMessage(Struct, frozen=True):
    """A message as its sender gave it."""

    body: str
    attributes: dict[str, MessageAttribute] = {}
    delay_s: int | None = None
    group_id: str | None = None
    deduplication_id: str | None = None
    trace_header: str | None = None


class Sent(Struct, frozen=True):
    message_id: str
    sequence_number: str | None
    """On FIFO queues and topics only."""
    body_md5: str = ""
    """From queues only."""


class Delivery(Struct, frozen=True):
    """One receive of one message."""

    message_id: str
    receipt_handle: str
    content: Content
    sent_at_ms: int
    first_received_at_ms: int
    receive_count: int
    group_id: str | None
    deduplication_id: str | None
    sequence_number: str | None
    dead_letter_source_arn: str | None

    def system_attributes(self) -> dict[str, str]:
        """Those that the message has, by their AWS names."""
        attributes = {
            "SenderId": self.content.sender_id,
            "SentTimestamp": str(self.sent_at_ms),
            "ApproximateReceiveCount": str(self.receive_count),
            "ApproximateFirstReceiveTimestamp": str(self.first_received_at_ms),
            "MessageGroupId": self.group_id,
            "MessageDeduplicationId": self.deduplication_id,
            "SequenceNumber": self.sequence_number,
            "AWSTraceHeader": self.content.trace_header,
            "DeadLetterQueueSourceArn": self.dead_letter_source_arn,
        }
        return {name: value for name, value in attributes.items() if value is not None}
