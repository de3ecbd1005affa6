"""Creates, describes, changes and deletes mappings. The pollers follow the catalog."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec import structs

from keepq.auth.conditions import ConditionContext
from keepq.auth.evaluation import AccessRequest, Resource, tagging_context
from keepq.base.address import Address, Caller, function_caller, parse_arn
from keepq.base.clock import Clock
from keepq.base.errors import AccessDenied, InvalidParameterValue, ResourceNotFoundException
from keepq.base.limits import Limits
from keepq.services.lambda_.documents import EventSourceMapping, Runnable
from keepq.services.lambda_.errors import FunctionNotFound
from keepq.services.lambda_.mappings.registry import Conflicts, check_queue_rights
from keepq.services.lambda_.mappings.rules import filters_differ, first_fault, first_unknown_key
from keepq.services.lambda_.names import parse_reference
from keepq.services.lambda_.registry import Registry
from keepq.services.lambda_.rules import check_function_tags
from keepq.services.sqs.documents import QueueSettings
from keepq.services.sqs.service import Sqs
from keepq.store.catalog import Entry, retried

MappingEntry = Entry[EventSourceMapping]

_RESOURCE = "event-source-mapping:"


def arn_of(address: Address) -> str:
    return address._replace(name=_RESOURCE + address.name).arn("lambda")


class MappingAdmin:
    """`fields` are those of `EventSourceMapping`, with each number already in its range."""

    def __init__(self, sqs: Sqs, registry: Registry, clock: Clock, limits: Limits) -> None:
        self.catalog = sqs.catalog
        self._directory = sqs.directory
        self._authorizer = sqs.authorizer
        self._registry = registry
        self._clock = clock
        self._limits = limits
        self._mappings = self.catalog.collection("mapping", EventSourceMapping)
        self._neighbours = Conflicts(sqs, registry, limits)

    @retried
    async def create(
        self, caller: Caller, queue_arn: str, function_name: str, fields: dict[str, Any]
    ) -> tuple[Address, EventSourceMapping]:
        await self.catalog.refresh()
        address = caller.address(str(uuid.uuid4()))
        tags = fields.get("tags", {})
        facts = {**tagging_context(tags), **self._function_facts(caller, function_name)}
        resource = Resource(arn_of(caller.address("*")), caller.account)
        for action in ["CreateEventSourceMapping", *(["TagResource"] if tags else [])]:
            self._authorizer.check(AccessRequest(caller, f"lambda:{action}", resource, facts=facts))
        function = await self._function(caller, function_name)
        mapping = EventSourceMapping(
            queue_arn=queue_arn,
            function_arn=function.arn,
            modified_at_ms=self._clock.now_ms(),
            **fields,
        )
        check_function_tags(mapping.tags)
        self._check_queue_rights(caller, mapping, function)
        self._check(mapping, self._queue(caller.region, queue_arn), function)
        self._check_neighbours(address, mapping)
        await self.catalog.write(self._neighbours.guard(), self._mappings.put(address, mapping))
        return address, mapping

    async def get(self, caller: Caller, mapping_uuid: str) -> MappingEntry:
        return await self._find(caller, "GetEventSourceMapping", mapping_uuid)

    async def list(
        self, caller: Caller, *, queue_arn: str | None = None, function_name: str | None = None
    ) -> Sequence[MappingEntry]:
        self._authorizer.check_account(caller, "lambda:ListEventSourceMappings")
        await self.catalog.refresh()
        entries = self._seen_by(caller)
        pair = self._neighbours.pair
        if queue_arn is not None:
            queue = self._neighbours.queue(queue_arn)
            entries = [each for each in entries if pair(each.value).queue == queue]
        if function_name is not None:
            function = self._neighbours.function(parse_reference(caller, function_name))
            entries = [each for each in entries if pair(each.value).function == function]
        return entries

    @retried
    async def update(
        self, caller: Caller, mapping_uuid: str, function_name: str | None, fields: dict[str, Any]
    ) -> tuple[MappingEntry, EventSourceMapping]:
        """The mapping as it was, and as it now is."""
        entry = await self._find(caller, "UpdateEventSourceMapping", mapping_uuid)
        if function_name is not None:
            facts = self._function_facts(caller, function_name)
            await self._find(caller, "UpdateEventSourceMapping", mapping_uuid, facts)
        before = entry.value
        mapping = structs.replace(before, modified_at_ms=self._clock.now_ms(), **fields)
        # Stopping a mapping always works, whatever has become of its queue or function.
        if function_name is not None or fields != {"enabled": False}:
            function = await self._function(caller, function_name or before.function_arn)
            mapping = structs.replace(mapping, function_arn=function.arn)
            self._check_queue_rights(caller, mapping, function)
            self._check(mapping, self._queue(caller.region, mapping.queue_arn), function)
            if mapping.function_arn != before.function_arn or filters_differ(mapping, before):
                self._check_neighbours(entry.address, mapping)
        change = entry.replaced(**structs.asdict(mapping))
        await self.catalog.write(self._neighbours.guard(), change)
        return entry, mapping

    @retried
    async def delete(self, caller: Caller, mapping_uuid: str) -> MappingEntry:
        entry = await self._find(caller, "DeleteEventSourceMapping", mapping_uuid)
        await self.catalog.write(entry.removed())
        return entry

    async def tags(self, caller: Caller, arn: str) -> dict[str, str]:
        return (await self._get_by_arn(caller, "ListTags", arn)).value.tags

    @retried
    async def tag(self, caller: Caller, arn: str, tags: dict[str, str]) -> None:
        entry = await self._get_by_arn(caller, "TagResource", arn, tagging_context(tags))
        merged = entry.value.tags | tags
        check_function_tags(merged)
        await self.catalog.write(entry.replaced(tags=merged))

    @retried
    async def untag(self, caller: Caller, arn: str, keys: Sequence[str]) -> None:
        entry = await self._get_by_arn(caller, "UntagResource", arn, {"aws:tagkeys": keys})
        kept = {key: value for key, value in entry.value.tags.items() if key not in keys}
        await self.catalog.write(entry.replaced(tags=kept))

    def _seen_by(self, caller: Caller) -> Sequence[MappingEntry]:
        return [
            entry
            for entry in self._mappings
            if entry.address.account == caller.account
            and (entry.address.region == caller.region or entry.value.declared)
        ]

    async def _find(
        self, caller: Caller, action: str, mapping_uuid: str, facts: ConditionContext | None = None
    ) -> MappingEntry:
        await self.catalog.refresh()
        seen = self._seen_by(caller)
        entry = next((each for each in seen if each.address.name == mapping_uuid), None)
        resource = Resource(arn_of(caller.address(mapping_uuid)), caller.account)
        if entry is not None:
            resource = Resource(arn_of(entry.address), caller.account, tags=entry.value.tags)
            facts = {**self._function_facts(caller, entry.value.function_arn), **(facts or {})}
        self._authorizer.check(
            AccessRequest(caller, f"lambda:{action}", resource, facts=facts or {})
        )
        if entry is None:
            raise _not_found()
        return entry

    def _function_facts(self, caller: Caller, name_or_arn: str) -> ConditionContext:
        function = self._neighbours.function(parse_reference(caller, name_or_arn))
        return {"lambda:functionarn": [function.arn]}

    def _check_queue_rights(
        self, caller: Caller, mapping: EventSourceMapping, function: Runnable
    ) -> None:
        """The caller's too, or a mapping would read and delete for someone who may not."""
        check_queue_rights(self._directory, caller, mapping)
        try:
            runs_as = function_caller(function.address, caller.region)
            check_queue_rights(self._directory, runs_as, mapping)
        except AccessDenied as refusal:
            raise InvalidParameterValue(
                f"The function does not have permissions to use the queue. {refusal.message}"
            ) from None

    async def _get_by_arn(
        self, caller: Caller, action: str, arn: str, facts: ConditionContext | None = None
    ) -> MappingEntry:
        named = parse_arn(arn, "lambda")
        if named is None or named.account != caller.account:
            raise _not_found()
        entry = await self._find(caller, action, named.name.removeprefix(_RESOURCE), facts)
        if named.region != entry.address.region and not entry.value.declared:
            raise _not_found()
        return entry

    async def _function(self, caller: Caller, name_or_arn: str) -> Runnable:
        with suppress(FunctionNotFound):
            function = await self._registry.find(caller, name_or_arn)
            if function.address.account == caller.account:
                return function
        raise InvalidParameterValue("Function does not exist")

    def _queue(self, region: str, arn: str) -> QueueSettings:
        address = parse_arn(arn, "sqs")
        if address is None:
            raise InvalidParameterValue("Unrecognized event source.")
        queue = self._directory.get(address)
        if address.region != region and (queue is None or queue.value.declaration is None):
            raise InvalidParameterValue(f"Event source region must match Lambda region {region}")
        if queue is None:
            raise InvalidParameterValue(
                "Error occurred while ReceiveMessage."
                " SQS Error Code: AWS.SimpleQueueService.NonExistentQueue."
                " SQS Error Message: The specified queue does not exist."
            )
        return queue.value.settings

    def _check(self, mapping: EventSourceMapping, queue: QueueSettings, function: Runnable) -> None:
        if fault := first_fault(mapping, queue, function.program.timeout_s, self._limits):
            raise InvalidParameterValue(fault.refusal)
        if unknown := first_unknown_key(mapping.filters, self._limits):
            raise InvalidParameterValue(
                f"Invalid filter pattern definition. In filter {unknown.number}, {unknown.cause}."
                f" {unknown.fix}"
            )

    def _check_neighbours(self, address: Address, mapping: EventSourceMapping) -> None:
        others = ((entry.address, entry.value) for entry in self._mappings)
        self._neighbours.check(address, mapping, others)


def _not_found() -> ResourceNotFoundException:
    return ResourceNotFoundException("The resource you requested does not exist.")
