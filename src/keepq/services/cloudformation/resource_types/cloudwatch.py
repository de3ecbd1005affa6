"""Alarms."""

from keepq.services.cloudformation.resource_types import targets
from keepq.services.cloudformation.resource_types.base import (
    Identity,
    Naming,
    Resource,
    ResourceType,
    Unsupported,
)
from keepq.services.cloudwatch import errors, shapes
from keepq.services.cloudwatch.alarm_rules import configured
from keepq.services.cloudwatch.documents import alarm_arn

_ACTIONS = {
    "ok_actions": "OKActions",
    "alarm_actions": "AlarmActions",
    "insufficient_data_actions": "InsufficientDataActions",
}


async def alarm(resource: Resource) -> Identity:
    address = resource.stack.address._replace(name=resource.name)
    actions = {
        field: [
            arn
            for number, arn in enumerate(resource.get(key, list[str], []))
            if await targets.is_usable(resource, f"{key}[{number}]", arn, ("topic", "function"))
        ]
        for field, key in _ACTIONS.items()
    }
    tags = [shapes.Tag(key, value) for key, value in resource.tags().items()]
    spec = resource.read(shapes.PutMetricAlarm, alarm_name=address.name, tags=tags, **actions)
    try:
        configured(spec, None, address.account, 0)
    except errors.Unsupported as error:
        raise Unsupported(error.message.rstrip(".")) from None
    resource.declare("alarm", spec)
    return Identity(address.name, {"Arn": alarm_arn(address)})


TYPES = {"AWS::CloudWatch::Alarm": ResourceType(alarm, Naming("AlarmName", 255))}
