"""Between a queue's attributes, which are text under AWS's names, and its parsed settings."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeGuard

from msgspec.structs import replace

from keepq.auth.policies import parse_queue_policy
from keepq.base.address import Address, parse_arn
from keepq.base.errors import InvalidAttributeValue, InvalidParameterValue, invalid_value
from keepq.base.limits import DELAY_S_MAX, SQS_DELAY_S_MAX, Limits
from keepq.base.text import compact_json, excerpt, parse_object
from keepq.services.sqs.documents import QueueSettings, RedriveAllowPolicy, RedrivePolicy
from keepq.services.sqs.errors import InvalidAttributeName
from keepq.services.sqs.message_rules import WAIT_S_MAX
from keepq.store.records import VISIBILITY_S_MAX

_STANDARD_NAME = re.compile(r"[A-Za-z0-9_-]{1,80}")
_FIFO_NAME = re.compile(r"[A-Za-z0-9_-]{1,75}\.fifo")
_MAX_RECEIVES_DEFAULT = 10
MAX_RECEIVES_MAX = 1000
_SOURCE_COUNT_MAX = 10
_ARN_CHARACTERS = re.compile(r"[!-~]{1,256}")


def parse_redrive_policy(text: str) -> RedrivePolicy:
    def refusal(reason: str) -> InvalidParameterValue:
        return invalid_value("RedrivePolicy", excerpt(text), reason)

    try:
        document = parse_object(text)
    except ValueError:
        raise refusal("Redrive policy is not a valid JSON map.") from None
    if "deadLetterTargetArn" not in document:
        raise refusal("Redrive policy does not contain mandatory attribute: deadLetterTargetArn.")
    if document.keys() - {"deadLetterTargetArn", "maxReceiveCount"}:
        raise refusal(
            "Only following attributes are supported: [deadLetterTargetArn, maxReceiveCount]."
        )
    count = str(document.get("maxReceiveCount", _MAX_RECEIVES_DEFAULT))
    if not re.fullmatch(r"[0-9]{1,10}", count) or not 1 <= int(count) <= MAX_RECEIVES_MAX:
        raise refusal(
            f"Invalid value for maxReceiveCount: {excerpt(count)}, valid values are from 1 to "
            f"{MAX_RECEIVES_MAX} both inclusive."
        )
    target_arn = document["deadLetterTargetArn"]
    if not _is_queue_arn(target_arn):
        raise refusal("Invalid value for deadLetterTargetArn.")
    return RedrivePolicy(target_arn, int(count))


def redrive_policy_json(policy: RedrivePolicy) -> str:
    return compact_json(
        {"deadLetterTargetArn": policy.target_arn, "maxReceiveCount": policy.max_receives}
    )


def parse_redrive_allow_policy(text: str) -> RedriveAllowPolicy:
    def refusal(reason: str) -> InvalidParameterValue:
        return invalid_value("RedriveAllowPolicy", excerpt(text), reason)

    try:
        document = parse_object(text)
    except ValueError:
        raise refusal("Redrive allow policy is not a valid JSON map.") from None
    if document.keys() - {"redrivePermission", "sourceQueueArns"}:
        raise refusal(
            "Only following attributes are supported: [redrivePermission, sourceQueueArns]."
        )
    permission = document.get("redrivePermission")
    if permission not in ("allowAll", "denyAll", "byQueue"):
        raise refusal("redrivePermission must be one of allowAll, denyAll and byQueue.")
    sources = document.get("sourceQueueArns")
    if permission != "byQueue":
        if sources not in (None, []):
            raise refusal("sourceQueueArns is only allowed when redrivePermission is byQueue.")
        return RedriveAllowPolicy(permission)
    if (
        not isinstance(sources, list)
        or not 1 <= len(sources) <= _SOURCE_COUNT_MAX
        or not all(map(_is_queue_arn, sources))
    ):
        raise refusal(f"sourceQueueArns must list from 1 to {_SOURCE_COUNT_MAX} queue ARNs.")
    return RedriveAllowPolicy(permission, tuple(sources))


def redrive_allow_policy_json(policy: RedriveAllowPolicy) -> str:
    document: dict[str, Any] = {"redrivePermission": policy.permission}
    if policy.source_arns:
        document["sourceQueueArns"] = policy.source_arns
    return compact_json(document)


def _is_queue_arn(value: object) -> TypeGuard[str]:
    return (
        isinstance(value, str)
        and _ARN_CHARACTERS.fullmatch(value) is not None
        and parse_arn(value, "sqs") is not None
    )


class _Attribute(NamedTuple):
    field: str
    parse: Callable[[str], Any]
    """Raises ValueError, or an AwsError when there is more to say."""
    show: Callable[[Any], str] = str
    removable: bool = False
    """The empty string unsets it."""

    def text(self, settings: QueueSettings) -> str:
        value = getattr(settings, self.field)
        return "" if value is None else self.show(value)


def _matching(pattern: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError
        return text

    return parse


def _integer(field: str, lowest: int, highest: int) -> _Attribute:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,10}", text) or not lowest <= int(text) <= highest:
            raise ValueError
        return int(text)

    return _Attribute(field, parse)


def _boolean(field: str) -> _Attribute:
    def parse(text: str) -> bool:
        if text.lower() not in ("true", "false"):
            raise ValueError
        return text.lower() == "true"

    return _Attribute(field, parse, lambda value: str(value).lower())


def _checked_policy(text: str) -> str:
    parse_queue_policy(text)
    return text


_SETTABLE = {
    "DelaySeconds": _integer("delay_s", 0, DELAY_S_MAX),
    "MaximumMessageSize": _integer("max_message_bytes", 1024, 1_048_576),
    "MessageRetentionPeriod": _integer("retention_s", 60, 1_209_600),
    "ReceiveMessageWaitTimeSeconds": _integer("receive_wait_s", 0, WAIT_S_MAX),
    "VisibilityTimeout": _integer("visibility_s", 0, VISIBILITY_S_MAX),
    "Policy": _Attribute("policy", _checked_policy, removable=True),
    "RedrivePolicy": _Attribute(
        "redrive", parse_redrive_policy, redrive_policy_json, removable=True
    ),
    "RedriveAllowPolicy": _Attribute(
        "redrive_allow", parse_redrive_allow_policy, redrive_allow_policy_json, removable=True
    ),
    "SqsManagedSseEnabled": _boolean("managed_encryption"),
    "KmsMasterKeyId": _Attribute("kms_key_id", _matching(r"[!-~]{1,2048}"), removable=True),
    "KmsDataKeyReusePeriodSeconds": _integer("kms_key_reuse_s", 60, 86_400),
    "FifoQueue": _boolean("fifo"),
    "ContentBasedDeduplication": _boolean("content_based_deduplication"),
    "DeduplicationScope": _Attribute("deduplication_scope", _matching("queue|messageGroup")),
    "FifoThroughputLimit": _Attribute("throughput_limit", _matching("perQueue|perMessageGroupId")),
}
_THROUGHPUT = ("DeduplicationScope", "FifoThroughputLimit")
_FIFO_ONLY = ("FifoQueue", "ContentBasedDeduplication", *_THROUGHPUT)
_READ_ONLY = (
    "QueueArn",
    "CreatedTimestamp",
    "LastModifiedTimestamp",
    "ApproximateNumberOfMessages",
    "ApproximateNumberOfMessagesNotVisible",
    "ApproximateNumberOfMessagesDelayed",
)


def new_settings(name: str, attributes: dict[str, str], limits: Limits) -> QueueSettings:
    """The settings that CreateQueue gives a new queue."""
    fifo = _parse("FifoQueue", attributes.get("FifoQueue", "false"), limits)
    if fifo and not _FIFO_NAME.fullmatch(name):
        raise InvalidParameterValue(
            "The name of a FIFO queue can only include alphanumeric characters, hyphens, or "
            "underscores, must end with .fifo suffix and be 1 to 80 in length."
        )
    if not fifo and not _STANDARD_NAME.fullmatch(name):
        raise InvalidParameterValue(
            "Can only include alphanumeric characters, hyphens, or underscores. 1 to 80 in length"
        )
    if not fifo and "FifoQueue" in attributes and limits.fifo_queue_false_refused:
        raise _unknown("FifoQueue")
    others = {key: text for key, text in attributes.items() if key != "FifoQueue"}
    return changed_settings(replace(_defaults(limits), fifo=fifo), others, limits)


def changed_settings(
    settings: QueueSettings, attributes: dict[str, str], limits: Limits
) -> QueueSettings:
    """The settings after SetQueueAttributes. A dead-letter target is not looked up here."""
    changes = {}
    for name, text in attributes.items():
        _check_applies(name, settings)
        value = _parse(name, text, limits)
        changes[_SETTABLE[name].field] = value
    changed = replace(settings, **(_implied_encryption(settings, changes) | changes))
    if changed.fifo != settings.fifo:
        raise _invalid("FifoQueue", "Modifying queue type is not supported.")
    if changed.throughput_limit == "perMessageGroupId" and changed.deduplication_scope == "queue":
        raise _invalid(
            "FifoThroughputLimit",
            "To set FifoThroughputLimit to perMessageGroupId, the DeduplicationScope must be "
            "messageGroup.",
        )
    # Its delay also applies to messages already queued, so their retention cannot start after it.
    if (
        changed.fifo
        and changed.delay_s > SQS_DELAY_S_MAX
        and changed.delay_s >= changed.retention_s
    ):
        raise _invalid(
            "DelaySeconds" if "DelaySeconds" in attributes else "MessageRetentionPeriod",
            f"Messages would expire before they could be received: a FIFO queue's retention"
            f" ({changed.retention_s} s) must be longer than its delay ({changed.delay_s} s).",
        )
    return changed


def first_difference(
    settings: QueueSettings, attributes: dict[str, str], limits: Limits
) -> str | None:
    """The first attribute of a repeated CreateQueue whose meaning differs from the queue's."""
    requested = {}
    for name, text in attributes.items():
        if name != "FifoQueue":
            _check_applies(name, settings)
        requested[name] = _parse(name, text, limits)
    for name, value in requested.items():
        if _meaning(name, value) != _meaning(name, getattr(settings, _SETTABLE[name].field)):
            return name
    return None


