"""Turns a message's content, or a note of its failure, into stored bytes and back."""

import logging
import zlib
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from keepq.base.ids import new_id
from keepq.base.messages import Content, Failure, OutgoingMessage
from keepq.encryption.master_key import Unreadable
from keepq.encryption.vault import Vault
from keepq.services.sqs.directory import QueueEntry, storage_of
from keepq.services.sqs.documents import QueueSettings
from keepq.services.sqs.message_rules import message_size_bytes
from keepq.services.sqs.received import ReceivedMessage
from keepq.store.records import Move, NewMessage, Payload, StoredMessage

DAMAGED_HIDE_MS = 300_000
"""How long a damaged message stays out of the way before it is tried, and reported, again."""

_UNENCRYPTED = 0
_CHECKSUM_BYTES = 4

_encoder = msgspec.msgpack.Encoder()
_content_decoder = msgspec.msgpack.Decoder(Content)
_failure_decoder = msgspec.msgpack.Decoder(Failure)

logger = logging.getLogger(__name__)

T = TypeVar("T")
_SEQUENCE_NUMBER_BASE = 10**19
"""Gives AWS's 20 digits, so that sequence numbers also sort as text."""


class _WithContent(Payload, frozen=True, gc=False):
    """While SQLite's journal holds this very object, a receive need not decrypt it."""

    content: Content


class Payloads:
    """What needs a disabled key raises `KmsDisabled`."""

    def __init__(self, vault: Vault) -> None:
        self.vault = vault

    async def key_for(self, queue: QueueEntry) -> int:
        """The id of the key for a new message."""
        settings = queue.value.settings
        if settings.kms_key_id is not None:
            return await self.vault.named_key_id(
                queue.address.account, settings.kms_key_id, settings.kms_key_reuse_s
            )
        return self.vault.managed_key_id if settings.managed_encryption else _UNENCRYPTED

    def key_for_failure(self, queue: QueueEntry, message: Payload) -> int:
        """A failure may quote its message, so it is kept at least as well."""
        settings = queue.value.settings
        if message.key_id == _UNENCRYPTED and (settings.managed_encryption or settings.kms_key_id):
            return self.vault.managed_key_id
        return message.key_id

    def encrypt(self, key_id: int, message_id: str, value: Content | Failure) -> Payload:
        data = _encoder.encode(value)
        if key_id == _UNENCRYPTED:
            return Payload(key_id, _checksum(message_id, data) + data)
        return self.vault.encrypt(key_id, message_id, data)

    def new_message(
        self,
        message: OutgoingMessage,
        settings: QueueSettings,
        sender_id: str,
        key_id: int,
        body_md5: str | None = None,
    ) -> NewMessage:
        """What a queue stores for a message that has passed `check_outgoing`."""
        message_id = new_id()
        content = Content(
            message.body, message.attributes, sender_id, message.trace_header, body_md5
        )
        encrypted = self.encrypt(key_id, message_id, content)
        delay_s = settings.delay_s if message.delay_s is None else message.delay_s
        return NewMessage(
            message_id=message_id,
            payload=_WithContent(key_id, encrypted.data, content),
            delay_ms=0 if settings.fifo else delay_s * 1000,
            group_id=message.group_id,
            deduplication_id=message.deduplication_id,
            deduplication_key=message.deduplication_id,
            deduplicate_in_group=settings.deduplication_scope == "messageGroup",
            size_bytes=message_size_bytes(message),
        )

    async def redriven(
        self, message: StoredMessage, content: Content | None, target: QueueEntry
    ) -> Move:
        """As on AWS, it arrives as a new message, with a new id and no receives."""
        settings = target.value.settings
        new = replace(unchanged(message), delay_ms=0 if settings.fifo else settings.delay_s * 1000)
        # A damaged message goes as it is, so that it neither stops the work nor is lost.
        if content is not None:
            message_id = new_id()
            payload = self.encrypt(await self.key_for(target), message_id, content)
            new = replace(new, message_id=message_id, payload=payload)
        return Move(message.receipt, storage_of(target), new)

    async def content(self, message: StoredMessage, owner_arn: str) -> Content | None:
        """None if it is damaged, which is logged with the ARN of its queue or function."""
        payload = message.payload
        if isinstance(payload, _WithContent) and not self.vault.is_disabled(payload.key_id):
            return payload.content
        message_id = message.receipt.message_id
        content = await self._read(_content_decoder, message_id, payload)
        if content is None:
            logger.error(
                "Message %s of %s is damaged in storage. It is kept, and not delivered",
                message_id,
                owner_arn,
            )
        return content

    async def is_intact(self, message_id: str, payload: Payload) -> bool:
        return await self._read(_content_decoder, message_id, payload) is not None

    async def failure(self, message: StoredMessage, owner_arn: str) -> Failure | None:
        if message.failure is None:
            return None
        message_id = message.receipt.message_id
        failure = await self._read(_failure_decoder, message_id, message.failure)
        if failure is None:
            logger.error("The last error of message %s of %s is damaged", message_id, owner_arn)
        return failure

    async def _read(
        self, decoder: msgspec.msgpack.Decoder[T], message_id: str, payload: Payload
    ) -> T | None:
        try:
            if payload.key_id == _UNENCRYPTED:
                return decoder.decode(_checked(message_id, payload))
            return decoder.decode(await self.vault.decrypt(message_id, payload))
        except (Unreadable, msgspec.DecodeError):
            return None


def _checked(message_id: str, payload: Payload) -> bytes:
    checksum, data = payload.data[:_CHECKSUM_BYTES], payload.data[_CHECKSUM_BYTES:]
    if checksum != _checksum(message_id, data):
        raise Unreadable
    return data


def _checksum(message_id: str, data: bytes) -> bytes:
    # SQLite does not check its pages. The id is covered so that mixed-up rows show too.
    return zlib.crc32(data, zlib.crc32(message_id.encode())).to_bytes(_CHECKSUM_BYTES)


def fifo_sequence_number(sequence: int) -> str:
    return str(_SEQUENCE_NUMBER_BASE + sequence)


def unchanged(message: StoredMessage | ReceivedMessage) -> NewMessage:
    """For a move in which it keeps its id and its key."""
    return NewMessage(
        message_id=message.receipt.message_id,
        payload=message.payload,
        group_id=message.group_id,
        deduplication_id=message.deduplication_id,
    )
