"""The rules between mappings that read the same queue."""

from collections.abc import Iterable
from typing import NamedTuple

from keepq.base.address import Address, Caller, parse_arn
from keepq.base.errors import InvalidParameterValue
from keepq.base.limits import Limits
from keepq.services.lambda_.documents import EventSourceMapping
from keepq.services.lambda_.errors import ResourceConflictException
from keepq.services.lambda_.mappings.rules import filters_differ
from keepq.services.lambda_.names import Reference, parse_function_arn
from keepq.services.lambda_.registry import Registry
from keepq.services.sqs.directory import Directory
from keepq.services.sqs.service import Sqs
from keepq.store.records import Put

_GUARD = Address("", "", "mappings")


class Pair(NamedTuple):
    queue: Address | None
    function: Reference | None


class Conflicts:
    def __init__(self, sqs: Sqs, registry: Registry, limits: Limits) -> None:
        self._directory = sqs.directory
        self._registry = registry
        self._limits = limits
        self._guards = sqs.catalog.collection("guard", bool)

    def guard(self) -> Put:
        """Add this to a write that rests on `check`, with no await between the two.

        Two such writes then conflict even if their mappings differ, and the loser checks again.
        """
        return self._guards.put(_GUARD, True)

    def check(
        self,
        address: Address,
        mapping: EventSourceMapping,
        others: Iterable[tuple[Address, EventSourceMapping]],
    ) -> None:
        queue, function = self.pair(mapping)
        on_queue = {
            at.name: other
            for at, other in others
            # Another account's mapping is not to be seen, and must not be able to block this one.
            if at != address
            and at.account == address.account
            and self.queue(other.queue_arn) == queue
        }
        for other_uuid, other in on_queue.items():
            if function is not None and self.pair(other).function == function:
                raise ResourceConflictException(
                    f'An event source mapping with SQS arn (" {mapping.queue_arn} ") and function'
                    f' (" {function.address.name} ") already exists.'
                    f" Please update or delete the existing mapping with UUID {other_uuid}"
                )
        for other_uuid, other in on_queue.items():
            if not self._limits.differing_filters_on_a_queue and filters_differ(mapping, other):
                raise InvalidParameterValue(
                    f"The mapping with UUID {other_uuid} reads the same queue with other filters,"
                    " so one would delete the other's messages. Give each its own queue."
                )

    def pair(self, mapping: EventSourceMapping) -> Pair:
        function = parse_function_arn(mapping.function_arn)
        return Pair(self.queue(mapping.queue_arn), function and self.function(function))

    def queue(self, arn: str) -> Address | None:
        """One address for a declared queue, which has an ARN in every region."""
        address = parse_arn(arn, "sqs")
        found = self._directory.get(address) if address else None
        return found.address if found else address

    def function(self, reference: Reference) -> Reference:
        """Likewise for a function."""
        found = self._registry.get(reference.address)
        return reference._replace(address=found.address) if found else reference


def check_queue_rights(directory: Directory, caller: Caller, mapping: EventSourceMapping) -> None:
    """Raises `AccessDenied`."""
    if source := parse_arn(mapping.queue_arn, "sqs"):
        for action in ("ReceiveMessage", "DeleteMessage", "GetQueueAttributes"):
            directory.check(caller, source, action)
    if filtered_to := parse_arn(mapping.filtered_to_arn or "", "sqs"):
        directory.check(caller, filtered_to, "SendMessage")