def settings_attributes(settings: QueueSettings) -> dict[str, str]:
    """The settable attributes, as GetQueueAttributes shows them for `All`."""
    hidden = set() if settings.fifo else set(_FIFO_ONLY)
    if settings.kms_key_id is None:
        hidden.add("KmsDataKeyReusePeriodSeconds")
    return {
        name: text
        for name, attribute in _SETTABLE.items()
        if name not in hidden and (text := attribute.text(settings))
    }


def default_attribute(name: str, limits: Limits) -> str:
    """The value that puts a settable attribute back to its default."""
    if name not in _SETTABLE:
        raise _unknown(name)
    return _SETTABLE[name].text(_defaults(limits))


def select_queue_attributes(all_attributes: dict[str, str], names: Iterable[str]) -> dict[str, str]:
    """Those that GetQueueAttributes asks for. A known name that is unset is left out."""
    wanted = dict.fromkeys(names)
    for name in wanted:
        if name != "All" and name not in _SETTABLE and name not in _READ_ONLY:
            raise _unknown(name)
    if "All" in wanted:
        return all_attributes
    return {name: all_attributes[name] for name in wanted if name in all_attributes}


def _defaults(limits: Limits) -> QueueSettings:
    return QueueSettings(max_message_bytes=limits.max_message_bytes)


