"""The actions that read stacks, and their events, resources and exports."""

import re
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from keepq.base.address import Caller
from keepq.http.service import Call
from keepq.services.cloudformation import events
from keepq.services.cloudformation.api import shapes
from keepq.services.cloudformation.api.operations import Operations
from keepq.services.cloudformation.documents import Parameter, Stack
from keepq.services.cloudformation.errors import ValidationError, shown
from keepq.wire.paging import page

T = TypeVar("T")

_PAGE_SIZE = 100
_BAD_TOKEN = "The NextToken is not valid."
_TIME_TOKEN = re.compile(r"[0-9]{1,18}")


def paged(
    items: Iterable[T], key: Callable[[T], str], request: shapes.Paged
) -> tuple[list[T], str | None]:
    return page(items, key, request.next_token, _PAGE_SIZE, ValidationError(_BAD_TOKEN))


def parameters_of(parameters: Mapping[str, Parameter]) -> list[shapes.Parameter]:
    return [
        shapes.Parameter(name, "****")
        if each.no_echo
        else shapes.Parameter(name, each.value, resolved_value=each.resolved_value)
        for name, each in parameters.items()
    ]


def tags_of(tags: Mapping[str, str]) -> list[shapes.Tag]:
    return [shapes.Tag(key, value) for key, value in tags.items()]


