"""The functions and mappings that a caller may see, in every region."""

from contextlib import suppress
from typing import NamedTuple

from msgspec import structs

from keepq.base.address import Address, Caller, parse_arn
from keepq.base.errors import AccessDenied
from keepq.console import Parts
from keepq.services.lambda_.documents import EventSourceMapping
from keepq.services.lambda_.mappings.admin import MappingEntry
from keepq.services.lambda_.mappings.scaling import BlockedReason
from keepq.services.lambda_.names import Reference, parse_function_arn
from keepq.services.lambda_.registry import FunctionEntry

SEE_FUNCTION = "GetFunctionConfiguration"


class Trigger(NamedTuple):
    entry: MappingEntry
    queue: Address
    function: Address
    blocked_reason: BlockedReason | None
    """Why it is enabled and yet takes no messages."""


async def functions_seen(parts: Parts, caller: Caller) -> list[FunctionEntry]:
    await parts.sqs.catalog.refresh()
    registry = parts.functions.registry
    seen = [
        each
        for each in registry.functions
        if each.address.account == caller.account
        and registry.permits(caller, SEE_FUNCTION, Reference(each.address))
    ]
    return sorted(seen, key=lambda each: (each.address.name, each.address))


async def triggers_seen(parts: Parts, caller: Caller) -> list[Trigger]:
    regions = {
        each.address.region for each in parts.sqs.catalog.collection("mapping", EventSourceMapping)
    }
    entries: dict[int, MappingEntry] = {}
    for region in regions:
        with suppress(AccessDenied):
            listed = await parts.functions.mappings.list(structs.replace(caller, region=region))
            entries |= {each.id: each for each in listed}
    triggers = [trigger_of(parts, each) for each in entries.values()]
    return sorted(triggers, key=lambda each: (each.queue.name, each.function.name, each.entry.id))


def trigger_of(parts: Parts, entry: MappingEntry) -> Trigger:
    reference = parse_function_arn(entry.value.function_arn)
    assert reference is not None  # It was checked when the mapping was written.
    function = parts.functions.registry.get(reference.address)
    return Trigger(
        entry,
        queue_address(parts, entry.value.queue_arn),
        function.address if function else reference.address,
        parts.functions.supervisor.blocked_reason(entry.address),
    )


def queue_address(parts: Parts, arn: str) -> Address:
    """An ARN of any region may stand for a declared queue."""
    address = parse_arn(arn, "sqs")
    assert address is not None  # It was checked when the setting was written.
    queue = parts.sqs.directory.get(address)
    return queue.address if queue else address
