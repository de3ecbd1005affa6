"""Finds buses and rules, for callers who have the right to them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from keepq.auth.authorizer import Authorizer
from keepq.auth.conditions import ConditionContext
from keepq.auth.evaluation import AccessRequest, Resource
from keepq.auth.policies import parse_function_policy
from keepq.base.address import Address, Caller
from keepq.base.clock import Clock
from keepq.base.errors import AccessDenied
from keepq.base.text import excerpt
from keepq.resources.declared import DeclaredIndex
from keepq.services.events.documents import (
    BUS_NAME,
    DEFAULT_BUS,
    Bus,
    Rule,
    bus_arn,
    rule_address,
    rule_arn,
    split_rule_address,
)
from keepq.services.events.errors import BusNotFound, RuleNotFound, invalid_parameter
from keepq.store.catalog import Catalog, Entry
from keepq.store.records import Put

BusEntry = Entry[Bus]
RuleEntry = Entry[Rule]

_ARN = re.compile(
    rf"arn:aws[\w-]*:events:([\w-]{{1,64}}):([0-9]{{12}}):(event-bus|rule)/({BUS_NAME})", re.ASCII
)


class Name(NamedTuple):
    """A bus, or a rule on it, as a caller named it."""

    bus: Address
    rule: str | None = None

    @property
    def arn(self) -> str:
        return rule_arn(rule_address(self.bus, self.rule)) if self.rule else bus_arn(self.bus)


def name_in_arn(arn: str) -> Name:
    found = _ARN.fullmatch(arn)
    if found is None or found[4].endswith("/"):
        raise invalid_parameter(excerpt(arn), "It is not the ARN of an event bus or a rule.")
    region, account, kind, path = found.groups()
    if kind == "event-bus":
        return Name(Address(account, region, path))
    bus_name, _, rule_name = path.rpartition("/")
    return Name(Address(account, region, bus_name or DEFAULT_BUS), rule_name)


def bus_address(caller: Caller, name_or_arn: str | None) -> Address:
    if name_or_arn and name_or_arn.startswith("arn:"):
        return name_in_arn(name_or_arn).bus
    return caller.address(name_or_arn or DEFAULT_BUS)


class BusDirectory:
    """A `default` bus has no document until something about it is changed.

    Each region keeps its own `default` even if keepq.toml declares one. Only the declared rules
    are shared, so that rules made over the API stay in their region.
    """

    def __init__(self, catalog: Catalog, authorizer: Authorizer, clock: Clock) -> None:
        self.authorizer = authorizer
        self.buses = catalog.collection("bus", Bus)
        self.rules = catalog.collection("rule", Rule)
        self._catalog = catalog
        self._clock = clock
        self.declared = DeclaredIndex(self.buses).declared
        self._rules_by_bus: dict[Address, dict[str, RuleEntry]] = defaultdict(dict)
        self.rules.watch(self._index_rule)

    def get(self, address: Address) -> BusEntry | None:
        bus = self.buses.get(address)
        if bus is None and address.name != DEFAULT_BUS:
            return self.declared(address.account, address.name)
        return bus

    def exists(self, address: Address) -> bool:
        return address.name == DEFAULT_BUS or self.get(address) is not None

    def home_of(self, address: Address) -> Address:
        bus = self.get(address)
        return bus.address if bus else address

    def value_of(self, address: Address) -> Bus:
        bus, now_ms = self.get(address), self._clock.now_ms()
        return bus.value if bus else Bus(created_at_ms=now_ms, modified_at_ms=now_ms)

    def saved(self, address: Address, value: Bus | None = None) -> Put:
        """Without a value, the bus only gets a new version, as it must when a rule changes."""
        value = value or self.value_of(address)
        return self.buses.put(self.home_of(address), value, new_storage=self.get(address) is None)

    def shared_default(self, address: Address) -> BusEntry | None:
        """The `default` of another region, whose declared rules also apply to this bus."""
        bus = self.declared(address.account, DEFAULT_BUS) if address.name == DEFAULT_BUS else None
        return bus if bus and bus.address != address else None

    def own_rules(self, bus: Address) -> dict[str, RuleEntry]:
        return self._rules_by_bus.get(bus, {})

    def rule(self, bus: Address, name: str) -> RuleEntry | None:
        rule = self.own_rules(self.home_of(bus)).get(name)
        if rule is None and (shared := self.shared_default(bus)):
            rule = self.own_rules(shared.address).get(name)
            return rule if rule and rule.value.declaration else None
        return rule

    def rules_seen_on(self, bus: Address) -> Iterator[RuleEntry]:
        names = set(self.own_rules(self.home_of(bus)))
        if shared := self.shared_default(bus):
            names.update(self.own_rules(shared.address))
        return filter(None, (self.rule(bus, name) for name in names))

    def buses_seen_by(self, caller: Caller) -> Iterator[Address]:
        names = {DEFAULT_BUS, *(bus.address.name for bus in self.buses)}
        return map(self.home_of, filter(self.exists, map(caller.address, names)))

    async def find_bus(
        self, caller: Caller, name: Name, action: str, facts: ConditionContext | None = None
    ) -> Address:
        """Checks the right to what is named, which may be a rule that does not exist."""
        await self._catalog.refresh()
        self.check(caller, name, action, facts)
        if not self.exists(name.bus):
            raise BusNotFound(name.bus.name)
        return self.home_of(name.bus)

    async def find_rule(
        self, caller: Caller, name: Name, action: str, facts: ConditionContext | None = None
    ) -> RuleEntry:
        bus = await self.find_bus(caller, name, action, facts)
        rule = self.rule(bus, name.rule or "")
        if rule is None:
            raise RuleNotFound(name.rule or "", bus.name)
        return rule

    def check(
        self, caller: Caller, name: Name, action: str, facts: ConditionContext | None = None
    ) -> None:
        """Raises `AccessDenied`. To another account, a missing bus is a forbidden one."""
        if not self.authorizer.binds(caller):
            return
        rule = self.rule(name.bus, name.rule) if name.rule else None
        address = split_rule_address(rule.address)[0] if rule else self.home_of(name.bus)
        bus = self.value_of(address)
        # No Deny keeps an admin from the policy, or a mistake could not be undone.
        is_repair = caller.admin and action in ("PutPermission", "RemovePermission")
        policy = parse_function_policy(bus.policy) if bus.policy and not is_repair else None
        tags = rule.value.tags if rule else {} if name.rule else bus.tags
        resource = Resource(Name(address, name.rule).arn, address.account, policy, tags)
        attempt = AccessRequest(
            caller, f"events:{action}", resource, action == "PutEvents", facts or {}
        )
        self.authorizer.check(attempt, name.arn)

    def allows(self, caller: Caller, name: Name, action: str) -> bool:
        try:
            self.check(caller, name, action)
        except AccessDenied:
            return False
        return True

    def _index_rule(self, before: RuleEntry | None, after: RuleEntry | None) -> None:
        if after is not None:
            bus, name = split_rule_address(after.address)
            self._rules_by_bus[bus][name] = after
        elif before is not None:
            bus, name = split_rule_address(before.address)
            del self._rules_by_bus[bus][name]
            if not self._rules_by_bus[bus]:
                del self._rules_by_bus[bus]
