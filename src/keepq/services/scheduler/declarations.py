"""Plans declared schedules and groups. A spec is the request that would create one."""

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from keepq.base.address import Address
from keepq.base.errors import AwsError
from keepq.resources.plans import (
    ChangeSet,
    Declarable,
    Keys,
    Secret,
    SpecError,
    Specs,
    merged_tags,
)
from keepq.resources.tags import Tags
from keepq.services.fanout.declarations import resolved_target_arn, target_name
from keepq.services.scheduler.checks import TAG_RULES, configured
from keepq.services.scheduler.documents import (
    GROUPS_MAX,
    DeclaredSchedule,
    Group,
    Schedule,
    ScheduleDeclaration,
    group_of,
    item_place,
    partition_of,
    schedule_address,
    timetable_changes,
)
from keepq.services.scheduler.errors import InvalidSetting
from keepq.services.scheduler.shapes import (
    DEFAULT_GROUP,
    CreateSchedule,
    CreateScheduleGroup,
    DeadLetterConfig,
)
from keepq.store.items import ABSENT, ExpirePartition, RemoveItem
from keepq.store.protocol import Store
from keepq.wire import constraints


class GroupDeclaration(Struct, frozen=True):
    tags: Tags = {}


GROUPS = Declarable("schedule-group", Group, GroupDeclaration, from_config_file=lambda group: None)
SCHEDULES = Declarable("schedule", DeclaredSchedule, ScheduleDeclaration)

_EXAMPLES = {
    "ScheduleExpression": ' Use one such as "rate(5 minutes)", "at(2030-01-31T09:00:00)" or'
    ' "cron(0 3 * * ? *)", which has six fields and a ? for the day or the weekday.',
    "ScheduleExpressionTimezone": ' Use a name such as "Europe/Berlin".',
}


async def read_store(change_set: ChangeSet, specs: Specs, store: Store) -> None:
    """A schedule made over the API may have the name of a newly declared one."""
    for spec in specs.of("schedule").values():
        address = _address(change_set, spec)
        if change_set.view(SCHEDULES).get(address) is None:
            partition, key = item_place(address)
            for item in await store.get_items(partition, [key]):
                change_set.item_versions[partition, key] = item.version


def plan(change_set: ChangeSet, specs: Specs) -> None:
    groups, schedules = change_set.view(GROUPS), change_set.view(SCHEDULES)
    for where, spec in specs.of("schedule-group").items():
        _plan_group(change_set, where, spec)
    dropped_groups = set(groups.dropped())
    for where, spec in specs.of("schedule").items():
        if group_of(_address(change_set, spec)) in dropped_groups:
            raise SpecError(f"{where}.GroupName", "this group is being removed. Declare it.")
        _plan_schedule(change_set, where, spec)
    for address in schedules.dropped():
        _delete(change_set, address)
    for address in list(schedules.documents.values):
        if group_of(address) in dropped_groups:
            _delete(change_set, address)
    for address in dropped_groups:
        groups.delete(address)
        change_set.item_changes.append(ExpirePartition(partition_of(address)))


def _plan_group(change_set: ChangeSet, where: str, spec: CreateScheduleGroup) -> None:
    groups, owner = change_set.view(GROUPS), change_set.owner
    tags = {tag.key: tag.value for tag in spec.tags}
    try:
        constraints.check(spec)
        TAG_RULES.check(tags)
    except AwsError as error:
        raise SpecError(where, error.message) from None
    if spec.name == DEFAULT_GROUP:
        raise SpecError(where, "every region already has this group. Use another name.")
    address = Address(owner.account, owner.region, spec.name)
    earlier = groups.claim(where, address)
    group = groups.get(address) or Group(created_at_ms=change_set.now_ms)
    group = replace(group, tags=merged_tags(group.tags, earlier, tags))
    groups.declare(address, group, GroupDeclaration(tags), lambda each: {"tags": each.tags})
    if sum(each[:2] == address[:2] for each in groups.documents.values) > GROUPS_MAX:
        raise SpecError(where, f"a region may have {GROUPS_MAX} groups. Remove some.")


