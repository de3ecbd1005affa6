"""Plans declared buses and rules. What is dropped is undone, but the config file's bus stays."""

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from keepq.base.address import Address
from keepq.resources.plans import (
    ChangeSet,
    Declarable,
    Keys,
    Secret,
    SpecError,
    Specs,
    blaming,
    merged_tags,
)
from keepq.services.events.checks import (
    TAG_RULES,
    check_bus_name,
    check_not_own_bus,
    check_rule_name,
    check_schedule,
    check_target,
    compile_rule_pattern,
)
from keepq.services.events.documents import (
    DEFAULT_BUS,
    DESCRIPTION_LENGTH_MAX,
    RULES_MAX,
    TARGETS_MAX,
    Bus,
    BusDeclaration,
    Rule,
    RuleDeclaration,
    Target,
    rule_address,
    split_rule_address,
    timed,
)
from keepq.services.fanout.declarations import resolved_target_arn, target_name
from keepq.services.fanout.routes import parse_target
from keepq.services.sqs.declarations import QUEUES, resolved_queue_arn, settings_of

BUSES = Declarable("bus", Bus, BusDeclaration, has_storage=True)
RULES = Declarable("rule", Rule, RuleDeclaration)

PATTERN = 'a pattern such as { source = ["shop"] }'
_SCHEDULE = 'one such as "rate(5 minutes)" or "cron(0 3 * * ? *)", on the default bus'
GROUP_ID = 'text such as "orders"'
INPUTS = {
    "input": "a table, or JSON text",
    "input_path": 'a path such as "$.detail"',
    "input_template": """text such as '{"id": <id>}', with input_paths = { id = "$.id" }""",
}
_OPTIONAL_OF_BUS = ("description", "dead_letter_arn", "kms_key_id", "log_config")
_OPTIONAL_OF_RULE = ("description", "role_arn")
# A target's fields are added and checked in this order, so that a refusal names the right key.
_TARGET_FIELDS = (
    ("group_id", "message_group_id", GROUP_ID),
    ("id", "id", "another id"),
    ("dead_letter_arn", "dead_letter", "a queue that is not FIFO"),
    ("input", "input", INPUTS["input"]),
    ("input_path", "input_path", INPUTS["input_path"]),
    ("transformer", "input_template", INPUTS["input_template"]),
)


class RuleSpec(Struct, frozen=True):
    bus_name: str
    rule: RuleDeclaration


def plan(change_set: ChangeSet, specs: Specs) -> None:
    _plan_buses(change_set, specs.of("bus"))
    _plan_rules(change_set, specs.of("rule"))
    _plan_dropped_buses(change_set)


def _plan_buses(change_set: ChangeSet, specs: dict[str, BusDeclaration]) -> None:
    buses, now_ms = change_set.view(BUSES), change_set.now_ms
    for where, spec in specs.items():
        with blaming(where, "another name"):
            check_bus_name(spec.name)
        if spec.name == DEFAULT_BUS and not change_set.owner.is_config_file:
            raise SpecError(where, "every region already has this bus. Use another name.")
        address = _bus_address(change_set, spec.name)
        earlier = buses.claim(where, address)
        bus = buses.get(address) or Bus(created_at_ms=now_ms, modified_at_ms=now_ms)
        bus = replace(bus, **_shared_fields(change_set, where, spec, bus, earlier))
        buses.declare(address, bus, spec, _bus_keys)


def _plan_dropped_buses(change_set: ChangeSet) -> None:
    buses = change_set.view(BUSES)
    with_rules = {split_rule_address(each)[0] for each in change_set.view(RULES).documents.values}
    for address in buses.dropped():
        if change_set.owner.is_config_file:
            buses.release(address, "stays")
        elif address in with_rules:
            buses.release(address, "stays, since it still has rules")
        else:
            buses.delete(address)


