"""Filter policies: SNS's limits on the pattern grammar, and what a policy is matched against."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from keepq.base.messages import MessageAttribute
from keepq.base.text import forbidden_character, size_bytes
from keepq.patterns import InvalidPattern, Pattern, compile_pattern, parse_event
from keepq.patterns.documents import parse_json
from keepq.services.sns.documents import FilterScope
from keepq.services.sns.errors import InvalidParameter

_BYTES_MAX = 262_144
_KEYS_MAX = 5
_COMBINATIONS_MAX = 150
_MAGNITUDE_MAX = 10**9
_ABSENT_VALUES = frozenset[object]({None, ""})
"""Unlike EventBridge, SNS does not count these as existing."""
_RECENT_POLICIES = 16
"""Enough that the check of a new policy and its first use share one compilation."""


@lru_cache(maxsize=_RECENT_POLICIES)
def compile_filter(text: str, scope: FilterScope) -> Pattern | None:
    """None for a policy that passes everything."""
    if size_bytes(text) > _BYTES_MAX:
        raise _refusal(f"Filter policy is larger than {_BYTES_MAX} bytes")
    if forbidden_character(text):
        raise _refusal("Filter policy holds a character that is not allowed")
    try:
        pattern = compile_pattern(text, _ABSENT_VALUES)
    except InvalidPattern as fault:
        raise _refusal(str(fault)) from None
    policy = parse_event(text)
    if not policy:
        return None
    keys, combinations = _measure(policy, scope, depth=1)
    if keys > _KEYS_MAX:
        raise _refusal(f"Filter policy can not have more than {_KEYS_MAX} keys")
    if combinations > _COMBINATIONS_MAX:
        raise _refusal("Filter policy is too complex")
    if any(abs(number) > _MAGNITUDE_MAX for number in _numbers(policy)):
        raise _refusal(f"Numbers must be between -{_MAGNITUDE_MAX} and {_MAGNITUDE_MAX}")
    return pattern


def attributes_as_event(attributes: Mapping[str, MessageAttribute]) -> dict[str, Any]:
    """Of attributes that have been checked. A policy does not see binary ones."""
    event: dict[str, Any] = {}
    for name, attribute in attributes.items():
        text = attribute.string_value
        if text is None:
            continue
        if attribute.data_type == "String.Array":
            event[name] = parse_array(text)
        else:
            event[name] = float(text) if attribute.data_type.startswith("Number") else text
    return event


def parse_array(text: str) -> list[object] | None:
    """The value of a String.Array, or None if the text is not a JSON list."""
    try:
        value = parse_json(text)
    except ValueError:
        return None
    return value if isinstance(value, list) else None


def _measure(members: dict[str, Any], scope: FilterScope, depth: int) -> tuple[int, int]:
    """The most keys that one message must match, and the combinations as AWS counts them."""
    keys, combinations = 0, 1
    for name, value in members.items():
        if name == "$or":
            branches = [_measure(branch, scope, depth) for branch in value]
            part = max(each for each, _ in branches), sum(each for _, each in branches)
        elif isinstance(value, list):
            part = 1, len(value) * depth
        elif scope == "MessageBody":
            part = _measure(value, scope, depth + 1)
        else:
            raise InvalidParameter(
                "Filter policy scope MessageAttributes does not support nested filter policy"
            )
        keys, combinations = keys + part[0], combinations * part[1]
    return keys, combinations


def _numbers(value: object) -> Iterator[float]:
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _numbers(member)
    elif isinstance(value, int | float):
        yield value


def _refusal(reason: str) -> InvalidParameter:
    return InvalidParameter(f"FilterPolicy: {reason}")
