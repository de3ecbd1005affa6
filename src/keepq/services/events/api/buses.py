"""The actions on buses, their policies, and tags."""

from functools import partial
from typing import Any

import msgspec

from keepq.base.address import Address
from keepq.http.service import Call
from keepq.services.events import permissions, shapes
from keepq.services.events.api.paging import page
from keepq.services.events.buses import BusAdmin
from keepq.services.events.directory import bus_address, name_in_arn
from keepq.services.events.documents import Bus, bus_arn
from keepq.services.events.errors import ValidationException


class BusHandlers:
    def __init__(self, admin: BusAdmin) -> None:
        self._admin = admin

    async def create(self, call: Call, request: shapes.CreateEventBus) -> shapes.CreatedBus:
        if request.event_source_name is not None:
            raise ValidationException("keepq does not support partner event sources.")
        tags = tags_of(request.tags)
        address = await self._admin.create(call.caller, request.name, _settings(request), tags)
        return shapes.CreatedBus(bus_arn(address), **_echo(request))

    async def describe(self, call: Call, request: shapes.DescribeEventBus) -> shapes.EventBus:
        address = bus_address(call.caller, request.name)
        return _described(*await self._admin.describe(call.caller, address))

    async def update(self, call: Call, request: shapes.UpdateEventBus) -> shapes.EventBus:
        address = bus_address(call.caller, request.name)
        address = await self._admin.update(call.caller, address, _settings(request))
        return shapes.EventBus(address.name, bus_arn(address), **_echo(request))

    async def delete(self, call: Call, request: shapes.DeleteEventBus) -> None:
        await self._admin.delete(call.caller, call.caller.address(request.name))

    async def list_buses(self, call: Call, request: shapes.ListEventBuses) -> shapes.BusList:
        buses = await self._admin.seen_by(call.caller)
        shown, token = page(buses, lambda bus: bus[0].name, request, request.name_prefix)
        return shapes.BusList([_described(*bus) for bus in shown], token)

    async def put_permission(self, call: Call, request: shapes.PutPermission) -> None:
        address = bus_address(call.caller, request.event_bus_name)
        edit = partial(_granting, request)
        await self._admin.edit_policy(call.caller, address, "PutPermission", edit)

    async def remove_permission(self, call: Call, request: shapes.RemovePermission) -> None:
        address = bus_address(call.caller, request.event_bus_name)
        edit = partial(_revoking, request)
        await self._admin.edit_policy(call.caller, address, "RemovePermission", edit)

    async def tag(self, call: Call, request: shapes.TagResource) -> None:
        await self._admin.tag(call.caller, name_in_arn(request.resource_arn), tags_of(request.tags))

    async def untag(self, call: Call, request: shapes.UntagResource) -> None:
        await self._admin.untag(call.caller, name_in_arn(request.resource_arn), request.tag_keys)

    async def list_tags(self, call: Call, request: shapes.ListTagsForResource) -> shapes.TagList:
        tags = await self._admin.tags(call.caller, name_in_arn(request.resource_arn))
        return shapes.TagList([shapes.Tag(key, value) for key, value in tags.items()])


def tags_of(tags: list[shapes.Tag]) -> dict[str, str]:
    return {tag.key: tag.value for tag in tags}


def _settings(request: shapes.BusSettings) -> dict[str, Any]:
    return {
        "description": request.description or None,
        "kms_key_id": request.kms_key_identifier or None,
        "dead_letter_arn": request.dead_letter_config and request.dead_letter_config.arn,
        "log_config": msgspec.to_builtins(request.log_config),
    }


def _echo(request: shapes.BusSettings) -> dict[str, Any]:
    return {name: getattr(request, name) for name in shapes.BusSettings.__struct_fields__}


def _described(address: Address, bus: Bus) -> shapes.EventBus:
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


def _granting(request: shapes.PutPermission, policy: str | None, bus: Address) -> str:
    condition = request.condition
    if request.policy is not None:
        if not (request.statement_id or request.principal or request.action or condition):
            return permissions.checked_policy(request.policy)
    elif request.statement_id and request.principal and request.action:
        return permissions.with_statement(
            policy,
            bus,
            statement_id=request.statement_id,
            principal=request.principal,
            action=request.action,
            condition={condition.type: {condition.key: condition.value}} if condition else None,
        )
    raise ValidationException("Give either Policy, or StatementId, Action and Principal.")


def _revoking(request: shapes.RemovePermission, policy: str | None, _: Address) -> str | None:
    if request.remove_all_permissions:
        return None
    if request.statement_id is None:
        raise ValidationException("Give either StatementId or RemoveAllPermissions.")
    return permissions.without_statement(policy, request.statement_id)
