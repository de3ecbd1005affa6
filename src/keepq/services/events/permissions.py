"""The edits that PutPermission and RemovePermission make to a bus's policy."""

from typing import Any

from keepq.auth.policies import parse_function_policy
from keepq.base.address import Address, partition
from keepq.base.errors import InvalidParameterValue
from keepq.base.json_text import compact_json, parse_object
from keepq.services.events.documents import bus_arn
from keepq.services.events.errors import (
    PolicyLengthExceededException,
    ResourceNotFoundException,
    ValidationException,
)
from keepq.services.sqs.permissions import remove_permission

_POLICY_BYTES_MAX = 10_240


def checked_policy(text: str) -> str:
    try:
        parse_function_policy(text)
    except InvalidParameterValue as error:
        raise ValidationException(error.message) from None
    compact = compact_json(parse_object(text))
    if len(compact) > _POLICY_BYTES_MAX:
        raise PolicyLengthExceededException(
            f"Policy size would be larger than the maximum allowed, {_POLICY_BYTES_MAX} bytes."
        )
    return compact


def with_statement(
    policy: str | None,
    bus: Address,
    *,
    statement_id: str,
    principal: str,
    action: str,
    condition: dict[str, dict[str, str]] | None,
) -> str:
    """It replaces a statement that has the same id."""
    if action != "events:PutEvents":
        raise ValidationException("Provided value in parameter 'action' is not supported.")
    root = f"arn:{partition(bus.region)}:iam::{principal}:root"
    added: dict[str, Any] = {
        "Sid": statement_id,
        "Effect": "Allow",
        "Principal": "*" if principal == "*" else {"AWS": root},
        "Action": action,
        "Resource": bus_arn(bus),
    }
    if condition:
        added["Condition"] = condition
    document: dict[str, Any] = parse_object(policy) if policy else {"Version": "2012-10-17"}
    present = document.get("Statement", [])
    statements = present if isinstance(present, list) else [present]
    kept = [each for each in statements if each.get("Sid") != statement_id]
    return checked_policy(compact_json(document | {"Statement": [*kept, added]}))


def without_statement(policy: str | None, statement_id: str) -> str | None:
    if policy is None:
        raise ResourceNotFoundException("EventBus does not have a policy.")
    try:
        return remove_permission(policy, statement_id)
    except InvalidParameterValue:
        raise ResourceNotFoundException("Statement with the provided id does not exist.") from None