def _check_applies(name: str, settings: QueueSettings) -> None:
    if name in _THROUGHPUT and not settings.fifo:
        raise InvalidAttributeName(
            f"You can specify the {name} only when FifoQueue is set to true."
        )
    if name not in _SETTABLE or (name in _FIFO_ONLY and not settings.fifo):
        raise _unknown(name)


def _parse(name: str, text: str, limits: Limits) -> Any:
    attribute = _SETTABLE[name]
    if attribute.removable and not text:
        return None
    try:
        value = attribute.parse(text)
    except ValueError:
        raise _invalid(name) from None
    if name == "MaximumMessageSize" and value > limits.max_message_bytes:
        raise _invalid(name)
    if name == "DelaySeconds" and value > limits.max_delay_seconds:
        raise _invalid(name)
    return value


def _implied_encryption(settings: QueueSettings, changes: dict[str, Any]) -> dict[str, Any]:
    """Choosing one kind of encryption ends the other, unless the request says otherwise."""
    if changes.get("kms_key_id"):
        if changes.get("managed_encryption"):
            raise InvalidAttributeName(
                "You can use one type of server-side encryption (SSE) at one time. "
                "You can either enable KMS SSE or SQS SSE."
            )
        return {"managed_encryption": False}
    if settings.kms_key_id and (changes.get("managed_encryption") or "kms_key_id" in changes):
        # Only an explicit `false` leaves a queue without encryption.
        return {
            "managed_encryption": True,
            "kms_key_id": None,
            "kms_key_reuse_s": QueueSettings().kms_key_reuse_s,
        }
    return {}


def _meaning(name: str, value: Any) -> object:
    if name == "Policy" and value is not None:
        return parse_queue_policy(value)
    if isinstance(value, RedriveAllowPolicy):
        return value.permission, set(value.source_arns)
    return value


def _unknown(name: str) -> InvalidAttributeName:
    return InvalidAttributeName(f"Unknown Attribute {excerpt(name)}.")


def _invalid(name: str, reason: str | None = None) -> InvalidAttributeValue:
    message = f"Invalid value for the parameter {name}."
    return InvalidAttributeValue(f"{message} Reason: {reason}" if reason else message)


def check_dead_letter_target(
    source: Address, settings: QueueSettings, target: QueueSettings | None
) -> None:
    """Check the redrive policy in `settings` against the queue that it names, if that exists."""
    if settings.redrive is None:
        return
    named = parse_arn(settings.redrive.target_arn, "sqs")
    # The account comes first, so that the answer does not show which queues another one has.
    if named is not None and named.account != source.account:
        reason = "Dead-letter queue must be in the same account as the source."
    elif named is None or target is None:
        reason = "Dead letter target does not exist."
    elif target.fifo != settings.fifo:
        reason = "Dead-letter queue must be same type of queue as the source.."
    elif target.redrive_allow is not None and not target.redrive_allow.admits(source.arn("sqs")):
        reason = f"Queue {source.name} does not have permission to use this dead letter target."
    else:
        return
    raise invalid_value("RedrivePolicy", redrive_policy_json(settings.redrive), reason)
