"""Topics, their subscriptions and their policies."""

from typing import Any, Literal

from keepq.base.address import Address, parse_arn
from keepq.base.targets import TargetKind, parse_target
from keepq.services.cloudformation import amendments
from keepq.services.cloudformation.errors import shown
from keepq.services.cloudformation.resource_types import policies, targets
from keepq.services.cloudformation.resource_types.base import (
    Identity,
    Naming,
    Resource,
    ResourceType,
    Unsupported,
)
from keepq.services.sns.declarations import SubscriptionSpec, declared_subscription_address
from keepq.services.sns.documents import TopicDeclaration
from keepq.services.sns.settings import subscription_settings
from keepq.wire.shapes import Shape

_TOPIC_ATTRIBUTES = {
    "ContentBasedDeduplication": bool,
    "DisplayName": str,
    "FifoThroughputScope": str,
    "KmsMasterKeyId": str,
    "MaximumMessageSize": int,
    "SignatureVersion": str,
    "TracingConfig": str,
}
_SUBSCRIPTION_ATTRIBUTES = {
    "RawMessageDelivery": bool,
    "FilterPolicy": Any,
    "FilterPolicyScope": str,
}
_PROTOCOLS: dict[str, TargetKind] = {"sqs": "queue", "lambda": "function"}
_LOGGED_PROTOCOLS = {"http/s": "HTTP", "sqs": "SQS"}


class _Subscriber(Shape):
    protocol: str
    endpoint: str


class _StatusLogging(Shape):
    protocol: Literal["http/s", "sqs", "lambda", "firehose", "application"]
    success_feedback_role_arn: str = ""
    success_feedback_sample_rate: str = ""
    failure_feedback_role_arn: str = ""


async def topic(resource: Resource) -> Identity:
    address = resource.stack.address._replace(name=resource.name)
    if resource.get("FifoTopic", bool, False) != address.name.endswith(".fifo"):
        advice = "a topic's name ends in .fifo if, and only if, FifoTopic is true. Change one."
        raise resource.error("TopicName", advice)
    attributes = resource.attributes(_TOPIC_ATTRIBUTES)
    for each in resource.get("DeliveryStatusLogging", list[_StatusLogging], []):
        prefix = _LOGGED_PROTOCOLS.get(each.protocol, each.protocol.title())
        attributes[f"{prefix}SuccessFeedbackRoleArn"] = each.success_feedback_role_arn
        attributes[f"{prefix}SuccessFeedbackSampleRate"] = each.success_feedback_sample_rate
        attributes[f"{prefix}FailureFeedbackRoleArn"] = each.failure_feedback_role_arn
    spec = TopicDeclaration(name=address.name, attributes=attributes, tags=resource.tags())
    resource.declare("topic", spec)
    arn = address.arn("sns")
    for number, each in enumerate(resource.get("Subscription", list[_Subscriber], [])):
        key = f"Subscription[{number}]"
        try:
            await _check_subscriber(resource, key, each)
        except Unsupported as error:
            resource.ignore(key, str(error))
            continue
        subscribed = SubscriptionSpec(topic_arn=arn, target_arn=each.endpoint)
        resource.declare("subscription", subscribed, part=key)
    names = {"TopicArn": arn, "TopicName": address.name}
    return Identity(arn, names, rare_attributes=resource.given_values())


async def subscription(resource: Resource) -> Identity:
    stack, address = (
        resource.stack,
        _topic_named(resource, "TopicArn", resource.require("TopicArn")),
    )
    subscriber = _Subscriber(resource.require("Protocol"), resource.get("Endpoint", default=""))
    await _check_subscriber(resource, "Endpoint", subscriber)
    if not targets.is_own(stack, "topic", address):
        _check_may_subscribe(resource, address, subscriber)
    resource.get("Region")  # The topic's ARN has it.
    with resource.blaming("RedrivePolicy"):
        redrive = subscription_settings(resource.attributes({"RedrivePolicy": Any}))
    spec = SubscriptionSpec(
        topic_arn=address.arn("sns"),
        target_arn=subscriber.endpoint,
        attributes=resource.attributes(_SUBSCRIPTION_ATTRIBUTES),
        dead_letter_arn=redrive.dead_letter_arn,
    )
    resource.declare(
        "subscription",
        spec,
        topic="TopicArn",
        queue="Endpoint",
        function="Endpoint",
        dead_letter="RedrivePolicy",
    )
    arn = declared_subscription_address(address, subscriber.endpoint).arn("sns")
    return Identity(arn, {"Arn": arn})


