"""Finds the filter that asks for a key which no record has, and so can never match. Pure."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from keepq.base.limits import Limits
from keepq.base.text import excerpt
from keepq.patterns import compile_pattern
from keepq.patterns.matching import Condition, Field, Path

_PLAIN_KEYS = (
    "messageId",
    "receiptHandle",
    "md5OfMessageAttributes",
    "md5OfBody",
    "eventSource",
    "eventSourceARN",
    "awsRegion",
)
_RECORD_KEYS = ("body", "attributes", "messageAttributes", *_PLAIN_KEYS)
_SYSTEM_ATTRIBUTES = (
    "SenderId",
    "SentTimestamp",
    "ApproximateReceiveCount",
    "ApproximateFirstReceiveTimestamp",
    "MessageGroupId",
    "MessageDeduplicationId",
    "SequenceNumber",
    "AWSTraceHeader",
    "DeadLetterQueueSourceArn",
)
_ATTRIBUTE_KEYS = ("stringValue", "binaryValue", "dataType")
_TYPO_LIKENESS = 0.85


class UnknownKey(NamedTuple):
    number: int
    """The filter's, from 1."""
    cause: str
    fix: str


def first_unknown_key(filters: Sequence[str], limits: Limits) -> UnknownKey | None:
    """For patterns that compile. Asking that such a key be absent is allowed, since that holds."""
    if limits.filters_on_unknown_keys:
        return None
    for number, text in enumerate(filters, 1):
        for path in _required_paths(compile_pattern(text).root, ()):
            if not _can_hold_a_value(path):
                cause = f"no record has a value at {_quoted(path)}, so that can never match"
                return UnknownKey(number, cause, _likely_fix(path))
    return None


def _required_paths(field: Field[Condition], path: Path) -> Iterator[Path]:
    if any(not condition.matchers.accepts_absence for condition in field.conditions):
        yield path
    for name, child in field.children.items():
        yield from _required_paths(child, (*path, name))


def _can_hold_a_value(path: Path) -> bool:
    match path:
        case ("body", *_):
            return True
        case ("attributes", name):
            return name in _SYSTEM_ATTRIBUTES
        case ("messageAttributes", _, *_, key):  # An attribute's name may have dots.
            return key in _ATTRIBUTE_KEYS
        case (key,):
            return key in _PLAIN_KEYS
    return False


def _likely_fix(path: Path) -> str:
    first, *rest = path
    if first == "messageAttributes":
        names = rest or ["NAME"]
        key = _closest(names[-1], _ATTRIBUTE_KEYS) if len(names) > 1 else None
        return _suggest((first, *names[:-1], key) if key else (first, *names, "stringValue"))
    if first == "attributes":
        if rest and (name := _closest(rest[0], _SYSTEM_ATTRIBUTES)):
            return _suggest((first, name))
        return _suggest(("messageAttributes", *(rest[:1] or ["NAME"]), "stringValue"))
    if (key := _closest(first, _RECORD_KEYS)) and key != first:
        return f"Write {_quoted((key, *rest))}, or {_nested(('body', *path))} for the body's key."
    return (
        f'If it is a key of the message\'s JSON, put it under "body": {_nested(("body", *path))}.'
    )


def _closest(name: str, known: Sequence[str]) -> str | None:
    by_lower_case = {each.lower(): each for each in known}
    close = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=_TYPO_LIKENESS)
    return by_lower_case[close[0]] if close else None


def _suggest(path: Path) -> str:
    return f"You may mean {_nested(path)}."


def _quoted(path: Path) -> str:
    return '"' + " ".join(excerpt(".".join(path)).split()) + '"'


def _nested(path: Path) -> str:
    return "".join(f"{{{_quoted((name,))}: " for name in path) + "[...]" + "}" * len(path)
