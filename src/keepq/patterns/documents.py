"""Reads any JSON at all: a body that could not be read would match nothing, and be deleted."""

import json
import re
from itertools import accumulate
from typing import Any, NoReturn

_NESTING_KEPT = 256
_INTEGER_DIGITS_MAX = 308
_DEPTH_CHANGES = {"[": 1, "{": 1, "]": -1, "}": -1}
# The closing quote is optional so that a string without one is scanned only once.
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)


def parse_event(text: str) -> dict[str, Any] | None:
    """The JSON object in the text, or None if the text is anything else."""
    try:
        document = parse_json(text)
    except ValueError:
        return None
    return document if isinstance(document, dict) else None


def parse_json(text: str) -> object:
    """Raises ValueError. Of JSON too deep for Python's parser, the top 256 levels are read."""
    try:
        return _DECODER.decode(text)
    except RecursionError:
        return _DECODER.decode(_without_deep_levels(text))


def is_nested_beyond(text: str, levels: int) -> bool:
    if text.count("[") + text.count("{") <= levels:
        return False
    changes = (_DEPTH_CHANGES.get(token[0], 0) for token in _STRING_OR_BRACKET.finditer(text))
    return any(depth > levels for depth in accumulate(changes))


def _without_deep_levels(text: str) -> str:
    kept = []
    depth = kept_from = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[0] in ("[", "{"):
            depth += 1
            if depth == _NESTING_KEPT:
                kept.append(text[kept_from : token.end()])
        elif token[0] in ("]", "}"):
            if depth == _NESTING_KEPT:
                kept_from = token.start()
            depth -= 1
    if depth != 0:
        raise ValueError("The brackets do not balance")
    return "".join([*kept, text[kept_from:]])


def _integer(digits: str) -> float:
    # int() takes quadratic time, and raises beyond a few thousand digits.
    return int(digits) if len(digits) <= _INTEGER_DIGITS_MAX else float(digits)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


# Not msgspec, which refuses huge numbers and escaped lone surrogates. Both are valid JSON.
_DECODER = json.JSONDecoder(parse_int=_integer, parse_constant=_refuse)
