"""Rules in the form that PutEvents uses, kept in step with the catalog."""

from typing import NamedTuple

from keepq.base.address import Address
from keepq.patterns import Budget, Pattern, PatternIndex, compile_pattern
from keepq.services.events.directory import BusDirectory, RuleEntry
from keepq.services.events.documents import Target, rule_arn, split_rule_address
from keepq.services.events.envelope import Event
from keepq.services.events.inputs import Render, compile_input
from keepq.services.fanout.routes import Route


class CompiledTarget(NamedTuple):
    route: Route
    render: Render | None
    """None for the whole event."""
    group_id: str | None


class CompiledRule(NamedTuple):
    address: Address
    name: str
    pattern: Pattern
    targets: list[CompiledTarget]


class RuleSet:
    def __init__(self, rules: list[CompiledRule]) -> None:
        self.rules = rules
        self._index = PatternIndex([rule.pattern for rule in rules])

    def matching(self, event: Event, budget: Budget) -> list[CompiledRule]:
        return [self.rules[each] for each in self._index.matching(event.document, budget)]


class CompiledRules:
    def __init__(self, directory: BusDirectory) -> None:
        self._directory = directory
        self._rules: dict[Address, CompiledRule] = {}
        self._sets: dict[tuple[Address, bool], RuleSet] = {}
        directory.rules.watch(self._follow)

    def routes_of(self, rule: RuleEntry) -> list[Route]:
        return [target.route for target in self._rules[rule.address].targets]

    def enabled_on(self, bus: Address, *, declared_only: bool) -> RuleSet:
        rules = self._directory.own_rules(bus)
        if not rules:
            return RuleSet([])
        if (bus, declared_only) not in self._sets:
            self._sets[bus, declared_only] = RuleSet(
                [
                    self._rules[rule.address]
                    for rule in rules.values()
                    if rule.value.enabled and (rule.value.declaration or not declared_only)
                ]
            )
        return self._sets[bus, declared_only]

    def _follow(self, before: RuleEntry | None, after: RuleEntry | None) -> None:
        if changed := after or before:
            bus, _ = split_rule_address(changed.address)
            self._sets.pop((bus, True), None)
            self._sets.pop((bus, False), None)
            self._rules.pop(changed.address, None)
        if after is not None:
            self._rules[after.address] = _compile(after)


def _compile(entry: RuleEntry) -> CompiledRule:
    rule, (_, name) = entry.value, split_rule_address(entry.address)

    def compile_target(target: Target) -> CompiledTarget:
        route = Route(
            name=f"{name}/{target.id}",
            source_arn=rule_arn(entry.address),
            queue_arn=target.arn,
            dead_letter_arn=target.dead_letter_arn,
            granted=rule.grants(target),
            enabled=rule.enabled,
            filtered=True,
        )
        return CompiledTarget(route, compile_input(target), target.group_id)

    targets = [compile_target(target) for target in rule.targets]
    return CompiledRule(entry.address, name, compile_pattern(rule.pattern), targets)
