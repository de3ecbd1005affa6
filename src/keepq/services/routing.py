"""Puts topics and buses together. Each is loaded on first use."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from keepq.base.address import Caller
from keepq.resources.core import Core
from keepq.services.events.documents import BusDeclaration
from keepq.services.sns.documents import TopicDeclaration
from keepq.services.sqs.service import Sqs
from keepq.store.records import DiscardCount, DocumentKey

if TYPE_CHECKING:
    from keepq.services.events.service import Buses
    from keepq.services.fanout.routes import Source
    from keepq.services.fanout.service import Fanout
    from keepq.services.sns.service import Topics


class Routing:
    def __init__(self, core: Core, sqs: Sqs) -> None:
        self.catalog = core.catalog
        self._store = core.store
        self._sqs = sqs
        self._clock = core.clock
        self._limits = core.limits

    @cached_property
    def fanout(self) -> "Fanout":
        from keepq.services.fanout.service import Fanout

        return Fanout(self._store, self._sqs, self._clock, self._limits)

    @cached_property
    def topics(self) -> "Topics":
        from keepq.services.sns.service import Topics

        return Topics(self._sqs, self.fanout, self._clock)

    @cached_property
    def buses(self) -> "Buses":
        from keepq.services.events.service import Buses

        return Buses(self._sqs, self.fanout, self._clock, self._limits)

    def start(self) -> None:
        """Load what the catalog holds, so that damage shows now and old notes are cleared away."""
        self._kinds_in_use()

    def _kinds_in_use(self) -> "list[Topics | Buses]":
        topics = [self.topics] if self.catalog.holds_any("topic") else []
        buses = [self.buses] if self.catalog.holds_any("bus") else []
        return [*topics, *buses]

    async def declare(
        self,
        topics: Sequence[TopicDeclaration],
        buses: Sequence[BusDeclaration],
        *,
        account: str,
        region: str,
    ) -> None:
        """Apply what keepq.toml declares, once its queues exist. Raises StartupError."""
        if topics or self.catalog.holds_any("topic"):
            await self.topics.declarations.apply(topics, account=account, region=region)
        if buses or self.catalog.holds_any("bus"):
            await self.buses.declare(buses, account=account, region=region)

    def sources(self, caller: Caller | None) -> "list[Source]":
        """The topics and buses whose routes the caller may list. With None, all of them."""
        found = [source for kind in self._kinds_in_use() for source in kind.sources(caller)]
        return sorted(found, key=lambda source: (source.entry.address, source.kind))

    async def sources_with_drops(self, caller: Caller) -> "list[tuple[Source, list[DiscardCount]]]":
        """`sources`, as of now, each with the counts of what it has discarded."""
        await self.catalog.refresh()
        sources = self.sources(caller)
        counts: defaultdict[DocumentKey, list[DiscardCount]] = defaultdict(list)
        for count in await self._store.discard_counts() if sources else ():
            counts[count.source].append(count)
        return [(source, counts[source.entry.key]) for source in sources]
