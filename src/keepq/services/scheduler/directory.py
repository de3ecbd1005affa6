"""Finds groups and schedules, and gives the writes that change them, wherever they are kept."""

import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import asdict, replace

from keepq.auth.conditions import tag_context
from keepq.base.address import Address, Caller
from keepq.encryption.master_key import Unreadable
from keepq.resources.core import Core
from keepq.resources.kinds import Kind, Resources
from keepq.services.scheduler.checks import TAG_RULES
from keepq.services.scheduler.documents import (
    BY_TARGET,
    DeclaredSchedule,
    Group,
    Schedule,
    ScheduleDeclaration,
    group_arn,
    group_of,
    item_place,
    name_of,
    partition_of,
    schedule_address,
    schedule_arn,
    target_place,
)
from keepq.services.scheduler.errors import no_such_group, no_such_schedule
from keepq.services.scheduler.shapes import DEFAULT_GROUP
from keepq.store.catalog import Entry
from keepq.store.items import ABSENT, Change, CheckDocument, KeyRange, RemoveItem
from keepq.store.records import DocumentKey

GROUP = Kind(
    name="schedule-group",
    document=Group,
    action_prefix="scheduler",
    arn=group_arn,
    not_found=lambda address: no_such_group(address.name),
    tags=TAG_RULES,
)
SCHEDULE = Kind(
    name="schedule",
    document=DeclaredSchedule,
    action_prefix="scheduler",
    arn=schedule_arn,
    not_found=lambda address: no_such_schedule(name_of(address)),
)
_decode = msgspec.json.Decoder(Schedule).decode

logger = logging.getLogger(__name__)


class Stored(NamedTuple):
    address: Address
    schedule: Schedule
    version: int
    document: Entry[DeclaredSchedule] | None = None
    """None for an item."""

    @property
    def key(self) -> DocumentKey:
        return DocumentKey(SCHEDULE.name, self.address)

    @property
    def is_granted(self) -> bool:
        declaration = self.document.value.declaration if self.document else None
        return declaration == ScheduleDeclaration.of(self.schedule)


class Groups(Resources[Group]):
    def __init__(self, core: Core) -> None:
        super().__init__(core, GROUP)

    def get(self, address: Address) -> Entry[Group] | None:
        entry = self.collection.get(address)
        if entry is None and address.name == DEFAULT_GROUP:
            return Entry(DocumentKey(GROUP.name, address), 0, ABSENT, None, Group(created_at_ms=0))
        return entry

    def seen_from(self, account: str, region: str) -> Iterator[Entry[Group]]:
        named = {each.address for each in self if each.address[:2] == (account, region)}
        return filter(None, map(self.get, named | {Address(account, region, DEFAULT_GROUP)}))

    async def save(self, entry: Entry[Group], **fields: Any) -> None:
        await self.catalog.write(self.collection.put(entry.address, replace(entry.value, **fields)))

    def unchanged(self, group: Entry[Group]) -> Change:
        """A first document also makes every node load this service, and so fire the schedule."""
        if group.version == ABSENT:
            return self.collection.put(group.address, group.value)
        return CheckDocument(group.key, group.version)


class Schedules:
    def __init__(self, core: Core, groups: Groups) -> None:
        self.declared = Resources(core, SCHEDULE)
        self._core = core
        self._groups = groups

    def refusal(self, caller: Caller, address: Address, action: str) -> str | None:
        """To policies, a schedule has the tags of its group."""
        group = self._groups.get(group_of(address))
        context = tag_context("aws:resourcetag/", group.value.tags if group else {})
        return self.declared.refusal(caller, address, action, context)

    async def get(self, address: Address) -> Stored | None:
        """The region's own, or else the config file's. Raises `Unreadable`."""
        if item := await self._core.items.get(*item_place(address)):
            return Stored(address, _decode(item.data), item.version)
        document = self.declared.get(address)
        return self.opened(document) if document else None

    async def get_many(self, addresses: Iterable[Address]) -> AsyncIterator[Stored]:
        """At exactly these addresses, and without those that are damaged."""
        names: defaultdict[Address, list[bytes]] = defaultdict(list)
        for address in addresses:
            if document := self.declared.collection.get(address):
                try:
                    yield self.opened(document)
                except Unreadable:
                    _report_damage(address)
            else:
                names[group_of(address)].append(name_of(address).encode())
        for group, keys in names.items():
            partition = partition_of(group)
            for stored in await self._core.store.get_items(partition, keys):
                address = schedule_address(group, stored.key.decode())
                try:
                    item = await self._core.items.decrypt(partition, stored)
                except Unreadable:
                    _report_damage(address)
                else:
                    yield Stored(address, _decode(item.data), item.version)

    async def scan(
        self, group: Address, prefix: str = "", after: str = ""
    ) -> AsyncIterator[Stored]:
        """A group's schedules in the order of their names. It holds only a page of them."""
        documents = {
            name_of(each.address): each
            for each in self.declared.seen_from(group.account, group.region)
            if group_of(each.address).name == group.name
            and name_of(each.address).startswith(prefix)
        }
        waiting = sorted((name for name in documents if name > after), reverse=True)
        keys = KeyRange.of_prefix(partition_of(group), prefix.encode())
        keys = replace(keys, end=min(keys.end or BY_TARGET, BY_TARGET))
        if after and after >= prefix:
            keys = keys.past(after.encode())
        async for item in self._core.items.scan(keys):
            name = item.key.decode()
            while waiting and waiting[-1] <= name:
                if (earlier := waiting.pop()) != name:
                    yield self.opened(documents[earlier])
            yield Stored(schedule_address(group, name), _decode(item.data), item.version)
        for name in reversed(waiting):
            yield self.opened(documents[name])

    async def some_of_each_target(self, group: Address, count: int) -> AsyncIterator[list[Address]]:
        """The first few items for each ARN. The cost grows with the targets, not the schedules."""
        keys = KeyRange.of_prefix(partition_of(group), BY_TARGET)
        while page := [
            item.key.split(b" ")
            async for item in self._core.items.scan(keys, limit=count, values=False)
        ]:
            first = page[0][0]
            yield [schedule_address(group, name.decode()) for arn, name in page if arn == first]
            keys = keys.past(first + b" \xff")

    def opened(self, document: Entry[DeclaredSchedule]) -> Stored:
        schedule = document.value.decrypted(document.address, self._core.master_key)
        return Stored(document.address, schedule, document.version, document)

    def put(self, stored: Stored, schedule: Schedule) -> list[Change]:
        """Like `removal`, it conflicts if `stored` is out of date, and leaves the timetable be."""
        address, present, version, document = stored
        if document is not None:
            value = document.value.holding(address, schedule, self._core.master_key)
            return [document.replaced(**asdict(value))]
        items, indexed = self._core.items, set() if version == ABSENT else present.arns
        data = msgspec.json.encode(schedule)
        return [
            items.put(*item_place(address), data, expected_version=version),
            *(RemoveItem(*target_place(address, arn)) for arn in indexed - schedule.arns),
            *(items.put(*target_place(address, arn)) for arn in schedule.arns - indexed),
        ]

    def removal(self, stored: Stored) -> list[Change]:
        if stored.document is not None:
            return [stored.document.removed()]
        return [
            RemoveItem(*item_place(stored.address), stored.version),
            *(RemoveItem(*target_place(stored.address, arn)) for arn in stored.schedule.arns),
        ]


def _report_damage(address: Address) -> None:
    logger.error(
        "The schedule %s is damaged in storage, and will not fire. Delete it and make it again.",
        schedule_arn(address),
    )