class Descriptions:
    def __init__(self, operations: Operations) -> None:
        self._operations, self._stacks = operations, operations.stacks

    async def describe(
        self, call: Call, request: shapes.DescribeStacks
    ) -> shapes.StackDescriptions:
        caller, token = call.caller, None
        if request.stack_name:
            found = [await self._operations.find(caller, request.stack_name, "DescribeStacks")]
        else:
            allowed = await self._permitted(caller, "DescribeStacks")
            found, token = paged(allowed, lambda stack: stack.id, request)
        described = [self._description(caller, stack) for stack in found]
        return shapes.StackDescriptions(described, next_token=token)

    async def list_all(self, call: Call, request: shapes.ListStacks) -> shapes.StackSummaries:
        caller, statuses = call.caller, request.stack_status_filter
        found = [each.value for each in await self._stacks.find_all(caller, "ListStacks")]
        if not statuses or "DELETE_COMPLETE" in statuses:
            found += await self._operations.deleted(caller)
        wanted = (stack for stack in found if not statuses or stack.status in statuses)
        found, token = paged(wanted, lambda stack: stack.id, request)
        summaries = [
            shapes.StackSummary(**self._state(caller, each), template_description=each.description)
            for each in found
        ]
        return shapes.StackSummaries(summaries, next_token=token)

    async def events(self, call: Call, request: shapes.DescribeStackEvents) -> shapes.StackEvents:
        stack = await self._operations.find(call.caller, request.stack_name, "DescribeStackEvents")
        if request.next_token and not _TIME_TOKEN.fullmatch(request.next_token):
            raise ValidationError(_BAD_TOKEN)
        before_ms = int(request.next_token) if request.next_token else None
        found, has_more = await events.read(self._stacks.core.items, stack, before_ms)
        is_admin = self._stacks.shows_secrets_to(call.caller)
        described = [
            shapes.StackEvent(
                stack_id=stack.id,
                stack_name=stack.name,
                event_id=str(uuid.uuid5(uuid.UUID(stack.uuid), str(event.at_ms))),
                timestamp=event.at_ms / 1000,
                logical_resource_id=event.logical_id,
                physical_resource_id=event.physical_id,
                resource_type=event.type,
                resource_status=event.status,
                # The reason for a failure may quote the template.
                resource_status_reason=event.reason if is_admin else None,
                client_request_token=event.request_token,
            )
            for event in found
        ]
        return shapes.StackEvents(described, next_token=str(found[-1].at_ms) if has_more else None)

    async def list_resources(
        self, call: Call, request: shapes.ListStackResources
    ) -> shapes.ResourceSummaries:
        stack = await self._operations.find(call.caller, request.stack_name, "ListStackResources")
        names, token = paged(stack.resources_in(), str, request)
        summaries = [
            shapes.ResourceSummary(**_resource(stack, name, "last_updated_timestamp"))
            for name in names
        ]
        return shapes.ResourceSummaries(summaries, next_token=token)

    async def resource(
        self, call: Call, request: shapes.DescribeStackResource
    ) -> shapes.OneResource:
        name, action = request.logical_resource_id, "DescribeStackResource"
        stack = await self._operations.find(call.caller, request.stack_name, action)
        if name not in stack.resources:
            raise ValidationError(f"Resource {shown(name)} does not exist for stack {stack.name}")
        members = _resource(stack, name, "last_updated_timestamp")
        detail = shapes.ResourceDetail(**members, stack_id=stack.id, stack_name=stack.name)
        return shapes.OneResource(detail)

    async def resources(
        self, call: Call, request: shapes.DescribeStackResources
    ) -> shapes.StackResources:
        action, physical_id = "DescribeStackResources", request.physical_resource_id
        if request.stack_name:
            stack = await self._operations.find(call.caller, request.stack_name, action)
        elif physical_id:
            stack = await self._owner_of(call.caller, physical_id, action)
        else:
            raise ValidationError("Either StackName or PhysicalResourceId must be specified.")
        described = [
            shapes.StackResource(
                **_resource(stack, name, "timestamp"), stack_id=stack.id, stack_name=stack.name
            )
            for name in sorted(stack.resources_in())
            if request.logical_resource_id in (None, name)
        ]
        return shapes.StackResources(described)

    async def exports(self, call: Call, request: shapes.ListExports) -> shapes.Exports:
        exports = [
            shapes.Export(stack.id, output.export_name, output.value)
            for entry in await self._stacks.find_all(call.caller, "ListExports")
            if entry.value.exports
            for stack in (entry.value, *self._stacks.nested_in(entry.value))
            for output in self._stacks.outputs(call.caller, stack).values()
            if output.export_name
        ]
        exports, token = paged(exports, lambda each: each.name, request)
        return shapes.Exports(exports, next_token=token)

    async def imports(self, call: Call, request: shapes.ListImports) -> shapes.Imports:
        found = await self._stacks.find_all(call.caller, "ListImports")
        names = [each.address.name for each in found if request.export_name in each.value.imports]
        if not names:
            export = shown(request.export_name)
            raise ValidationError(f"Export '{export}' is not imported by any stack.")
        names, token = paged(names, str, request)
        return shapes.Imports(names, next_token=token)

    async def _owner_of(self, caller: Caller, physical_id: str, action: str) -> Stack:
        for root in await self._permitted(caller, action):
            for stack in (root, *self._stacks.nested_in(root)):
                if any(each.physical_id == physical_id for each in stack.resources_in().values()):
                    return stack
        raise ValidationError(f"Stack for {shown(physical_id)} does not exist")

    async def _permitted(self, caller: Caller, action: str) -> list[Stack]:
        found = await self._stacks.find_all(caller, action)
        return [each.value for each in found if self._stacks.permits(caller, each.address, action)]

    def _state(self, caller: Caller, stack: Stack) -> dict[str, Any]:
        is_admin, is_deleted = self._stacks.shows_secrets_to(caller), "DELETE" in stack.status
        return {
            "stack_id": stack.id,
            "stack_name": stack.name,
            "stack_status": stack.status,
            "stack_status_reason": stack.status_reason if is_admin else None,
            "creation_time": stack.created_at_ms / 1000,
            "last_updated_time": stack.updated_at_ms and stack.updated_at_ms / 1000,
            "deletion_time": stack.last_event_at_ms / 1000 if is_deleted else None,
        }

    def _description(self, caller: Caller, stack: Stack) -> shapes.StackDescription:
        is_admin = self._stacks.shows_secrets_to(caller)
        parameters = self._stacks.contents(stack).parameters if is_admin else {}
        outputs = [
            shapes.Output(name, each.value, each.description, each.export_name)
            for name, each in self._stacks.outputs(caller, stack).items()
        ]
        return shapes.StackDescription(
            **self._state(caller, stack),
            description=stack.description,
            change_set_id=stack.change_set_id,
            parameters=parameters_of(parameters) or None,
            outputs=outputs or None,
            tags=tags_of(stack.tags),
            capabilities=[*stack.capabilities],
            notification_arns=[*stack.notification_arns],
            role_arn=stack.role_arn,
            disable_rollback=stack.disable_rollback,
            enable_termination_protection=stack.termination_protection,
        )


def _resource(stack: Stack, logical_id: str, time_member: str) -> dict[str, Any]:
    resource = stack.resources[logical_id]
    is_updated = resource.updated_at_ms > resource.created_at_ms > 0
    reason = resource.placeholder and f"It is a placeholder: {resource.placeholder}."
    return {
        "logical_resource_id": logical_id,
        "physical_resource_id": resource.physical_id,
        "resource_type": resource.type,
        "resource_status": "UPDATE_COMPLETE" if is_updated else "CREATE_COMPLETE",
        "resource_status_reason": reason,
        time_member: resource.updated_at_ms / 1000,
    }