def _plan_schedule(change_set: ChangeSet, where: str, spec: CreateSchedule) -> None:
    schedules, address = change_set.view(SCHEDULES), _address(change_set, spec)
    schedules.claim(where, address)
    document, key = schedules.get(address), change_set.master_key
    present = document.decrypted(address, key) if document and key else None
    try:
        constraints.check(spec)
        schedule = configured(
            _resolved(change_set, spec), address.region, present, change_set.now_ms
        )
    except InvalidSetting as error:
        advice = error.message + _EXAMPLES.get(error.member, "")
        raise SpecError(f"{where}.{error.member}", advice) from None
    except AwsError as error:
        raise SpecError(where, error.message) from None
    if document is None:
        _make_room(change_set, where, address)
    if document is None or present is None or present.settings != schedule.settings:
        document = DeclaredSchedule(schedule=schedule)
        document = document.holding(address, schedule, key) if key else document
        change_set.item_changes += timetable_changes(address, present, schedule)
        if schedule.series and schedule.due_ms is None:
            change_set.notes.append(f"{where} will never fire, since no time to come matches it")

    def keys(each: DeclaredSchedule) -> Keys:
        return _keys(each.decrypted(address, key) if key else each.schedule)

    declaration = ScheduleDeclaration.of(schedule)
    from_file = declaration if change_set.owner.is_config_file else None
    schedules.declare(address, replace(document, declaration=from_file), declaration, keys)


def _address(change_set: ChangeSet, spec: CreateSchedule) -> Address:
    owner = change_set.owner
    address = schedule_address(Address(owner.account, owner.region, spec.group_name), spec.name)
    return change_set.view(SCHEDULES).resolve(address) if owner.is_config_file else address


def _resolved(change_set: ChangeSet, spec: CreateSchedule) -> CreateSchedule:
    """With the ARNs that its target and dead-letter queue really have."""
    target = replace(spec.target, arn=resolved_target_arn(change_set, spec.target.arn))
    if target.dead_letter_config and (arn := target.dead_letter_config.arn):
        target.dead_letter_config = DeadLetterConfig(resolved_target_arn(change_set, arn))
    return replace(spec, target=target)


def _make_room(change_set: ChangeSet, where: str, address: Address) -> None:
    groups, group = change_set.view(GROUPS).documents, group_of(address)
    if group not in groups.values:
        if group.name != DEFAULT_GROUP:
            raise SpecError(f"{where}.GroupName", "there is no such group. Declare it.")
        groups.put(group, Group(created_at_ms=0))
    groups.touch(group)  # A CreateSchedule of the same name then starts again.
    version = change_set.item_versions.get(item_place(address), ABSENT)
    if version != ABSENT:
        if not (change_set.owner.is_config_file or change_set.specs.adopts):
            raise SpecError(
                where,
                "this schedule already exists, and was created over the API."
                " Rename it here, or leave it out until you have deleted the other.",
            )
        change_set.notes.append(f"{where} replaces the schedule that was created over the API")
    change_set.item_changes.append(RemoveItem(*item_place(address), version))


def _delete(change_set: ChangeSet, address: Address) -> None:
    schedules = change_set.view(SCHEDULES)
    if document := schedules.get(address):
        change_set.item_changes += timetable_changes(address, document.schedule, None)
    schedules.delete(address)


def _keys(schedule: Schedule) -> Keys:
    settings = msgspec.to_builtins(schedule.settings)
    target = settings.pop("Target")
    del target["Arn"]
    target.pop("DeadLetterConfig", None)
    return {
        "expression": settings.pop("ScheduleExpression"),
        "time_zone": settings.pop("ScheduleExpressionTimezone"),
        "enabled": settings.pop("State") == "ENABLED",
        "target": target_name(schedule.target_arn),
        "dead_letter": schedule.dead_letter_arn and target_name(schedule.dead_letter_arn),
        "body": Secret(target.pop("Input", None)),
        **settings,
        **target,
    }
