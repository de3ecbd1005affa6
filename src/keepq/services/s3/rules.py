"""What a bucket's name and settings may be, and which requests and events they apply to."""

import re
from collections.abc import Sequence
from itertools import combinations

from keepq.auth.policies import Policy, parse_function_policy
from keepq.base.errors import InvalidParameterValue
from keepq.base.text import size_bytes
from keepq.resources.tags import TagRules
from keepq.services.fanout.routes import parse_target
from keepq.services.s3.documents import CorsRule, Notification
from keepq.services.s3.errors import (
    InvalidArgument,
    InvalidBucketName,
    InvalidTag,
    KeyTooLongError,
    MalformedPolicy,
)
from keepq.wire.s3_signatures import InvalidRequest

KEY_BYTES_MAX = 1024
EVENTS = (
    "s3:ObjectCreated:*",
    "s3:ObjectCreated:Put",
    "s3:ObjectCreated:Post",
    "s3:ObjectCreated:Copy",
    "s3:ObjectCreated:CompleteMultipartUpload",
    "s3:ObjectRemoved:*",
    "s3:ObjectRemoved:Delete",
    "s3:ObjectRemoved:DeleteMarkerCreated",
    "s3:ObjectTagging:*",
    "s3:ObjectTagging:Put",
    "s3:ObjectTagging:Delete",
)
TAG_RULES = TagRules(
    "PutBucketTagging",
    "PutBucketTagging",
    "GetBucketTagging",
    too_many=lambda: InvalidTag("A bucket can have at most 50 tags."),
    invalid=InvalidTag,
)
CDK_ASSETS = re.compile(r"cdk-[a-z0-9-]+-assets-(?P<account>[0-9]{12})-(?P<region>[a-z0-9-]+)")

_DEPLOY_TOOLS = re.compile(
    rf"{CDK_ASSETS.pattern}|aws-sam-cli-managed-.*|.*serverlessdeploymentbuck.*"
    "|serverless-framework-deployments-.*"
)
_NAME = re.compile(r"(?![0-9]+(\.[0-9]+){3}$)(?!.*\.\.)[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]")
_RULES_MAX = 100
_TEXT_LENGTH_MAX = 1024
_METHODS = ("GET", "PUT", "POST", "DELETE", "HEAD")
_HEADER_TEXT = re.compile(r"[!-~]{1,1024}")


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InvalidBucketName(
            "A bucket's name has 3 to 63 lower-case letters, digits, dots and hyphens,"
            " and begins and ends with a letter or digit.",
            BucketName=name,
        )


def checked_key(key: str) -> str:
    if size_bytes(key) > KEY_BYTES_MAX:
        raise KeyTooLongError(f"A key can have at most {KEY_BYTES_MAX} bytes.")
    return key


def is_for_deploy_tools(name: str) -> bool:
    return _DEPLOY_TOOLS.fullmatch(name) is not None


def parse_policy(text: str) -> Policy:
    try:
        return parse_function_policy(text)  # Its quota is the same.
    except InvalidParameterValue as error:
        raise MalformedPolicy(error.message) from None


def check_cors(rules: Sequence[CorsRule]) -> None:
    if len(rules) > _RULES_MAX:
        raise InvalidRequest(f"A bucket can have at most {_RULES_MAX} CORS rules.")
    for rule in rules:
        if not (rule.allowed_origins and rule.allowed_methods):
            raise InvalidRequest("A CORS rule needs an allowed origin and an allowed method.")
        for method in rule.allowed_methods:
            if method not in _METHODS:
                raise InvalidRequest(f"The method {method} is not one of {', '.join(_METHODS)}.")
        for text in (*rule.allowed_origins, *rule.allowed_headers, *rule.expose_headers):
            if text.count("*") > 1 or not _HEADER_TEXT.fullmatch(text):
                raise InvalidRequest(f'"{text}" must be ASCII without spaces, with at most one *.')


def cors_rule_for(
    rules: Sequence[CorsRule], origin: str, method: str, headers: Sequence[str] = ()
) -> CorsRule | None:
    for rule in rules:
        if (
            method in rule.allowed_methods
            and _is_among(origin, rule.allowed_origins)
            and all(_is_among(header, rule.allowed_headers) for header in headers)
        ):
            return rule
    return None


def _is_among(text: str, patterns: Sequence[str]) -> bool:
    text = text.lower()
    for pattern in patterns:
        start, star, end = pattern.lower().partition("*")
        if (text.startswith(start) and text[len(start) :].endswith(end)) if star else text == start:
            return True
    return False


def check_notification(notification: Notification) -> None:
    arn = notification.target_arn
    target = parse_target(arn)
    if target is None or target.kind == "bus":
        raise InvalidArgument("The ARN could not be parsed", ArgumentValue=arn)
    if arn.endswith(".fifo"):
        raise InvalidArgument("A FIFO queue or topic cannot be notified.", ArgumentValue=arn)
    if not notification.events:
        raise InvalidArgument("A notification needs at least one event.")
    for event in notification.events:
        if event not in EVENTS:
            raise InvalidArgument(
                f"The event {event} is not supported for notifications. keepq has"
                " s3:ObjectCreated:*, s3:ObjectRemoved:*, s3:ObjectTagging:* and their kinds."
            )
    texts = (notification.id, notification.prefix, notification.suffix)
    if any(len(text or "") > _TEXT_LENGTH_MAX for text in texts):
        raise InvalidArgument(f"An id or a filter can have {_TEXT_LENGTH_MAX} characters.")


def check_notifications(notifications: Sequence[Notification]) -> None:
    if len(notifications) > _RULES_MAX:
        raise InvalidArgument(f"A bucket can have at most {_RULES_MAX} notifications.")
    for notification in notifications:
        check_notification(notification)
    for one, other in combinations(notifications, 2):
        if one.id == other.id:
            raise InvalidArgument(f"Two notifications have the id {one.id}.")
        if _overlap(one, other):
            raise InvalidArgument(
                "Configuration is ambiguously defined. Cannot have overlapping suffixes in two"
                " rules if the prefixes are overlapping for the same event type."
            )


def _overlap(one: Notification, other: Notification) -> bool:
    short_prefix, prefix = sorted((one.prefix or "", other.prefix or ""), key=len)
    short_suffix, suffix = sorted((one.suffix or "", other.suffix or ""), key=len)
    return (
        prefix.startswith(short_prefix)
        and suffix.endswith(short_suffix)
        and any(_names(one, event) and _names(other, event) for event in EVENTS)
    )


def _names(notification: Notification, event: str) -> bool:
    return event in notification.events or f"{event.rpartition(':')[0]}:*" in notification.events


def applies(notification: Notification, event: str, key: str) -> bool:
    return (
        key.startswith(notification.prefix or "")
        and key.endswith(notification.suffix or "")
        and _names(notification, event)
    )
