"""Queues and their policies."""

from typing import Any

from keepq.base.address import Address, parse_arn
from keepq.services.cloudformation import amendments
from keepq.services.cloudformation.resource_types import policies, targets
from keepq.services.cloudformation.resource_types.base import (
    Identity,
    Naming,
    Resource,
    ResourceType,
)
from keepq.services.sqs.documents import QueueDeclaration
from keepq.services.sqs.queue_attributes import default_attribute

_ATTRIBUTES = {
    "ContentBasedDeduplication": bool,
    "DeduplicationScope": str,
    "DelaySeconds": int,
    "FifoThroughputLimit": str,
    "KmsDataKeyReusePeriodSeconds": int,
    "KmsMasterKeyId": str,
    "MaximumMessageSize": int,
    "MessageRetentionPeriod": int,
    "ReceiveMessageWaitTimeSeconds": int,
    "SqsManagedSseEnabled": bool,
    "VisibilityTimeout": int,
    "RedrivePolicy": Any,
    "RedriveAllowPolicy": Any,
}


async def queue(resource: Resource) -> Identity:
    name, stack = resource.name, resource.stack
    is_fifo = resource.get("FifoQueue", bool, False)
    if is_fifo != name.endswith(".fifo"):
        advice = "a queue's name ends in .fifo if, and only if, FifoQueue is true. Change one."
        raise resource.error("QueueName", advice)
    attributes = ({"FifoQueue": "true"} if is_fifo else {}) | resource.attributes(_ATTRIBUTES)
    if not is_fifo and attributes.get("ContentBasedDeduplication") == "false":
        del attributes["ContentBasedDeduplication"]
    spec = QueueDeclaration(name=name, attributes=attributes, tags=resource.tags())
    resource.declare("queue", spec)
    url = f"{stack.base_url}/{stack.address.account}/{name}"
    limits = stack.services.core.limits
    defaults = {key: default_attribute(key, limits) for key in (*_ATTRIBUTES, "FifoQueue")}
    return Identity(
        url,
        {"Arn": stack.arn("sqs", name), "QueueName": name, "QueueUrl": url},
        rare_attributes=defaults | resource.given_values(),
    )


async def queue_policy(resource: Resource) -> Identity:
    _set_policy(resource, resource.require("Queues", list[str]))
    return Identity(resource.name, {"Id": resource.name})


async def inline_policy(resource: Resource) -> Identity:
    _set_policy(resource, [resource.require("Queue")])
    return Identity(resource.require("Queue"))


def _set_policy(resource: Resource, urls: list[str]) -> None:
    addresses = dict.fromkeys(_queue_named(resource.stack.address, url) for url in urls)
    for address in addresses:
        targets.check_amendable(resource, "queue", address, address.arn("sqs"))
    policy = policies.resource_policy(resource)
    for number, address in enumerate(addresses):
        amendment = amendments.QueuePolicy(address, "", policy)
        resource.declare("amendment", amendment, part=f"PolicyDocument[{number}]")


def _queue_named(home: Address, url: str) -> Address:
    """As on AWS, a name will do. A URL's host is not looked at."""
    *path, name = url.rstrip("/").split("/")
    account = path[-1] if path else home.account
    return parse_arn(url, "sqs") or Address(account, home.region, name)


def _fifo_suffix(resource: Resource) -> str:
    return ".fifo" if resource.get("FifoQueue", bool) else ""


TYPES = {
    "AWS::SQS::Queue": ResourceType(
        queue, Naming("QueueName", 80, suffix=_fifo_suffix), replaced_by=("FifoQueue",)
    ),
    "AWS::SQS::QueuePolicy": ResourceType(queue_policy),
    "AWS::SQS::QueueInlinePolicy": ResourceType(inline_policy, replaced_by=("Queue",)),
}
