"""Change sets: a deploy's inputs and its preview, kept until it is executed."""

import re
import uuid
import zlib
from typing import Any

import msgspec
from msgspec import Struct, structs

from keepq.base.address import Caller, parse_arn
from keepq.base.errors import AwsError
from keepq.http.service import Call
from keepq.services.cloudformation import events
from keepq.services.cloudformation.api import shapes
from keepq.services.cloudformation.api.descriptions import paged, parameters_of, tags_of
from keepq.services.cloudformation.api.operations import (
    IN_REVIEW,
    AlreadyExistsException,
    Inputs,
    Operations,
    change_sets_of,
    check_updatable,
    missing,
)
from keepq.services.cloudformation.deployment import ResourceChange
from keepq.services.cloudformation.documents import Stack
from keepq.services.cloudformation.errors import ValidationError, shown
from keepq.store.catalog import retried
from keepq.store.items import ABSENT, Change, KeyRange, RemoveItem, RemoveRange

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9-]{0,127}")
_KEEP_MS = 30 * 24 * 3_600_000
_NO_CHANGES = (
    "The submitted information didn't contain changes. Submit different information to create a"
    " change set."
)
_SHARED_CHARACTERS = 18
"""A change set's UUID begins as its stack's does, so that its ARN alone leads to it."""


class ChangeSetNotFound(AwsError):
    status = 404


class InvalidChangeSetStatus(AwsError):
    pass


class ChangeSet(Struct, frozen=True, kw_only=True):
    """Its field names are a storage format."""

    id: str
    name: str
    description: str | None
    created_at_ms: int
    client_token: str | None
    inputs: Inputs
    stack_deploys: int
    """It is obsolete once the stack has had more."""
    processed_template: str | None = None
    changes: list[shapes.Change] = []
    failure: str | None = None
    outcome: str | None = None
    """Its status, once it has been executed."""

    def execution_status(self, stack: Stack) -> str:
        if self.outcome or self.failure:
            return self.outcome or "UNAVAILABLE"
        is_current = stack.deploys == self.stack_deploys and stack.status != "ROLLBACK_COMPLETE"
        return "AVAILABLE" if is_current else "OBSOLETE"


class ChangeSetActions:
    def __init__(self, operations: Operations) -> None:
        self.catalog = operations.core.catalog
        self._operations, self._stacks, self._core = operations, operations.stacks, operations.core

    @retried
    async def create(self, call: Call, request: shapes.CreateChangeSet) -> shapes.ChangeSetId:
        operations, caller, name = self._operations, call.caller, request.change_set_name
        operations.check_may_deploy(call, "CreateChangeSet")
        if not _NAME.fullmatch(name):
            raise ValidationError(
                "A change set's name has up to 128 letters, digits and hyphens, and starts with a"
                " letter."
            )
        transaction = await self._stacks.begin(is_preview=True)
        present = operations.live(caller, request.stack_name, "CreateChangeSet")
        _check_type(request, present)
        stack = present or operations.new(caller, request.stack_name)
        item = await self._core.items.get(change_sets_of(stack), name.encode())
        if item and not (namesake := _decode(item.data)).outcome:
            if request.client_token and request.client_token == namesake.client_token:
                return shapes.ChangeSetId(namesake.id, stack.id)
            raise AlreadyExistsException(f"ChangeSet [{name}] already exists")
        unique = stack.uuid[:_SHARED_CHARACTERS] + str(uuid.uuid4())[_SHARED_CHARACTERS:]
        change_set = ChangeSet(
            id=caller.address(f"changeSet/{name}/{unique}").arn("cloudformation"),
            name=name,
            description=request.description,
            created_at_ms=self._core.clock.now_ms(),
            client_token=request.client_token,
            inputs=await operations.inputs(caller, request, stack, request.on_stack_failure),
            stack_deploys=stack.deploys,
        )
        try:
            await operations.prepare(transaction, call, stack, change_set.inputs)
        except ValidationError as error:
            change_set = structs.replace(change_set, failure=error.message)
        else:
            preview = transaction.deployments[0]
            change_set = structs.replace(
                change_set,
                changes=[_change(each, stack) for each in preview.changes],
                processed_template=preview.contents.processed_template,
                failure=None if preview.has_changes else _NO_CHANGES,
            )
        put = self._put(stack, change_set, item.version if item else ABSENT)
        happened = [] if present else [events.of_stack(stack, IN_REVIEW, "User Initiated")]
        await operations.save(transaction, stack, happened, [put])
        return shapes.ChangeSetId(change_set.id, stack.id)

    @retried
    async def execute(self, call: Call, request: shapes.ExecuteChangeSet) -> shapes.EmptyResult:
        self._operations.check_may_deploy(call, "ExecuteChangeSet")
        transaction, token = await self._stacks.begin(), request.client_request_token
        stack, change_set = await self.find(call.caller, request, "ExecuteChangeSet")
        if change_set.outcome and token and token == stack.request_token:
            return shapes.EmptyResult()
        if (status := change_set.execution_status(stack)) != "AVAILABLE":
            raise InvalidChangeSetStatus(
                f"ChangeSet [{change_set.id}] cannot be executed in its current status of"
                f" [{'FAILED' if change_set.failure else status}]"
            )
        inputs = change_set.inputs
        if request.disable_rollback:
            inputs = structs.replace(inputs, on_failure="DO_NOTHING")
        done = self._put(stack, structs.replace(change_set, outcome="EXECUTE_COMPLETE"))
        failed = self._put(stack, structs.replace(change_set, outcome="EXECUTE_FAILED"))
        stack = structs.replace(stack, request_token=token, change_set_id=change_set.id)
        outcomes = [RemoveRange(change_sets_of(stack)), done], [failed]
        await self._operations.deploy(transaction, call, stack, inputs, change_set=outcomes)
        return shapes.EmptyResult()

    async def describe(
        self, call: Call, request: shapes.DescribeChangeSet
    ) -> shapes.ChangeSetDescription:
        await self.catalog.refresh()
        stack, change_set = await self.find(call.caller, request, "DescribeChangeSet")
        return shapes.ChangeSetDescription(
            **_summary(stack, change_set),
            parameters=parameters_of(change_set.inputs.parameters),
            tags=tags_of(change_set.inputs.tags),
            capabilities=[*change_set.inputs.capabilities],
            notification_arns=[*change_set.inputs.notification_arns],
            changes=change_set.changes,
        )

    async def delete(self, call: Call, request: shapes.DeleteChangeSet) -> shapes.EmptyResult:
        await self.catalog.refresh()
        try:
            stack, change_set = await self.find(call.caller, request, "DeleteChangeSet")
        except ChangeSetNotFound:
            return shapes.EmptyResult()
        await self._core.store.write([RemoveItem(change_sets_of(stack), change_set.name.encode())])
        return shapes.EmptyResult()

    async def list_all(
        self, call: Call, request: shapes.ListChangeSets
    ) -> shapes.ChangeSetSummaries:
        self._operations.check_admin(call.caller, "ListChangeSets")
        stack = await self._operations.find(call.caller, request.stack_name, "ListChangeSets")
        summaries = [
            shapes.ChangeSetSummary(**_summary(stack, change_set))
            async for item in self._core.items.scan(KeyRange(change_sets_of(stack)))
            if (change_set := _decode(item.data)).outcome != "EXECUTE_COMPLETE"
        ]
        shown_now, token = paged(summaries, lambda each: each.change_set_name, request)
        return shapes.ChangeSetSummaries(shown_now, next_token=token)

    async def find(
        self, caller: Caller, request: shapes.DeleteChangeSet, action: str
    ) -> tuple[Stack, ChangeSet]:
        self._operations.check_admin(caller, action)
        name = asked = request.change_set_name
        stack_names = [request.stack_name or ""]
        if arn := parse_arn(asked, "cloudformation"):
            name, _, unique = arn.name.removeprefix("changeSet/").partition("/")
            stack_names = [
                each.address.name
                for each in self._stacks.seen_from(caller.account, caller.region)
                if each.value.uuid[:_SHARED_CHARACTERS] == unique[:_SHARED_CHARACTERS]
            ]
        elif not request.stack_name:
            raise ValidationError("StackName must be specified if ChangeSetName is not an ARN.")
        for stack_name in stack_names if _NAME.fullmatch(name) else ():
            if (stack := self._operations.live(caller, stack_name, action)) is None:
                raise missing(stack_name)
            item = await self._core.items.get(change_sets_of(stack), name.encode())
            if item and asked in (name, (change_set := _decode(item.data)).id):
                return stack, change_set
        raise ChangeSetNotFound(f"ChangeSet [{shown(asked)}] does not exist")

    def _put(self, stack: Stack, change_set: ChangeSet, version: int | None = None) -> Change:
        key, data = change_set.name.encode(), zlib.compress(msgspec.json.encode(change_set))
        return self._core.items.put(
            change_sets_of(stack), key, data, expected_version=version, keep_ms=_KEEP_MS
        )