async def _check_subscriber(resource: Resource, key: str, subscriber: _Subscriber) -> None:
    kind, arn = _PROTOCOLS.get(subscriber.protocol.lower()), subscriber.endpoint
    if kind is None:
        raise Unsupported(f"keepq's topics do not have the protocol {shown(subscriber.protocol)}")
    if reason := targets.why_out_of_reach(resource, key, arn):
        raise Unsupported(reason)
    target = parse_target(arn)
    if target is None or target.kind != kind:
        raise resource.error(key, f"the protocol {subscriber.protocol} takes a {kind}'s ARN.")
    if target.address.account != resource.stack.address.account:
        raise Unsupported("its endpoint is in another account, which must subscribe it")
    if kind == "function":
        await targets.check_may_use(resource, key, arn)


def _check_may_subscribe(resource: Resource, address: Address, subscriber: _Subscriber) -> None:
    stack = resource.stack
    topics, caller = stack.services.sns.topics, targets.deployer(stack)
    context = {"sns:protocol": [subscriber.protocol], "sns:endpoint": [subscriber.endpoint]}
    if address.account == stack.address.account:
        with resource.blaming("TopicArn"):
            topics.check(caller, address, "Subscribe", context)
    elif topics.get(address) is None or topics.refusal(caller, address, "Subscribe", context):
        raise Unsupported("its topic is another account's, and is not here or does not allow it")


async def topic_policy(resource: Resource) -> Identity:
    _set_policy(resource, "Topics", resource.require("Topics", list[str]))
    return Identity(resource.name, {"Id": resource.name})


async def inline_policy(resource: Resource) -> Identity:
    _set_policy(resource, "TopicArn", [resource.require("TopicArn")])
    return Identity(resource.require("TopicArn"))


def _set_policy(resource: Resource, key: str, arns: list[str]) -> None:
    addresses = dict.fromkeys(_topic_named(resource, key, arn) for arn in arns)
    for address in addresses:
        targets.check_amendable(resource, "topic", address, address.arn("sns"))
    policy = policies.resource_policy(resource)
    for number, address in enumerate(addresses):
        amendment = amendments.TopicPolicy(address, "", policy)
        resource.declare("amendment", amendment, part=f"PolicyDocument[{number}]")


def _topic_named(resource: Resource, key: str, arn: str) -> Address:
    if placeholder := resource.stack.placeholders.get(arn):
        raise Unsupported(f"its topic comes from the placeholder {placeholder}")
    targets.check_real(resource, key)
    if (address := parse_arn(arn, "sns")) is None:
        raise resource.error(key, f'"{shown(arn)}" is not the ARN of a topic, which its Ref gives.')
    return address


def _fifo_suffix(resource: Resource) -> str:
    return ".fifo" if resource.get("FifoTopic", bool) else ""


TYPES = {
    "AWS::SNS::Topic": ResourceType(
        topic, Naming("TopicName", 256, suffix=_fifo_suffix), replaced_by=("FifoTopic",)
    ),
    "AWS::SNS::Subscription": ResourceType(
        subscription, replaced_by=("Endpoint", "Protocol", "TopicArn")
    ),
    "AWS::SNS::TopicPolicy": ResourceType(topic_policy),
    "AWS::SNS::TopicInlinePolicy": ResourceType(inline_policy, replaced_by=("TopicArn",)),
}
