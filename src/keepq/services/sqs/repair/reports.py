"""Groups a queue's messages by why they failed."""

import asyncio
import heapq
from collections import Counter

from msgspec import Struct, field

from keepq.base.address import Address, Caller
from keepq.base.messages import Failure
from keepq.base.tasks import yield_to_requests
from keepq.resources.core import Core
from keepq.services.sqs.directory import Directory, storage_of
from keepq.services.sqs.repair.criteria import LOCKED, NO_FAILURE, Inspected, Sequences, place_of
from keepq.services.sqs.repair.inspection import READING, Inspection, Place, arn_of_source
from keepq.store.catalog import retried
from keepq.store.records import Group

GROUPS_MAX = 500
TEXTS_MAX = 20
_TEXT_CHARACTERS_MAX = 200
_SOURCES_MAX = 20
_STEP_GROUPS = 2_000


class FailureGroup(Struct, kw_only=True):
    key: str
    """For `Criteria.failure_key`."""
    sample: Failure | None
    """That of its oldest message. None if the key is `NO_FAILURE` or `LOCKED`."""
    sample_message_id: str
    sample_sequence: int
    place: str | None
    first_at_ms: int
    """When a message failed or, where that is not recorded, was sent."""
    last_at_ms: int
    count: int = 0
    sequences: Sequences = field(default_factory=Sequences)
    source_arns: Counter[str] = field(default_factory=Counter)
    """How many were dead-lettered from each queue, for the first few queues."""
    texts: Counter[str] = field(default_factory=Counter)
    """How many failed with each message, for the first `TEXTS_MAX` that differ."""

    @property
    def texts_differ(self) -> bool:
        return len(self.texts) > 1


class FailureReport(Struct, kw_only=True):
    groups: list[FailureGroup]
    """Largest first. Kinds of failure that come after `GROUPS_MAX` others are only scanned."""
    scanned: int
    total: int
    complete: bool


class Failures:
    def __init__(self, inspection: Inspection) -> None:
        self._inspection = inspection

    async def grouped(
        self, caller: Caller, place: Place, *, scanned_max: int = 200_000
    ) -> FailureReport:
        """Of the oldest messages, up to about `scanned_max`."""
        extent = await self._inspection.extent(caller, place, "ReceiveMessage")
        groups: dict[str, FailureGroup] = {}
        scanned = 0
        after: int | None = 0
        while after is not None and scanned < scanned_max:
            source, page = await self._inspection.step(caller, place, READING, after, extent)
            arn = arn_of_source(source)
            for stored in page.messages:
                _add(groups, await self._inspection.inspected(stored, arn))
            scanned += len(page.messages)
            after = page.next_after
            await yield_to_requests()
        return FailureReport(
            groups=sorted(groups.values(), key=lambda group: -group.count),
            scanned=scanned,
            total=scanned if after is None else max(scanned, extent.total),
            complete=after is None,
        )


def _add(groups: dict[str, FailureGroup], message: Inspected) -> None:
    stored, failure, key = message.stored, message.failure, message.failure_key
    at_ms = (failure.failed_at_ms if failure else 0) or stored.sent_at_ms
    if key not in groups:
        if len(groups) >= GROUPS_MAX and key not in (NO_FAILURE, LOCKED):
            return
        groups[key] = FailureGroup(
            key=key,
            sample=failure,
            sample_message_id=stored.receipt.message_id,
            sample_sequence=stored.receipt.sequence,
            place=place_of(failure.stack_trace) if failure else None,
            first_at_ms=at_ms,
            last_at_ms=at_ms,
        )
    group = groups[key]
    group.count += 1
    group.sequences.add(stored.receipt.sequence)
    group.first_at_ms = min(group.first_at_ms, at_ms)
    group.last_at_ms = max(group.last_at_ms, at_ms)
    source_arn, sources = stored.dead_letter_source_arn, group.source_arns
    if source_arn and (source_arn in sources or len(sources) < _SOURCES_MAX):
        sources[source_arn] += 1
    if failure:
        text = failure.message[:_TEXT_CHARACTERS_MAX]
        if text in group.texts or len(group.texts) < TEXTS_MAX:
            group.texts[text] += 1


class GroupSummary(Struct, frozen=True):
    group_id: str
    message_count: int
    blocked_for_ms: int
    """How much longer its head is in flight or delayed."""
    head: Inspected | None
    """Its oldest message. None if that has just gone."""


class GroupReport(Struct, frozen=True, kw_only=True):
    group_count: int
    blocked_count: int
    message_count: int
    largest: list[GroupSummary]
    blocked: list[GroupSummary]
    """Those that hold up the most messages."""


class Groups:
    def __init__(self, core: Core, directory: Directory, inspection: Inspection) -> None:
        self.catalog = core.catalog
        self._store = core.store
        self._directory = directory
        self._inspection = inspection

    async def report(
        self, caller: Caller, address: Address, *, limit: int = 10, page: int = 1
    ) -> GroupReport:
        """`limit` is the length of each list. `page` is of the blocked ones, up to their last."""
        largest: list[Group] = []
        blocked: list[Group] = []
        group_count = blocked_count = message_count = 0
        after = ""
        while groups := await self._step(caller, address, after):
            held_up = [group for group in groups if group.blocked_for_ms > 0]
            group_count += len(groups)
            blocked_count += len(held_up)
            message_count += sum(group.message_count for group in groups)
            largest = heapq.nlargest(limit, largest + groups, key=_size)
            blocked = heapq.nlargest(limit * page, blocked + held_up, key=_size)
            after = groups[-1].group_id
            await yield_to_requests()
        blocked = blocked[max(0, len(blocked) - 1) // limit * limit :]
        summaries = {
            group: await self._summary(caller, address, group) for group in {*largest, *blocked}
        }
        return GroupReport(
            group_count=group_count,
            blocked_count=blocked_count,
            message_count=message_count,
            largest=[summaries[group] for group in largest],
            blocked=[summaries[group] for group in blocked],
        )

    @retried
    async def _step(self, caller: Caller, address: Address, after: str) -> list[Group]:
        storage = storage_of(await self._directory.find_cached(caller, address, "ReceiveMessage"))
        return await self._store.groups(storage, after=after, limit=_STEP_GROUPS)

    async def _summary(self, caller: Caller, address: Address, group: Group) -> GroupSummary:
        await asyncio.sleep(0)
        sequence = group.head_sequence
        found, _ = await self._inspection.browse(caller, address, after=sequence - 1, limit=1)
        head = found[0] if found and found[0].stored.receipt.sequence == sequence else None
        return GroupSummary(group.group_id, group.message_count, group.blocked_for_ms, head)


def _size(group: Group) -> int:
    return group.message_count
