"""Schedules and their groups."""

from datetime import UTC, datetime

from keepq.services.cloudformation.errors import shown
from keepq.services.cloudformation.resource_types import targets
from keepq.services.cloudformation.resource_types.base import (
    Identity,
    Naming,
    Resource,
    ResourceType,
    Unsupported,
)
from keepq.services.fanout.routes import time_in_milliseconds
from keepq.services.scheduler import shapes
from keepq.services.scheduler.checks import configured
from keepq.services.scheduler.documents import group_arn, schedule_address, schedule_arn
from keepq.services.scheduler.errors import InvalidSetting
from keepq.services.scheduler.messages import SEND_MESSAGE

_NAMING = Naming("Name", 64)


async def schedule(resource: Resource) -> Identity:
    home = resource.stack.address
    spec = resource.read(
        shapes.CreateSchedule,
        name=resource.name,
        start_date=_epoch_s(resource, "StartDate"),
        end_date=_epoch_s(resource, "EndDate"),
    )
    if not SEND_MESSAGE.fullmatch(spec.target.arn) and (
        reason := targets.why_out_of_reach(resource, "Target.Arn", spec.target.arn)
    ):
        raise Unsupported(reason)
    try:
        arns = configured(spec, home.region, None, 0).arns
    except InvalidSetting as error:
        raise resource.error(error.member, error.message) from None
    for arn in arns:
        await targets.check_may_use(resource, "Target", arn)
    role_arn = spec.target.role_arn
    targets.check_pass_role(resource, "Target.RoleArn", role_arn, "scheduler.amazonaws.com")
    resource.declare("schedule", spec)
    address = schedule_address(home._replace(name=spec.group_name), spec.name)
    return Identity(spec.name, {"Arn": schedule_arn(address)})


async def group(resource: Resource) -> Identity:
    tags = [shapes.Tag(key, value) for key, value in resource.tags().items()]
    resource.declare("schedule-group", shapes.CreateScheduleGroup(name=resource.name, tags=tags))
    arn = group_arn(resource.stack.address._replace(name=resource.name))
    created = time_in_milliseconds(resource.created_at_ms)
    dates = {"CreationDate": created, "LastModificationDate": created}
    return Identity(resource.name, {"Arn": arn, "State": "ACTIVE", **dates})


def _epoch_s(resource: Resource, key: str) -> float | None:
    if not (text := resource.get(key)):
        return None
    try:
        moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (OverflowError, ValueError):
        advice = f'it is "{shown(text)}". Use a time such as 2030-01-31T09:00:00Z.'
        raise resource.error(key, advice) from None


TYPES = {
    "AWS::Scheduler::Schedule": ResourceType(schedule, _NAMING),
    "AWS::Scheduler::ScheduleGroup": ResourceType(group, _NAMING),
}
