"""Looks at messages without receiving them."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress

from msgspec import Struct, structs

from keepq.auth.authorizer import belongs_to
from keepq.base.address import Address, Caller
from keepq.base.errors import AccessDenied, KmsDisabled, ResourceNotFoundException
from keepq.base.tasks import yield_to_requests
from keepq.base.text import excerpt
from keepq.resources.core import Core
from keepq.services.sqs.directory import Directory, QueueEntry, arn_of, storage_of
from keepq.services.sqs.drops import source_arn
from keepq.services.sqs.janitor import Janitor
from keepq.services.sqs.payloads import Payloads
from keepq.services.sqs.repair.criteria import Criteria, Inspected
from keepq.store.catalog import retried
from keepq.store.records import Discard, DiscardCount, DocumentKey, Page, StoredMessage

Place = Address | DocumentKey
"""A queue's messages, or the discarded messages of a queue, topic, bus or function."""
Source = QueueEntry | DocumentKey
"""A place, once it has been found."""

READING = ("ReceiveMessage",)

_EVENT_QUALIFIER = "qualifier"
_PAGE_BYTES_MAX = 4 * 1024 * 1024
_STEP_MESSAGES_MAX = 400
_STEP_BYTES_MAX = 512 * 1024


def arn_of_source(source: Source) -> str:
    return source_arn(source) if isinstance(source, DocumentKey) else arn_of(source)


class Extent(Struct, frozen=True):
    """The messages of a place at one moment. Long work ignores those that come later."""

    total: int
    last_sequence: int
    discards: frozenset[Discard] = frozenset()
    """The kinds of discarded message that the caller had the right to."""
    withheld: int = 0
    """How many more there were."""


class SearchStep(Struct, frozen=True, kw_only=True):
    matches: list[Inspected]
    scanned: int
    """By this search so far."""
    total: int
    unreadable: int
    """So far, the locked and damaged messages that might have matched."""
    withheld: int
    next_after: int | None
    """Where a later search would go on from, or None if there is nothing more."""


def queue_arn_of(source: DocumentKey, discard: Discard) -> str | None:
    """The queue that such a message was in or was meant for. It need not exist."""
    return discard.target_arn or (source_arn(source) if source.kind == "queue" else None)


def _is_event(discard: Discard) -> bool:
    return discard.reason == "failed" or ":lambda:" in (discard.target_arn or "")


class Discards:
    def __init__(self, core: Core, directory: Directory, janitor: Janitor) -> None:
        self.catalog = core.catalog
        self._store = core.store
        self._directory = directory
        self._janitor = janitor

    async def counts(self, caller: Caller, source: DocumentKey | None = None) -> list[DiscardCount]:
        """Those that the caller may read, of one source or of all."""
        counts = await self._counts(source)
        return [
            each
            for each in counts
            if self.permits(caller, each.source, each.discard, "ReceiveMessage")
        ]

    async def divide(
        self, caller: Caller, source: DocumentKey, actions: Sequence[str]
    ) -> tuple[list[DiscardCount], int]:
        """What the caller may act on, and how many more it may know of. Raises `AccessDenied`."""
        counts = [each for each in await self._counts(source) if each.kept]
        permitted = [
            each for each in counts if self.permits(caller, source, each.discard, *actions)
        ]
        is_insider = self.is_admin(caller) or belongs_to(caller, source.address.account)
        if not permitted:
            if source.kind == "queue":
                for action in actions:
                    self._directory.check(caller, source.address, action)
            if counts or (source.kind != "queue" and not is_insider):
                raise refusal(source_arn(source), actions)
        withheld = sum(each.kept for each in counts) - sum(each.kept for each in permitted)
        return permitted, withheld if is_insider else 0

    def permits(self, caller: Caller, source: DocumentKey, discard: Discard, *actions: str) -> bool:
        queue = self._directory.get_by_arn(queue_arn_of(source, discard))
        if queue is None:
            return self.is_admin(caller)
        return self._directory.permits(caller, queue.address, *actions)

    def is_admin(self, caller: Caller) -> bool:
        return self._directory.authorizer.administers(caller)

    @retried
    async def _counts(self, source: DocumentKey | None) -> list[DiscardCount]:
        await self.catalog.refresh()
        is_queue = source is not None and source.kind == "queue"
        if source and is_queue and (queue := self._directory.collection.get(source.address)):
            await self._janitor.expire_all(queue)  # Or they would be nowhere until its next look.
        return await self._store.discard_counts(source)


def refusal(name: str, actions: Sequence[str]) -> AccessDenied:
    rights = ", ".join(f"sqs:{action}" for action in actions)
    return AccessDenied(
        f"This key is not authorized for the discarded messages of {excerpt(name)}. Each needs"
        f" {rights} on the queue that it was in or was meant for, or an admin key if there is none."
    )


