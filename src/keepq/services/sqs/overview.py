"""Counts the messages of many queues at once."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from msgspec import Struct

from keepq.base.address import Address, Caller
from keepq.resources.core import Core
from keepq.services.sqs.directory import Directory, QueueEntry, storage_of
from keepq.store.records import MessageCounts

_CHECKS_PER_SLICE = 100

Count = Callable[[Sequence[QueueEntry]], Awaitable[dict[int, MessageCounts]]]
"""A cheaper source of counts, by queue id. The queues that it leaves out are counted anew."""


class QueueSummary(Struct, frozen=True):
    queue: QueueEntry
    counts: MessageCounts
    is_dead_letter: bool
    dead_letter_sources: list[Address]
    """Only those that are in the same overview."""


class Overview:
    """Queues of every region, by name. One that is deleted meanwhile is left out."""

    def __init__(self, core: Core, directory: Directory) -> None:
        self._store = core.store
        self._catalog = core.catalog
        self._directory = directory

    async def seen_by(
        self, caller: Caller, count: Count | None = None, *, around: Address | None = None
    ) -> list[QueueSummary]:
        """The queues whose attributes the caller may read.

        With `around`, it looks only at that queue and its dead-letter queue.
        """
        await self._catalog.refresh()
        queues = list(self._directory.collection) if around is None else self._around(around)
        # Being allowed to use another account's queue is no right to learn that it exists.
        in_any_account = caller.admin or not self._directory.authorizer.binds(caller)
        seen = []
        for number, queue in enumerate(queues, start=1):
            is_listed = in_any_account or queue.address.account == caller.account
            if is_listed and self._directory.permits(caller, queue.address, "GetQueueAttributes"):
                seen.append(queue)
            if number % _CHECKS_PER_SLICE == 0:
                await asyncio.sleep(0)
        return await self._summaries(seen, count)

    async def _summaries(
        self, queues: Sequence[QueueEntry], count: Count | None
    ) -> list[QueueSummary]:
        known = await count(queues) if count else {}
        counted = await self._counted([queue for queue in queues if queue.id not in known])
        counted += [(queue, known[queue.id]) for queue in queues if queue.id in known]
        shown = {queue.address for queue in queues}
        counted.sort(key=lambda each: (each[0].address.name, each[0].address))
        summaries = []
        for queue, counts in counted:
            sources = [source.address for source in self._directory.dead_letter_sources(queue)]
            shown_sources = sorted(shown.intersection(sources))
            summaries.append(QueueSummary(queue, counts, bool(sources), shown_sources))
        return summaries

    async def _counted(
        self, queues: Sequence[QueueEntry]
    ) -> list[tuple[QueueEntry, MessageCounts]]:
        counted = []
        while queues:
            counts = await self._store.counts([storage_of(queue) for queue in queues])
            changed = []
            for queue in queues:
                if queue.storage_id in counts:
                    counted.append((queue, counts[queue.storage_id]))
                else:
                    changed.append(queue)
            if changed:
                await self._catalog.refresh()
            queues = [
                present
                for queue in changed
                if (present := self._directory.collection.get(queue.address))
                and present.id == queue.id
            ]
        return counted

    def _around(self, address: Address) -> list[QueueEntry]:
        queue = self._directory.get(address)
        if queue is None:
            return []
        target = self._directory.dead_letter_queue_of(queue)
        return [queue, target] if target and target.id != queue.id else [queue]
