"""Policies in their parsed form."""

import re
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from keepq.auth.conditions import Condition, Scalar, parse_conditions, refuse_variables
from keepq.base.errors import InvalidAttributeValue, InvalidParameterValue, OverLimit
from keepq.base.text import excerpt, parse_object

_QUEUE_QUOTAS = {"Bytes": 8192, "Statements": 20, "Principals": 50, "Conditions": 10, "Actions": 7}
_IDENTITY_QUOTAS = {"Bytes": 10_240}
_FUNCTION_QUOTAS = {"Bytes": 20_480}
_TOPIC_QUOTAS = {"Bytes": 30_720, "Statements": 100, "Principals": 200}
_POLICIES_REMEMBERED = 4_096

_AWS_PRINCIPAL = re.compile(r"\*|[0-9]{12}|arn(:[^:]*){3}:([0-9]{12}|[0-9]*[*?][0-9*?]*):.+")
_ACTION = re.compile(r"\*|[A-Za-z0-9*?-]+:[A-Za-z0-9*?]+")
SHAREABLE_QUEUE_ACTIONS = (
    "*",
    "ChangeMessageVisibility",
    "DeleteMessage",
    "GetQueueAttributes",
    "GetQueueUrl",
    "ListDeadLetterSourceQueues",
    "PurgeQueue",
    "ReceiveMessage",
    "SendMessage",
)

PrincipalKind = Literal["AWS", "Service", "Federated", "CanonicalUser"]


class OverQuota(ValueError):
    pass


class Principal(NamedTuple):
    kind: PrincipalKind
    name: str
    """For the kind `AWS`: an account id, an ARN, or `*` for everyone."""


class Statement(Struct, frozen=True, kw_only=True):
    """A `not_` flag turns its set into the exceptions."""

    sid: str | None
    effect: Literal["Allow", "Deny"]
    principals: frozenset[Principal]
    not_principals: bool
    actions: frozenset[str]
    """Patterns in lower case, since actions ignore case."""
    not_actions: bool
    resources: frozenset[str]
    """Patterns. A statement that names no resource is about the queue that holds it: `*`."""
    not_resources: bool
    conditions: frozenset[Condition]


class Policy(Struct, frozen=True):
    """Two policies are equal when they differ only in layout, order or Id."""

    version: str
    statements: frozenset[Statement]


_Names = str | list[str]
_Principals = Literal["*"] | dict[PrincipalKind, _Names]


class _WrittenStatement(Struct, rename="pascal", forbid_unknown_fields=True):
    effect: Literal["Allow", "Deny"]
    sid: str | None = None
    principal: _Principals | None = None
    not_principal: _Principals | None = None
    action: _Names | None = None
    not_action: _Names | None = None
    resource: _Names | None = None
    not_resource: _Names | None = None
    condition: dict[str, dict[str, Scalar | list[Scalar]]] = {}


class _WrittenPolicy(Struct, rename="pascal", forbid_unknown_fields=True):
    version: Literal["2008-10-17", "2012-10-17"] = "2008-10-17"
    id: str | None = None
    statement: _WrittenStatement | list[_WrittenStatement] = []


@lru_cache(maxsize=_POLICIES_REMEMBERED)
def parse_queue_policy(text: str) -> Policy:
    try:
        return queue_policy_of(parse_object(text))
    except OverQuota as fault:
        raise OverLimit(f"The policy is too large: {fault}.") from None
    except (ValueError, msgspec.ValidationError) as fault:
        raise InvalidAttributeValue(
            f"Invalid value for the parameter Policy. Reason: {excerpt(str(fault))}."
        ) from None


def queue_policy_of(document: dict[str, Any]) -> Policy:
    """Raises ValueError with a reason that is fit to show."""
    return _parse(document, _QUEUE_QUOTAS)


@lru_cache(maxsize=_POLICIES_REMEMBERED)
def parse_identity_policy(text: str) -> Policy:
    """An access key's or a role's. It may name the actions of any service."""
    try:
        document = parse_object(text)
        policy = _parse(document, _IDENTITY_QUOTAS)
        if not policy.statements:
            raise ValueError("A policy needs a Statement")
        for statement in as_list(document["Statement"]):
            if "Principal" in statement or "NotPrincipal" in statement:
                raise ValueError("It is about whoever has it, so it cannot have a Principal")
            if not (statement.get("Resource") or statement.get("NotResource")):
                raise ValueError("A statement needs a Resource or a NotResource")
    except (ValueError, msgspec.ValidationError) as fault:
        raise _malformed(fault) from None
    return policy