class Inspection:
    def __init__(
        self,
        core: Core,
        directory: Directory,
        payloads: Payloads,
        discards: Discards,
    ) -> None:
        self.catalog = core.catalog
        self._store = core.store
        self._directory = directory
        self._payloads = payloads
        self._discards = discards

    @retried
    async def browse(
        self, caller: Caller, place: Place, *, after: int, limit: int
    ) -> tuple[list[Inspected], int | None]:
        """A page of messages, oldest first, and the `after` of the next page if there is one."""
        discards: frozenset[Discard] = frozenset()
        if isinstance(place, DocumentKey):
            discards = (await self.extent(caller, place, *READING)).discards
        source, page = await self._page(
            caller, place, READING, discards, after, limit, _PAGE_BYTES_MAX
        )
        arn = arn_of_source(source)
        return [await self.inspected(message, arn) for message in page.messages], page.next_after

    async def search(
        self,
        caller: Caller,
        place: Place,
        criteria: Criteria,
        *,
        after: int = 0,
        limit: int | None = None,
    ) -> AsyncGenerator[SearchStep, None]:
        """Up to `limit` matches, oldest first, in at least one step. Many steps have no match.

        It works only while it is being iterated, and holds nothing between steps.
        """
        extent = await self.extent(caller, place, *READING)
        scanned = matched = unreadable = 0
        ids_wanted = len(criteria.message_ids) if criteria.message_ids is not None else None
        while True:
            source, page = await self.step(caller, place, READING, after, extent)
            arn, matches, next_after = arn_of_source(source), [], page.next_after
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
                withheld=extent.withheld,
                next_after=next_after,
            )
            if next_after is None or matched in (limit, ids_wanted):
                return
            after = next_after
            await yield_to_requests()

    async def message(
        self, caller: Caller, place: Place, message_id: str, *, sequence: int | None = None
    ) -> Inspected:
        """Knowing its sequence saves a search."""
        criteria = Criteria(message_ids=frozenset([message_id]))
        if sequence is None:
            steps = self.search(caller, place, criteria)
            found = [match async for step in steps for match in step.matches]
        else:
            found, _ = await self.browse(caller, place, after=sequence - 1, limit=1)
        if not found or not criteria.admits(found[0].stored):
            if isinstance(place, DocumentKey):
                lacks = f"The {place.kind} {place.address.name} has no discarded message"
            else:
                lacks = f"The queue {place.name} has no message"
            raise ResourceNotFoundException(
                f"{lacks} {excerpt(message_id)}."
                " It may have been deleted or moved, or have expired."
            )
        return found[0]

    @retried
    async def extent(self, caller: Caller, place: Place, *actions: str) -> Extent:
        if isinstance(place, DocumentKey):
            permitted, withheld = await self._discards.divide(caller, place, actions)
            return Extent(
                total=sum(each.kept for each in permitted),
                last_sequence=max((each.last_sequence for each in permitted), default=0),
                discards=frozenset(each.discard for each in permitted),
                withheld=withheld,
            )
        storage = storage_of(await self._queue(caller, place, actions))
        last_sequence = await self._store.last_sequence(storage)
        counts = await self._store.count(storage)
        return Extent(counts.total, last_sequence)

    @retried
    async def step(
        self,
        caller: Caller,
        place: Place,
        actions: Sequence[str],
        after: int,
        extent: Extent,
        limit: int = _STEP_MESSAGES_MAX,
    ) -> tuple[Source, Page]:
        """As much of the extent as can be worked on without a pause. The right is checked anew."""
        source, page = await self._page(
            caller, place, actions, extent.discards, after, limit, _STEP_BYTES_MAX
        )
        within = [each for each in page.messages if each.receipt.sequence <= extent.last_sequence]
        more = page.next_after is not None and page.next_after < extent.last_sequence
        return source, Page(within, page.next_after if more else None)

    async def inspected(self, message: StoredMessage, owner_arn: str) -> Inspected:
        """It checks no rights."""
        if not self._payloads.vault.is_disabled(message.payload.key_id):
            with suppress(KmsDisabled):  # This node may learn of the key only by reading.
                content = await self._payloads.content(message, owner_arn)
                failure = await self._payloads.failure(message, owner_arn)
                if content and message.discarded and _is_event(message.discarded.discard):
                    # An event's one attribute is keepq's own, and no part of what was sent.
                    version = content.attributes.get(_EVENT_QUALIFIER)
                    qualifier = version.string_value if version else None
                    content = structs.replace(content, attributes={})
                    return Inspected(message, content, failure, qualifier=qualifier)
                return Inspected(message, content, failure, None if content else "damaged")
        return Inspected(message, None, None, "locked")

    async def _queue(self, caller: Caller, address: Address, actions: Sequence[str]) -> QueueEntry:
        queue = await self._directory.find_cached(caller, address, actions[0])
        for action in actions[1:]:
            self._directory.check(caller, address, action)
        return queue

    async def _page(
        self,
        caller: Caller,
        place: Place,
        actions: Sequence[str],
        discards: frozenset[Discard],
        after: int,
        limit: int,
        max_bytes: int,
    ) -> tuple[Source, Page]:
        if not isinstance(place, DocumentKey):
            queue = await self._queue(caller, place, actions)
            storage = storage_of(queue)
            page = await self._store.browse(storage, after=after, limit=limit, max_bytes=max_bytes)
            return queue, page
        page = await self._store.browse_discarded(
            place, after=after, limit=limit, max_bytes=max_bytes
        )
        messages = [m for m in page.messages if m.discarded and m.discarded.discard in discards]
        for discard in {each.discarded.discard for each in messages if each.discarded}:
            if not self._discards.permits(caller, place, discard, *actions):
                raise refusal(source_arn(place), actions)
        return place, Page(messages, page.next_after)
