"""The one path on which messages are stored, moved and removed.

Each method is one transaction. Once that has committed, it counts the messages and wakes the polls
that may now find work. It checks no rights, and raises `Conflict` if a queue has changed.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import partial
from typing import Any, TypeVar, cast, overload

from keepq.resources.core import Core
from keepq.services.sqs.directory import Directory, QueueEntry, storage_of
from keepq.services.sqs.drops import EXPIRED, Drops
from keepq.services.sqs.waiters import Waiters
from keepq.store.records import (
    Accepted,
    Claim,
    ClaimRequest,
    Discard,
    DocumentKey,
    Move,
    NewMessage,
    Outcome,
    Put,
    QueueStorage,
    Receipt,
    Release,
    Remove,
)

T = TypeVar("T")

_LAPSED = Outcome.LAPSED  # Looking up a member of an enum is slow.

NewMessages = Sequence[tuple[QueueStorage, NewMessage]]
Write = Callable[[], Awaitable[Sequence[Accepted | None]]]


class Writer:
    def __init__(self, core: Core, directory: Directory, waiters: Waiters, drops: Drops) -> None:
        self.waiters = waiters
        self.counters = directory.counters
        self._store = core.store
        self._limits = core.limits
        self._drops = drops

    @overload
    def enqueue(self, messages: NewMessages) -> Awaitable[Sequence[Accepted]]: ...

    @overload
    def enqueue(self, messages: NewMessages, write: Write) -> Awaitable[object]: ...

    def enqueue(self, messages: NewMessages, write: Write | None = None) -> Awaitable[object]:
        """Store new messages. It finishes even if the caller is cancelled.

        To commit something else with them, give a `write` that stores both. It returns what the
        store said of each message, or None for one that it left out. It must go through the
        store's shared commits, which run their timeouts in another task.
        """
        return _shield_in_this_task(self._enqueue(messages, write))

    async def transfer(
        self,
        source: QueueStorage | DocumentKey,
        moves: Sequence[Move],
        *,
        changes: Sequence[Put | Remove] = (),
        deleted: Sequence[Receipt] = (),
        unless_in_flight: bool = False,
    ) -> None:
        """Move messages out of a queue, or out of a resource's discarded messages.

        It finishes even if the caller is cancelled. Raises `Conflict` if any message has gone.
        The same transaction removes the `deleted` messages, and writes `changes` to the catalog.
        """
        if changes and isinstance(source, DocumentKey):
            raise ValueError("the store has no such transaction")

        async def commit() -> None:
            receipts = [*deleted, *(move.receipt for move in moves)]
            arrivals = [(move.target, move.replacement) for move in moves]
            if isinstance(source, DocumentKey):
                await self._store.replace_discarded(source, receipts, arrivals)
            else:
                await self._store.replace(
                    source, receipts, arrivals, changes, even_in_flight=not unless_in_flight
                )
                self.counters.of(source.owner_id).moved_out += len(moves)
                self._note_removed(source, deleted=len(deleted))
            for move in moves:
                self.counters.of(move.target.owner_id).moved_in += 1
            self._wake_for(arrivals)

        await asyncio.shield(commit())

    async def claim(self, queue: QueueEntry, storage: QueueStorage, request: ClaimRequest) -> Claim:
        """The store also dead-letters and expires the messages that a claim passes.

        It needs no shield, since a poll is abandoned, and not cancelled, until the server stops.
        """
        claim = await self._store.claim(storage, request)
        if claim.expired:
            self._note_expired(queue, claim.expired)
        if claim.dead_lettered and request.dead_letter:
            target = request.dead_letter.target
            self.counters.of(queue.id).dead_lettered += claim.dead_lettered
            self.counters.of(target.owner_id).moved_in += claim.dead_lettered
            self.waiters.wake(target.id, messages=claim.dead_lettered)
        return claim

    async def release(self, storage: QueueStorage, releases: Sequence[Release]) -> None:
        await self._store.release(storage, releases)
        # Now, even if they stay hidden: the claim that this causes finds out when they are due.
        self.waiters.wake(storage.id, messages=len(releases))

    async def reveal(self, storage: QueueStorage, receipts: Sequence[Receipt]) -> list[Outcome]:
        """End others' claims now, whatever visibility timeout they have set."""
        changes = [(receipt, 0) for receipt in receipts]
        outcomes = await self._store.change_visibility(storage, changes, old_may_shorten=False)
        self.waiters.wake(storage.id, messages=len(receipts))
        return outcomes

    async def delete(self, storage: QueueStorage, receipts: Sequence[Receipt]) -> list[Outcome]:
        outcomes = await self._store.delete(storage, receipts)
        self._note_removed(storage, deleted=len(outcomes) - outcomes.count(_LAPSED))
        return outcomes

    async def discard(self, queue: QueueEntry, receipts: Sequence[Receipt], why: Discard) -> None:
        storage = storage_of(queue)
        count = await self._store.discard(storage, receipts, why)
        self._drops.note(queue.key, why, count)
        self._note_removed(storage, deleted=count)

    async def expire(self, queue: QueueEntry) -> int:
        """Discard a slice of the expired messages, and return how many."""
        storage = storage_of(queue)
        if expired := await self._store.expire(storage):
            self._note_expired(queue, expired)
            self._note_removed(storage, deleted=0)
        return expired

    async def _enqueue(
        self, messages: NewMessages, write: Write | None
    ) -> Sequence[Accepted | None]:
        results = await (self._store.send(messages) if write is None else write())
        awaited, latest = [], None
        for (storage, message), accepted in zip(messages, results, strict=True):
            if accepted is None:
                continue
            if storage is not latest:
                latest, counters = storage, self.counters.of(storage.owner_id)
                is_awaited = self.waiters.are_waiting(storage.id)
            if accepted.duplicate:
                counters.deduplicated += 1
                continue
            size_bytes = message.size_bytes
            counters.sent += 1
            counters.sent_bytes += size_bytes
            if size_bytes < counters.smallest_sent_bytes:
                counters.smallest_sent_bytes = size_bytes
            if size_bytes > counters.largest_sent_bytes:
                counters.largest_sent_bytes = size_bytes
            if is_awaited:
                awaited.append((storage, message))
        if awaited:
            self._wake_for(awaited)
        return results

    def _wake_for(self, arrivals: NewMessages) -> None:
        """Those that are due together make one wake, since one poll may take them all."""
        due: dict[tuple[int, int], int] = {}
        for storage, message in arrivals:
            key = storage.id, message.delay_ms + storage.fifo_delay_ms
            due[key] = due.get(key, 0) + 1
        for (storage_id, delay_ms), count in due.items():
            self.waiters.wake(storage_id, messages=count, in_ms=delay_ms)

    def _note_removed(self, storage: QueueStorage, *, deleted: int) -> None:
        self.counters.of(storage.owner_id).deleted += deleted
        if storage.fifo or self._limits.max_in_flight:
            self.waiters.wake(storage.id)  # A group, or room in flight, may be free now.

    def _note_expired(self, queue: QueueEntry, count: int) -> None:
        self.counters.of(queue.id).expired += count
        self._drops.note(queue.key, EXPIRED, count)


async def _shield_in_this_task(work: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.shield`, whose task adds 10% to a send, but with none until a cancel.

    The work must not use `asyncio.timeout`, which would cancel the caller in its place.
    """
    while True:
        try:
            awaited: asyncio.Future[Any] | None = work.send(None)
        except StopIteration as finished:
            return cast(T, finished.value)
        if awaited is None:  # It only gave way to other tasks, as `sleep(0)` does.
            awaited = asyncio.ensure_future(asyncio.sleep(0))
        woken = awaited.get_loop().create_future()
        awaited.add_done_callback(partial(_resume, work, woken))
        try:
            await woken
        except asyncio.CancelledError:
            if not woken.cancelled():  # The cancel came between the wake and this step.
                _finish_alone(work)
            raise


def _resume(work: Coroutine[Any, Any, Any], woken: asyncio.Future[None], _: object) -> None:
    if woken.cancelled():
        _finish_alone(work)
    else:
        woken.set_result(None)


def _finish_alone(work: Coroutine[Any, Any, Any]) -> None:
    # Nobody is left to be told of an error.
    asyncio.gather(work, return_exceptions=True)
