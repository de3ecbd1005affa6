"""Turns a message's content, or a note of its failure, into stored bytes and back."""

import logging
import zlib
from collections.abc import Sequence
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

_encode = msgspec.msgpack.Encoder().encode
_content_decoder = msgspec.msgpack.Decoder(Content)
_failure_decoder = msgspec.msgpack.Decoder(Failure)

logger = logging.getLogger(__name__)

T = TypeVar("T")
_SEQUENCE_NUMBER_BASE = 10**19
"""Gives AWS's 20 digits, so that sequence numbers also sort as text."""


class _WithContent(Payload, frozen=True, gc=False):
    """While a store holds this very object, a receive need not decrypt it."""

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
        return Payload(key_id, self._encrypt_each(key_id, [(message_id, _encode(value))])[0])

    def new_messages(
        self,
        messages: Sequence[OutgoingMessage],
        body_md5s: Sequence[str | None],
        settings: QueueSettings,
        sender_id: str,
        key_id: int,
    ) -> list[NewMessage]:
        """What a queue stores for messages that have passed `check_outgoing`."""
        contents, plain = [], []
        for place, each in enumerate(messages):
            content = Content(
                each.body, each.attributes, sender_id, each.trace_header, body_md5s[place]
            )
            contents.append(content)
            plain.append((new_id(), _encode(content)))
        encrypted = self._encrypt_each(key_id, plain)
        in_group = settings.deduplication_scope == "messageGroup"
        new = []
        for place, each in enumerate(messages):
            delay_s = settings.delay_s if each.delay_s is None else each.delay_s
            new.append(
                NewMessage(
                    plain[place][0],
                    _WithContent(key_id, encrypted[place], contents[place]),
                    0 if settings.fifo else delay_s * 1000,
                    each.group_id,
                    each.deduplication_id,
                    each.deduplication_id,
                    in_group,
                    message_size_bytes(each),
                )
            )
        return new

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
        [content] = await self.contents([message])
        if content is None:
            log_damaged(message, owner_arn)
        return content

    async def contents(self, messages: Sequence[StoredMessage]) -> list[Content | None]:
        """None for each that is damaged."""
        found: list[Content | None] = []
        for message in messages:
            payload = message.payload
            if type(payload) is _WithContent and not self.vault.is_disabled(payload.key_id):
                found.append(payload.content)
            else:
                message_id = message.receipt.message_id
                found.append(await self._read(_content_decoder, message_id, payload))
        return found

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

    def _encrypt_each(self, key_id: int, plain: list[tuple[str, bytes]]) -> list[bytes]:
        if key_id == _UNENCRYPTED:
            return [_checksum(message_id, data) + data for message_id, data in plain]
        return self.vault.encrypt_each(key_id, plain)

    async def _read(
        self, decoder: msgspec.msgpack.Decoder[T], message_id: str, payload: Payload
    ) -> T | None:
        try:
            if payload.key_id == _UNENCRYPTED:
                return decoder.decode(_checked(message_id, payload))
            return decoder.decode(await self.vault.decrypt(message_id, payload))
        except (Unreadable, msgspec.DecodeError):
            return None


def log_damaged(message: StoredMessage, owner_arn: str) -> None:
    logger.error(
        "Message %s of %s is damaged in storage. It is kept, and not delivered",
        message.receipt.message_id,
        owner_arn,
    )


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
