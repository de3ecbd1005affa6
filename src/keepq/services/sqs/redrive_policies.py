"""The JSON of the RedrivePolicy and RedriveAllowPolicy attributes."""

import re
from typing import Any, TypeGuard

from keepq.base.address import parse_arn
from keepq.base.errors import InvalidParameterValue, invalid_value
from keepq.base.json_text import compact_json, parse_object
from keepq.base.text import excerpt
from keepq.services.sqs.documents import RedriveAllowPolicy, RedrivePolicy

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
