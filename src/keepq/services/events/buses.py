"""Creates, changes and deletes buses, and keeps their policies and all tags."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from keepq.auth.conditions import ConditionContext
from keepq.auth.evaluation import tagging_context
from keepq.base.address import Address, Caller
from keepq.base.clock import Clock
from keepq.services.events.checks import check_bus_name, check_dead_letter_arn, check_tags
from keepq.services.events.directory import BusDirectory, Name
from keepq.services.events.documents import DEFAULT_BUS, Bus, split_rule_address
from keepq.services.events.errors import ResourceAlreadyExistsException, ValidationException
from keepq.store.catalog import Catalog, retried

Tags = dict[str, str]


class BusAdmin:
    """`settings` are fields of `Bus`."""

    def __init__(self, catalog: Catalog, directory: BusDirectory, clock: Clock) -> None:
        self.catalog = catalog
        self._directory = directory
        self._clock = clock

    @retried
    async def create(
        self, caller: Caller, name: str, settings: dict[str, Any], tags: Tags
    ) -> Address:
        address = caller.address(name)
        await self.catalog.refresh()
        self._directory.check(caller, Name(address), "CreateEventBus", tagging_context(tags))
        if tags:
            self._directory.check(caller, Name(address), "TagResource", tagging_context(tags))
        check_bus_name(name)
        check_tags(tags)
        if self._directory.exists(address):
            raise ResourceAlreadyExistsException(f"Event bus {name} already exists.")
        await self._save(address, tags=tags, **settings)
        return address

    async def describe(self, caller: Caller, address: Address) -> tuple[Address, Bus]:
        address = await self._directory.find_bus(caller, Name(address), "DescribeEventBus")
        return address, self._directory.value_of(address)

    async def seen_by(self, caller: Caller) -> list[tuple[Address, Bus]]:
        self._directory.authorizer.check_account(caller, "events:ListEventBuses")
        await self.catalog.refresh()
        addresses = self._directory.buses_seen_by(caller)
        return [(address, self._directory.value_of(address)) for address in addresses]

    @retried
    async def update(self, caller: Caller, address: Address, settings: dict[str, Any]) -> Address:
        address = await self._directory.find_bus(caller, Name(address), "UpdateEventBus")
        await self._save(address, **settings)
        return address

    @retried
    async def delete(self, caller: Caller, address: Address) -> None:
        await self.catalog.refresh()
        self._directory.check(caller, Name(address), "DeleteEventBus")
        if address.name == DEFAULT_BUS:
            raise ValidationException("Cannot delete event bus default.")
        if bus := self._directory.get(address):
            if self._directory.own_rules(bus.address):
                raise ValidationException("EventBus can't be deleted since it has rules.")
            await self.catalog.write(bus.removed())

    @retried
    async def edit_policy(
        self,
        caller: Caller,
        address: Address,
        action: str,
        edit: Callable[[str | None, Address], str | None],
    ) -> None:
        address = await self._directory.find_bus(caller, Name(address), action)
        await self._save(address, policy=edit(self._directory.value_of(address).policy, address))

    async def tags(self, caller: Caller, name: Name) -> Tags:
        if name.rule:
            return (await self._directory.find_rule(caller, name, "ListTagsForResource")).value.tags
        address = await self._directory.find_bus(caller, name, "ListTagsForResource")
        return self._directory.value_of(address).tags

    async def tag(self, caller: Caller, name: Name, tags: Tags) -> None:
        await self._retag(
            caller, name, "TagResource", tagging_context(tags), lambda old: old | tags
        )

    async def untag(self, caller: Caller, name: Name, keys: Sequence[str]) -> None:
        def edit(old: Tags) -> Tags:
            return {key: value for key, value in old.items() if key not in keys}

        await self._retag(caller, name, "UntagResource", {"aws:tagkeys": keys}, edit)

    @retried
    async def _retag(
        self,
        caller: Caller,
        name: Name,
        action: str,
        facts: ConditionContext,
        edit: Callable[[Tags], Tags],
    ) -> None:
        if name.rule:
            rule = await self._directory.find_rule(caller, name, action, facts)
            check_tags(tags := edit(rule.value.tags))
            bus, _ = split_rule_address(rule.address)
            await self.catalog.write(rule.replaced(tags=tags), self._directory.saved(bus))
        else:
            bus = await self._directory.find_bus(caller, name, action, facts)
            check_tags(tags := edit(self._directory.value_of(bus).tags))
            await self._save(bus, tags=tags)

    async def _save(self, address: Address, **fields: Any) -> None:
        now_ms = self._clock.now_ms()
        bus = replace(self._directory.value_of(address), modified_at_ms=now_ms, **fields)
        if bus.dead_letter_arn is not None:
            check_dead_letter_arn(bus.dead_letter_arn)
        await self.catalog.write(self._directory.saved(address, bus))
