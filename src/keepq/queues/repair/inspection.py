"""Looks at messages without receiving them."""

from collections.abc import AsyncGenerator
from contextlib import suppress

from msgspec import Struct

from keepq.model.address import Address, Caller
from keepq.model.errors import ResourceNotFoundException
from keepq.model.pacing import breathe
from keepq.model.sqs_errors import KmsDisabled
from keepq.model.text import excerpt
from keepq.queues.directory import Directory, QueueEntry, arn_of, backlog_of
from keepq.queues.payloads import Payloads
from keepq.queues.repair.criteria import Criteria, Inspected
from keepq.store.catalog import Catalog, retried
from keepq.store.protocol import Store
from keepq.store.records import Page, StoredMessage

_PAGE_BYTES_MAX = 4 * 1024 * 1024
_STEP_MESSAGES_MAX = 400
_STEP_BYTES_MAX = 512 * 1024


class Extent(Struct, frozen=True):
    """The messages of a queue at one moment. Long work ignores those that come later."""

    total: int
    last_sequence: int


class SearchStep(Struct, frozen=True, kw_only=True):
    matches: list[Inspected]
    scanned: int
    """By this search so far."""
    total: int
    unreadable: int
    """So far, the locked and damaged messages that might have matched."""
    next_after: int | None
    """Where a later search would go on from, or None if there is nothing more."""


class Inspection:
    def __init__(
        self, store: Store, catalog: Catalog, directory: Directory, payloads: Payloads
    ) -> None:
        self.catalog = catalog
        self._store = store
        self._directory = directory
        self._payloads = payloads

    @retried
    async def browse(
        self, caller: Caller, address: Address, *, after: int, limit: int
    ) -> tuple[list[Inspected], int | None]:
        """A page of messages, oldest first, and the `after` of the next page if there is one."""
        queue = await self._directory.find(caller, address, "ReceiveMessage")
        page = await self._store.browse(
            backlog_of(queue), after=after, limit=limit, max_bytes=_PAGE_BYTES_MAX
        )
        arn = arn_of(queue)
        return [await self.inspected(message, arn) for message in page.messages], page.next_after

    async def search(
        self,
        caller: Caller,
        address: Address,
        criteria: Criteria,
        *,
        after: int = 0,
        limit: int | None = None,
    ) -> AsyncGenerator[SearchStep, None]:
        """Up to `limit` matches, oldest first, in at least one step. Many steps have no match.

        It works only while it is being iterated, and holds nothing between steps.
        """
        extent = await self.extent(caller, address, "ReceiveMessage")
        scanned = matched = unreadable = 0
        ids_wanted = len(criteria.message_ids) if criteria.message_ids is not None else None
        while True:
            queue, page = await self.step(caller, address, "ReceiveMessage", after, extent)
            arn, matches, next_after = arn_of(queue), [], page.next_after
            for stored in page.messages:
                scanned += 1
                if not criteria.admits(stored):
                    continue
                message = await self.inspected(stored, arn)
                if criteria.matches(message):
                    matches.append(message)
                    matched += 1
                elif message.unreadable:
                    unreadable += 1
                if matched == ids_wanted:
                    next_after = None
                    break
                if matched == limit and stored is not page.messages[-1]:
                    next_after = stored.receipt.sequence
                    break
            yield SearchStep(
                matches=matches,
                scanned=scanned,
                total=max(scanned, extent.total),
                unreadable=unreadable,
                next_after=next_after,
            )
            if next_after is None or matched in (limit, ids_wanted):
                return
            after = next_after
            await breathe()

    async def message(
        self, caller: Caller, address: Address, message_id: str, *, sequence: int | None = None
    ) -> Inspected:
        """Knowing its sequence saves a search."""
        criteria = Criteria(message_ids=frozenset([message_id]))
        if sequence is None:
            steps = self.search(caller, address, criteria)
            found = [match async for step in steps for match in step.matches]
        else:
            found, _ = await self.browse(caller, address, after=sequence - 1, limit=1)
        if not found or not criteria.admits(found[0].stored):
            raise ResourceNotFoundException(
                f"The queue {address.name} has no message {excerpt(message_id)}."
                " It may have been deleted or moved, or have expired."
            )
        return found[0]

    @retried
    async def extent(self, caller: Caller, address: Address, action: str) -> Extent:
        backlog = backlog_of(await self._directory.find(caller, address, action))
        last_sequence = await self._store.last_sequence(backlog)
        counts = await self._store.count(backlog)
        return Extent(counts.total, last_sequence)

    @retried
    async def step(
        self,
        caller: Caller,
        address: Address,
        action: str,
        after: int,
        extent: Extent,
        limit: int = _STEP_MESSAGES_MAX,
    ) -> tuple[QueueEntry, Page]:
        """As much of the extent as can be worked on in one turn. The right is checked anew."""
        queue = await self._directory.find(caller, address, action)
        page = await self._store.browse(
            backlog_of(queue), after=after, limit=limit, max_bytes=_STEP_BYTES_MAX
        )
        within = [each for each in page.messages if each.receipt.sequence <= extent.last_sequence]
        more = page.next_after is not None and page.next_after < extent.last_sequence
        return queue, Page(within, page.next_after if more else None)

    async def inspected(self, message: StoredMessage, queue_arn: str) -> Inspected:
        """It checks no rights."""
        if not self._payloads.vault.is_disabled(message.payload.key_id):
            with suppress(KmsDisabled):  # This node may learn of the key only by reading.
                content = await self._payloads.content(message, queue_arn)
                failure = await self._payloads.failure(message, queue_arn)
                return Inspected(message, content, failure, None if content else "damaged")
        return Inspected(message, None, None, "locked")
