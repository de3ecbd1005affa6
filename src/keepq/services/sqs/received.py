"""Receipt handles: a claim's receipt, signed so that it can be neither forged nor misapplied.

A handle is all hexadecimal digits. Amazon's are base64, and clients use other characters as their
own separators: the extended client for Python keeps only what follows the last hyphen.
"""

from collections.abc import Sequence
from hashlib import blake2b
from hmac import compare_digest

import msgspec

from keepq.base.messages import Content, Delivery
from keepq.services.sqs.directory import QueueEntry
from keepq.services.sqs.payloads import fifo_sequence_number
from keepq.store.records import Receipt, StoredMessage

Opened = tuple[StoredMessage, Content]


_HANDLE_LENGTH_MAX = 256
_SIGNATURE_BYTES = 16

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Receipt).decode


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
            claim = bytes.fromhex(handle)[:-_SIGNATURE_BYTES]
        except ValueError:
            return None
        return _decode(claim) if compare_digest(handle, self._signed(claim)) else None

    def _signed(self, claim: bytes) -> str:
        return (claim + blake2b(self._prefix + claim).digest()[:_SIGNATURE_BYTES]).hex()


def deliveries_of(queue: QueueEntry, opened: Sequence[Opened], secret: bytes) -> list[Delivery]:
    handles, fifo = Handles(secret, queue.id), queue.value.settings.fifo
    return [
        Delivery(
            message.receipt.message_id,
            handles.write(message.receipt),
            content,
            message.sent_at_ms,
            message.first_received_at_ms or 0,
            message.receive_count,
            message.group_id,
            message.deduplication_id,
            fifo_sequence_number(message.receipt.sequence) if fifo else None,
            message.dead_letter_source_arn,
        )
        for message, content in opened
    ]
