"""Matches an event against the rules of a bus, and makes the copies. It stores nothing."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from keepq.base.address import Address
from keepq.base.messages import MessageAttribute, OutgoingMessage
from keepq.base.text import excerpt
from keepq.patterns import Budget, Pattern, PatternIndex, TooCostly, compile_pattern
from keepq.services.events.documents import Bus, Rule, Target, rule_arn, split_rule_address
from keepq.services.events.envelope import Event
from keepq.services.events.errors import InvalidArgument
from keepq.services.events.inputs import OutputTooLarge, Render, compile_input
from keepq.services.fanout.routes import Copy, Publication, Refusal, Route
from keepq.store.catalog import Entry


class CompiledTarget(NamedTuple):
    route: Route
    render: Render | None
    """None for the whole event."""
    group_id: str | None


class CompiledRule(NamedTuple):
    address: Address
    name: str
    document: Rule
    pattern: Pattern | None
    """None if it has only a schedule."""
    targets: list[CompiledTarget]


class RuleSet:
    def __init__(self, rules: list[CompiledRule]) -> None:
        self.rules = [rule for rule in rules if rule.pattern is not None]
        self._index = PatternIndex([rule.pattern for rule in rules if rule.pattern is not None])

    def matching(self, event: Event, budget: Budget) -> list[CompiledRule]:
        return [self.rules[each] for each in self._index.matching(event.document, budget)]


class BusRules(NamedTuple):
    """Rules as of one version of their bus, which the store will check."""

    bus: Entry[Bus]
    rule_set: RuleSet
    overridden: frozenset[str] = frozenset()
    """Declared rules give way to a region's own rules of the same name."""


def compile_rule(entry: Entry[Rule]) -> CompiledRule:
    rule, (_, name) = entry.value, split_rule_address(entry.address)

    def compile_target(target: Target) -> CompiledTarget:
        route = Route(
            name=f"{name}/{target.id}",
            description=f"rule {name}, target {target.id}",
            source_arn=rule_arn(entry.address),
            target_arn=target.arn,
            dead_letter_arn=target.dead_letter_arn,
            granted=rule.grants(target),
            enabled=rule.enabled,
            filtered=True,
        )
        return CompiledTarget(route, compile_input(target), target.group_id)

    targets = [compile_target(target) for target in rule.targets]
    pattern = None if rule.pattern is None else compile_pattern(rule.pattern)
    return CompiledRule(entry.address, name, rule, pattern, targets)


def match(event: Event, buses: Sequence[BusRules]) -> list[Publication]:
    """Raises EntryError."""
    matching, rendering = Budget(), Budget()
    publications = []
    for bus, rule_set, overridden in buses:
        try:
            matched = rule_set.matching(event, matching)
        except TooCostly as fault:
            reason = f"It is too costly to match against the rules of its bus. {fault}"
            raise InvalidArgument("Detail", reason) from None
        rules = [rule for rule in matched if rule.name not in overridden]
        publication = Publication(
            source=bus,
            message_id=event.id,
            copies=partial(_copies, event, rules, rendering),
            filtered=len(rule_set.rules) - len(matched),
        )
        publications.append(publication)
    return publications


def copies_for(event: Event, rule: CompiledRule) -> list[Copy]:
    """Whatever its pattern says."""
    return list(_copies(event, [rule], Budget(), None))


def _copies(
    event: Event, rules: Sequence[CompiledRule], budget: Budget, _sequence_number: str | None
) -> Iterator[Copy]:
    message = None
    for rule in rules:
        for route, render, group_id in rule.targets:
            refusal = None
            try:
                body = render(event, rule.address, budget) if render else event.text
            except (TooCostly, OutputTooLarge) as fault:
                body = event.text
                reason = f"The target's input cannot be made. {fault}"
                refusal = Refusal("INVALID_PARAMETER", reason)
            # Targets in a row that get the same share one message, which is then checked once.
            if message is None or message.body != body or message.group_id != group_id:
                message = OutgoingMessage(
                    body=body, group_id=group_id, trace_header=event.trace_header
                )
            as_dead_letter = partial(_dead_letter, event, route) if route.dead_letter_arn else None
            yield Copy(route, message, as_dead_letter, refusal)


def _dead_letter(event: Event, route: Route, refusal: Refusal) -> OutgoingMessage:
    """It holds the whole event, whatever the target was to be sent."""
    values = {
        "RULE_ARN": route.source_arn,
        "TARGET_ARN": route.target_arn,
        "ERROR_CODE": refusal.code,
        "ERROR_MESSAGE": excerpt(refusal.message),
    }
    attributes = {name: MessageAttribute("String", value) for name, value in values.items()}
    return OutgoingMessage(body=event.text, attributes=attributes, trace_header=event.trace_header)
