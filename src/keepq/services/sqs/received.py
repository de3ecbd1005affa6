"""A received message, and its receipt handle: a receipt that can be neither forged nor misapplied.

A handle is all hexadecimal digits. Amazon's are base64, and clients use other characters as their
own separators: the extended client for Python keeps only what follows the last hyphen.
"""

from binascii import unhexlify
from hashlib import blake2b
from hmac import compare_digest

import msgspec

from keepq.base.messages import Content
from keepq.store.records import Payload, Receipt

_HANDLE_LENGTH_MAX = 256
_SIGNATURE_BYTES = 16

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Receipt).decode


class ReceivedMessage(msgspec.Struct, frozen=True, gc=False):
    """One receive of one message, by a client or by a consumer inside the server."""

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
    receipt: Receipt
    payload: Payload
    claimed_at_ms: float
    """On the steady clock, and no later than the claim."""
    attempt: int
    """Its receives in this queue, which are those that a redrive policy counts."""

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


class Handles:
    """Those of one queue."""

    __slots__ = ("_prefix",)

    def __init__(self, secret: bytes, queue_id: int) -> None:
        # BLAKE2 allows no length extension, so a secret prefix of fixed length makes it a MAC.
        self._prefix = secret + queue_id.to_bytes(8)

    def write(self, receipt: Receipt) -> str:
        return self._signed(_encode(receipt))

    def read(self, handle: str) -> Receipt | None:
        """None unless this very queue gave the handle out."""
        if len(handle) > _HANDLE_LENGTH_MAX:
            return None
        try:
            claim = unhexlify(handle)[:-_SIGNATURE_BYTES]
        except ValueError:
            return None
        return _decode(claim) if compare_digest(handle, self._signed(claim)) else None

    def _signed(self, claim: bytes) -> str:
        return (claim + blake2b(self._prefix + claim).digest()[:_SIGNATURE_BYTES]).hex()
