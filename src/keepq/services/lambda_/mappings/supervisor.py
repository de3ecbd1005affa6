"""Keeps a poller running for each mapping in the catalog, and tells it what has changed."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from msgspec import structs

from keepq.base.address import Address, function_caller
from keepq.base.clock import Clock
from keepq.base.errors import AccessDenied
from keepq.base.limits import Limits
from keepq.base.tasks import Background
from keepq.patterns import compile_pattern
from keepq.services.lambda_.documents import EventSourceMapping
from keepq.services.lambda_.mappings.batch_run import Plan
from keepq.services.lambda_.mappings.poller import Poller
from keepq.services.lambda_.mappings.registry import check_queue_rights
from keepq.services.lambda_.mappings.rules import first_unknown_key
from keepq.services.lambda_.mappings.scaling import BlockedReason
from keepq.services.lambda_.registry import Registry
from keepq.services.lambda_.runtime.runner import Runner
from keepq.services.lambda_.slots import Slots
from keepq.services.sqs.directory import QueueEntry
from keepq.services.sqs.service import Sqs
from keepq.store.catalog import Entry
from keepq.telemetry.counters import CounterTable, MappingCounters
from keepq.telemetry.output import Feed

_RIGHTS_CHECK_MS = 5_000
"""A change of policy is heard at once, but a condition can come true with time alone."""

logger = logging.getLogger(__name__)


class Supervisor:
    def __init__(
        self,
        sqs: Sqs,
        registry: Registry,
        runner: Runner,
        slots: Slots,
        clock: Clock,
        limits: Limits,
    ) -> None:
        self.pollers: dict[Address, Poller] = {}
        self._sqs = sqs
        self._registry = registry
        self._clock = clock
        self._limits = limits
        self._mappings = sqs.catalog.collection("mapping", EventSourceMapping)
        self.counters = CounterTable(MappingCounters)
        self._mappings.watch(self.counters.follow)
        self._background = Background(clock)
        self._new_poller: Callable[..., Poller] = partial(
            Poller,
            consumers=sqs.consumers,
            runner=runner,
            slots=slots,
            clock=clock,
            limits=limits,
        )
        self._unfinished: set[Poller] = set()
        self._stopping = False

    def start(self) -> None:
        self._sqs.directory.collection.watch(self._queue_changed)
        self._registry.watch(self._function_changed)
        self._mappings.watch(self._mapping_changed)

    def blocked_reason(self, mapping: Address) -> BlockedReason | None:
        """Why an enabled mapping takes no messages on this node."""
        return self.pollers[mapping].blocked_reason if mapping in self.pollers else None

    def jobs(self) -> set[asyncio.Task[None]]:
        return self._background.tasks()

    def running(self) -> set[asyncio.Task[None]]:
        return {task for poller in self._unfinished for task in poller.invocations}

    async def stop(self, grace_s: float) -> None:
        """Start no more batches, and give those that are running this long to finish."""
        self._stopping = True
        for poller in self._unfinished:
            poller.retire()
        await self._background.finish(grace_s)
        if overdue := self.running():
            logger.warning("Stopping %d invocations; their messages will come back", len(overdue))
            for task in overdue:
                task.cancel()
            await asyncio.wait(overdue)
        await self._background.stop()

    def _mapping_changed(
        self, before: Entry[EventSourceMapping] | None, after: Entry[EventSourceMapping] | None
    ) -> None:
        if before is not None and after is None and before.address in self.pollers:
            self.pollers.pop(before.address).retire()
        elif after is not None and after.address in self.pollers:
            self.pollers[after.address].replan()
        elif after is not None and not self._stopping:
            address = after.address
            queue_name = after.value.queue_arn.rpartition(":")[2]
            poller = self._new_poller(address.name, queue_name, partial(self._plan, address))
            self.pollers[address] = poller
            self._unfinished.add(poller)
            self._background.start(f"The mapping {address.name}", partial(self._run, poller))

    async def _run(self, poller: Poller) -> None:
        await poller.run()
        self._unfinished.discard(poller)

    def _queue_changed(self, before: QueueEntry | None, after: QueueEntry | None) -> None:
        if self.pollers and (queue := after or before):
            name = f":{queue.address.name} "
            self._replan(lambda each: name in f"{each.queue_arn} {each.filtered_to_arn} ")

    def _function_changed(self, function: Address) -> None:
        self._replan(lambda each: f":function:{function.name}:" in f"{each.function_arn}:")

    def _replan(self, is_affected: Callable[[EventSourceMapping], bool]) -> None:
        for address, poller in self.pollers.items():
            if (mapping := self._mappings.get(address)) and is_affected(mapping.value):
                poller.replan()

    def _plan(
        self, address: Address, outdated: asyncio.Future[None]
    ) -> Plan | BlockedReason | None:
        entry = self._mappings.get(address)
        if entry is None or not entry.value.enabled:
            return None
        try:
            return self._plan_if_possible(entry, outdated)
        except AccessDenied as refusal:
            timer = self._clock.call_later(_RIGHTS_CHECK_MS, self.pollers[address].replan)
            outdated.add_done_callback(lambda _: timer.cancel())
            cause = f"it lacks a right. {refusal.message.rstrip('.')}"
            return BlockedReason("no-right", cause, "Allow that in the queue's policy.")

    def _plan_if_possible(
        self, entry: Entry[EventSourceMapping], outdated: asyncio.Future[None]
    ) -> Plan | BlockedReason:
        mapping = entry.value
        function = self._registry.resolve(mapping.function_arn)
        queue = self._sqs.directory.get_by_arn(mapping.queue_arn)
        filtered_to = self._sqs.directory.get_by_arn(mapping.filtered_to_arn)
        if function is None:
            return _missing(mapping.function_arn)
        if queue is None:
            return _missing(mapping.queue_arn)
        if mapping.filtered_to_arn and filtered_to is None:
            return _missing(mapping.filtered_to_arn)
        if unknown := first_unknown_key(mapping.filters, self._limits):
            return BlockedReason(
                "filter", f"in its filter {unknown.number}, {unknown.cause}", unknown.fix
            )
        if function.reserved_concurrency == 0:
            cause = f"the reserved concurrency of {function.address.name} is 0"
            return BlockedReason("no-concurrency", cause, "Raise it, or remove it.")
        caller = function_caller(function.address, function.address.region)
        check_queue_rights(self._sqs.directory, caller, mapping)
        return Plan(
            mapping=mapping,
            mapping_id=entry.id,
            filters=[compile_pattern(text) for text in mapping.filters],
            caller=caller,
            queue=queue.address,
            settings=queue.value.settings,
            filtered_to=filtered_to.address if filtered_to else None,
            function=structs.replace(function, feed=Feed(queue.address, queue.id)),
            outdated=outdated,
            mapping_counters=self.counters,
            function_counters=self._registry.counters,
        )


def _missing(arn: str) -> BlockedReason:
    return BlockedReason("missing", f"{arn} does not exist", "Create it, or delete the mapping.")
