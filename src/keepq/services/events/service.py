"""Puts the parts of EventBridge together."""

from collections.abc import Iterator

from keepq.base.address import Caller
from keepq.base.clock import Clock
from keepq.base.limits import Limits
from keepq.services.events.buses import BusAdmin
from keepq.services.events.directory import BusDirectory, Name
from keepq.services.events.matching import CompiledRules
from keepq.services.events.publisher import Publisher
from keepq.services.events.rules import RuleAdmin
from keepq.services.fanout.routes import Source
from keepq.services.fanout.service import Fanout
from keepq.services.sqs.service import Sqs


class Buses:
    def __init__(self, sqs: Sqs, fanout: Fanout, clock: Clock, limits: Limits) -> None:
        catalog = sqs.catalog
        self.directory = BusDirectory(catalog, sqs.directory.authorizer, clock)
        self.admin = BusAdmin(catalog, self.directory, clock)
        self.rules = RuleAdmin(catalog, self.directory)
        self._compiled = CompiledRules(self.directory)
        self.publisher = Publisher(sqs, self.directory, self._compiled, fanout, clock, limits)
        fanout.follow(self.directory.buses)

    def sources(self, caller: Caller | None) -> Iterator[Source]:
        def may(name: Name, action: str) -> bool:
            return caller is None or self.directory.allows(caller, name, action)

        for bus in self.directory.buses:
            if may(Name(bus.address, "*"), "ListRules"):
                routes = [
                    route
                    for name, rule in sorted(self.directory.own_rules(bus.address).items())
                    if may(Name(bus.address, name), "ListTargetsByRule")
                    for route in self._compiled.routes_of(rule)
                ]
                yield Source("bus", bus, routes)
