"""Plans a stack's alarms. A spec is a `PutMetricAlarm`, whose names a template shares."""

import msgspec
from msgspec import Struct, structs

from keepq.base.address import Address
from keepq.base.errors import AwsError
from keepq.resources.plans import ChangeSet, Declarable, Keys, SpecError, Specs, merged_tags
from keepq.resources.tags import Tags
from keepq.services.cloudwatch.alarm_rules import configured
from keepq.services.cloudwatch.documents import ALARMS_MAX, Alarm
from keepq.services.cloudwatch.shapes import PutMetricAlarm


class AlarmDeclaration(Struct, frozen=True):
    tags: Tags = {}


ALARMS = Declarable("alarm", Alarm, AlarmDeclaration, from_config_file=lambda alarm: None)


def plan(change_set: ChangeSet, specs: Specs) -> None:
    alarms, owner = change_set.view(ALARMS), change_set.owner
    declared: dict[str, PutMetricAlarm] = specs.of("alarm")
    for where, spec in declared.items():
        address = Address(owner.account, owner.region, spec.alarm_name)
        present = alarms.get(address)
        try:
            alarm = configured(spec, present, owner.account, change_set.now_ms)
        except AwsError as error:
            raise SpecError(where, error.message) from None
        earlier, tags = alarms.claim(where, address), {each.key: each.value for each in spec.tags}
        alarm = structs.replace(alarm, tags=merged_tags(alarm.tags, earlier, tags))
        alarms.declare(address, alarm, AlarmDeclaration(tags), _keys)
    for address in alarms.dropped():
        alarms.delete(address)
    count = sum(each[:2] == owner[:2] for each in alarms.documents.values)
    if declared and count > ALARMS_MAX:
        raise SpecError(
            next(iter(declared)), f"a region may have {ALARMS_MAX} alarms. Remove some."
        )


def _keys(alarm: Alarm) -> Keys:
    return {**msgspec.to_builtins(alarm.settings), "Tags": alarm.tags}
