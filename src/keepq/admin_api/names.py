"""Finds what a person means by a name, in whichever region it is."""

import re
from collections.abc import Sequence

from keepq.base.address import Address, Caller, parse_arn
from keepq.base.errors import InvalidParameterValue
from keepq.base.text import excerpt
from keepq.services.lambda_.names import parse_reference
from keepq.services.lambda_.registry import Registry
from keepq.services.sqs.errors import QueueDoesNotExist
from keepq.services.sqs.service import Sqs

QUEUE_URL = re.compile(
    r"(?:https?://(?:sqs\.(?P<region>[a-z0-9-]+)\.)?.*)?/(?P<account>[0-9]{12})/(?P<name>[^/]+)/?"
)


class _NoSuchQueue(QueueDoesNotExist):
    def __init__(self, text: str) -> None:
        self.message = f"There is no queue {excerpt(text)}. `keepq queues` lists them."


async def queue_named(sqs: Sqs, caller: Caller, text: str, action: str) -> Address:
    """`text` is a name, URL or ARN. Queues that the caller may not use cause no ambiguity."""
    await sqs.catalog.refresh()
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


def function_region(registry: Registry, caller: Caller, text: str, action: str) -> str:
    """`text` is a name or ARN."""
    reference = parse_reference(caller, text)
    account, region, name = reference.address
    if text.startswith("arn:"):
        return region
    permitted = [
        found
        for entry in registry.functions
        if (entry.address.account, entry.address.name) == (account, name)
        and registry.permits(caller, action, found := reference._replace(address=entry.address))
    ]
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
