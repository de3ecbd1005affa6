"""Stores all the copies of a publish in one transaction."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from keepq.base.clock import Clock
from keepq.base.errors import InvalidParameterValue
from keepq.base.limits import Limits
from keepq.base.messages import Sent
from keepq.base.pacing import breathe
from keepq.services.fanout.admissions import Admissions
from keepq.services.fanout.placing import CopyBuilder, Dropped, PreparedCopy
from keepq.services.fanout.routes import Publication, SourceEntry
from keepq.services.sqs.payloads import fifo_sequence_number
from keepq.services.sqs.service import Sqs
from keepq.store.catalog import Collection
from keepq.store.protocol import Store
from keepq.store.records import Accepted, NewDiscard, PublishedMessage, QueueStorage, TopicSequence
from keepq.telemetry.counters import CounterTable, SourceCounters

COPIES_MAX = 15_000
"""Ten events that each match 300 rules with five targets."""
COPIES_BYTES_MAX = 64 * 1024 * 1024

_SLICE_COPIES = 250
_SLICE_BYTES = 2 * 1024 * 1024


def storage_of_source(source: SourceEntry) -> QueueStorage:
    """It holds a FIFO topic's turns. Its only messages are the empty notes that 0.1.0 left."""
    if source.backlog_id is None:
        raise LookupError(f"{source.address.name} has no backlog")
    return QueueStorage(
        id=source.backlog_id,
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


class _Pace:
    """Bounds one publish, and makes it pause now and then for other requests."""

    def __init__(self, large_publish: asyncio.Lock) -> None:
        self._large_publish = large_publish
        self._is_large = False
        self._copies = self._size_bytes = 0
        self._start_slice()

    def fills_slice(self, size_bytes: int) -> bool:
        """Count a copy. If this is true, call `pause`."""
        self._copies += 1
        self._size_bytes += size_bytes
        return self._copies > self._slice_end_copies or self._size_bytes > self._slice_end_bytes

    async def pause(self) -> None:
        if self._copies > COPIES_MAX or self._size_bytes > COPIES_BYTES_MAX:
            raise TooManyCopies
        if not self._is_large:  # Large ones take turns, so that their memory does not add up.
            self._is_large = await self._large_publish.acquire()
        await breathe()
        self._start_slice()

    def _start_slice(self) -> None:
        self._slice_end_copies = min(self._copies + _SLICE_COPIES, COPIES_MAX)
        self._slice_end_bytes = min(self._size_bytes + _SLICE_BYTES, COPIES_BYTES_MAX)

    def end(self) -> None:
        if self._is_large:
            self._large_publish.release()


class Fanout:
    def __init__(self, store: Store, sqs: Sqs, clock: Clock, limits: Limits) -> None:
        self.counters = CounterTable(SourceCounters)
        self._store = store
        self._sqs = sqs
        self._limits = limits
        self._admissions = Admissions(sqs.directory, clock)
        self._numbering: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._large_publish = asyncio.Lock()

    def follow(self, sources: Collection[Any]) -> None:
        """Keep counts for these topics or buses, and clear away their old notes."""
        sources.watch(self.counters.follow)
        sources.watch(self._forget_deleted)
        self._sqs.janitor.also_expire(lambda: map(storage_of_source, sources))

    async def publish(
        self, publications: Sequence[Publication], discards: Sequence[NewDiscard] = ()
    ) -> list[Sent]:
        """Raises `Conflict` if a source or queue has changed, and then nothing was stored.

        `discards` are the events of the same call whose bus does not exist.
        """
        if not publications and not discards:
            return []
        pace = _Pace(self._large_publish)
        try:
            if discards or publications[0].ordering is None:
                fans, outcomes = await self._prepare(publications, None, pace)
                strays = [PublishedMessage(None, [], None, discards)] if discards else []
                return await self._commit(publications, fans + strays, outcomes)
            # The store refuses a number that was overtaken, so they set out in order.
            async with self._numbering[publications[0].source.id]:
                sequences = await self._store.draw_sequences(len(publications))
                fans, outcomes = await self._prepare(publications, sequences, pace)
                storing = asyncio.ensure_future(self._commit(publications, fans, outcomes))
            return await storing
        finally:
            pace.end()

    async def _commit(
        self,
        publications: Sequence[Publication],
        published: Sequence[PublishedMessage],
        outcomes: Sequence[Sequence[PreparedCopy | Dropped]],
    ) -> list[Sent]:
        sent = []

        async def write() -> list[Accepted | None]:
            results = (await self._store.publish(published))[: len(publications)]
            copies: list[Accepted | None] = []
            for publication, own, result in zip(publications, outcomes, results, strict=True):
                first = result.message
                if first is not None and first.duplicate:
                    self.counters.of(publication.source.id).deduplicated += 1
                    copies += [None for outcome in own if isinstance(outcome, PreparedCopy)]
                else:
                    self._count(publication, own)
                    copies += result.copies
                if first is None:
                    sent.append(Sent(publication.message_id, None))
                else:
                    sent.append(Sent(first.message_id, fifo_sequence_number(first.sequence)))
            return copies

        await self._sqs.writer.enqueue([copy for each in published for copy in each.copies], write)
        return sent

    async def _prepare(
        self,
        publications: Sequence[Publication],
        sequences: Sequence[int] | None,
        pace: _Pace,
    ) -> tuple[list[PublishedMessage], list[list[PreparedCopy | Dropped]]]:
        placer = CopyBuilder(self._sqs, self._limits, self._admissions)
        fans, outcomes = [], []
        for index, publication in enumerate(publications):
            turn = number = None
            if sequences is not None and publication.ordering is not None:
                turn = TopicSequence(
                    publication.message_id, sequences[index], *publication.ordering
                )
                number = fifo_sequence_number(turn.sequence)
            own, messages, discards = [], [], []
            for copy in publication.copies(number):
                outcome = placer.place_at_once(copy) or await placer.place(publication.source, copy)
                own.append(outcome)
                if isinstance(outcome, PreparedCopy):
                    messages.append((outcome.backlog, outcome.message))
                else:
                    discards.append(outcome.kept)
                if pace.fills_slice(outcome.size_bytes):
                    await pace.pause()
            fans.append(
                PublishedMessage(storage_of_source(publication.source), messages, turn, discards)
            )
            outcomes.append(own)
        return fans, outcomes

    def _count(self, publication: Publication, outcomes: Sequence[PreparedCopy | Dropped]) -> None:
        counters = self.counters.of(publication.source.id)
        counters.published += 1
        counters.filtered += publication.filtered
        for outcome in outcomes:
            if isinstance(outcome, Dropped):
                counters.dropped += 1
                source, _, discard = outcome.kept
                self._sqs.drops.note(source, discard)
            elif outcome.is_dead_letter:
                counters.dead_lettered += 1
            else:
                counters.delivered += 1

    def _forget_deleted(self, before: SourceEntry | None, after: SourceEntry | None) -> None:
        if before is not None and after is None:
            self._numbering.pop(before.id, None)
