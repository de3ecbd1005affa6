"""Who may read what a function has printed. Handlers print bodies, so queues have a say."""

from collections.abc import Iterable

from keepq.base.address import Address, Caller, parse_arn
from keepq.base.errors import AccessDenied
from keepq.services.lambda_.documents import FunctionEntry, Result
from keepq.services.lambda_.mappings.registry import Mappings, function_of
from keepq.services.lambda_.registry import Registry
from keepq.services.sqs.service import Sqs
from keepq.telemetry.invocation_records import EventSource

OUTPUT_ACTION = "GetFunction"

WITHHELD = (
    "[keepq withheld output here. It may quote messages, so it takes sqs:ReceiveMessage on each"
    " queue that fed the function then, and an admin if one has been deleted.]"
)


class OutputRights:
    def __init__(self, sqs: Sqs, registry: Registry, mappings: Mappings) -> None:
        self._directory = sqs.directory
        self._mappings = mappings
        self._registry = registry

    def check(self, caller: Caller, function: FunctionEntry) -> None:
        """Raises `AccessDenied` unless it may get the function, and receive from what feeds it."""
        self._registry.check(caller, function.address, OUTPUT_ACTION)
        for mapping in self._mappings.naming_function(function.address):
            queue = parse_arn(mapping.value.queue_arn, "sqs")
            fed = self._registry.get(function_of(mapping.value).address)
            if queue is not None and fed is not None and fed.id == function.id:
                self._directory.check(caller, queue, "ReceiveMessage")

    def permits(self, caller: Caller, function: FunctionEntry) -> bool:
        try:
            self.check(caller, function)
        except AccessDenied:
            return False
        return True

    def may_read(
        self, caller: Caller, address: Address, function_id: int, sources: Iterable[EventSource]
    ) -> bool:
        """Of stored output, which outlasts its function and its queues."""
        authorizer = self._directory.authorizer
        if not authorizer.binds(caller):
            return True
        function = self._registry.get(address)
        if function is not None and function.id == function_id:
            is_open = self.permits(caller, function)
        else:
            # A policy may have kept the caller out by the tags that went with the function.
            is_open = (
                caller.kind == "key"
                and (caller.admin or authorizer.is_at_home(caller, address.account))
                and self._registry.permits(caller, address, OUTPUT_ACTION)
            )
        return is_open and not self._closed_to(caller, sources)

    def tail(self, caller: Caller, result: Result) -> bytes:
        """For whoever invoked the function."""
        if result.output_tail and self._closed_to(caller, result.output_sources):
            return WITHHELD.encode() + b"\n"
        return result.output_tail

    def _closed_to(self, caller: Caller, sources: Iterable[EventSource]) -> set[EventSource]:
        if not self._directory.authorizer.binds(caller):
            return set()
        return {source for source in set(sources) if not self._may_receive(caller, source)}

    def _may_receive(self, caller: Caller, source: EventSource) -> bool:
        queue = self._directory.get(source.queue)
        # A deleted queue took its policy with it, and a new one of its name does not speak for it.
        is_there = queue is not None and queue.id == source.queue_id
        return (is_there or caller.admin) and self._directory.permits(
            caller, source.queue, "ReceiveMessage"
        )
