"""The `[buses.NAME]` tables, with their `rules.NAME` tables."""

from collections.abc import Sequence

from msgspec.structs import replace

from keepq.base.address import Address
from keepq.config.errors import check_table, dotted
from keepq.config.settings import ServerSettings
from keepq.config.tables import Table, given
from keepq.services.events import checks
from keepq.services.events.documents import (
    DESCRIPTION_LENGTH_MAX,
    NAME_LENGTH_MAX,
    RULES_MAX,
    TARGETS_MAX,
    BusDeclaration,
    RuleDeclaration,
    Target,
    Transformer,
)
from keepq.services.sqs.documents import QueueDeclaration

_BUS_KEYS = ("rules", "description", "tags")
_RULE_KEYS = ("pattern", "targets", "enabled", "description", "tags")
_INPUTS = {
    "input": "a table, or JSON text",
    "input_path": 'a path such as "$.detail"',
    "input_template": """text such as '{"id": <id>}', with input_paths = { id = "$.id" }""",
}
_TARGET_KEYS = ("queue", "id", "message_group_id", "dead_letter", *_INPUTS, "input_paths")
_PATTERN = 'a pattern such as { source = ["shop"] }'
_GROUP_ID = 'text such as "orders"'


def declare_buses(
    tables: object, queues: Sequence[QueueDeclaration], server: ServerSettings
) -> tuple[BusDeclaration, ...]:
    reader = _Reader(queues, server)
    return tuple(
        reader.bus(name, Table(dotted("buses", name), table, _BUS_KEYS))
        for name, table in check_table("buses", tables).items()
    )


class _Reader:
    def __init__(self, queues: Sequence[QueueDeclaration], server: ServerSettings) -> None:
        self._queues = {queue.name: queue for queue in queues}
        self._server = server

    def bus(self, name: str, table: Table) -> BusDeclaration:
        with table.blaming(None, "another name"):
            checks.check_bus_name(name)
        where, rules = dotted(table.where, "rules"), table.values.get("rules", {})
        if not isinstance(rules, dict):
            raise table.mistake("rules", f"each rule needs a name. Write [{where}.NAME].")
        if len(rules) > RULES_MAX:
            raise table.mistake("rules", f"there are over {RULES_MAX}. Move some to another bus.")
        return BusDeclaration(
            name=name,
            description=_description(table),
            tags=_tags(table),
            rules=tuple(
                self._rule(rule_name, Table(dotted(where, rule_name), rule, _RULE_KEYS))
                for rule_name, rule in rules.items()
            ),
        )

    def _rule(self, name: str, table: Table) -> RuleDeclaration:
        with table.blaming(None, "another name"):
            checks.check_rule_name(name)
        pattern = table.document("pattern")
        if pattern is None:
            raise table.mistake("pattern", f"this key is missing. Give {_PATTERN}.")
        with table.blaming("pattern", _PATTERN):
            checks.compile_rule_pattern(pattern)
        targets: dict[str, Target] = {}
        for route in table.routes("targets", _TARGET_KEYS):
            target = self._target(route)
            if target.id in targets:
                raise route.mistake("id", f"an earlier target's is also {target.id}. Set another.")
            targets[target.id] = target
        if len(targets) > TARGETS_MAX:
            problem = f"there are over {TARGETS_MAX}. Move some to a rule with the same pattern."
            raise table.mistake("targets", problem)
        return RuleDeclaration(
            name=name,
            pattern=pattern,
            description=_description(table),
            tags=_tags(table),
            targets=tuple(targets.values()),
            **given(enabled=table.switch("enabled")),
        )

    def _target(self, table: Table) -> Target:
        """Each key is added and checked in turn, so that a refusal names the right one."""
        queue = table.reference("queue", "queue", self._queues)
        group_id = table.text("message_group_id", _GROUP_ID)
        target = Target(id=queue[:NAME_LENGTH_MAX], arn=self._arn(queue), group_id=group_id)
        target = _checked(target, table, "message_group_id", _GROUP_ID)
        if queue.endswith(".fifo"):
            self._check_deduplication(table, queue)
        if target_id := table.text("id", "text in quotes"):
            target = _checked(replace(target, id=target_id), table, "id", "another id")
        if dead_letter := table.dead_letter_queue(self._queues):
            target = replace(target, dead_letter_arn=self._arn(dead_letter))
            target = _checked(target, table, "dead_letter", "a queue that is not FIFO")
        return _with_input(target, table)

    def _check_deduplication(self, table: Table, queue: str) -> None:
        if self._queues[queue].attributes.get("ContentBasedDeduplication", "").lower() != "true":
            raise table.mistake(
                "queue",
                "a rule sends no deduplication id, so this queue would refuse every event. "
                f"Set content_based_deduplication = true under [{dotted('queues', queue)}].",
            )

    def _arn(self, queue: str) -> str:
        return Address(self._server.account_id, self._server.region, queue).arn("sqs")


def _with_input(target: Target, table: Table) -> Target:
    keys = [key for key in _INPUTS if key in table.values]
    if len(keys) > 1:
        raise table.mistake(keys[1], f"it does not go with {keys[0]}. Remove one of the two.")
    template = table.text("input_template", _INPUTS["input_template"])
    if template is None and "input_paths" in table.values:
        raise table.mistake("input_paths", "nothing uses them. Add input_template, or remove them.")
    if not keys:
        return target
    paths = table.texts("input_paths")
    target = replace(
        target,
        input=table.document("input"),
        input_path=table.text("input_path", _INPUTS["input_path"]),
        transformer=Transformer(template=template, paths=paths) if template else None,
    )
    return _checked(target, table, keys[0], _INPUTS[keys[0]])


def _checked(target: Target, table: Table, key: str, expected: str) -> Target:
    with table.blaming(key, expected):
        checks.check_target(target)
    return target


def _description(table: Table) -> str | None:
    expected = f"text of up to {DESCRIPTION_LENGTH_MAX} characters"
    description = table.text("description", expected)
    if description and len(description) > DESCRIPTION_LENGTH_MAX:
        raise table.wrong("description", expected)
    return description


def _tags(table: Table) -> dict[str, str]:
    tags = table.texts("tags")
    with table.blaming("tags", 'tags such as { team = "checkout" }'):
        checks.check_tags(tags)
    return tags