def _decode(data: bytes) -> ChangeSet:
    return msgspec.json.decode(zlib.decompress(data), type=ChangeSet)


def _check_type(request: shapes.CreateChangeSet, present: Stack | None) -> None:
    if request.change_set_type == "CREATE":
        if present and present.status != IN_REVIEW:
            raise ValidationError(
                f"Stack [{present.name}] already exists and cannot be created again with the"
                f" changeSet [{request.change_set_name}]."
            )
    elif request.change_set_type != "UPDATE":
        raise ValidationError("ChangeSetType must be CREATE or UPDATE. keepq imports no resources.")
    elif present is None or present.status == IN_REVIEW:
        raise ValidationError(f"Stack [{shown(request.stack_name)}] does not exist")
    else:
        check_updatable(present)


def _summary(stack: Stack, change_set: ChangeSet) -> dict[str, Any]:
    return {
        "change_set_id": change_set.id,
        "change_set_name": change_set.name,
        "stack_id": stack.id,
        "stack_name": stack.name,
        "description": change_set.description,
        "creation_time": change_set.created_at_ms / 1000,
        "status": "FAILED" if change_set.failure else "CREATE_COMPLETE",
        "status_reason": change_set.failure,
        "execution_status": change_set.execution_status(stack),
    }


def _change(change: ResourceChange, stack: Stack) -> shapes.Change:
    """Without the properties' values, which may be secrets."""
    details = [
        shapes.ChangeDetail(
            shapes.Target(
                "Properties", each.name, "Always" if each.requires_recreation else "Never"
            ),
            evaluation="Static",
            change_source="DirectModification",
        )
        for each in change.properties
    ]
    policy = "Retain" if change.is_retained else "Delete"
    if change.action != "Remove":
        policy = f"ReplaceAnd{policy}" if change.replacement else ""
    present = stack.resources.get(change.logical_id)
    described = shapes.ResourceChange(
        action=change.action,
        logical_resource_id=change.logical_id,
        physical_resource_id=present.physical_id if present else None,
        resource_type=change.type,
        replacement=str(change.replacement) if change.action == "Modify" else None,
        policy_action=policy or None,
        scope=["Properties"] if details else [],
        details=details,
    )
    return shapes.Change("Resource", described)
