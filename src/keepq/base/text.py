"""Callers' text: the characters that SQS accepts, JSON inside it, and showing it to people."""

import json
import re
from typing import Any

import msgspec

_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60), ("s", 1))

# Those that XML can carry.
ALLOWED_CHARACTERS = "#x9 | #xA | #xD | #x20 to #xD7FF | #xE000 to #xFFFD | #x10000 to #x10FFFF"

_FORBIDDEN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_ALLOWED_ASCII = b"\t\n\r" + bytes(range(0x20, 0x80))
_EXCERPT_LENGTH_MAX = 1024
# Several times the largest policy, to leave room for indentation.
_JSON_LENGTH_MAX = 65_536
_BRACKET_DEPTH_MAX = 16


def forbidden_character(text: str) -> str | None:
    """The first character that SQS refuses, if there is one."""
    # For ASCII, deleting the good bytes is several times faster than searching for a bad one.
    if text.isascii() and not text.encode().translate(None, _ALLOWED_ASCII):
        return None
    found = _FORBIDDEN.search(text)
    return found[0] if found else None


def utf8(text: str) -> bytes:
    """Encode text that may not have been checked for lone surrogates yet."""
    return text.encode("utf-8", "surrogatepass")


def size_bytes(text: str) -> int:
    return len(text) if text.isascii() else len(utf8(text))


def excerpt(text: str) -> str:
    """A caller's text, made short and clean enough to quote in an error."""
    shown = _FORBIDDEN.sub("\ufffd", text[:_EXCERPT_LENGTH_MAX])
    return shown + "..." if len(text) > _EXCERPT_LENGTH_MAX else shown


def duration(seconds: int, *, brief: bool = False, exact: bool = False) -> str:
    """In its largest unit and the next, as in `2 h 5 min`. If brief, 10 or more stand alone."""
    parts: list[tuple[int, str]] = []
    for unit, size_s in _UNITS:
        count, seconds = divmod(seconds, size_s)
        if count or parts:
            parts.append((count, unit))
    rounded = parts[:1] if brief and parts and parts[0][0] >= 10 else parts[:2]
    shown = parts if exact else rounded
    return " ".join(f"{count} {unit}" for count, unit in shown if count) or "0 s"


def parse_object(text: str) -> dict[str, Any]:
    """The JSON object in the text. Raises ValueError with a reason that is fit to show."""
    if len(text) > _JSON_LENGTH_MAX:
        raise ValueError(f"The text is longer than {_JSON_LENGTH_MAX} characters")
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
