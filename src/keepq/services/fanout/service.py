"""Commits all the copies of a publish in one transaction."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any, NamedTuple

from keepq.base.errors import InvalidParameterValue
from keepq.base.messages import Sent
from keepq.base.tasks import TimeSlice
from keepq.resources.core import Core
from keepq.services.fanout.routes import Publication, SourceEntry, Unrouted
from keepq.services.fanout.targets import CopyBuilder, DestinationCache, PreparedCopy
from keepq.services.sqs.payloads import fifo_sequence_number
from keepq.services.sqs.service import Sqs
from keepq.store.catalog import Collection
from keepq.store.records import Accepted, NewDiscard, PublishedMessage, QueueStorage, TopicSequence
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


class _Prepared(NamedTuple):
    publication: Publication
    published: PublishedMessage
    dead_letter_count: int


class Fanout:
    def __init__(self, core: Core, sqs: Sqs) -> None:
        self.counters = CounterTable(SourceCounters)
        self.unrouted_count = 0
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
        builder = CopyBuilder(self._core, self._sqs, self._destinations)
        discards = [builder.discard(each) for each in unrouted]
        async with AsyncExitStack() as until_stored:
            if publications and publications[0].ordering is not None:
                # The store refuses a number that was overtaken, so they set out in order.
                async with self._numbering[publications[0].source.id]:
                    sequences = await self._core.store.draw_sequences(len(publications))
                    prepared = await self._prepare(builder, publications, sequences, until_stored)
                    storing = asyncio.create_task(self._store(prepared, discards))
                sent = await storing
            else:
                prepared = await self._prepare(builder, publications, (), until_stored)
                sent = await self._store(prepared, discards)
        for each in unrouted:
            self.unrouted_count += 1
            self._sqs.drops.note(each.source, each.discard, why=each.advice)
        return sent

    async def _prepare(
        self,
        builder: CopyBuilder,
        publications: Sequence[Publication],
        sequences: Sequence[int],
        until_stored: AsyncExitStack,
    ) -> list[_Prepared]:
        prepared = []
        copy_count = size_bytes = 0
        is_large, time_slice = False, TimeSlice()
        for index, publication in enumerate(publications):
            sequence = number = None
            if ordering := publication.ordering:
                sequence = TopicSequence(publication.message_id, sequences[index], *ordering)
                number = fifo_sequence_number(sequence.sequence)
            copies, discards, dead_letter_count = [], [], 0
            for copy in publication.copies(number):
                outcome = await builder.build(publication.source.key, copy)
                if isinstance(outcome, PreparedCopy):
                    copies.append((outcome.storage, outcome.message))
                    dead_letter_count += outcome.is_dead_letter
                else:
                    discards.append(outcome)
                copy_count += 1
                size_bytes += outcome.message.size_bytes
                if copy_count > COPIES_MAX or size_bytes > COPIES_BYTES_MAX:
                    raise TooManyCopies
                if not is_large and (copy_count > _LARGE_COPIES or size_bytes > _LARGE_BYTES):
                    # Large publishes go one at a time, so that their memory does not add up.
                    await until_stored.enter_async_context(self._large_publish)
                    is_large = True
                if time_slice.is_over():
                    await time_slice.pause()
            published = PublishedMessage(
                _storage_of(publication.source), copies, sequence, discards
            )
            prepared.append(_Prepared(publication, published, dead_letter_count))
        return prepared

    async def _store(
        self, prepared: Sequence[_Prepared], discards: Sequence[NewDiscard]
    ) -> list[Sent]:
        published = [each.published for each in prepared]
        if discards:
            published.append(PublishedMessage(None, [], None, discards))
        sent = []

        async def write() -> list[Accepted | None]:
            accepted: list[Accepted | None] = []
            outcomes = await self._core.store.publish(published)
            for each, (first, copies) in zip(prepared, outcomes, strict=False):
                publication = each.publication
                if first is None:
                    sent.append(Sent(publication.message_id, None))
                else:
                    sent.append(Sent(first.message_id, fifo_sequence_number(first.sequence)))
                if first is not None and first.duplicate:
                    self.counters.of(publication.source.id).deduplicated += 1
                    accepted += [None] * len(each.published.copies)
                else:
                    self._count(each)
                    accepted += copies
            return accepted

        await self._sqs.writer.enqueue([copy for each in published for copy in each.copies], write)
        return sent

    def _count(self, prepared: _Prepared) -> None:
        publication, published, dead_letter_count = prepared
        counters = self.counters.of(publication.source.id)
        counters.published += 1
        counters.filtered += publication.filtered
        counters.delivered += len(published.copies) - dead_letter_count
        counters.dead_lettered += dead_letter_count
        counters.dropped += len(published.discards)
        for source, _, discard in published.discards:
            self._sqs.drops.note(source, discard)

    def _forget_deleted(self, before: SourceEntry | None, after: SourceEntry | None) -> None:
        if before is not None and after is None:
            self._numbering.pop(before.id, None)
