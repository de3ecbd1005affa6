"""Keeps a poller running for each mapping in the catalog, and tells it what has changed."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import structs

from keepq.auth.roles import parse_iam_arn
from keepq.base.address import Address
from keepq.base.errors import AccessDenied
from keepq.base.tasks import Background
from keepq.patterns import compile_pattern
from keepq.resources.core import Core
from keepq.services.lambda_.documents import MappingEntry
from keepq.services.lambda_.invocations import Invocations
from keepq.services.lambda_.mappings.batch_run import MappingSnapshot
from keepq.services.lambda_.mappings.poller import Poller
from keepq.services.lambda_.mappings.registry import Mappings, function_of
from keepq.services.lambda_.mappings.rules import first_unknown_key
from keepq.services.lambda_.mappings.scaling import BlockedReason
from keepq.services.lambda_.registry import Registry
from keepq.services.sqs.service import Sqs
from keepq.store.catalog import Entry
from keepq.telemetry.counters import CounterTable, MappingCounters
from keepq.telemetry.invocation_records import EventSource

_RIGHTS_CHECK_MS = 5_000
"""A change of policy is heard at once, but a condition can come true with time alone."""
_GRANT_IT = "Allow that in the queue's policy, or in the function's role or policy."


class Supervisor:
    def __init__(
        self, core: Core, sqs: Sqs, registry: Registry, mappings: Mappings, invocations: Invocations
    ) -> None:
        self.pollers: dict[Address, Poller] = {}
        self.counters = CounterTable(MappingCounters)
        self._core = core
        self._sqs = sqs
        self._registry = registry
        self._mappings = mappings
        self._invocations = invocations
        self._background = Background(core.clock)
        self._stopping = False
        self._by_role: dict[Address, set[Address]] = {}
        """The mappings that have looked at each role since it last changed."""
        mappings.collection.watch(self.counters.follow)

    def start(self) -> None:
        self._sqs.directory.collection.watch(partial(self._changed, self._mappings.naming_queue))
        self._registry.collection.watch(partial(self._changed, self._mappings.naming_function))
        self._mappings.collection.watch(self._mapping_changed)
        self._core.roles.watch(self._role_changed)

    def blocked_reason(self, mapping: Address) -> BlockedReason | None:
        """Why an enabled mapping takes no messages on this node."""
        return self.pollers[mapping].blocked_reason if mapping in self.pollers else None

    def jobs(self) -> set[asyncio.Task[None]]:
        return self._background.tasks()

    async def stop(self, grace_s: float) -> None:
        """Start no more batches, and allow this long to give back those that were filling."""
        self._stopping = True
        for poller in self.pollers.values():
            poller.retire()
        await self._background.finish(grace_s)
        await self._background.stop()

    def _mapping_changed(self, before: MappingEntry | None, after: MappingEntry | None) -> None:
        if before is not None and after is None and before.address in self.pollers:
            self.pollers.pop(before.address).retire()
        elif after is not None and after.address in self.pollers:
            self.pollers[after.address].refresh()
        elif after is not None and not self._stopping:
            take_snapshot = partial(self._snapshot, after.address)
            poller = Poller(self._core, self._sqs, self._invocations, after, take_snapshot)
            self.pollers[after.address] = poller
            self._background.start(f"The mapping {after.address.name}", poller.run)

    def _changed(
        self,
        naming: Callable[[Address], list[MappingEntry]],
        before: Entry[Any] | None,
        after: Entry[Any] | None,
    ) -> None:
        """A queue or a function has changed. `naming` gives the mappings that may use it."""
        if self.pollers and (entry := after or before):
            for mapping in naming(entry.address):
                if poller := self.pollers.get(mapping.address):
                    poller.refresh()

    def _role_changed(self, role: Address) -> None:
        for mapping in self._by_role.pop(role, ()):
            if poller := self.pollers.get(mapping):
                poller.refresh()

    def _forget_if_gone(self, mappings: set[Address], mapping: Address) -> None:
        if mapping not in self.pollers:
            mappings.discard(mapping)

    def _snapshot(
        self, address: Address, outdated: asyncio.Future[None]
    ) -> MappingSnapshot | BlockedReason | None:
        entry = self._mappings.collection.get(address)
        if entry is None or not entry.value.enabled:
            return None
        try:
            return self._resolve(entry, outdated)
        except AccessDenied as refusal:
            timer = self._core.clock.call_later(_RIGHTS_CHECK_MS, self.pollers[address].refresh)
            outdated.add_done_callback(lambda _: timer.cancel())
            cause = f"it lacks a right. {refusal.message.rstrip('.')}"
            return BlockedReason("no-right", cause, _GRANT_IT)

    def _resolve(
        self, entry: MappingEntry, outdated: asyncio.Future[None]
    ) -> MappingSnapshot | BlockedReason:
        mapping = entry.value
        version = self._registry.get_version(function_of(mapping))
        queue = self._sqs.directory.get_by_arn(mapping.queue_arn)
        filtered_to = self._sqs.directory.get_by_arn(mapping.filtered_to_arn)
        if version is None:
            return _missing(mapping.function_arn)
        if queue is None:
            return _missing(mapping.queue_arn)
        if mapping.filtered_to_arn and filtered_to is None:
            return _missing(mapping.filtered_to_arn)
        if unknown := first_unknown_key(mapping.filters, self._core.limits):
            return BlockedReason(
                "filter", f"in its filter {unknown.number}, {unknown.cause}", unknown.fix
            )
        function = version.runnable()
        if function.reserved_concurrency == 0:
            cause = f"the reserved concurrency of {function.address.name} is 0"
            return BlockedReason("no-concurrency", cause, "Raise it, or remove it.")
        role_arn, region = version.version.role, function.address.region
        if role := parse_iam_arn(role_arn, "role"):
            mappings = self._by_role.setdefault(role, set())
            mappings.add(entry.address)
            outdated.add_done_callback(lambda _: self._forget_if_gone(mappings, entry.address))
        caller = self._core.roles.function_caller(function.address, role_arn, region)
        self._mappings.check_queue_rights(caller, mapping)
        return MappingSnapshot(
            mapping=mapping,
            mapping_id=entry.id,
            filters=[compile_pattern(text) for text in mapping.filters],
            caller=caller,
            queue=queue.address,
            settings=queue.value.settings,
            filtered_to=filtered_to.address if filtered_to else None,
            function=structs.replace(function, source=EventSource(queue.address, queue.id)),
            outdated=outdated,
            mapping_counters=self.counters,
            function_counters=self._registry.counters,
        )


def _missing(arn: str) -> BlockedReason:
    return BlockedReason("missing", f"{arn} does not exist", "Create it, or delete the mapping.")