@lru_cache(maxsize=_POLICIES_REMEMBERED)
def parse_trust_policy(text: str) -> Policy:
    """It says who may assume a role."""
    try:
        policy = _parse(parse_object(text), _IDENTITY_QUOTAS)
        if not policy.statements:
            raise ValueError("A policy needs a Statement")
        for statement in policy.statements:
            if not statement.principals or statement.not_principals:
                raise ValueError("Each statement of a trust policy needs a Principal")
            if statement.resources != {"*"} or statement.not_resources:
                raise ValueError("A trust policy is about its role, so it cannot have a Resource")
    except (ValueError, msgspec.ValidationError) as fault:
        raise _malformed(fault) from None
    return policy


@lru_cache(maxsize=_POLICIES_REMEMBERED)
def parse_function_policy(text: str) -> Policy:
    try:
        return _parse(parse_object(text), _FUNCTION_QUOTAS)
    except ValueError as fault:
        raise _malformed(fault) from None


@lru_cache(maxsize=_POLICIES_REMEMBERED)
def parse_topic_policy(text: str) -> Policy:
    """Raises ValueError with a reason that is fit to show."""
    return _parse(parse_object(text), _TOPIC_QUOTAS)


def _malformed(fault: Exception) -> InvalidParameterValue:
    return InvalidParameterValue(f"The policy is not valid. Reason: {excerpt(str(fault))}.")


def _parse(document: dict[str, Any], quotas: dict[str, int]) -> Policy:
    _check_quota("Bytes", len(msgspec.json.encode(document)), quotas)
    written = msgspec.convert(document, _WrittenPolicy)
    statements = [_statement(statement, quotas) for statement in as_list(written.statement)]
    _check_quota("Statements", len(statements), quotas)
    principals = {principal for statement in statements for principal in statement.principals}
    _check_quota("Principals", len(principals), quotas)
    return Policy(written.version, frozenset(statements))


def _statement(written: _WrittenStatement, quotas: dict[str, int]) -> Statement:
    principals = _either("Principal", written.principal, written.not_principal)
    if principals == "*":
        principals = {"AWS": "*"}
    actions = as_list(_either("Action", written.action, written.not_action))
    if not actions:
        raise ValueError("A statement needs an Action or a NotAction")
    _check_quota("Actions", len(actions), quotas)
    for action in actions:
        if not _ACTION.fullmatch(action):
            raise ValueError(f"The action {action} is not of the form sqs:SendMessage")
    resources = _either("Resource", written.resource, written.not_resource)
    for names in (resources, *(principals or {}).values()):
        refuse_variables(*as_list(names))
    for name in as_list((principals or {}).get("AWS")):
        # A mistyped one would match nobody, and a Deny would then do nothing.
        if not _AWS_PRINCIPAL.fullmatch(name):
            raise ValueError(f"The principal {name} is not *, a 12-digit account or an ARN")
    conditions = parse_conditions(written.condition)
    _check_quota("Conditions", len(conditions), quotas)
    return Statement(
        sid=written.sid or None,
        effect=written.effect,
        principals=frozenset(
            Principal(kind, name)
            for kind, names in (principals or {}).items()
            for name in as_list(names)
        ),
        not_principals=written.not_principal is not None,
        actions=frozenset(action.lower() for action in actions),
        not_actions=written.not_action is not None,
        resources=frozenset(["*"] if resources is None else as_list(resources)),
        not_resources=written.not_resource is not None,
        conditions=conditions,
    )


def _either(element: str, positive: Any, negative: Any) -> Any:
    if positive is not None and negative is not None:
        raise ValueError(f"A statement cannot have both {element} and Not{element}")
    return negative if positive is None else positive


def _check_quota(what: str, count: int, quotas: dict[str, int]) -> None:
    if count > quotas.get(what, count):
        raise OverQuota(f"{count} {what} were found, maximum allowed is {quotas[what]}")


def as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]
