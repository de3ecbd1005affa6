"""Finds the queue, topic, bus or function that a person means by a name, in whichever region."""

import re
from collections.abc import Sequence

from keepq.base.address import Address, Caller, parse_arn
from keepq.base.errors import AccessDenied, InvalidParameterValue, ResourceNotFoundException
from keepq.base.text import excerpt
from keepq.resources.core import Core
from keepq.services.events.documents import DEFAULT_BUS, Bus
from keepq.services.lambda_.documents import Function
from keepq.services.lambda_.names import parse_reference
from keepq.services.lambda_.registry import Registry
from keepq.services.s3.documents import Bucket
from keepq.services.scheduler.documents import (
    DeclaredSchedule,
    Group,
    group_arn,
    group_of,
    item_place,
    name_of,
    schedule_address,
)
from keepq.services.sns.documents import Topic
from keepq.services.sqs.documents import Queue
from keepq.services.sqs.drops import parse_source_arn, source_arn
from keepq.services.sqs.errors import QueueDoesNotExist
from keepq.services.sqs.repair.inspection import refusal
from keepq.services.sqs.service import Sqs
from keepq.store.records import DocumentKey

QUEUE_URL = re.compile(
    r"(?:https?://(?:sqs\.(?P<region>[a-z0-9-]+)\.)?.*)?/(?P<account>[0-9]{12})/(?P<name>[^/]+)/?"
)


class _NoSuchQueue(QueueDoesNotExist):
    def __init__(self, text: str) -> None:
        self.message = f"There is no queue {excerpt(text)}. `keepq queues` lists them."


async def queue_named(sqs: Sqs, caller: Caller, text: str, action: str) -> Address:
    """`text` is a name, URL or ARN. Queues that the caller may not use cause no ambiguity."""
    await sqs.core.catalog.refresh()
    directory = sqs.directory
    address = parse_arn(text, "sqs")
    if address is None:
        url = QUEUE_URL.fullmatch(text)
        address = caller.address(text)
        if url:
            address = Address(url["account"], url["region"] or caller.region, url["name"])
        permitted = [
            queue.address
            for queue in directory.namesakes(address.account, address.name)
            if directory.permits(caller, queue.address, action)
        ]
        # Not every host that begins with `sqs.` goes on with a region.
        if permitted and not (url and url["region"] and directory.get(address)):
            address = _the_only(permitted, [each.arn("sqs") for each in permitted])
    directory.check(caller, address, action)
    if directory.get(address) is None:
        raise _NoSuchQueue(text)
    return address


def queue_address(sqs: Sqs, arn: str) -> Address:
    """An ARN of any region may stand for a declared queue."""
    address = parse_arn(arn, "sqs")
    assert address is not None  # It was checked when the setting was written.
    queue = sqs.directory.get(address)
    return queue.address if queue else address


def function_region(registry: Registry, caller: Caller, text: str, action: str) -> str:
    """`text` is a name or ARN."""
    reference = parse_reference(caller, text)
    account, region, name = reference.address
    if text.startswith("arn:"):
        return region
    namesakes = (
        reference._replace(address=each.address) for each in registry.namesakes(account, name)
    )
    permitted = [each for each in namesakes if registry.permits(caller, each.qualified, action)]
    if not permitted:
        return region
    return _the_only([each.address for each in permitted], [each.arn for each in permitted]).region


def _the_only(addresses: Sequence[Address], arns: Sequence[str]) -> Address:
    if len(addresses) > 1:
        raise InvalidParameterValue(
            f"{addresses[0].name} exists in {len(addresses)} regions."
            f" Choose one by its ARN: {' or '.join(sorted(arns))}"
        )
    return addresses[0]


_DOCUMENTS: dict[str, type[Queue | Topic | Bus | Bucket | Function]] = {
    "queue": Queue,
    "topic": Topic,
    "bus": Bus,
    "function": Function,
    "bucket": Bucket,
}


def _names_of(source: DocumentKey) -> tuple[str, ...]:
    """A schedule may be named without its group."""
    name = source.address.name
    return (name, name_of(source.address)) if source.kind == "schedule" else (name,)


async def _schedules_named(core: Core, account: str, name: str) -> dict[DocumentKey, bool]:
    """Each with whether the config file declares it."""
    found = {
        each.key: each.value.declaration is not None
        for each in core.catalog.collection("schedule", DeclaredSchedule)
    }
    for group in list(core.catalog.collection("schedule-group", Group)):
        address = schedule_address(group.address, name.rpartition("/")[2])
        if address.account == account and await core.items.get(*item_place(address)):
            found[DocumentKey("schedule", address)] = False
    return found


async def sources_named(sqs: Sqs, caller: Caller, text: str) -> list[DocumentKey]:
    """The ARN of a schedule group names those of its schedules that have discarded something."""
    if ":schedule-group/" not in text:
        return [await source_named(sqs, caller, text)]
    kept = {each.source for each in await sqs.discards.counts(caller) if each.kept}
    schedules = [each for each in sorted(kept) if each.kind == "schedule"]
    if found := [each for each in schedules if group_arn(group_of(each.address)) == text]:
        return found
    raise ResourceNotFoundException(
        f"No schedule of {excerpt(text)} has a discarded message that this key may read."
    )


async def source_named(sqs: Sqs, caller: Caller, text: str) -> DocumentKey:
    """`text` is a name, an ARN or a queue's URL. What does not exist is known by its messages."""
    named = parse_source_arn(text)
    if named.kind == "queue" if named else QUEUE_URL.fullmatch(text):
        address = await queue_named(sqs, caller, text, "ReceiveMessage")
        return (await sqs.directory.find_unguarded(address)).key
    account, _, name = named.address if named else caller.address(text)
    account = account or caller.account  # A bucket's ARN has none.
    sees_all = sqs.discards.is_admin(caller) or sqs.core.authorizer.is_at_home(caller, account)

    await sqs.janitor.sweep()  # It is what keeps the events of a function that has just gone.
    # Each with whether it is declared, and so found from every region.
    sources = {each.source: False for each in await sqs.discards.counts(caller)}
    for kind, document in _DOCUMENTS.items():
        for entry in sqs.core.catalog.collection(kind, document):
            if entry.address.name == name and (
                sqs.directory.permits(caller, entry.address, "ReceiveMessage")
                if kind == "queue"
                else sees_all or entry.key in sources
            ):
                sources[entry.key] = entry.value.declaration is not None
    if sees_all:
        sources |= await _schedules_named(sqs.core, account, name)
    found = [key for key in sources if key.address.account == account and name in _names_of(key)]
    if named in found and named is not None:
        return named
    if named is not None:
        found = [
            key
            for key in found
            if key.kind == named.kind and (sources[key] or not key.address.region)
        ]
    if len(found) > 1:
        arns = " or ".join(sorted(map(source_arn, found)))
        raise InvalidParameterValue(f"{name} is the name of several. Choose one by its ARN: {arns}")
    if found:
        return found[0]
    bus = named or DocumentKey("bus", caller.address(name))
    if (bus.kind, name) == ("bus", DEFAULT_BUS):
        return bus  # It exists without a document.
    if not sqs.discards.is_admin(caller):
        refused = refusal(text, ["ReceiveMessage"])
        raise AccessDenied(f"{refused.message} Or the name is wrong.")
    raise ResourceNotFoundException(
        f"There is no queue, topic, bus, function or schedule {excerpt(text)},"
        " and no discarded message is kept under that name."
    )
