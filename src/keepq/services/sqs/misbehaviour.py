"""Makes standard queues duplicate, reorder and withhold messages, when asked to.

Every fault gives a claim back or leaves one out. None removes a message or spends a receive, so
none can lose a message or push it towards a dead-letter queue.

Each queue has a stream of random numbers for each fault, and draws for messages in the order in
which it meets them. So other queues, and how claims happen to be cut, do not change the draws.
"""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from keepq.base.limits import Misbehaviour
from keepq.resources.core import Core
from keepq.services.sqs.directory import Directory, QueueEntry
from keepq.services.sqs.received import ReceivedMessage
from keepq.services.sqs.writer import Writer
from keepq.store.records import Outcome, QueueStorage, Receipt, Release

_OVERTAKERS_MAX = 10
_FATES_KEPT = 100_000
"""Messages can leave without a delete, so the oldest fates have to be forgotten."""


@dataclass(slots=True)
class _Fate:
    survives_delete: bool
    place: float | None = None
    """In the order of delivery. None until a claim meets the message, and once it is delivered."""


class QueueFaults:
    """The faults of one standard queue."""

    def __init__(self, rates: Misbehaviour, name: str, writer: Writer) -> None:
        self.lookahead = _OVERTAKERS_MAX if rates.reordering else 0
        """How many messages to claim beyond those wanted, so that `choose` has a choice."""
        self._rates = rates
        self._writer = writer
        self._duplicates = Random(f"{rates.seed}/{name}/duplicates")
        self._reordering = Random(f"{rates.seed}/{name}/reordering")
        self._empty_polls = Random(f"{rates.seed}/{name}/empty_polls")
        self._fates: OrderedDict[int, _Fate] = OrderedDict()
        """By the message's sequence."""
        self._places_given = 0

    def empties_short_poll(self) -> bool:
        return self._empty_polls.random() < self._rates.empty_polls

    def choose(
        self, claimed: Sequence[ReceivedMessage], limit: int
    ) -> tuple[list[ReceivedMessage], list[ReceivedMessage]]:
        """The messages to deliver, and those to give back."""
        ordered = sorted(claimed, key=lambda message: self._place(message.receipt))
        for message in ordered[:limit]:
            self._fate(message.receipt).place = None
        return ordered[:limit], ordered[limit:]

    async def delete(self, storage: QueueStorage, receipts: Sequence[Receipt]) -> list[Outcome]:
        """As the writer's, except that some messages become ready again instead."""
        spared = [each for each in receipts if self._survives_delete(each)]
        removed = [each for each in receipts if not self._survives_delete(each)]
        outcomes = dict(zip(removed, await self._writer.delete(storage, removed), strict=True))
        for receipt in removed:
            self._fates.pop(receipt.sequence, None)
        if spared:
            releases = [Release(receipt=each, unclaim=True) for each in spared]
            # Before the release, since the duplicate's own delete may follow it closely.
            for receipt in spared:
                self._fate(receipt).survives_delete = False
            await self._writer.release(storage, releases)
            self._writer.counters.of(storage.owner_id).deleted += len(spared)
        return [outcomes.get(each, Outcome.DONE) for each in receipts]

    def _survives_delete(self, receipt: Receipt) -> bool:
        fate = self._fates.get(receipt.sequence)
        return fate is not None and fate.survives_delete

    def _place(self, receipt: Receipt) -> float:
        fate = self._fate(receipt)
        if fate.place is None:
            self._places_given += 1
            fate.place = self._places_given
            if self._reordering.random() < self._rates.reordering:
                fate.place += self._reordering.uniform(1, _OVERTAKERS_MAX)
        return fate.place

    def _fate(self, receipt: Receipt) -> _Fate:
        if receipt.sequence not in self._fates:
            survives = self._duplicates.random() < self._rates.duplicates
            self._fates[receipt.sequence] = _Fate(survives)
            if len(self._fates) > _FATES_KEPT:
                self._fates.popitem(last=False)
        return self._fates[receipt.sequence]


class Faults:
    def __init__(self, core: Core, directory: Directory, writer: Writer) -> None:
        self._rates = core.misbehaviour
        self._writer = writer
        self._by_queue_id: dict[int, QueueFaults] = {}
        directory.collection.watch(self._forget_if_deleted)

    def of(self, queue: QueueEntry) -> QueueFaults | None:
        """None for a queue that behaves."""
        if self._rates is None or queue.value.settings.fifo:
            return None
        if queue.id not in self._by_queue_id:
            faults = QueueFaults(self._rates, queue.address.name, self._writer)
            self._by_queue_id[queue.id] = faults
        return self._by_queue_id[queue.id]

    def _forget_if_deleted(self, before: QueueEntry | None, after: QueueEntry | None) -> None:
        if before is not None and (after is None or after.id != before.id):
            self._by_queue_id.pop(before.id, None)
