"""Creates, describes, changes and deletes mappings. The pollers follow the catalog."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec import structs

from keepq.functions.mappings.declarations import Declarations
from keepq.functions.mappings.neighbours import Neighbours
from keepq.functions.mappings.rules import filters_differ, first_fault
from keepq.functions.names import parse_reference
from keepq.functions.registry import Registry
from keepq.functions.rules import check_function_tags
from keepq.model.address import Address, Caller, parse_arn
from keepq.model.clock import Clock
from keepq.model.errors import InvalidParameterValue, ResourceNotFoundException
from keepq.model.functions import Runnable
from keepq.model.lambda_errors import FunctionNotFound
from keepq.model.limits import Limits
from keepq.model.mappings import Mapping
from keepq.model.queues import QueueSettings
from keepq.queues.broker import Broker
from keepq.store.catalog import Entry, retried

MappingEntry = Entry[Mapping]

_RESOURCE = "event-source-mapping:"


def arn_of(address: Address) -> str:
    return address._replace(name=_RESOURCE + address.name).arn("lambda")


class MappingAdmin:
    """`fields` are those of `Mapping`, with each number already in its range."""

    def __init__(self, broker: Broker, registry: Registry, clock: Clock, limits: Limits) -> None:
        self.catalog = broker.catalog
        self._directory = broker.directory
        self._registry = registry
        self._clock = clock
        self._mappings = self.catalog.collection("mapping", Mapping)
        self._neighbours = Neighbours(broker, registry, limits)
        self._declarations = Declarations(self.catalog, self._neighbours, clock)

    async def apply_declared(
        self, mappings: Sequence[Mapping], *, account: str, region: str
    ) -> None:
        await self._declarations.apply(mappings, account=account, region=region)

    @retried
    async def create(
        self, caller: Caller, queue_arn: str, function_name: str, fields: dict[str, Any]
    ) -> tuple[Address, Mapping]:
        await self.catalog.refresh()
        function = await self._function(caller, function_name)
        mapping = Mapping(
            queue_arn=queue_arn,
            function_arn=function.arn,
            modified_at_ms=self._clock.now_ms(),
            **fields,
        )
        check_function_tags(mapping.tags)
        _check(mapping, self._queue(caller.region, queue_arn), function)
        address = caller.address(str(uuid.uuid4()))
        self._check_neighbours(address, mapping)
        await self.catalog.write(self._neighbours.guard(), self._mappings.put(address, mapping))
        return address, mapping

    async def get(self, caller: Caller, mapping_uuid: str) -> MappingEntry:
        await self.catalog.refresh()
        for entry in self._seen_by(caller):
            if entry.address.name == mapping_uuid:
                return entry
        raise _not_found()

    async def list(
        self, caller: Caller, *, queue_arn: str | None = None, function_name: str | None = None
    ) -> Sequence[MappingEntry]:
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
    ) -> tuple[MappingEntry, Mapping]:
        """The mapping as it was, and as it now is."""
        entry = await self.get(caller, mapping_uuid)
        before = entry.value
        mapping = structs.replace(before, modified_at_ms=self._clock.now_ms(), **fields)
        # Stopping a mapping always works, whatever has become of its queue or function.
        if function_name is not None or fields != {"enabled": False}:
            function = await self._function(caller, function_name or before.function_arn)
            mapping = structs.replace(mapping, function_arn=function.arn)
            _check(mapping, self._queue(caller.region, mapping.queue_arn), function)
            if mapping.function_arn != before.function_arn or filters_differ(mapping, before):
                self._check_neighbours(entry.address, mapping)
        change = entry.replaced(**structs.asdict(mapping))
        await self.catalog.write(self._neighbours.guard(), change)
        return entry, mapping

    @retried
    async def delete(self, caller: Caller, mapping_uuid: str) -> MappingEntry:
        entry = await self.get(caller, mapping_uuid)
        await self.catalog.write(entry.removed())
        return entry

    async def tags(self, caller: Caller, arn: str) -> dict[str, str]:
        return (await self._get_by_arn(caller, arn)).value.tags

    @retried
    async def tag(self, caller: Caller, arn: str, tags: dict[str, str]) -> None:
        entry = await self._get_by_arn(caller, arn)
        merged = entry.value.tags | tags
        check_function_tags(merged)
        await self.catalog.write(entry.replaced(tags=merged))

    @retried
    async def untag(self, caller: Caller, arn: str, keys: Sequence[str]) -> None:
        entry = await self._get_by_arn(caller, arn)
        kept = {key: value for key, value in entry.value.tags.items() if key not in keys}
        await self.catalog.write(entry.replaced(tags=kept))

    def _seen_by(self, caller: Caller) -> Sequence[MappingEntry]:
        return [
            entry
            for entry in self._mappings
            if entry.address.account == caller.account
            and (entry.address.region == caller.region or entry.value.declared)
        ]

    async def _get_by_arn(self, caller: Caller, arn: str) -> MappingEntry:
        named = parse_arn(arn, "lambda")
        if named is None or named.account != caller.account:
            raise _not_found()
        entry = await self.get(caller, named.name.removeprefix(_RESOURCE))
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

    def _check_neighbours(self, address: Address, mapping: Mapping) -> None:
        others = ((entry.address, entry.value) for entry in self._mappings)
        self._neighbours.check(address, mapping, others)


def _check(mapping: Mapping, queue: QueueSettings, function: Runnable) -> None:
    if fault := first_fault(mapping, queue, function.program.timeout_s):
        raise InvalidParameterValue(fault.refusal)


def _not_found() -> ResourceNotFoundException:
    return ResourceNotFoundException("The resource you requested does not exist.")
