"""Puts topics and buses together."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from keepq.model.address import Caller
from keepq.model.buses import BusDeclaration
from keepq.model.clock import Clock
from keepq.model.limits import Limits
from keepq.model.topics import TopicDeclaration
from keepq.queues.broker import Broker
from keepq.routing.buses.service import Buses
from keepq.routing.fanout import Fanout
from keepq.routing.fanout_drops import DropCount
from keepq.routing.routes import Source
from keepq.routing.topics import Topics
from keepq.store.catalog import retried
from keepq.store.protocol import Store


class _Kind(Protocol):
    def sources(self, caller: Caller | None) -> Iterable[Source]: ...


class Routing:
    def __init__(self, store: Store, broker: Broker, clock: Clock, limits: Limits) -> None:
        self.catalog = broker.catalog
        self.fanout = Fanout(store, broker, clock, limits)
        self.topics = Topics(broker, self.fanout, clock)
        self.buses = Buses(broker, self.fanout, clock, limits)
        self._kinds: list[_Kind] = [self.topics, self.buses]

    async def declare(
        self,
        topics: Sequence[TopicDeclaration],
        buses: Sequence[BusDeclaration],
        *,
        account: str,
        region: str,
    ) -> None:
        """Apply what keepq.toml declares, once its queues exist. Raises StartupError."""
        await self.topics.declarations.apply(topics, account=account, region=region)
        await self.buses.declare(buses, account=account, region=region)

    def sources(self, caller: Caller | None) -> list[Source]:
        """The topics and buses whose routes the caller may list. With None, all of them."""
        found = [source for kind in self._kinds for source in kind.sources(caller)]
        return sorted(found, key=lambda source: (source.entry.address, source.kind))

    @retried
    async def sources_with_drops(self, caller: Caller) -> list[tuple[Source, list[DropCount]]]:
        """`sources`, as of now, each with what its routes dropped in the last day."""
        await self.catalog.refresh()
        sources = self.sources(caller)
        counts = await self.fanout.drops.counts([source.entry for source in sources])
        return list(zip(sources, counts, strict=True))
