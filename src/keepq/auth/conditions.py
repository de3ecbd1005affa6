"""The Condition block of a policy statement, and the global keys that it can test.

A key that is missing is not one that is false: it fails `Bool`, and so would make a Deny miss.
"""

import fnmatch
import operator as operators
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import Any

from msgspec import Struct

from keepq.base.address import Caller

_ARN_COLONS = 5

_HEADER_CHARACTERS_MAX = 1_024
"""Headers are the only values whose length the caller chooses freely."""

Scalar = str | bool | int | float
Operand = str | bool | Decimal | datetime | IPv4Network | IPv6Network
ConditionContext = Mapping[str, Sequence[str]]
"""The values that a call has for each condition key, which is in lower case."""


class Condition(Struct, frozen=True, kw_only=True):
    """One test of one key. A statement applies only if all of its conditions hold."""

    operator: str
    """In its positive form, without prefix or suffix: `StringLike` for `StringNotLikeIfExists`."""
    negated: bool
    if_exists: bool
    quantifier: str | None
    """`ForAllValues` or `ForAnyValue`, for a key that has several values."""
    key: str
    """In lower case, since keys ignore case."""
    operands: frozenset[Operand]
    """Any one of them may match."""


def is_like(text: str, pattern: str) -> bool:
    """`*` stands for any run of characters, and `?` for any one."""
    if "*" not in pattern and "?" not in pattern:
        return text == pattern
    return _compiled(pattern).match(text) is not None


def is_arn_like(arn: str, pattern: str) -> bool:
    """Field by field, so that a wildcard for the region cannot swallow the account."""
    fields, patterns = arn.split(":", _ARN_COLONS), pattern.split(":", _ARN_COLONS)
    if len(fields) != len(patterns):
        return is_like(arn, pattern)
    return all(map(is_like, fields, patterns))


@lru_cache(maxsize=16_384)
def _compiled(pattern: str) -> re.Pattern[str]:
    # fnmatch never goes back over a star, so the time is linear in the text.
    return re.compile(fnmatch.translate(pattern.replace("[", "[[]")))


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError
    return text.lower() == "true"


def _number(text: str) -> Decimal:
    number = Decimal(text)
    if not number.is_finite():
        raise ValueError
    return number


def _moment(text: str) -> datetime:
    if text.isdecimal():
        return datetime.fromtimestamp(int(text), UTC)
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _in_network(text: str, network: IPv4Network | IPv6Network) -> bool:
    address = ip_address(text)
    # A socket that takes both families shows an IPv4 peer as ::ffff:a.b.c.d.
    return (getattr(address, "ipv4_mapped", None) or address) in network


_Test = Callable[[str, Any], bool]


def _comparing(parse: Callable[[str], Operand], compare: Callable[[Any, Any], bool]) -> _Test:
    return lambda text, operand: compare(parse(text), operand)


_COMPARISONS = {
    "Equals": operators.eq,
    "LessThan": operators.lt,
    "LessThanEquals": operators.le,
    "GreaterThan": operators.gt,
    "GreaterThanEquals": operators.ge,
}
_TESTS: dict[str, _Test] = {
    "StringEquals": operators.eq,
    "StringEqualsIgnoreCase": lambda text, operand: text.casefold() == operand.casefold(),
    "StringLike": is_like,
    "ArnEquals": is_arn_like,
    "ArnLike": is_arn_like,
    "Bool": _comparing(_boolean, operators.eq),
    "IpAddress": _in_network,
    **{f"Numeric{name}": _comparing(_number, each) for name, each in _COMPARISONS.items()},
    **{f"Date{name}": _comparing(_moment, each) for name, each in _COMPARISONS.items()},
}
_UNREADABLE = (ValueError, InvalidOperation, OverflowError, OSError)
_OPERAND_PARSERS: dict[str, Callable[[str], Operand]] = {
    "StringEquals": str,
    "StringEqualsIgnoreCase": str,
    "StringLike": str,
    "ArnEquals": str,
    "ArnLike": str,
    "Bool": _boolean,
    "Null": _boolean,
    "IpAddress": lambda text: ip_network(text, strict=False),
    **{f"Numeric{comparison}": _number for comparison in _COMPARISONS},
    **{f"Date{comparison}": _moment for comparison in _COMPARISONS},
}
_NEGATIONS = {
    "StringNotEquals": "StringEquals",
    "StringNotEqualsIgnoreCase": "StringEqualsIgnoreCase",
    "StringNotLike": "StringLike",
    "ArnNotEquals": "ArnEquals",
    "ArnNotLike": "ArnLike",
    "NotIpAddress": "IpAddress",
    "NumericNotEquals": "NumericEquals",
    "DateNotEquals": "DateEquals",
}


