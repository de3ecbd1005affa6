"""Lays out JSON bodies without parsing their values, so numbers, escapes and keys stay as sent."""

import re
from itertools import accumulate

import msgspec
from markupsafe import Markup, escape

_INDENT = 2
_DEPTH_MAX = 64
_LINES_MAX = 50_000
_COLOURED_CHARACTERS_MAX = 32 * 1024

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_TOKEN = re.compile(
    rf"(?P<key>{_STRING})(?=:)|(?P<string>{_STRING})|(?P<literal>[\w.+-]+)|[^\"\w.+-]+"
)
_DEPTH_CHANGE = {"[": 1, "{": 1, "]": -1, "}": -1}


def formatted_json(body: str) -> Markup | None:
    """None unless it is an object or array that can be indented at a modest cost."""
    if not body.lstrip().startswith(("{", "[")):
        return None
    try:
        compact = msgspec.json.format(body, indent=-1)
    except (msgspec.DecodeError, RecursionError):
        return None
    bare = re.sub(_STRING, "", compact)
    brackets = re.sub(r"[^][{}]+", "", bare)
    if len(brackets) + bare.count(",") > _LINES_MAX:
        return None
    if max(accumulate(_DEPTH_CHANGE[each] for each in brackets)) > _DEPTH_MAX:
        return None
    text = msgspec.json.format(compact, indent=_INDENT)
    if len(text) > _COLOURED_CHARACTERS_MAX:
        return escape(text)
    return Markup().join(map(_coloured, _TOKEN.finditer(text)))


def _coloured(token: re.Match[str]) -> Markup:
    if token.lastgroup is None:
        return escape(token[0])
    return Markup('<span class="json-{}">{}</span>').format(token.lastgroup, token[0])
