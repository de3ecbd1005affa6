"""The edits that SQS's AddPermission and RemovePermission make to a policy."""

import re
from collections.abc import Sequence
from typing import Any

from keepq.auth.policies import SHAREABLE_QUEUE_ACTIONS, as_list, queue_policy_of
from keepq.base.errors import MissingParameter, invalid_value
from keepq.base.text import compact_json, excerpt, parse_object
from keepq.services.sqs.errors import OverLimit

_LABEL = re.compile(r"[A-Za-z0-9_-]{1,80}")
_ACCOUNT_ID = re.compile(r"[0-9]{12}")


def add_permission(
    policy: str | None,
    queue_arn: str,
    label: str,
    account_ids: Sequence[str],
    actions: Sequence[str],
) -> str:
    """The policy with one more statement, which lets the accounts call the actions."""
    _check_permission(label, account_ids, actions)
    document: dict[str, Any] = (
        parse_object(policy)
        if policy
        else {"Version": "2008-10-17", "Id": f"{queue_arn}/SQSDefaultPolicy"}
    )
    statements = as_list(document.get("Statement"))
    if any(statement.get("Sid") == label for statement in statements):
        raise invalid_value("Label", label, "Already exists.")
    partition = queue_arn.split(":")[1]
    roots = [f"arn:{partition}:iam::{account_id}:root" for account_id in account_ids]
    added = {
        "Sid": label,
        "Effect": "Allow",
        "Principal": {"AWS": _one_or_list(roots)},
        "Action": _one_or_list([f"SQS:{action}" for action in actions]),
        "Resource": queue_arn,
    }
    document["Statement"] = [*statements, added]
    try:
        queue_policy_of(document)
    except ValueError as fault:
        # Both the old policy and the new statement are well formed, so only a quota is left.
        raise OverLimit(f"{fault}.") from None
    return compact_json(document)


def remove_permission(policy: str | None, label: str) -> str | None:
    """The policy without the labelled statement, or None if that was its last."""
    document = parse_object(policy) if policy else {}
    statements = as_list(document.get("Statement"))
    kept = [statement for statement in statements if statement.get("Sid") != label]
    if len(kept) == len(statements):
        raise invalid_value("Label", excerpt(label), "can't find label.")
    return compact_json(document | {"Statement": kept}) if kept else None


def _check_permission(label: str, account_ids: Sequence[str], actions: Sequence[str]) -> None:
    if not _LABEL.fullmatch(label):
        raise invalid_value(
            "Label",
            excerpt(label),
            "Can only include alphanumeric characters, hyphens, or underscores. 1 to 80 in length.",
        )
    if not account_ids:
        raise MissingParameter("AWSAccountIds")
    if not actions:
        raise MissingParameter("Actions")
    for account_id in account_ids:
        if not _ACCOUNT_ID.fullmatch(account_id):
            raise invalid_value("AWSAccountIds", excerpt(account_id), "Must be 12 digits.")
    for action in actions:
        if action not in SHAREABLE_QUEUE_ACTIONS:
            raise invalid_value(
                "ActionName",
                f"SQS:{excerpt(action)}",
                f"Only these actions can be shared: {', '.join(SHAREABLE_QUEUE_ACTIONS)}.",
            )


def _one_or_list(values: list[str]) -> str | list[str]:
    distinct = list(dict.fromkeys(values))
    return distinct[0] if len(distinct) == 1 else distinct
