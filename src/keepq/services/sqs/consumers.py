"""What a consumer inside the server can do beyond SQS's own calls.

It can wait without claiming, give a receive back, say why a message failed, and move or discard a
message that it holds. Long lists are worked through in slices, so that others get their turn.
"""

import asyncio
from collections.abc import Iterator, Sequence
from typing import TypeVar

from msgspec import Struct

from keepq.base.address import Address, Caller
from keepq.base.messages import Delivery
from keepq.services.lambda_.documents import Failure
from keepq.services.sqs.directory import Directory, QueueEntry, storage_of
from keepq.services.sqs.drops import Drops
from keepq.services.sqs.misbehaviour import Faults
from keepq.services.sqs.payloads import Payloads
from keepq.services.sqs.polls import Poll, Polls
from keepq.services.sqs.received import deliveries_of
from keepq.services.sqs.waiters import Waiters
from keepq.store.catalog import Catalog, retried
from keepq.store.protocol import Store
from keepq.store.records import Conflict, Discard, Move, NewMessage, Payload, Receipt, Release

_SLICE_MESSAGES = 250
_IDLE_WAIT_MS = 3_600_000

T = TypeVar("T")


class Held(Struct, frozen=True):
    delivery: Delivery
    receipt: Receipt
    payload: Payload
    claimed_at_ms: float
    """On the steady clock."""
    attempt: int
    """Its receives in this queue, which are those that a redrive policy counts."""


class Taken(Struct, frozen=True):
    messages: list[Held]
    more_ready: bool
    ready_groups: int


class Return(Struct, frozen=True):
    held: Held
    wait_ms: int
    """From now. If its handler changed the message's visibility, that stands instead."""
    unclaim: bool = False
    failure: Failure | None = None


class Consumers:
    def __init__(
        self,
        store: Store,
        catalog: Catalog,
        directory: Directory,
        payloads: Payloads,
        waiters: Waiters,
        polls: Polls,
        faults: Faults,
        drops: Drops,
    ) -> None:
        self.catalog = catalog
        self._store = store
        self._directory = directory
        self._payloads = payloads
        self._waiters = waiters
        self._polls = polls
        self._faults = faults
        self._drops = drops

    async def wait_until_ready(
        self,
        caller: Caller,
        address: Address,
        abandoned: asyncio.Future[None],
        groups_counted_max: int,
    ) -> Taken:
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

    async def take(self, caller: Caller, address: Address, poll: Poll) -> Taken:
        polled = await self._polls.run(caller, address, poll)
        queue, claim = polled.queue, polled.claim
        deliveries = deliveries_of(queue, polled.opened, self._store.secret)
        messages = [
            Held(
                delivery,
                message.receipt,
                message.payload,
                polled.asked_at_ms,
                message.receive_count - message.earlier_receives,
            )
            for delivery, (message, _) in zip(deliveries, polled.opened, strict=True)
        ]
        return Taken(messages, claim.next_in_ms == 0, claim.ready_groups)

    async def delete(self, caller: Caller, address: Address, messages: Sequence[Held]) -> None:
        for some in _slices(messages):
            await self._delete(caller, address, some)

    async def discard(
        self, caller: Caller, address: Address, messages: Sequence[Held], discard: Discard
    ) -> None:
        """Like `delete`, but they can be got back."""
        for some in _slices(messages):
            await self._discard(caller, address, some, discard)

    async def release(self, address: Address, returns: Sequence[Return]) -> None:
        """Needs no right, so that a consumer who has lost its own leaves nothing hidden."""
        for some in _slices(returns):
            await self._release(address, some)

    @retried
    async def divert(
        self, caller: Caller, address: Address, messages: Sequence[Held], target_address: Address
    ) -> None:
        """Move messages to another queue. They keep their ids and keys, but not their receives."""
        source = await self._directory.find(caller, address, "DeleteMessage")
        target = await self._directory.find(caller, target_address, "SendMessage")
        moves = [Move(held.receipt, storage_of(target), _copy(held)) for held in messages]
        try:
            await self._store.move(storage_of(source), moves)
        except Conflict:
            await self.catalog.refresh()
            if any(self._directory.get(queue.address) != queue for queue in (source, target)):
                raise
            # One of them has gone in the meantime. The next claim brings the others again.
            returns = [Return(held, wait_ms=0, unclaim=True) for held in messages]
            return await self.release(address, returns)
        self._directory.counters.of(source.id).moved_out += len(moves)
        self._directory.counters.of(target.id).moved_in += len(moves)
        self._waiters.wake(storage_of(target).id, messages=len(moves))
        self._waiters.wake(storage_of(source).id)
        return None

    @retried
    async def _delete(self, caller: Caller, address: Address, messages: Sequence[Held]) -> None:
        queue = await self._directory.find(caller, address, "DeleteMessage")
        backlog = storage_of(queue)
        receipts = [held.receipt for held in messages]
        if faults := self._faults.of(queue):
            await faults.delete(queue, receipts)
        else:
            await self._store.delete(backlog, receipts)
        self._directory.counters.of(queue.id).deleted += len(messages)
        self._polls.wake_after_delete(backlog)

    @retried
    async def _discard(
        self, caller: Caller, address: Address, messages: Sequence[Held], discard: Discard
    ) -> None:
        queue = await self._directory.find(caller, address, "DeleteMessage")
        backlog = storage_of(queue)
        count = await self._store.discard(backlog, [held.receipt for held in messages], discard)
        self._directory.counters.of(queue.id).deleted += count
        self._drops.note(queue.key, discard, count)
        self._polls.wake_after_delete(backlog)

    @retried
    async def _release(self, address: Address, returns: Sequence[Return]) -> None:
        queue = await self._directory.find_unguarded(address)
        backlog = storage_of(queue)
        releases = [
            Release(
                receipt=each.held.receipt,
                hide_ms=each.wait_ms,
                unclaim=each.unclaim,
                failure=self._note(queue, each),
            )
            for each in returns
        ]
        await self._store.release(backlog, releases)
        # Now, not after the wait: the claim that this causes finds out when they are due.
        self._waiters.wake(backlog.id, messages=len(returns))

    def _note(self, queue: QueueEntry, returned: Return) -> Payload | None:
        if returned.failure is None:
            return None
        key_id = self._payloads.key_for_failure(queue, returned.held.payload)
        return self._payloads.seal(key_id, returned.held.receipt.message_id, returned.failure)


def _copy(held: Held) -> NewMessage:
    delivery = held.delivery
    return NewMessage(
        message_id=delivery.message_id,
        payload=held.payload,
        group_id=delivery.group_id,
        deduplication_id=delivery.deduplication_id,
    )


def _slices(items: Sequence[T]) -> Iterator[Sequence[T]]:
    for start in range(0, len(items), _SLICE_MESSAGES):
        yield items[start : start + _SLICE_MESSAGES]
