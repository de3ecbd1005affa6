"""Log groups, their streams, and CDK's custom resource for their retention."""

from typing import Any

from keepq.services.cloudformation import amendments
from keepq.services.cloudformation.resource_types import targets
from keepq.services.cloudformation.resource_types.base import (
    Identity,
    Naming,
    Resource,
    ResourceType,
)
from keepq.services.logs.declarations import LogGroupSpec
from keepq.services.logs.groups import NAME_LENGTH_MAX, check_retention
from keepq.services.logs.shapes import GroupName, StreamName


async def log_group(resource: Resource) -> Identity:
    spec = LogGroupSpec(
        name=resource.name,
        retention_days=resource.get("RetentionInDays", int),
        tags=resource.tags(),
        group_class=resource.get("LogGroupClass", default="STANDARD"),
    )
    resource.declare("log-group", spec, name="LogGroupName", retention_days="RetentionInDays")
    arn = resource.stack.arn("logs", f"log-group:{spec.name}")
    return Identity(spec.name, {"Arn": f"{arn}:*", "LogGroupArn": arn})


async def log_stream(resource: Resource) -> Identity:
    targets.check_real(resource, "LogGroupName")
    group = resource.stack.address._replace(name=resource.require("LogGroupName", GroupName))
    name = resource.get("LogStreamName", StreamName) or resource.name
    resource.declare("amendment", amendments.LogStream(group, name), part="LogGroupName")
    return Identity(name)


async def log_retention(resource: Resource) -> Identity:
    home = resource.stack.address
    name = resource.require("LogGroupName", GroupName)
    for key in ("ServiceToken", "SdkRetry"):
        resource.get(key, Any)  # They are for CDK's own handler.
    if (days := resource.get("RetentionInDays", int)) is not None:
        with resource.blaming("RetentionInDays"):
            check_retention(days)
    address = home._replace(region=resource.get("LogGroupRegion", default=home.region), name=name)
    deletes_group = resource.get("RemovalPolicy") == "destroy"
    resource.declare("amendment", amendments.LogRetention(address, "", days, deletes_group))
    return Identity(name, {"LogGroupName": name})


TYPES = {
    "AWS::Logs::LogGroup": ResourceType(log_group, Naming("LogGroupName", NAME_LENGTH_MAX)),
    "AWS::Logs::LogStream": ResourceType(
        log_stream, Naming("LogStreamName", NAME_LENGTH_MAX), replaced_by=("LogGroupName",)
    ),
    "Custom::LogRetention": ResourceType(log_retention),
}
