"""Log groups."""

from keepq.services.cloudformation.resource_types.base import (
    Identity,
    Naming,
    Resource,
    ResourceType,
)
from keepq.services.logs.declarations import LogGroupSpec
from keepq.services.logs.groups import NAME_LENGTH_MAX


async def log_group(resource: Resource) -> Identity:
    spec = LogGroupSpec(
        name=resource.name,
        retention_days=resource.get("RetentionInDays", int),
        tags=resource.tags(),
        group_class=resource.get("LogGroupClass", default="STANDARD"),
    )
    resource.declare("log-group", spec, retention_days="RetentionInDays")
    return Identity(spec.name, {"Arn": resource.stack.arn("logs", f"log-group:{spec.name}:*")})


TYPES = {"AWS::Logs::LogGroup": ResourceType(log_group, Naming("LogGroupName", NAME_LENGTH_MAX))}
