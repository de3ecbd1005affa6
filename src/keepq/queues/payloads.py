"""Turns a message's content, or a note of its failure, into stored bytes and back."""

import logging
import zlib

import msgspec

from keepq.model.errors import InternalFailure
from keepq.model.functions import Failure
from keepq.model.messages import Content
from keepq.store.records import Payload

_UNENCRYPTED = 0
_CHECKSUM_BYTES = 4

_encoder = msgspec.msgpack.Encoder()
_content_decoder = msgspec.msgpack.Decoder(Content)
_failure_decoder = msgspec.msgpack.Decoder(Failure)

logger = logging.getLogger(__name__)


def seal(message_id: str, value: Content | Failure) -> Payload:
    data = _encoder.encode(value)
    return Payload(_UNENCRYPTED, _checksum(message_id, data) + data)


def unseal(message_id: str, payload: Payload) -> Content:
    return _content_decoder.decode(_checked(message_id, payload))


def unseal_failure(message_id: str, payload: Payload) -> Failure:
    return _failure_decoder.decode(_checked(message_id, payload))


def _checked(message_id: str, payload: Payload) -> bytes:
    checksum, data = payload.data[:_CHECKSUM_BYTES], payload.data[_CHECKSUM_BYTES:]
    if checksum != _checksum(message_id, data):
        logger.error("The stored content of message %s is damaged", message_id)
        raise InternalFailure(f"The stored content of message {message_id} is damaged.")
    return data


def _checksum(message_id: str, data: bytes) -> bytes:
    # SQLite does not check its pages. The id is covered so that mixed-up rows show too.
    return zlib.crc32(data, zlib.crc32(message_id.encode())).to_bytes(_CHECKSUM_BYTES)
