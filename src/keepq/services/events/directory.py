"""Finds buses and rules.

Each region has its own `default` bus, even if keepq.toml declares one. Only the declared rules of
that bus are shared, so that rules made over the API stay in their region.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import asdict, replace

from keepq.auth.conditions import ConditionContext
from keepq.auth.policies import Policy, parse_function_policy
from keepq.base.address import Address, Caller
from keepq.base.errors import AwsError
from keepq.base.text import excerpt
from keepq.resources.core import Core
from keepq.resources.kinds import Kind, Resources
from keepq.services.events.checks import TAG_RULES
from keepq.services.events.documents import (
    BUS_NAME,
    DEFAULT_BUS,
    Bus,
    Rule,
    bus_arn,
    rule_address,
    rule_arn,
    split_rule_address,
    timed,
)
from keepq.services.events.errors import BusNotFound, RuleNotFound, invalid_parameter
from keepq.services.events.matching import BusRules, CompiledRule, RuleSet, compile_rule
from keepq.services.fanout.routes import Source
from keepq.store.catalog import Entry, Index
from keepq.store.items import PutItem
from keepq.store.records import DocumentKey, Put, Remove

BusEntry = Entry[Bus]
RuleEntry = Entry[Rule]

_ARN = re.compile(
    rf"arn:aws[\w-]*:events:([\w-]{{1,64}}):([0-9]{{12}}):(event-bus|rule)/({BUS_NAME})", re.ASCII
)

BUS = Kind(
    name="bus",
    document=Bus,
    action_prefix="events",
    arn=bus_arn,
    not_found=lambda address: BusNotFound(address.name),
    policy=lambda bus: parse_function_policy(bus.value.policy) if bus.value.policy else None,
    shareable_actions=("PutEvents",),
    tags=TAG_RULES,
)
RULE = Kind(
    name="rule",
    document=Rule,
    action_prefix="events",
    arn=rule_arn,
    not_found=lambda address: RuleNotFound(*split_rule_address(address)),
    tags=TAG_RULES,
)


def parse_events_arn(arn: str) -> tuple[Address, str | None]:
    """The bus and, if it is a rule's ARN, the rule's name."""
    found = _ARN.fullmatch(arn)
    if found is None or found[4].endswith("/"):
        raise invalid_parameter(excerpt(arn), "It is not the ARN of an event bus or a rule.")
    region, account, kind, path = found.groups()
    if kind == "event-bus":
        return Address(account, region, path), None
    bus_name, _, rule_name = path.rpartition("/")
    return Address(account, region, bus_name or DEFAULT_BUS), rule_name


def bus_address(caller: Caller, name_or_arn: str | None) -> Address:
    if name_or_arn and name_or_arn.startswith("arn:"):
        return parse_events_arn(name_or_arn)[0]
    return caller.address(name_or_arn or DEFAULT_BUS)


class Buses(Resources[Bus]):
    def __init__(self, core: Core) -> None:
        super().__init__(core, BUS)
        self._clock = core.clock

    def get(self, address: Address) -> BusEntry | None:
        return self.stored(address) or (self.new(address) if address.name == DEFAULT_BUS else None)

    def stored(self, address: Address) -> BusEntry | None:
        """A `default` bus has no document until something about it is changed."""
        return self.collection.get(address) if address.name == DEFAULT_BUS else super().get(address)

    def new(self, address: Address) -> BusEntry:
        """A bus that `save` would create."""
        now_ms = self._clock.now_ms()
        bus = Bus(created_at_ms=now_ms, modified_at_ms=now_ms)
        return Entry(DocumentKey(BUS.name, address), id=0, version=0, storage_id=None, value=bus)

    def seen_from(self, account: str, region: str) -> Iterator[BusEntry]:
        buses = super().seen_from(account, region)
        yield from (bus for bus in buses if bus.address.name != DEFAULT_BUS)
        default = Address(account, region, DEFAULT_BUS)
        yield self.stored(default) or self.new(default)

    async def save(self, entry: BusEntry, **fields: Any) -> None:
        await self.catalog.write(self.put(entry, modified_at_ms=self._clock.now_ms(), **fields))

    def put(self, bus: BusEntry, **fields: Any) -> Put:
        """Without fields, the bus only gets a new version, as it must when a rule changes."""
        if bus.storage_id is not None:
            return bus.replaced(**fields)
        return self.collection.put(bus.address, replace(bus.value, **fields), new_storage=True)


class Rules(Resources[Rule]):
    """A rule is bound by its bus's policy, and every change to it gives the bus a new version."""

    def __init__(self, core: Core, buses: Buses) -> None:
        super().__init__(core, RULE)
        self._buses = buses
        self._clock = core.clock
        self._by_bus = Index(self.collection, lambda rule: _bus_of(rule.address), compile_rule)
        self._rule_sets: dict[tuple[Address, bool], RuleSet] = {}
        self.collection.watch(self._forget_rule_sets)

    def get(self, address: Address) -> RuleEntry | None:
        named, name = split_rule_address(address)
        if named.name == DEFAULT_BUS:
            return super().get(address)
        bus = self._buses.get(named)
        return self.collection.get(rule_address(bus.address, name)) if bus else None

    def policy_of(self, address: Address, entry: RuleEntry | None) -> Policy | None:
        bus = _bus_of(entry.address if entry else address)
        return self._buses.policy_of(bus, self._buses.get(bus))

    def arn_of(self, address: Address, entry: RuleEntry | None) -> str:
        home = entry or self._buses.get(_bus_of(address))
        return rule_arn(address._replace(region=home.address.region) if home else address)

    def missing(self, caller: Caller, address: Address) -> AwsError:
        bus = _bus_of(address)
        return super().missing(caller, address) if self._buses.get(bus) else BusNotFound(bus.name)

    async def find_bus(
        self, caller: Caller, address: Address, action: str, context: ConditionContext | None = None
    ) -> BusEntry:
        """For an action on a rule that need not exist."""
        await self.catalog.refresh()
        self.check(caller, address, action, context)
        if bus := self._buses.get(_bus_of(address)):
            return bus
        raise self.missing(caller, address)

    async def save(self, entry: RuleEntry, **fields: Any) -> None:
        rule, entries = timed(entry.address, replace(entry.value, **fields), self._clock.now_ms())
        await self.write(entry.replaced(**asdict(rule)), *entries)

    async def put(self, address: Address, rule: Rule) -> None:
        rule, entries = timed(address, rule, self._clock.now_ms())
        await self.write(self.collection.put(address, rule), *entries)

    async def write(self, change: Put | Remove, *entries: PutItem) -> None:
        address = _bus_of(change.key.address)
        bus = self._buses.stored(address) or self._buses.new(address)
        await self.catalog.write(change, self._buses.put(bus), *entries)

    def own(self, bus: Address) -> Mapping[Address, CompiledRule]:
        """Without those that it shares with another region."""
        return self._by_bus.get(bus)

    def seen_on(self, bus: Address) -> Iterator[RuleEntry]:
        names = {rule.name for rule in self.own(bus).values()}
        if shared := self._shared_default(bus):
            names.update(rule.name for rule in self.own(shared.address).values())
        return filter(None, (self.get(rule_address(bus, name)) for name in names))

    def enabled_on(self, address: Address) -> list[BusRules]:
        """What an event for this bus is matched against."""
        found = []
        if bus := self._buses.stored(address):
            found.append(BusRules(bus, self._rule_set(bus.address, declared_only=False)))
        if shared := self._shared_default(address):
            overridden = frozenset(rule.name for rule in self.own(address).values())
            rules = self._rule_set(shared.address, declared_only=True)
            found.append(BusRules(shared, rules, overridden))
        return found

    def sources(self, caller: Caller | None) -> Iterator[Source]:
        """The buses, with the targets that the caller may list. With None, all of them."""

        def may(rule: Address, action: str) -> bool:
            return caller is None or self.permits(caller, rule, action)

        for bus in self._buses:
            if may(rule_address(bus.address, "*"), "ListRules"):
                routes = [
                    target.route
                    for address, rule in sorted(self.own(bus.address).items())
                    if may(address, "ListTargetsByRule")
                    for target in rule.targets
                ]
                yield Source("bus", bus, routes)

    def _shared_default(self, address: Address) -> BusEntry | None:
        """The `default` of another region, whose declared rules also apply to this bus."""
        if address.name != DEFAULT_BUS:
            return None
        bus = self._buses.declared(address.account, DEFAULT_BUS)
        return bus if bus and bus.address != address else None

    def _rule_set(self, bus: Address, *, declared_only: bool) -> RuleSet:
        """It is built for the first event after a change, so that a change itself costs little."""
        if not self.own(bus):
            return RuleSet([])
        if (bus, declared_only) not in self._rule_sets:
            self._rule_sets[bus, declared_only] = RuleSet(
                [
                    rule
                    for rule in self.own(bus).values()
                    if rule.document.enabled and (rule.document.declaration or not declared_only)
                ]
            )
        return self._rule_sets[bus, declared_only]

    def _forget_rule_sets(self, before: RuleEntry | None, after: RuleEntry | None) -> None:
        if changed := after or before:
            for declared_only in (True, False):
                self._rule_sets.pop((_bus_of(changed.address), declared_only), None)


def _bus_of(rule: Address) -> Address:
    return split_rule_address(rule)[0]
