"""What a consumer inside the server can do beyond SQS's own calls.

It can wait without claiming, give a receive back, say why a message failed, and move or discard a
message that it holds. Long lists are worked through in slices, so that others can run.
"""

import asyncio
from collections.abc import Iterator, Sequence
from typing import TypeVar

from msgspec import Struct

from keepq.base.address import Address, Caller
from keepq.base.messages import Failure
from keepq.resources.core import Core
from keepq.services.sqs.directory import Directory, QueueEntry, storage_of
from keepq.services.sqs.payloads import Payloads, unchanged
from keepq.services.sqs.polls import Poll, PollResult, Polls
from keepq.services.sqs.received import ReceivedMessage
from keepq.services.sqs.writer import Writer
from keepq.store.catalog import retried
from keepq.store.records import Conflict, Discard, Move, Payload, Release

_SLICE_MESSAGES = 250
_IDLE_WAIT_MS = 3_600_000

T = TypeVar("T")


class Return(Struct, frozen=True):
    message: ReceivedMessage
    wait_ms: int
    """From now. If its handler changed the message's visibility, that stands instead."""
    unclaim: bool = False
    failure: Failure | None = None


class Consumers:
    def __init__(
        self, core: Core, directory: Directory, payloads: Payloads, writer: Writer, polls: Polls
    ) -> None:
        self.catalog = core.catalog
        self._store = core.store
        self._directory = directory
        self._payloads = payloads
        self._writer = writer
        self._polls = polls

    async def wait_until_ready(
        self,
        caller: Caller,
        address: Address,
        abandoned: asyncio.Future[None],
        groups_counted_max: int,
    ) -> PollResult:
        """Takes nothing. It may also return when nothing is ready."""
        poll = Poll(
            limit=0,
            wait_ms=_IDLE_WAIT_MS,
            abandoned=abandoned,
            groups_counted_max=groups_counted_max,
        )
        return await self.take(caller, address, poll)

    async def wait_for_keys(self, abandoned: asyncio.Future[None]) -> None:
        """After `KmsDisabled`, until it is worth trying again."""
        await self._payloads.vault.wait_for_keys(abandoned)

    async def take(self, caller: Caller, address: Address, poll: Poll) -> PollResult:
        return await self._polls.run(caller, address, poll)

    async def delete(
        self, caller: Caller, address: Address, messages: Sequence[ReceivedMessage]
    ) -> None:
        for some in _slices(messages):
            await self._delete(caller, address, some)

    async def discard(
        self,
        caller: Caller,
        address: Address,
        messages: Sequence[ReceivedMessage],
        discard: Discard,
    ) -> None:
        """Like `delete`, but they can be got back."""
        for some in _slices(messages):
            await self._discard(caller, address, some, discard)

    async def release(self, address: Address, returns: Sequence[Return]) -> None:
        """Needs no right, so that a consumer who has lost its own leaves nothing hidden."""
        for some in _slices(returns):
            await self._release(address, some)

    @retried
    async def hide(self, address: Address, returns: Sequence[Return]) -> None:
        """Hide each for its `wait_ms`, as ChangeMessageVisibility would."""
        storage = storage_of(await self._directory.find_unguarded(address))
        for some in _slices(returns):
            changes = [(each.message.receipt, each.wait_ms) for each in some]
            await self._store.change_visibility(storage, changes, old_may_shorten=False)

    @retried
    async def divert(
        self,
        caller: Caller,
        address: Address,
        messages: Sequence[ReceivedMessage],
        target_address: Address,
    ) -> None:
        """Move messages to another queue. They keep their ids and keys, but not their receives."""
        source = await self._directory.find_cached(caller, address, "DeleteMessage")
        target = await self._directory.find_cached(caller, target_address, "SendMessage")
        moves = [
            Move(message.receipt, storage_of(target), unchanged(message)) for message in messages
        ]
        try:
            await self._writer.transfer(storage_of(source), moves)
        except Conflict:
            await self.catalog.refresh()
            if any(self._directory.get(queue.address) != queue for queue in (source, target)):
                raise
            # One of them has gone in the meantime. The next claim brings the others again.
            returns = [Return(message, wait_ms=0, unclaim=True) for message in messages]
            await self.release(address, returns)

    @retried
    async def _delete(
        self, caller: Caller, address: Address, messages: Sequence[ReceivedMessage]
    ) -> None:
        queue = await self._directory.find_cached(caller, address, "DeleteMessage")
        deleter = self._polls.faults.of(queue) or self._writer
        await deleter.delete(storage_of(queue), [message.receipt for message in messages])

    @retried
    async def _discard(
        self,
        caller: Caller,
        address: Address,
        messages: Sequence[ReceivedMessage],
        discard: Discard,
    ) -> None:
        queue = await self._directory.find_cached(caller, address, "DeleteMessage")
        await self._writer.discard(queue, [message.receipt for message in messages], discard)

    @retried
    async def _release(self, address: Address, returns: Sequence[Return]) -> None:
        queue = await self._directory.find_unguarded(address)
        releases = [
            Release(
                receipt=each.message.receipt,
                hide_ms=each.wait_ms,
                unclaim=each.unclaim,
                failure=self._note(queue, each),
            )
            for each in returns
        ]
        await self._writer.release(storage_of(queue), releases)

    def _note(self, queue: QueueEntry, returned: Return) -> Payload | None:
        if returned.failure is None:
            return None
        key_id = self._payloads.key_for_failure(queue, returned.message.payload)
        return self._payloads.encrypt(key_id, returned.message.receipt.message_id, returned.failure)


def _slices(items: Sequence[T]) -> Iterator[Sequence[T]]:
    for start in range(0, len(items), _SLICE_MESSAGES):
        yield items[start : start + _SLICE_MESSAGES]
