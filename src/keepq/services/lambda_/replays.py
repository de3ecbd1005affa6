"""Finds where a discarded asynchronous event goes when it is redriven."""

from keepq.base.address import Address, Caller
from keepq.services.lambda_.documents import LATEST
from keepq.services.lambda_.events import storage_of
from keepq.services.lambda_.names import Reference
from keepq.services.lambda_.registry import INVOKE, Registry
from keepq.store.records import QueueStorage


def storage_for_replay(
    registry: Registry, caller: Caller, address: Address, qualifier: str | None
) -> QueueStorage | None:
    """None if the function or its version is gone. Raises `AccessDenied`."""
    registry.check(caller, INVOKE, Reference(address, qualifier))
    function = registry.get(address)
    if function is None or (qualifier or LATEST) not in function.value.versions:
        return None
    return storage_of(function)