def parse_conditions(block: dict[str, dict[str, Scalar | list[Scalar]]]) -> frozenset[Condition]:
    """Raises ValueError with a reason that is fit to show."""
    conditions = set()
    for name, tests in block.items():
        quantifier, colon, suffixed = name.rpartition(":")
        plain = suffixed.removesuffix("IfExists")
        operator = _NEGATIONS.get(plain, plain)
        if (
            operator not in _OPERAND_PARSERS
            or suffixed == "NullIfExists"
            or (colon and quantifier not in ("ForAllValues", "ForAnyValue"))
        ):
            raise ValueError(f"The condition operator {name} is not supported")
        for key, given in tests.items():
            values = given if isinstance(given, list) else [given]
            refuse_variables(key, *map(str, values))
            conditions.add(
                Condition(
                    operator=operator,
                    negated=plain in _NEGATIONS,
                    if_exists=plain != suffixed,
                    quantifier=quantifier or None,
                    key=key.lower(),
                    operands=frozenset(_operand(operator, value) for value in values),
                )
            )
    return frozenset(conditions)


def refuse_variables(*texts: str) -> None:
    """Taken as plain text, a variable would make a Deny miss."""
    for text in texts:
        if "${" in text:
            raise ValueError(f"Policy variables are not supported, and {text} has one")


def holds(condition: Condition, context: ConditionContext) -> bool:
    values = context.get(condition.key, ())
    if condition.operator == "Null":
        return (not values) in condition.operands
    if not values and condition.if_exists:
        return True
    passes = (_matches(condition, value) != condition.negated for value in values)
    # Without a quantifier, a negated operator asks that no value match. So a missing key passes.
    if condition.quantifier == "ForAllValues" or (condition.negated and not condition.quantifier):
        return all(passes)
    return any(passes)


def _matches(condition: Condition, value: str) -> bool:
    test = _TESTS[condition.operator]
    try:
        return any(test(value, operand) for operand in condition.operands)
    except _UNREADABLE:
        return False  # Such as a tag that is no number.


def _operand(operator: str, value: Scalar) -> Operand:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    try:
        return _OPERAND_PARSERS[operator](text)
    except _UNREADABLE:
        raise ValueError(f"{text} is not a value for the condition operator {operator}") from None


def caller_context(caller: Caller, principal_arn: str, now_ms: int) -> ConditionContext:
    """`principal_arn` is the caller's, in the resource's partition."""
    single = _of_call(caller, now_ms) | _of_principal(caller, principal_arn)
    # A mapping has no token, but on AWS it would have just assumed its function's role.
    issued_at_ms = now_ms if _is_mapping(caller) else caller.issued_at_ms
    if issued_at_ms is not None:
        single["aws:tokenissuetime"] = _iso_time(issued_at_ms)
        single["aws:multifactorauthpresent"] = "false"
    return {key: [value] for key, value in single.items() if value}


def tag_context(prefix: str, tags: Mapping[str, str]) -> dict[str, list[str]]:
    """Condition keys ignore case and tags do not, so one key can have several values."""
    context: dict[str, list[str]] = {}
    for key, value in tags.items():
        context.setdefault(prefix + key.lower(), []).append(value)
    return context


def _of_call(caller: Caller, now_ms: int) -> dict[str, str | None]:
    origin = caller.origin
    source_account = caller.account if origin.source_arn else None
    return {
        "aws:currenttime": _iso_time(now_ms),
        "aws:epochtime": str(now_ms // 1000),
        "aws:securetransport": str(origin.secure).lower(),
        "aws:sourceip": origin.ip,
        "aws:useragent": _user_agent(caller)[:_HEADER_CHARACTERS_MAX],
        "aws:referer": (origin.referer or "")[:_HEADER_CHARACTERS_MAX],
        "aws:viaawsservice": str(origin.via is not None).lower(),
        "aws:calledvia": origin.via,
        "aws:calledviafirst": origin.via,
        "aws:calledvialast": origin.via,
        "aws:sourcearn": origin.source_arn,
        "aws:sourceaccount": source_account,
        "aws:sourceowner": source_account,
    }


def _of_principal(caller: Caller, arn: str) -> dict[str, str | None]:
    if caller.kind == "anonymous":
        return {
            "aws:principaltype": "Anonymous",
            "aws:principalaccount": "anonymous",
            "aws:userid": "anonymous",
        }
    if caller.kind == "service":
        # On AWS it is in an account of Amazon's, so it must not pass for one of the topic's.
        return {
            "aws:principaltype": "Service",
            "aws:principalaccount": arn,
            "aws:userid": arn,
            "aws:principalisawsservice": "true",
            "aws:principalservicename": arn,
            "aws:principalservicenameslist": arn,
        }
    is_key = caller.kind == "key"
    return {
        "aws:principaltype": "User" if is_key else "AssumedRole",
        "aws:principalaccount": caller.account,
        "aws:userid": caller.principal_id,
        "aws:principalisawsservice": "false",
        "aws:principalarn": arn,
        "aws:username": arn.rpartition("/")[2] if is_key else None,
        "lambda:sourcefunctionarn": caller.arn if caller.kind == "function" else None,
    }


def _user_agent(caller: Caller) -> str:
    if caller.kind == "service":
        return caller.arn
    return "lambda.amazonaws.com" if _is_mapping(caller) else caller.origin.user_agent or ""


def _is_mapping(caller: Caller) -> bool:
    return caller.kind == "function" and caller.issued_at_ms is None


def _iso_time(at_ms: int) -> str:
    return datetime.fromtimestamp(at_ms // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
