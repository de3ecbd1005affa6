"""JSON that arrives inside an attribute's value."""

import json
from typing import Any

import msgspec

from keepq.base.text import excerpt, forbidden_character

# Several times the largest policy, to leave room for indentation.
_TEXT_LENGTH_MAX = 65_536
_BRACKET_DEPTH_MAX = 16


def parse_object(text: str) -> dict[str, Any]:
    """The JSON object in the text. Raises ValueError with a reason that is fit to show."""
    if len(text) > _TEXT_LENGTH_MAX:
        raise ValueError(f"The text is longer than {_TEXT_LENGTH_MAX} characters")
    if forbidden_character(text):
        raise ValueError("The text holds a character that is not allowed")
    try:
        # msgspec refuses NaN and escaped lone surrogates, and json can see repeated keys.
        msgspec.json.decode(text)
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except msgspec.DecodeError as fault:
        raise ValueError(str(fault)) from None
    except RecursionError:
        raise ValueError("The JSON is nested too deeply") from None
    if not isinstance(document, dict):
        raise ValueError("The JSON is not an object")
    _check_depth(document, _BRACKET_DEPTH_MAX)
    return document


def compact_json(document: object) -> str:
    return json.dumps(document, separators=(",", ":"))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Keeping only the last of two keys would silently drop a condition from a policy.
    members = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"The key {excerpt(key)} is repeated")
        members[key] = value
    return members


def _check_depth(value: object, levels_left: int) -> None:
    if isinstance(value, dict | list):
        if levels_left == 0:
            raise ValueError("The JSON is nested too deeply")
        for member in value.values() if isinstance(value, dict) else value:
            _check_depth(member, levels_left - 1)
