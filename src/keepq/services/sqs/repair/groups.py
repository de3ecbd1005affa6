"""Finds the largest and the blocked groups of a FIFO queue."""

import asyncio
import heapq

from msgspec import Struct

from keepq.base.address import Address, Caller
from keepq.base.pacing import breathe
from keepq.services.sqs.directory import Directory, storage_of
from keepq.services.sqs.repair.criteria import Inspected
from keepq.services.sqs.repair.inspection import Inspection
from keepq.store.catalog import Catalog, retried
from keepq.store.protocol import Store
from keepq.store.records import Group

_STEP_GROUPS = 2_000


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
    def __init__(
        self, store: Store, catalog: Catalog, directory: Directory, inspection: Inspection
    ) -> None:
        self.catalog = catalog
        self._store = store
        self._directory = directory
        self._inspection = inspection

    async def report(self, caller: Caller, address: Address, *, limit: int = 10) -> GroupReport:
        """`limit` is the length of each list. A standard queue has no groups."""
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
            blocked = heapq.nlargest(limit, blocked + held_up, key=_size)
            after = groups[-1].group_id
            await breathe()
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
        backlog = storage_of(await self._directory.find(caller, address, "ReceiveMessage"))
        return await self._store.groups(backlog, after=after, limit=_STEP_GROUPS)

    async def _summary(self, caller: Caller, address: Address, group: Group) -> GroupSummary:
        await asyncio.sleep(0)
        sequence = group.head_sequence
        found, _ = await self._inspection.browse(caller, address, after=sequence - 1, limit=1)
        head = found[0] if found and found[0].stored.receipt.sequence == sequence else None
        return GroupSummary(group.group_id, group.message_count, group.blocked_for_ms, head)


def _size(group: Group) -> int:
    return group.message_count
