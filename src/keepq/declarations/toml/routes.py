"""The `[topics.NAME]` and `[buses.NAME]` tables, with their subscriptions and rules."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from keepq.base.address import Address
from keepq.config.errors import check_table, dotted
from keepq.config.tables import Table, attribute_name, given, named_table
from keepq.resources.plans import Owner
from keepq.services.events.declarations import GROUP_ID, INPUTS, PATTERN, RuleSpec
from keepq.services.events.documents import (
    DEFAULT_BUS,
    NAME_LENGTH_MAX,
    BusDeclaration,
    RuleDeclaration,
    Target,
    Transformer,
)
from keepq.services.fanout.declarations import target_name
from keepq.services.fanout.routes import TargetAddress, TargetKind
from keepq.services.sns.declarations import (
    SUBSCRIPTION_ATTRIBUTES,
    TOPIC_ATTRIBUTES,
    SubscriptionSpec,
)
from keepq.services.sns.documents import TopicDeclaration

_TOPIC_KEYS = (*TOPIC_ATTRIBUTES, "subscriptions", "tags")
_SUBSCRIPTION_KEYS = (*SUBSCRIPTION_ATTRIBUTES, "queue", "function", "dead_letter")
_BUS_KEYS = ("rules", "description", "tags")
_RULE_KEYS = ("pattern", "targets", "enabled", "description", "tags")
_TARGET_KINDS: tuple[TargetKind, ...] = ("queue", "function", "topic", "bus")
_TARGET_KEYS = (*_TARGET_KINDS, "id", "message_group_id", "dead_letter", *INPUTS, "input_paths")

ByKind = dict[str, dict[str, Any]]
Names = Mapping[str, Collection[str]]
"""What the file declares, by kind."""


class _Route(NamedTuple):
    table: Table
    target_arn: str
    dead_letter_arn: str | None


def read_topics(tables: object, owner: Owner, names: Names) -> ByKind:
    topics, subscriptions = {}, {}
    for name, value in check_table("topics", tables).items():
        table = named_table("topics", name, value, _TOPIC_KEYS)
        implied = {"FifoTopic": "true"} if name.endswith(".fifo") else {}
        topics[table.where] = TopicDeclaration(
            name=name,
            attributes=implied | _attributes(table, TOPIC_ATTRIBUTES),
            tags=table.texts("tags"),
        )
        for route in _routes(table, "subscriptions", _SUBSCRIPTION_KEYS, owner, names):
            subscriptions[route.table.where] = SubscriptionSpec(
                topic_arn=Address(owner.account, owner.region, name).arn("sns"),
                target_arn=route.target_arn,
                attributes=_attributes(route.table, SUBSCRIPTION_ATTRIBUTES),
                dead_letter_arn=route.dead_letter_arn,
            )
    return {"topic": topics, "subscription": subscriptions}


def read_buses(tables: object, owner: Owner, names: Names) -> ByKind:
    buses, rules = {}, {}
    for name, value in check_table("buses", tables).items():
        bus = Table(dotted("buses", name), value, _BUS_KEYS)
        buses[bus.where] = BusDeclaration(
            name=name, description=bus.text("description", "text in quotes"), tags=bus.texts("tags")
        )
        where, rule_tables = dotted(bus.where, "rules"), bus.values.get("rules", {})
        if not isinstance(rule_tables, dict):
            raise bus.error("rules", f"each rule needs a name. Write [{where}.NAME].")
        for rule_name, rule in rule_tables.items():
            table = Table(dotted(where, rule_name), rule, _RULE_KEYS)
            rules[table.where] = RuleSpec(name, _rule(rule_name, table, owner, names))
    return {"bus": buses, "rule": rules}


def read_target(table: Table, owner: Owner, names: Names) -> str:
    """The ARN of the one queue, function, topic or bus that the table names."""
    kind, *others = [kind for kind in _TARGET_KINDS if kind in table.values] or ["queue"]
    if others:
        raise table.error(others[0], f"it does not go with {kind}. Give each its own entry.")
    return _arn(table, kind, kind, owner, names)


def read_dead_letter(table: Table, target_arn: str, owner: Owner, names: Names) -> str | None:
    if "dead_letter" not in table.values:
        return None
    arn = _arn(table, "dead_letter", "queue", owner, names)
    if arn == target_arn:
        raise table.error("dead_letter", "it is the route's own queue. Name another.")
    return arn


def _arn(table: Table, key: str, kind: TargetKind, owner: Owner, names: Names) -> str:
    known = [*names[kind], DEFAULT_BUS] if kind == "bus" else names[kind]
    name = table.reference(key, kind, known)
    return TargetAddress(kind, Address(owner.account, owner.region, name)).arn


def _attributes(table: Table, keys: Collection[str]) -> dict[str, str]:
    return given(**{attribute_name(key): table.document(key) for key in keys})


def _routes(
    source: Table, key: str, keys: Collection[str], owner: Owner, names: Names
) -> Iterator[_Route]:
    """A list of tables that each name a target. A bare name stands for `{ queue = NAME }`."""
    routes = source.values.get(key, [])
    if not isinstance(routes, list):
        raise source.wrong(key, 'a list such as ["NAME"] or [{ queue = "NAME" }]')
    for number, route in enumerate(routes, 1):
        value = {"queue": route} if isinstance(route, str) else route
        table = Table(f"{dotted(source.where, key)}[{number}]", value, keys)
        target_arn = read_target(table, owner, names)
        yield _Route(table, target_arn, read_dead_letter(table, target_arn, owner, names))


def _rule(name: str, table: Table, owner: Owner, names: Names) -> RuleDeclaration:
    pattern = table.document("pattern")
    if pattern is None:
        raise table.error("pattern", f"this key is missing. Give {PATTERN}.")
    return RuleDeclaration(
        name=name,
        pattern=pattern,
        description=table.text("description", "text in quotes"),
        tags=table.texts("tags"),
        targets=tuple(map(_target, _routes(table, "targets", _TARGET_KEYS, owner, names))),
        **given(enabled=table.switch("enabled")),
    )


def _target(route: _Route) -> Target:
    table = route.table
    inputs = [key for key in INPUTS if key in table.values]
    if len(inputs) > 1:
        raise table.error(inputs[1], f"it does not go with {inputs[0]}. Remove one of the two.")
    template = table.text("input_template", INPUTS["input_template"])
    if template is None and "input_paths" in table.values:
        raise table.error("input_paths", "nothing uses them. Add input_template, or remove them.")
    paths = table.texts("input_paths")
    return Target(
        id=table.text("id", "text in quotes") or target_name(route.target_arn)[:NAME_LENGTH_MAX],
        arn=route.target_arn,
        dead_letter_arn=route.dead_letter_arn,
        group_id=table.text("message_group_id", GROUP_ID),
        input=table.document("input"),
        input_path=table.text("input_path", INPUTS["input_path"]),
        transformer=Transformer(template=template, paths=paths) if template else None,
    )
