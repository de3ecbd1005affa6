"""Finds, creates, changes and deletes mappings. The pollers follow the catalog."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from msgspec import structs

from keepq.auth.conditions import ConditionContext
from keepq.base.address import Address, Caller, parse_arn
from keepq.base.errors import InvalidParameterValue
from keepq.resources.core import Core
from keepq.resources.kinds import Kind, Resources
from keepq.services.lambda_.documents import EventSourceMapping, FunctionVersion, MappingEntry
from keepq.services.lambda_.errors import (
    FunctionNotFound,
    ResourceConflictException,
    no_such_resource,
)
from keepq.services.lambda_.mappings.rules import (
    QueueReaders,
    canonical_filters,
    first_unknown_key,
    first_violation,
)
from keepq.services.lambda_.names import Reference, parse_function_arn, parse_reference
from keepq.services.lambda_.registry import Registry
from keepq.services.lambda_.rules import TAG_RULES
from keepq.services.sqs.documents import QueueSettings
from keepq.services.sqs.service import Sqs
from keepq.store.catalog import Index, retried
from keepq.store.records import Put

GET_MAPPING = "GetEventSourceMapping"

GUARD = Address("", "", "mappings")


def mapping_arn(address: Address) -> str:
    return address._replace(name=f"event-source-mapping:{address.name}").arn("lambda")


MAPPING = Kind(
    name="mapping",
    document=EventSourceMapping,
    action_prefix="lambda",
    arn=mapping_arn,
    not_found=lambda address: no_such_resource(),
    wrong_region=lambda caller, address: no_such_resource(),
    tags=TAG_RULES,
    is_declared=lambda mapping: mapping.declared,
)


class Mappings(Resources[EventSourceMapping]):
    """`fields` are those of `EventSourceMapping`, with each number already in its range."""

    def __init__(self, core: Core, sqs: Sqs, functions: Registry) -> None:
        super().__init__(core, MAPPING)
        self._queues = sqs.directory
        self._functions = functions
        self._roles = core.roles
        self._clock = core.clock
        self._limits = core.limits
        self._guards = core.catalog.collection("guard", bool)
        self._by_queue = self._indexed_by(lambda each: parse_arn(each.queue_arn, "sqs"))
        self._by_filtered_to = self._indexed_by(
            lambda each: parse_arn(each.filtered_to_arn or "", "sqs")
        )
        self._by_function = self._indexed_by(lambda each: function_of(each).address)

    def naming_queue(self, queue: Address) -> list[MappingEntry]:
        """Those that read from, or filter to, a queue of this account and name in any region."""
        key = _in_any_region(queue)
        return [*self._by_queue.get(key).values(), *self._by_filtered_to.get(key).values()]

    def naming_function(self, function: Address) -> list[MappingEntry]:
        """Those that invoke a function of this account and name in any region."""
        return list(self._by_function.get(_in_any_region(function)).values())

    def queue_address(self, arn: str) -> Address | None:
        """One address for a declared queue, which has an ARN in every region."""
        address = parse_arn(arn, "sqs")
        found = self._queues.get(address) if address else None
        return found.address if found else address

    def function_reference(self, reference: Reference) -> Reference:
        """Likewise for a function."""
        found = self._functions.get(reference.address)
        return reference._replace(address=found.address) if found else reference

    def refusal(
        self, caller: Caller, address: Address, action: str, context: ConditionContext | None = None
    ) -> str | None:
        if entry := self.get(address):
            context = {
                **self._function_context(caller, entry.value.function_arn),
                **(context or {}),
            }
        return super().refusal(caller, address, action, context)

    def check_queue_rights(self, caller: Caller, mapping: EventSourceMapping) -> None:
        """Raises `AccessDenied`."""
        for queue, action in _needed_rights(mapping):
            self._queues.check(caller, queue, action)

    async def find_matching(
        self, caller: Caller, *, queue_arn: str | None = None, function_name: str | None = None
    ) -> list[MappingEntry]:
        entries = await self.find_all(caller, "ListEventSourceMappings")
        if queue_arn is not None:
            queue = self.queue_address(queue_arn)
            entries = [each for each in entries if self._reads(each, queue)]
        if function_name is not None:
            function = self.function_reference(parse_reference(caller, function_name))
            entries = [each for each in entries if self._invokes(each, function)]
        return entries

    @retried
    async def create(
        self, caller: Caller, queue_arn: str, function_name: str, fields: dict[str, Any]
    ) -> tuple[Address, EventSourceMapping]:
        await self.catalog.refresh()
        tags, context = fields.get("tags", {}), self._function_context(caller, function_name)
        self.check_create(caller, caller.address("*"), "CreateEventSourceMapping", tags, context)
        function = await self._find_function(caller, function_name)
        TAG_RULES.check(tags)
        address = caller.address(str(uuid.uuid4()))
        mapping = EventSourceMapping(
            queue_arn=queue_arn,
            function_arn=function.arn,
            modified_at_ms=self._clock.now_ms(),
            **fields,
        )
        self._check_usable(caller, mapping, function, is_new=True)
        self._check_conflicts(address, mapping)
        await self.catalog.write(self._guard(), self.collection.put(address, mapping))
        return address, mapping

    @retried
    async def update(
        self, caller: Caller, mapping_uuid: str, function_name: str | None, fields: dict[str, Any]
    ) -> tuple[MappingEntry, EventSourceMapping]:
        """The mapping as it was, and as it now is."""
        address, action = caller.address(mapping_uuid), "UpdateEventSourceMapping"
        entry = await self.find(caller, address, action)
        if function_name is not None:
            self.check(caller, address, action, self._function_context(caller, function_name))
        before = entry.value
        mapping = structs.replace(before, modified_at_ms=self._clock.now_ms(), **fields)
        # Stopping a mapping always works, whatever has become of its queue or function.
        if function_name is not None or fields != {"enabled": False}:
            function = await self._find_function(caller, function_name or before.function_arn)
            mapping = structs.replace(mapping, function_arn=function.arn)
            self._check_usable(caller, mapping, function, is_new=False)
            has_new_filters = canonical_filters(mapping) != canonical_filters(before)
            if has_new_filters or mapping.function_arn != before.function_arn:
                self._check_conflicts(entry.address, mapping)
        await self.catalog.write(self._guard(), entry.replaced(**structs.asdict(mapping)))
        return entry, mapping

    @retried
    async def delete(self, caller: Caller, mapping_uuid: str) -> MappingEntry:
        entry = await self.find(caller, caller.address(mapping_uuid), "DeleteEventSourceMapping")
        await self.catalog.write(entry.removed())
        return entry

    def _indexed_by(
        self, named: Callable[[EventSourceMapping], Address | None]
    ) -> Index[Address | None, MappingEntry]:
        return Index(
            self.collection, lambda each: _in_any_region(named(each.value)), lambda each: each
        )

    def _reads(self, entry: MappingEntry, queue: Address | None) -> bool:
        return self.queue_address(entry.value.queue_arn) == queue

    def _invokes(self, entry: MappingEntry, function: Reference) -> bool:
        return self.function_reference(function_of(entry.value)) == function

    def _function_context(self, caller: Caller, name_or_arn: str) -> ConditionContext:
        function = self.function_reference(parse_reference(caller, name_or_arn))
        return {"lambda:functionarn": [function.arn]}

    async def _find_function(self, caller: Caller, name_or_arn: str) -> FunctionVersion:
        with suppress(FunctionNotFound):
            function = await self._functions.find_to_invoke(caller, name_or_arn)
            if function.entry.address.account == caller.account:
                return function
        raise InvalidParameterValue("Function does not exist")

    def _queue_settings(self, region: str, arn: str) -> QueueSettings:
        address = parse_arn(arn, "sqs")
        if address is None:
            raise InvalidParameterValue("Unrecognized event source.")
        queue = self._queues.get(address)
        if address.region != region and (queue is None or queue.value.declaration is None):
            raise InvalidParameterValue(f"Event source region must match Lambda region {region}")
        if queue is None:
            raise InvalidParameterValue(
                "Error occurred while ReceiveMessage."
                " SQS Error Code: AWS.SimpleQueueService.NonExistentQueue."
                " SQS Error Message: The specified queue does not exist."
            )
        return queue.value.settings

    def _check_usable(
        self,
        caller: Caller,
        mapping: EventSourceMapping,
        function: FunctionVersion,
        *,
        is_new: bool,
    ) -> None:
        # The caller's rights too, or a mapping would read and delete for someone who may not.
        self.check_queue_rights(caller, mapping)
        address, role_arn = function.entry.address, function.version.role
        poller = self._roles.function_caller(address, role_arn, caller.region)
        for used, action in _needed_rights(mapping):
            if refusal := self._queues.refusal(poller, used, action):
                raise InvalidParameterValue(
                    f"The function execution role does not have permissions to call {action} on SQS"
                    if poller.role
                    else f"The function does not have permissions to use the queue. {refusal}"
                )
        queue = self._queue_settings(caller.region, mapping.queue_arn)
        if violation := first_violation(
            mapping, queue, function.version.program.timeout_s, self._limits, is_new=is_new
        ):
            raise InvalidParameterValue(violation.refusal)
        if unknown := first_unknown_key(mapping.filters, self._limits):
            raise InvalidParameterValue(
                f"Invalid filter pattern definition. In filter {unknown.number}, {unknown.cause}."
                f" {unknown.fix}"
            )

    def _check_conflicts(self, address: Address, mapping: EventSourceMapping) -> None:
        queue = self.queue_address(mapping.queue_arn)
        function = self.function_reference(function_of(mapping))
        readers = QueueReaders(self._limits)
        for other in self._by_queue.get(_in_any_region(queue)).values():
            # Another account's mapping is not to be seen, and must not be able to block this one.
            is_neighbour = other.address != address and other.address.account == address.account
            if is_neighbour and self._reads(other, queue):
                theirs = self.function_reference(function_of(other.value))
                readers.add(other.address.name, theirs.arn, other.value)
        rival = readers.rival_of(function.arn, mapping)
        if rival and rival.is_duplicate:
            raise ResourceConflictException(
                f'An event source mapping with SQS arn (" {mapping.queue_arn} ") and function'
                f' (" {function.address.name} ") already exists.'
                f" Please update or delete the existing mapping with UUID {rival.name}"
            )
        if rival:
            raise InvalidParameterValue(
                f"The mapping with UUID {rival.name} reads the same queue with other"
                " filters, so one would delete the other's messages. Give each its own queue."
            )

    def _guard(self) -> Put:
        """Add this to a write that rests on `_check_conflicts`, with no await between the two.

        Two such writes then conflict even if their mappings differ, and the loser checks again.
        """
        return self._guards.put(GUARD, True)


def function_of(mapping: EventSourceMapping) -> Reference:
    function = parse_function_arn(mapping.function_arn)
    assert function is not None  # It was checked when the mapping was written.
    return function


def _needed_rights(mapping: EventSourceMapping) -> Iterator[tuple[Address, str]]:
    if source := parse_arn(mapping.queue_arn, "sqs"):
        for action in ("ReceiveMessage", "DeleteMessage", "GetQueueAttributes"):
            yield source, action
    if filtered_to := parse_arn(mapping.filtered_to_arn or "", "sqs"):
        yield filtered_to, "SendMessage"


def _in_any_region(address: Address | None) -> Address | None:
    return address and address._replace(region="")
