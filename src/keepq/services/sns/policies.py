"""A topic's policy: its default, its check, and the edits of AddPermission and RemovePermission."""

import re
from collections.abc import Sequence
from typing import Any

from keepq.auth.policies import parse_topic_policy
from keepq.base.address import Address, partition
from keepq.base.json_text import compact_json, parse_object
from keepq.base.text import excerpt
from keepq.services.sns.errors import InvalidParameter, NotFound

_DEFAULT_ACTIONS = (
    "GetTopicAttributes",
    "SetTopicAttributes",
    "AddPermission",
    "RemovePermission",
    "DeleteTopic",
    "Subscribe",
    "ListSubscriptionsByTopic",
    "Publish",
)
SHAREABLE_ACTIONS = (*_DEFAULT_ACTIONS, "ListTagsForResource")
# Receive is an old action that grants nothing, but that AWS still accepts.
_GRANTABLE_ACTIONS = (*SHAREABLE_ACTIONS, "Receive")
_LABEL = re.compile(r"[A-Za-z0-9_-]{1,100}")
_ACCOUNT_ID = re.compile(r"[0-9]{12}")


def default_policy(topic: Address) -> str:
    """It lets nobody in from outside the account."""
    statement = {
        "Sid": "__default_statement_ID",
        "Effect": "Allow",
        "Principal": {"AWS": "*"},
        "Action": [f"SNS:{action}" for action in _DEFAULT_ACTIONS],
        "Resource": topic.arn("sns"),
        "Condition": {"StringEquals": {"AWS:SourceOwner": topic.account}},
    }
    return compact_json(
        {"Version": "2008-10-17", "Id": "__default_policy_ID", "Statement": [statement]}
    )


def checked_policy(text: str) -> str:
    try:
        parse_topic_policy(text)
    except ValueError as fault:
        raise InvalidParameter(f"Policy Error: {excerpt(str(fault))}") from None
    return text


def with_permission(
    policy: str, topic: Address, label: str, account_ids: Sequence[str], actions: Sequence[str]
) -> str:
    if not _LABEL.fullmatch(label):
        raise InvalidParameter("Label Reason: Must be 1 to 100 letters, digits, - and _")
    if not account_ids or not all(map(_ACCOUNT_ID.fullmatch, account_ids)):
        raise InvalidParameter("AWSAccountId Reason: Give one or more ids of 12 digits")
    if not actions or not set(actions) <= set(_GRANTABLE_ACTIONS):
        raise InvalidParameter("Policy statement action out of service scope!")
    document, statements = _opened(policy)
    if any(statement.get("Sid") == label for statement in statements):
        raise InvalidParameter("Statement already exists")
    roots = [f"arn:{partition(topic.region)}:iam::{account}:root" for account in account_ids]
    named = [f"SNS:{action}" for action in actions]
    added = {
        "Sid": label,
        "Effect": "Allow",
        "Principal": {"AWS": roots if len(roots) > 1 else roots[0]},
        "Action": named if len(named) > 1 else named[0],
        "Resource": topic.arn("sns"),
    }
    return checked_policy(compact_json(document | {"Statement": [*statements, added]}))


def without_permission(policy: str, label: str) -> str:
    document, statements = _opened(policy)
    kept = [statement for statement in statements if statement.get("Sid") != label]
    if len(kept) == len(statements):
        raise NotFound("Statement does not exist")
    return compact_json(document | {"Statement": kept})


def _opened(policy: str) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    document = parse_object(policy)
    statements = document.get("Statement", [])
    return document, statements if isinstance(statements, list) else [statements]
