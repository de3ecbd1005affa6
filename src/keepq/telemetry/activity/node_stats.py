"""What a node did in one step of the history, as it tells itself and the other nodes."""

from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec import Struct

from keepq.encryption.master_key import MasterKey, Unreadable
from keepq.services.lambda_.runtime.output import Line
from keepq.store.leases import NodeStatsTable
from keepq.telemetry.counters import CounterTable, FunctionCounters, MappingCounters, QueueCounters

_CONTEXT = "bulletin"


class NodeStats(Struct, kw_only=True):
    """Figures are by the resource's id, and in the order of the functions below."""

    node: str
    at_ms: int
    queues: dict[int, list[int]]
    functions: dict[int, list[int]]
    mappings: dict[int, list[int]]
    output: dict[int, list[Line]] = {}

    def is_empty(self) -> bool:
        return not (self.queues or self.functions or self.mappings or self.output)


class QueueChanges:
    def __init__(self, ledger: CounterTable[QueueCounters]) -> None:
        self._ledger = ledger
        self._totals = _Totals()

    def take(self) -> dict[int, list[int]]:
        """Sent, received, deleted and dead-lettered, for each queue whose depth has changed."""
        changes = {}
        for queue_id in self._ledger.take_touched():
            now = self._ledger.read(queue_id)
            others = now.expired + now.moved_in + now.moved_out
            totals = [now.sent, now.received, now.deleted, now.dead_lettered, others]
            if any(growth := self._totals.growth(queue_id, totals)):
                changes[queue_id] = growth[:-1]
        self._totals.tidy(self._ledger.__contains__)
        return changes


class RunChanges:
    def __init__(
        self, ledger: CounterTable[FunctionCounters] | CounterTable[MappingCounters]
    ) -> None:
        self._ledger = ledger
        self._totals = _Totals()

    def take(self) -> dict[int, list[int]]:
        """The peak of concurrency, then invocations, errors, throttles and filtered messages."""
        changes = {}
        for resource_id in self._ledger.take_touched():
            now = self._ledger.read(resource_id)
            totals = [now.invocations, now.errors, now.throttles, now.filtered]
            changes[resource_id] = [now.peak, *self._totals.growth(resource_id, totals)]
            now.peak = now.running
            if now.running:
                self._ledger.of(resource_id)  # A long invocation counts in the next step too.
        self._totals.tidy(self._ledger.__contains__)
        return changes


class _Totals:
    """Each resource's counters as they were last seen."""

    def __init__(self) -> None:
        self._seen: dict[int, list[int]] = {}
        self._tidied_size = 0

    def growth(self, resource_id: int, totals: list[int]) -> list[int]:
        before = self._seen.get(resource_id) or [0] * len(totals)
        self._seen[resource_id] = totals
        return [now - then for now, then in zip(totals, before, strict=True)]

    def tidy(self, exists: Callable[[int], bool]) -> None:
        """Only after doubling, so that the cost follows the work and not the resources."""
        if len(self._seen) > 2 * self._tidied_size:
            self._seen = {key: totals for key, totals in self._seen.items() if exists(key)}
            self._tidied_size = len(self._seen)


class EncryptedNodeStats:
    """What functions print may hold secrets, so the database sees none of it."""

    def __init__(self, bulletins: NodeStatsTable, master_key: MasterKey) -> None:
        self._bulletins = bulletins
        self._master_key = master_key

    async def post(self, bulletin: NodeStats) -> None:
        if not bulletin.is_empty():
            encoded = msgspec.msgpack.encode(bulletin)
            await self._bulletins.post(self._master_key.wrap(encoded, _CONTEXT))

    async def read(self) -> list[NodeStats]:
        opened = []
        for sealed in await self._bulletins.read():
            # Under a root key that this node has yet to hear of, it costs a gap in a chart.
            with suppress(Unreadable):
                encoded = self._master_key.unwrap(sealed, _CONTEXT)
                opened.append(msgspec.msgpack.decode(encoded, type=NodeStats))
        return opened
