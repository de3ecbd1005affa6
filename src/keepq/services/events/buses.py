"""The actions on buses and their policies, and on the tags of buses and rules."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec

from keepq.auth.policies import parse_function_policy
from keepq.base.address import Address
from keepq.base.text import compact_json, parse_object
from keepq.http.service import Call
from keepq.resources.statements import PolicyEditor, StatementJson, allow_accounts
from keepq.services.events import shapes
from keepq.services.events.checks import TAG_RULES, check_bus_name, check_dead_letter_arn
from keepq.services.events.directory import BusEntry, Buses, Rules, bus_address, parse_events_arn
from keepq.services.events.documents import DEFAULT_BUS, bus_arn, rule_address
from keepq.services.events.errors import (
    InvalidToken,
    PolicyLengthExceededException,
    ResourceAlreadyExistsException,
    ResourceNotFoundException,
    ValidationException,
)
from keepq.store.catalog import retried
from keepq.wire.paging import page

T = TypeVar("T")

_POLICY_BYTES_MAX = 10_240


class BusActions:
    def __init__(self, buses: Buses, rules: Rules) -> None:
        self.catalog = buses.catalog
        self._buses = buses
        self._rules = rules

    @retried
    async def create(self, call: Call, request: shapes.CreateEventBus) -> shapes.CreatedBus:
        if request.event_source_name is not None:
            raise ValidationException("keepq does not support partner event sources.")
        address, tags = call.caller.address(request.name), tags_of(request.tags)
        await self.catalog.refresh()
        self._buses.check_create(call.caller, address, "CreateEventBus", tags)
        check_bus_name(request.name)
        TAG_RULES.check(tags)
        if self._buses.get(address):
            raise ResourceAlreadyExistsException(f"Event bus {request.name} already exists.")
        await self._buses.save(self._buses.new(address), tags=tags, **bus_settings(request))
        return shapes.CreatedBus(bus_arn(address), **_echo(request))

    async def describe(self, call: Call, request: shapes.DescribeEventBus) -> shapes.EventBus:
        address = bus_address(call.caller, request.name)
        return _described(await self._buses.find(call.caller, address, "DescribeEventBus"))

    @retried
    async def update(self, call: Call, request: shapes.UpdateEventBus) -> shapes.EventBus:
        address = bus_address(call.caller, request.name)
        bus = await self._buses.find(call.caller, address, "UpdateEventBus")
        await self._buses.save(bus, **bus_settings(request))
        return shapes.EventBus(address.name, bus_arn(bus.address), **_echo(request))

    @retried
    async def delete(self, call: Call, request: shapes.DeleteEventBus) -> None:
        address = call.caller.address(request.name)
        await self.catalog.refresh()
        self._buses.check(call.caller, address, "DeleteEventBus")
        if address.name == DEFAULT_BUS:
            raise ValidationException("Cannot delete event bus default.")
        if bus := self._buses.get(address):
            if self._rules.own(bus.address):
                raise ValidationException("EventBus can't be deleted since it has rules.")
            await self.catalog.write(bus.removed())

    async def list_buses(self, call: Call, request: shapes.ListEventBuses) -> shapes.BusList:
        buses = await self._buses.find_all(call.caller, "ListEventBuses")
        shown, token = page_of(buses, lambda bus: bus.address.name, request, request.name_prefix)
        return shapes.BusList([_described(bus) for bus in shown], token)

    @retried
    async def put_permission(self, call: Call, request: shapes.PutPermission) -> None:
        bus = await self._find_for_policy(call, request.event_bus_name, "PutPermission")
        parts = request.statement_id, request.principal, request.action
        if request.policy is not None and not any((*parts, request.condition)):
            text = request.policy
        elif request.policy is None and all(parts):
            policy = PolicyEditor(bus.value.policy, Version="2012-10-17")
            policy.put(permission_statement(request, bus.address))
            text = policy.text()
        else:
            raise ValidationException("Give either Policy, or StatementId, Action and Principal.")
        await self._buses.save(bus, policy=checked_policy(text))

    @retried
    async def remove_permission(self, call: Call, request: shapes.RemovePermission) -> None:
        bus = await self._find_for_policy(call, request.event_bus_name, "RemovePermission")
        text = None
        if not request.remove_all_permissions:
            if request.statement_id is None:
                raise ValidationException("Give either StatementId or RemoveAllPermissions.")
            if bus.value.policy is None:
                raise ResourceNotFoundException("EventBus does not have a policy.")
            policy = PolicyEditor(bus.value.policy)
            if not policy.remove(request.statement_id):
                raise ResourceNotFoundException("Statement with the provided id does not exist.")
            text = policy.text() if policy.statements else None
        await self._buses.save(bus, policy=text)

    async def tag(self, call: Call, request: shapes.TagResource) -> None:
        resources, address = self._named_by(request)
        await resources.tag(call.caller, address, tags_of(request.tags))

    async def untag(self, call: Call, request: shapes.UntagResource) -> None:
        resources, address = self._named_by(request)
        await resources.untag(call.caller, address, request.tag_keys)

    async def list_tags(self, call: Call, request: shapes.ListTagsForResource) -> shapes.TagList:
        resources, address = self._named_by(request)
        tags = await resources.tags(call.caller, address)
        return shapes.TagList([shapes.Tag(key, value) for key, value in tags.items()])

    async def _find_for_policy(self, call: Call, name: str | None, action: str) -> BusEntry:
        address = bus_address(call.caller, name)
        editor = self._buses.policy_editor(call.caller, address)
        return await self._buses.find(editor, address, action)

    def _named_by(self, request: shapes.OnResource) -> tuple[Buses | Rules, Address]:
        bus, rule_name = parse_events_arn(request.resource_arn)
        return (self._rules, rule_address(bus, rule_name)) if rule_name else (self._buses, bus)


def page_of(
    items: Iterable[T], name: Callable[[T], str], request: shapes.Paged, prefix: str | None = None
) -> tuple[list[T], str | None]:
    wanted = (item for item in items if name(item).startswith(prefix or ""))
    bad_token = InvalidToken("The NextToken provided is invalid.")
    return page(wanted, name, request.next_token, request.limit or shapes.PAGE_MAX, bad_token)


def tags_of(tags: list[shapes.Tag]) -> dict[str, str]:
    return {tag.key: tag.value for tag in tags}


def bus_settings(request: shapes.BusSettings) -> dict[str, Any]:
    dead_letter_arn = request.dead_letter_config.arn if request.dead_letter_config else None
    if dead_letter_arn is not None:
        check_dead_letter_arn(dead_letter_arn)
    return {
        "description": request.description or None,
        "kms_key_id": request.kms_key_identifier or None,
        "dead_letter_arn": dead_letter_arn,
        "log_config": msgspec.to_builtins(request.log_config),
    }


def _echo(request: shapes.BusSettings) -> dict[str, Any]:
    return {name: getattr(request, name) for name in shapes.BusSettings.__struct_fields__}


def _described(entry: BusEntry) -> shapes.EventBus:
    address, bus = entry.address, entry.value
    dead_letter_arn = bus.dead_letter_arn
    return shapes.EventBus(
        name=address.name,
        arn=bus_arn(address),
        policy=bus.policy,
        creation_time=bus.created_at_ms / 1000,
        last_modified_time=bus.modified_at_ms / 1000,
        description=bus.description,
        kms_key_identifier=bus.kms_key_id,
        dead_letter_config=shapes.DeadLetterConfig(dead_letter_arn) if dead_letter_arn else None,
        log_config=msgspec.convert(bus.log_config, shapes.LogConfig) if bus.log_config else None,
    )


def permission_statement(request: shapes.PutPermission, bus: Address) -> StatementJson:
    if request.action != "events:PutEvents":
        raise ValidationException("Provided value in parameter 'action' is not supported.")
    sid, principal = str(request.statement_id), str(request.principal)
    statement = allow_accounts(sid, [principal], [request.action], bus_arn(bus))
    if principal == "*":
        statement["Principal"] = "*"
    if condition := request.condition:
        statement["Condition"] = {condition.type: {condition.key: condition.value}}
    return statement


def checked_policy(text: str) -> str:
    parse_function_policy(text)
    compact = compact_json(parse_object(text))
    if len(compact) > _POLICY_BYTES_MAX:
        raise PolicyLengthExceededException(
            f"Policy size would be larger than the maximum allowed, {_POLICY_BYTES_MAX} bytes."
        )
    return compact
