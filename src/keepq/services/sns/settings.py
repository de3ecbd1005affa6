"""The rules for the attributes of topics and subscriptions. An empty value restores the default."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from keepq.auth.policies import parse_topic_policy
from keepq.base.text import compact_json, excerpt, forbidden_character, parse_object
from keepq.services.fanout.routes import queue_address
from keepq.services.sns.documents import SubscriptionSettings, TopicSettings
from keepq.services.sns.errors import InvalidParameter
from keepq.services.sns.filters import compile_filter

_TOPIC_NAME = re.compile(r"[A-Za-z0-9_-]+(\.fifo)?")
_TOPIC_NAME_LENGTH_MAX = 256
_MESSAGE_BYTES = range(1_024, 1_048_577)
_DEFAULTS = TopicSettings()
_FIFO_ONLY = ("ContentBasedDeduplication", "FifoThroughputScope")
# Terraform sets these one by one, so they are kept although nothing here acts on them.
_INERT_VALUES = {
    "DisplayName": r"[^\x00-\x1f]{1,100}",
    "DeliveryPolicy": r"(?s).+",
    "SignatureVersion": "[12]",
    "TracingConfig": "PassThrough|Active",
    "KmsMasterKeyId": r"[!-~]{1,2048}",
    **{
        f"{protocol}{name}": values
        for protocol in ("Application", "Firehose", "HTTP", "Lambda", "SQS")
        for name, values in (
            ("SuccessFeedbackRoleArn", r"[!-~]{1,2048}"),
            ("FailureFeedbackRoleArn", r"[!-~]{1,2048}"),
            ("SuccessFeedbackSampleRate", r"100|[0-9]{1,2}"),
        )
    },
}
_UNSUPPORTED = {
    "ArchivePolicy": "keepq does not archive messages",
    "ReplayPolicy": "keepq does not archive messages, so it cannot replay them",
    "DeliveryPolicy": "a subscription of a queue or function has no delivery policy",
    "SubscriptionRoleArn": "it is for Firehose, to which keepq does not deliver",
}


def new_topic_settings(name: str, attributes: Mapping[str, str]) -> TopicSettings:
    others = dict(attributes)
    fifo = _flag("FifoTopic", others.pop("FifoTopic", ""))
    if (
        len(name) > _TOPIC_NAME_LENGTH_MAX
        or not _TOPIC_NAME.fullmatch(name)
        or name.endswith(".fifo") != fifo
    ):
        raise InvalidParameter(
            "Fifo Topic names must end with .fifo and must be made up of only uppercase and"
            " lowercase ASCII letters, numbers, underscores, and hyphens, and must be between"
            " 1 and 256 characters long."
            if fifo
            else "Topic Name"
        )
    with among_attributes():
        return changed_topic_settings(TopicSettings(fifo=fifo), others)


def changed_topic_settings(settings: TopicSettings, attributes: Mapping[str, str]) -> TopicSettings:
    for name, value in attributes.items():
        settings = replace(settings, **_topic_change(settings, name, value))
    return settings


def topic_attributes(settings: TopicSettings) -> dict[str, str]:
    """All but the policy. As on AWS, most show only once they have been set."""
    attributes = {"DisplayName": "", **settings.inert}
    if settings.fifo:
        attributes["FifoTopic"] = "true"
        attributes["ContentBasedDeduplication"] = str(settings.content_based_deduplication).lower()
    if settings.throughput_scope != _DEFAULTS.throughput_scope:
        attributes["FifoThroughputScope"] = settings.throughput_scope
    if settings.max_message_bytes != _DEFAULTS.max_message_bytes:
        attributes["MaximumMessageSize"] = str(settings.max_message_bytes)
    return attributes


def subscription_settings(
    attributes: Mapping[str, str], earlier: SubscriptionSettings | None = None
) -> SubscriptionSettings:
    settings = earlier or SubscriptionSettings()
    for name, value in attributes.items():
        settings = replace(settings, **_subscription_change(name, value))
    policy = settings.filter_policy
    if policy is not None and compile_filter(policy, settings.filter_scope) is None:
        return replace(settings, filter_policy=None)
    return settings


def subscription_attributes(settings: SubscriptionSettings) -> dict[str, str]:
    attributes = {"RawMessageDelivery": str(settings.raw).lower()}
    if settings.filter_policy is not None:
        attributes["FilterPolicy"] = settings.filter_policy
        attributes["FilterPolicyScope"] = settings.filter_scope
    if settings.dead_letter_arn is not None:
        redrive = {"deadLetterTargetArn": settings.dead_letter_arn}
        attributes["RedrivePolicy"] = compact_json(redrive)
    return attributes


def check_queue_kinds(topic_fifo: bool, queue: str, dead_letter_queue: str | None) -> None:
    """Each is given by its ARN. A function counts as a standard queue."""
    if topic_fifo and queue_address(queue) is None:
        raise InvalidParameter("Invalid protocol type: lambda. A FIFO topic feeds only queues.")
    fifo = queue.endswith(".fifo")
    if fifo and not topic_fifo:
        # AWS says "Invalid parameter" twice.
        raise InvalidParameter(
            "Invalid parameter: Endpoint Reason:"
            " FIFO SQS Queues can not be subscribed to standard SNS topics"
        )
    if dead_letter_queue is not None and dead_letter_queue.endswith(".fifo") != fifo:
        kind = "FIFO" if fifo else "standard"
        raise InvalidParameter(f"RedrivePolicy: must use a {kind} queue as DLQ for a {kind} queue")


def check_raw(target_arn: str, settings: SubscriptionSettings) -> None:
    if settings.raw and queue_address(target_arn) is None:
        raise InvalidParameter(
            "Attributes Reason: Delivery protocol [lambda] does not support raw message delivery."
        )


@contextmanager
def among_attributes() -> Iterator[None]:
    """CreateTopic and Subscribe word a bad attribute differently from the calls that set one."""
    try:
        yield
    except InvalidParameter as error:
        raise InvalidParameter(f"Attributes Reason: {error.reason}") from None


def _topic_change(settings: TopicSettings, name: str, value: str) -> dict[str, Any]:
    if name in _INERT_VALUES:
        others = {key: text for key, text in settings.inert.items() if key != name}
        return {"inert": others | {name: _inert_value(name, value)} if value else others}
    if name in _FIFO_ONLY and not settings.fifo and value.lower() not in ("", "false"):
        raise InvalidParameter(f"{name}: Valid only for FIFO topics")
    match name:
        case "Policy":
            return {"policy": _policy(value) if value else None}
        case "ContentBasedDeduplication":
            return {"content_based_deduplication": _flag(name, value)}
        case "FifoThroughputScope":
            return {"throughput_scope": _choice(name, value, "Topic", "MessageGroup")}
        case "MaximumMessageSize":
            return {"max_message_bytes": _message_bytes(name, value)}
    _refuse_unless_cleared(name, value)
    return {}


def _subscription_change(name: str, value: str) -> dict[str, Any]:
    match name:
        case "RawMessageDelivery":
            if not value:
                raise _invalid(name, value, "true or false")
            return {"raw": _flag(name, value)}
        case "FilterPolicy":
            return {"filter_policy": value or None}
        case "FilterPolicyScope":
            return {"filter_scope": _choice(name, value, "MessageAttributes", "MessageBody")}
        case "RedrivePolicy":
            return {"dead_letter_arn": _dead_letter_arn(value) if value else None}
    _refuse_unless_cleared(name, value)
    return {}


def _refuse_unless_cleared(name: str, value: str) -> None:
    if name not in _UNSUPPORTED:
        raise InvalidParameter("AttributeName")
    if value not in ("", "{}"):
        raise InvalidParameter(f"{name}: Not supported: {_UNSUPPORTED[name]}.")


def _inert_value(name: str, value: str) -> str:
    if forbidden_character(value) or not re.fullmatch(_INERT_VALUES[name], value):
        raise InvalidParameter(f"{name}: Invalid value [{excerpt(value)}].")
    if name == "DeliveryPolicy":
        _json_object(name, value)
    return value


def _policy(text: str) -> str:
    try:
        parse_topic_policy(text)
    except ValueError as fault:
        raise InvalidParameter(f"Policy Error: {excerpt(str(fault))}") from None
    return text


def _dead_letter_arn(text: str) -> str | None:
    redrive = _json_object("RedrivePolicy", text)
    if not redrive:
        return None
    arn = redrive.get("deadLetterTargetArn")
    if queue_address(arn) is None:
        raise InvalidParameter("RedrivePolicy: deadLetterTargetArn is an invalid arn")
    return str(arn)


def _json_object(name: str, text: str) -> dict[str, Any]:
    try:
        return parse_object(text)
    except ValueError as fault:
        raise InvalidParameter(f"{name}: failed to parse JSON. {fault}") from None


def _message_bytes(name: str, value: str) -> int:
    if not value:
        return _DEFAULTS.max_message_bytes
    if not re.fullmatch("[0-9]{1,7}", value) or int(value) not in _MESSAGE_BYTES:
        raise _invalid(name, value, f"from {_MESSAGE_BYTES[0]} to {_MESSAGE_BYTES[-1]}")
    return int(value)


def _flag(name: str, value: str) -> bool:
    if value.lower() not in ("", "true", "false"):
        raise _invalid(name, value, "true or false")
    return value.lower() == "true"


def _choice(name: str, value: str, default: str, other: str) -> str:
    if value not in ("", default, other):
        raise _invalid(name, value, f"{default} or {other}")
    return value or default


def _invalid(name: str, value: str, wanted: str) -> InvalidParameter:
    return InvalidParameter(f"{name}: Invalid value [{excerpt(value)}]. Must be {wanted}.")