def _bus_address(change_set: ChangeSet, name: str) -> Address:
    owner = change_set.owner
    address = Address(owner.account, owner.region, name)
    # Each region has its own default bus, even if the config file declares one.
    is_regional = name == DEFAULT_BUS and not owner.is_config_file
    return address if is_regional else change_set.view(BUSES).resolve(address)


def _plan_rules(change_set: ChangeSet, specs: dict[str, RuleSpec]) -> None:
    buses, rules, now_ms = change_set.view(BUSES), change_set.view(RULES), change_set.now_ms
    counts: Counter[Address] = Counter()
    for where, spec in specs.items():
        bus = _bus_address(change_set, spec.bus_name)
        if buses.get(bus) is None:
            if bus.name != DEFAULT_BUS:
                raise SpecError(f"{where}.bus", "there is no such bus. Declare it.")
            default = Bus(created_at_ms=now_ms, modified_at_ms=now_ms)
            buses.documents.put(bus, default, new_storage=True)
        counts[bus] += 1
        if counts[bus] > RULES_MAX:
            raise SpecError(where, f"its bus has over {RULES_MAX} rules. Move some to another.")
        declaration = _checked_rule(change_set, bus, where, spec.rule)
        address = rule_address(bus, declaration.name)
        earlier = rules.claim(where, address)
        rule = _planned_rule(change_set, where, declaration, rules.get(address), earlier)
        rule, entries = timed(address, rule, now_ms)
        change_set.item_changes += entries
        if rules.declare(address, rule, declaration, _rule_keys):
            buses.documents.touch(bus)
    for address in rules.dropped():
        present = rules.get(address)
        if present and (kept := _targets_from_api(present, rules.earlier(address))):
            rules.documents.put(address, replace(present, targets=kept, declaration=None))
            rules.release(address, "stays with only the targets that were added over the API")
        else:
            rules.delete(address)
        buses.documents.touch(split_rule_address(address)[0])


def _checked_rule(
    change_set: ChangeSet, bus: Address, where: str, spec: RuleDeclaration
) -> RuleDeclaration:
    """With the ARNs that its targets really have."""
    queues = change_set.view(QUEUES)
    with blaming(where, "another name"):
        check_rule_name(spec.name)
    if spec.pattern is not None:
        with blaming(f"{where}.pattern", PATTERN):
            compile_rule_pattern(spec.pattern)
    if spec.schedule is not None:
        with blaming(f"{where}.schedule", _SCHEDULE):
            check_schedule(spec.schedule, bus)
    elif spec.pattern is None:
        raise SpecError(where, "it has neither a pattern nor a schedule. Give it one.")
    if len(spec.targets) > TARGETS_MAX:
        advice = f"there are over {TARGETS_MAX}. Move some to a rule with the same pattern."
        raise SpecError(f"{where}.targets", advice)
    targets: dict[str, Target] = {}
    for number, target in enumerate(spec.targets, 1):
        label = f"{where}.targets[{number}]"
        _check_target(change_set, label, target)
        with blaming(f"{label}.bus", "another bus"):
            check_not_own_bus(parse_target(target.arn), bus)
        if target.id in targets:
            raise SpecError(f"{label}.id", f"an earlier target's is also {target.id}. Set another.")
        dead_letter_arn = target.dead_letter_arn
        targets[target.id] = replace(
            target,
            arn=resolved_target_arn(change_set, target.arn),
            dead_letter_arn=dead_letter_arn and resolved_queue_arn(queues, dead_letter_arn),
        )
    return replace(spec, targets=tuple(targets.values()))


