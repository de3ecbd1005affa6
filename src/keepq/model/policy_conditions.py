"""The Condition block of a policy statement, parsed."""

from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from ipaddress import IPv4Network, IPv6Network, ip_network

from msgspec import Struct

Scalar = str | bool | int | float
Operand = str | bool | Decimal | datetime | IPv4Network | IPv6Network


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


_COMPARISONS = ("Equals", "LessThan", "LessThanEquals", "GreaterThan", "GreaterThanEquals")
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


def _operand(operator: str, value: Scalar) -> Operand:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    try:
        return _OPERAND_PARSERS[operator](text)
    except (ValueError, InvalidOperation, OverflowError, OSError):
        raise ValueError(f"{text} is not a value for the condition operator {operator}") from None
