"""Queues."""

from keepq.services.cloudformation.resource_types.base import (
    Identity,
    Naming,
    Resource,
    ResourceType,
)
from keepq.services.sqs.documents import QueueDeclaration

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
}


async def queue(resource: Resource) -> Identity:
    name, stack = resource.name, resource.stack
    is_fifo = resource.get("FifoQueue", bool, False)
    if is_fifo != name.endswith(".fifo"):
        advice = "a queue's name ends in .fifo if, and only if, FifoQueue is true. Change one."
        raise resource.error("QueueName", advice)
    attributes = {"FifoQueue": "true"} if is_fifo else {}
    for key, wanted in _ATTRIBUTES.items():
        if (value := resource.get(key, wanted)) is not None:
            attributes[key] = str(value).lower() if wanted is bool else str(value)
    if not is_fifo and attributes.get("ContentBasedDeduplication") == "false":
        del attributes["ContentBasedDeduplication"]
    for key in ("RedrivePolicy", "RedriveAllowPolicy"):
        if (text := resource.json_text(key)) not in (None, "{}"):
            attributes[key] = str(text)
    spec = QueueDeclaration(name=name, attributes=attributes, tags=resource.tags())
    resource.declare("queue", spec)
    url = f"{stack.base_url}/{stack.address.account}/{name}"
    return Identity(url, {"Arn": stack.arn("sqs", name), "QueueName": name, "QueueUrl": url})


def _fifo_suffix(resource: Resource) -> str:
    return ".fifo" if resource.get("FifoQueue", bool) else ""


TYPES = {
    "AWS::SQS::Queue": ResourceType(
        queue, Naming("QueueName", 80, suffix=_fifo_suffix), replaced_by=("FifoQueue",)
    ),
}