def _check_target(change_set: ChangeSet, where: str, target: Target) -> None:
    kind = _kind_of(target)
    so_far = Target(id="id", arn=target.arn, group_id="group" if kind == "queue" else None)
    with blaming(f"{where}.{kind}", "a queue, function, standard topic or bus"):
        check_target(so_far)
    for field, key, expected in _TARGET_FIELDS:
        if getattr(target, field) != getattr(so_far, field):
            if (field == "group_id" and kind != "queue") or (key in INPUTS and kind == "bus"):
                raise SpecError(f"{where}.{key}", f"a {kind} as a target takes none. Remove it.")
            so_far = replace(so_far, **{field: getattr(target, field)})
            with blaming(f"{where}.{key}", expected):
                check_target(so_far)
    queue = settings_of(change_set.view(QUEUES), target.arn)
    if queue and queue.fifo and not queue.content_based_deduplication:
        if not change_set.owner.is_config_file:  # AWS deploys it.
            change_set.notes.append(
                f"{where.partition('.')[0]} sends no deduplication id, so the queue"
                f" {target_name(target.arn)} will refuse its events. Set ContentBasedDeduplication"
            )
            return
        raise SpecError(
            f"{where}.queue",
            "a rule sends no deduplication id, so this queue would refuse every event. "
            f"Set content_based_deduplication = true on the queue {target_name(target.arn)}.",
        )


def _planned_rule(
    change_set: ChangeSet,
    where: str,
    spec: RuleDeclaration,
    present: Rule | None,
    earlier: RuleDeclaration | None,
) -> Rule:
    rule = present or Rule()
    ids = {target.id for target in spec.targets}
    kept = [target for target in _targets_from_api(rule, earlier) if target.id not in ids]
    return replace(
        rule,
        **_shared_fields(change_set, where, spec, rule, earlier),
        pattern=spec.pattern,
        schedule=spec.schedule,
        state="ENABLED" if spec.enabled else "DISABLED",
        targets=(*spec.targets, *kept),
    )


def _shared_fields(
    change_set: ChangeSet,
    where: str,
    spec: BusDeclaration | RuleDeclaration,
    present: Bus | Rule,
    earlier: BusDeclaration | RuleDeclaration | None,
) -> dict[str, object]:
    with blaming(f"{where}.tags", 'tags such as { team = "checkout" }'):
        TAG_RULES.check(spec.tags)
    if len(spec.description or "") > DESCRIPTION_LENGTH_MAX:
        advice = f"it is too long. Use text of up to {DESCRIPTION_LENGTH_MAX} characters."
        raise SpecError(f"{where}.description", advice)
    optional = _OPTIONAL_OF_BUS if isinstance(spec, BusDeclaration) else _OPTIONAL_OF_RULE
    # One that the owner has never set came over the API, and stays.
    said = (name for name in optional if getattr(spec, name) or getattr(earlier, name, None))
    return {
        **{name: getattr(spec, name) or None for name in said},
        "tags": merged_tags(present.tags, earlier, spec.tags),
        "declaration": spec if change_set.owner.is_config_file else None,
    }


def _targets_from_api(rule: Rule, earlier: RuleDeclaration | None) -> tuple[Target, ...]:
    declared = {target.id for target in earlier.targets} if earlier else set()
    return tuple(target for target in rule.targets if target.id not in declared)


def _kind_of(target: Target) -> str:
    named = parse_target(target.arn)
    return named.kind if named else "queue"


def _bus_keys(bus: Bus | Rule) -> Keys:
    return {"description": bus.description, "tags": bus.tags}


def _rule_keys(rule: Rule) -> Keys:
    targets = {target.id: _target_keys(target) for target in rule.targets}
    return {
        "pattern": rule.pattern,
        "schedule": rule.schedule,
        "enabled": rule.enabled,
        "targets": targets,
        **_bus_keys(rule),
    }


def _target_keys(target: Target) -> Keys:
    """A fixed body may hold a token."""
    return {
        _kind_of(target): target_name(target.arn),
        "message_group_id": target.group_id,
        "dead_letter": target.dead_letter_arn and target_name(target.dead_letter_arn),
        "input": target.input and Secret(target.input),
        "input_path": target.input_path,
        "input_template": target.transformer and Secret(target.transformer),
        "role_arn": target.role_arn,
    }
