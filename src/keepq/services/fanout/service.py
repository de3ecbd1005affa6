"""Commits the copies of a publish or a delivery, and those made of them, in one transaction."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from keepq.base.errors import InvalidParameterValue
from keepq.base.messages import Content, Sent
from keepq.base.tasks import TimeSlice
from keepq.resources.core import Core
from keepq.services.fanout.copies import (
    CopyBuilder,
    DestinationCache,
    Forwarded,
    Path,
    PreparedCopy,
)
from keepq.services.fanout.redrives import copy_again
from keepq.services.fanout.routes import (
    Copy,
    Delivery,
    Publication,
    Refusal,
    SourceEntry,
    TargetKind,
    Unrouted,
)
from keepq.services.fanout.targets import Forwarder, Targets
from keepq.services.lambda_.service import Functions
from keepq.services.sqs.payloads import fifo_sequence_number
from keepq.services.sqs.service import Sqs
from keepq.store.catalog import Collection
from keepq.store.items import Change
from keepq.store.records import (
    Accepted,
    Conflict,
    DocumentKey,
    NewDiscard,
    NewMessage,
    PublishedMessage,
    QueueStorage,
    Receipt,
    TopicSequence,
)
from keepq.telemetry.counters import CounterTable, SourceCounters

COPIES_MAX = 15_000
"""Ten events that each match 300 rules with five targets."""
COPIES_BYTES_MAX = 64 * 1024 * 1024

_LARGE_COPIES = 250
_LARGE_BYTES = 2 * 1024 * 1024


def _storage_of(source: SourceEntry) -> QueueStorage:
    """It holds what a FIFO topic deduplicates by. Its only messages are empty ones from 0.1.0."""
    if source.storage_id is None:
        raise LookupError(f"{source.address.name} has no storage")
    return QueueStorage(
        id=source.storage_id,
        version=source.version,
        fifo=True,
        retention_ms=24 * 3600 * 1000,
        expiry=None,
    )


class TooManyCopies(InvalidParameterValue):
    def __init__(self) -> None:
        super().__init__(
            f"One request may make at most {COPIES_MAX} copies, of {COPIES_BYTES_MAX} bytes"
            " together. Nothing was published. Publish fewer or smaller messages at a time."
        )


@dataclass(slots=True)
class _Message:
    """One message at one producer, topic or bus, and what became of its copies."""

    path: Path
    copies: Iterable[Copy]
    publication: Publication | None = None
    sequence: TopicSequence | None = None
    prepared: list[PreparedCopy] = field(default_factory=list)
    discards: list[NewDiscard] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    forwarded_count: int = 0

    @classmethod
    def of(
        cls, publication: Publication, path: Path = (), sequence: int | None = None
    ) -> "_Message":
        place = number = None
        if publication.ordering and sequence is not None:
            place = TopicSequence(publication.message_id, sequence, *publication.ordering)
            number = fifo_sequence_number(sequence)
        return cls((*path, publication.source.key), publication.copies(number), publication, place)

    def published(self) -> PublishedMessage:
        source = _storage_of(self.publication.source) if self.publication else None
        copies = [(each.storage, each.message) for each in self.prepared]
        return PublishedMessage(source, copies, self.sequence, self.discards)


class Fanout:
    def __init__(
        self,
        core: Core,
        sqs: Sqs,
        functions: Functions,
        forwarder: Callable[[TargetKind], Forwarder],
    ) -> None:
        self.counters = CounterTable(SourceCounters)
        self.unrouted_count = 0
        self.functions = functions
        self.targets = Targets(core, sqs, functions, forwarder)
        self.check_may_use = self.targets.check_may_use
        self.refusal = self.targets.refusal
        self._core = core
        self._sqs = sqs
        self._destinations = DestinationCache(core, sqs.directory)
        self._numbering: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._large_publish = asyncio.Lock()

    def follow(self, sources: Collection[Any]) -> None:
        """Keep counts for these topics or buses, and expire what their storage holds."""
        sources.watch(self.counters.follow)
        sources.watch(self._forget_deleted)
        self._sqs.janitor.also_expire(lambda: map(_storage_of, sources))

    async def commit(
        self, publications: Sequence[Publication], unrouted: Sequence[Unrouted] = ()
    ) -> list[Sent]:
        """Store every copy, or none. Those with an `ordering` must all be of one source.

        Raises `TooManyCopies`, and `Conflict` if a source or a target has changed.
        """
        if not publications and not unrouted:
            return []
        builder = self._builder()
        discards = [builder.discard(each) for each in unrouted]
        async with AsyncExitStack() as until_stored:
            if publications and publications[0].ordering is not None:
                # The store refuses a number that was overtaken, so they set out in order.
                async with self._numbering[publications[0].source.id]:
                    sequences = await self._core.store.draw_sequences(len(publications))
                    numbered = zip(publications, sequences, strict=True)
                    messages = [_Message.of(each, (), sequence) for each, sequence in numbered]
                    messages = await self._prepare(builder, messages, until_stored)
                    storing = asyncio.create_task(self._store(messages, discards))
                sent = await storing
            else:
                messages = [_Message.of(each) for each in publications]
                messages = await self._prepare(builder, messages, until_stored)
                sent = await self._store(messages, discards)
        for each in unrouted:
            self.unrouted_count += 1
            self._sqs.drops.note(each.source, each.discard, why=each.advice)
        return sent[: len(publications)]

    async def deliver(
        self, deliveries: Sequence[Delivery], writes: Sequence[Change] = (), *, bulk: bool = False
    ) -> list[list[Refusal]]:
        """Store every copy and make the producer's own writes, or do none of it.

        Returns why targets refused the copies of each delivery. Those went to their dead-letter
        queues, or were discarded. Raises like `commit`, and `Conflict` if a write does.
        """
        if not deliveries and not writes:
            return []
        messages = [_Message((each.source,), each.copies) for each in deliveries]
        async with AsyncExitStack() as until_stored:
            await self._store(
                await self._prepare(self._builder(), messages, until_stored), (), writes, bulk=bulk
            )
        return [each.refusals for each in messages]

    async def deliver_in_place_of(
        self, storage: QueueStorage, receipt: Receipt, delivery: Delivery, only_if_taken: bool
    ) -> bool:
        """Remove a message in the transaction that stores the copies.

        With `only_if_taken`, if no target takes one it changes nothing, and returns False. Raises
        like `commit`, and `Conflict` if the message has gone or been claimed again.
        """
        await self._core.catalog.refresh()  # The store does not check the topics and buses here.
        first = _Message((delivery.source,), delivery.copies)
        async with AsyncExitStack() as until_stored:
            messages = await self._prepare(self._builder(), [first], until_stored)
            if only_if_taken and not first.prepared and not first.forwarded_count:
                return False
            discards = [discard for each in messages for discard in each.discards]
            store = self._core.store
            await self._store_by(
                partial(store.replace, storage, [receipt], even_in_flight=True, discards=discards),
                messages,
            )
        return True

    async def redrive(
        self, source: DocumentKey, receipt: Receipt, target_arn: str, kept: Content
    ) -> bool:
        """Offer a discarded copy to its topic or bus again.

        Unless every copy that this makes has a place, it changes nothing, and returns False.
        """
        await self._core.catalog.refresh()
        first = _Message((source,), [copy_again(source, target_arn, kept)])
        try:
            async with AsyncExitStack() as until_stored:
                messages = await self._prepare(self._builder(), [first], until_stored)
                if any(each.discards for each in messages):
                    return False
                replace = partial(self._core.store.replace_discarded, source, [receipt])
                await self._store_by(replace, messages)
        except (TooManyCopies, Conflict):
            return False
        return True

    async def _store_by(
        self,
        replace: Callable[[Sequence[tuple[QueueStorage, NewMessage]]], Coroutine[Any, Any, None]],
        messages: Sequence[_Message],
    ) -> None:
        copies = [copy for each in messages for copy in each.published().copies]

        async def write() -> list[Accepted]:
            await asyncio.create_task(replace(copies))  # Its timeouts must run in another task.
            for each in messages:
                self._count(each)
            return [Accepted(message.message_id, 0, False) for _, message in copies]

        await self._sqs.writer.enqueue(copies, write)

    def _builder(self) -> CopyBuilder:
        return CopyBuilder(self._core, self._sqs, self.targets, self._destinations)

    async def _prepare(
        self, builder: CopyBuilder, given: Sequence[_Message], until_stored: AsyncExitStack
    ) -> list[_Message]:
        """Returns the given messages, and then those that they became in topics and buses."""
        waiting, done = deque(given), []
        copy_count = size_bytes = 0
        is_large, time_slice = False, TimeSlice()
        while waiting:
            message = waiting.popleft()
            for copy in message.copies:
                outcome = await builder.build(message.path, copy, message.refusals)
                if isinstance(outcome, Forwarded):
                    waiting += (_Message.of(each, message.path) for each in outcome.publications)
                    message.forwarded_count += 1
                    size_bytes += len(copy.message.body)
                elif isinstance(outcome, PreparedCopy):
                    message.prepared.append(outcome)
                    size_bytes += outcome.message.size_bytes
                else:
                    message.discards.append(outcome)
                    size_bytes += outcome.message.size_bytes
                copy_count += 1
                if copy_count > COPIES_MAX or size_bytes > COPIES_BYTES_MAX:
                    raise TooManyCopies
                if not is_large and (copy_count > _LARGE_COPIES or size_bytes > _LARGE_BYTES):
                    # Large publishes go one at a time, so that their memory does not add up.
                    await until_stored.enter_async_context(self._large_publish)
                    is_large = True
                if time_slice.is_over():
                    await time_slice.pause()
            done.append(message)
        return done

    async def _store(
        self,
        messages: Sequence[_Message],
        discards: Sequence[NewDiscard],
        writes: Sequence[Change] = (),
        *,
        bulk: bool = False,
    ) -> list[Sent]:
        """Returns the answer to each that is a publication."""
        published = [each.published() for each in messages]
        if discards:
            published.append(PublishedMessage(None, [], None, discards))
        sent = []

        async def write() -> list[Accepted | None]:
            accepted: list[Accepted | None] = []
            store = self._core.store
            if writes:  # It is no shared commit, so its timeouts need a task of their own.
                writing = asyncio.create_task(store.write(writes, published, bulk=bulk))
                outcomes = (await writing).published
            else:
                outcomes = await store.publish(published)
            for each, (first, copies) in zip(messages, outcomes, strict=False):
                if first is not None:
                    sent.append(Sent(first.message_id, fifo_sequence_number(first.sequence)))
                elif each.publication:
                    sent.append(Sent(each.publication.message_id, None))
                if first is not None and first.duplicate and each.publication:
                    self.counters.of(each.publication.source.id).deduplicated += 1
                    accepted += [None] * len(each.prepared)
                else:
                    self._count(each)
                    accepted += copies
            return accepted

        await self._sqs.writer.enqueue([copy for each in published for copy in each.copies], write)
        return sent

    def _count(self, message: _Message) -> None:
        dead_letter_count = 0
        for copy in message.prepared:
            dead_letter_count += copy.is_dead_letter
            if copy.function_id is not None:
                self.functions.registry.counters.of(copy.function_id).events_received += 1
        for source, _, discard in message.discards:
            self._sqs.drops.note(source, discard)
        if publication := message.publication:
            counters = self.counters.of(publication.source.id)
            counters.published += 1
            counters.filtered += publication.filtered
            counters.delivered += (
                len(message.prepared) + message.forwarded_count - dead_letter_count
            )
            counters.dead_lettered += dead_letter_count
            counters.dropped += len(message.discards)

    def _forget_deleted(self, before: SourceEntry | None, after: SourceEntry | None) -> None:
        if before is not None and after is None:
            self._numbering.pop(before.id, None)
