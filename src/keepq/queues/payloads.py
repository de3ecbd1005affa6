"""Turns a message's content into the bytes that the store keeps, and back."""

import logging
import zlib

import msgspec

from keepq.model.errors import InternalFailure
from keepq.model.messages import Content
from keepq.store.records import Payload

_UNENCRYPTED = 0
_CHECKSUM_BYTES = 4

_encoder = msgspec.msgpack.Encoder()
_decoder = msgspec.msgpack.Decoder(Content)

logger = logging.getLogger(__name__)


def seal(message_id: str, content: Content) -> Payload:
    data = _encoder.encode(content)
    return Payload(_UNENCRYPTED, _checksum(message_id, data) + data)


def unseal(message_id: str, payload: Payload) -> Content:
    checksum, data = payload.data[:_CHECKSUM_BYTES], payload.data[_CHECKSUM_BYTES:]
    if checksum != _checksum(message_id, data):
        logger.error("The stored content of message %s is damaged", message_id)
        raise InternalFailure(f"The stored content of message {message_id} is damaged.")
    return _decoder.decode(data)


def _checksum(message_id: str, data: bytes) -> bytes:
    # SQLite does not check its pages. The id is covered so that mixed-up rows show too.
    return zlib.crc32(data, zlib.crc32(message_id.encode())).to_bytes(_CHECKSUM_BYTES)
