"""Reads what a poll claims, and deals with the messages that cannot be read.

A message under a disabled key is locked: receives that reach it fail, and it stays as it was.
A damaged one is hidden for a while, and its receive counts, so that it can be dead-lettered. On a
FIFO queue it first moves to a group of its own, so that the rest of its group goes on.
"""

from collections.abc import Sequence
from contextlib import suppress

from keepq.base.messages import Content
from keepq.services.sqs.directory import QueueEntry, arn_of, storage_of
from keepq.services.sqs.payloads import DAMAGED_HIDE_MS, Payloads
from keepq.store.protocol import Store
from keepq.store.records import Conflict, Move, NewMessage, Release, StoredMessage

_NO_BOUND = 2**62

Opened = tuple[StoredMessage, Content]


class Opener:
    def __init__(self, store: Store, payloads: Payloads) -> None:
        self._store = store
        self._payloads = payloads
        self._vault = payloads.vault

    def may_meet_locked(self, queue: QueueEntry) -> bool:
        return self._vault.has_disabled_keys(queue.key.address.account)

    async def unlocked_limit(self, queue: QueueEntry, limit: int, max_bytes: int | None) -> int:
        """The limit at which a claim stops short of a locked message. Raises `KmsDisabled`.

        Looking first, unlike giving back afterwards, dead-letters nothing and survives a crash.
        """
        account = queue.address.account
        if kms_key_id := queue.value.settings.kms_key_id:
            await self._vault.check_name_enabled(account, kms_key_id)
        ahead = await self._store.peek_ready(
            storage_of(queue),
            limit=max(1, limit),
            max_bytes=_NO_BOUND if max_bytes is None else max_bytes,
            last_sequence=_NO_BOUND,
        )
        if ahead:
            await self._vault.check_enabled(ahead[0].payload.key_id)
        for place, message in enumerate(ahead):
            if self._vault.is_disabled(message.payload.key_id):
                return place
        return limit

    async def open(self, queue: QueueEntry, claimed: Sequence[StoredMessage]) -> list[Opened]:
        """Leaves out those that are damaged. Raises `KmsDisabled`."""
        payloads = self._payloads
        opened, damaged = [], []
        for message in claimed:
            content = payloads.content_at_once(message)
            if content is None:
                content = await payloads.content(message, arn_of(queue))
            if content is None:
                damaged.append(message)
            else:
                opened.append((message, content))
        for message in damaged:
            with suppress(Conflict):  # Its next claim tries again.
                await self._set_aside(queue, message)
        return opened

    async def _set_aside(self, queue: QueueEntry, message: StoredMessage) -> None:
        backlog, receipt = storage_of(queue), message.receipt
        own_group_id = f"damaged-{receipt.message_id}"
        if backlog.fifo and message.group_id != own_group_id:
            replacement = NewMessage(
                message_id=receipt.message_id,
                payload=message.payload,
                group_id=own_group_id,
                deduplication_id=message.deduplication_id,
            )
            await self._store.move(backlog, [Move(receipt, backlog, replacement)])
        else:
            await self._store.release(backlog, [Release(receipt=receipt, hide_ms=DAMAGED_HIDE_MS)])
