"""FilterLogEvents' patterns for JSON events, such as { $.level = "ERROR" && $.ms > 100 }."""

import operator
import re
from collections.abc import Callable
from fnmatch import translate

import msgspec

from keepq.base.text import excerpt
from keepq.services.logs.groups import InvalidParameterException

_Test = Callable[[object], bool]

_DEPTH_MAX = 32
_SELECTOR = re.compile(r"\$(?:\.?\[(?:\d+|\*|'[^']*')\]|\.(?:[\w@-]+|\*))+")
_STEP = re.compile(r"\[(\d+)\]|\['([^']*)'\]|([\w@-]+)|\*")
_KEYWORDS = re.compile(r"IS\s+(?:NULL|TRUE|FALSE)\b|NOT\s+EXISTS\b", re.IGNORECASE)
_CONSTANTS = {"NULL": None, "TRUE": True, "FALSE": False}
_OPERATOR = re.compile(r"[!<>]?=|[<>]")
_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_VALUE = re.compile(r'"((?:[^"\\]|\\.)*)"|[^\s"(){}&|=<>!%]+')
_NUMBER = re.compile(r"[-+]?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")
_ESCAPE = re.compile(r'\\(["\\])')


def compile_json_pattern(pattern: str) -> Callable[[str], bool]:
    test = _Parser(pattern).parse()

    def matches(text: str) -> bool:
        # A runtime's logger puts the time and the request's id before the JSON.
        _, brace, rest = text.partition("{")
        try:
            return test(msgspec.json.decode(brace + rest))
        except (msgspec.DecodeError, RecursionError):
            return False

    return matches


class _Parser:
    def __init__(self, pattern: str) -> None:
        self._rest = pattern.strip()

    def parse(self) -> _Test:
        self._skip("{")
        test = self._alternatives(0)
        if self._rest != "}":
            raise self._expected("&&, || or a last }")
        return test

    def _alternatives(self, depth: int) -> _Test:
        alternatives = [[self._operand(depth)]]
        while True:
            if self._skip("||"):
                alternatives.append([])
            elif not self._skip("&&"):
                break
            alternatives[-1].append(self._operand(depth))
        return lambda event: any(all(test(event) for test in tests) for tests in alternatives)

    def _operand(self, depth: int) -> _Test:
        if not self._skip("("):
            return self._condition()
        if depth == _DEPTH_MAX:
            raise self._expected(f"at most {_DEPTH_MAX} levels of parentheses")
        test = self._alternatives(depth + 1)
        if not self._skip(")"):
            raise self._expected("&&, || or )")
        return test

    def _condition(self) -> _Test:
        steps = list(_STEP.finditer(self._take(_SELECTOR, "a selector such as $.level")[0]))
        if not _KEYWORDS.match(self._rest):
            test = self._comparison()
            return lambda event: any(map(test, _select(event, steps)))
        keyword = self._take(_KEYWORDS, "a keyword")[0].split()[1].upper()
        if keyword == "EXISTS":
            return lambda event: not _select(event, steps)
        return lambda event: any(each is _CONSTANTS[keyword] for each in _select(event, steps))

    def _comparison(self) -> _Test:
        sign = self._take(_OPERATOR, "=, !=, <, <=, >, >=, IS or NOT EXISTS")[0]
        is_equality = sign in ("=", "!=")
        if is_equality:
            found = self._take(_VALUE, "a text or a number (keepq has no regular expressions)")
            text = found[0] if found[1] is None else _ESCAPE.sub(r"\1", found[1])
        else:
            text = self._take(_NUMBER, "a number")[0]
        number = _number(text)
        # Only the asterisk is a wildcard.
        wildcard = re.compile(translate(re.sub(r"[\[?]", r"[\g<0>]", text)))

        def test(value: object) -> bool:
            if isinstance(value, str):
                return is_equality and bool(wildcard.match(value)) == (sign == "=")
            if isinstance(value, bool) or not isinstance(value, int | float):
                return False
            return number is not None and _COMPARISONS[sign](value, number)

        return test

    def _skip(self, symbol: str) -> bool:
        is_next = self._rest.startswith(symbol)
        self._rest = self._rest.removeprefix(symbol).lstrip()
        return is_next

    def _take(self, token: re.Pattern[str], what: str) -> re.Match[str]:
        found = token.match(self._rest)
        if found is None:
            raise self._expected(what)
        self._skip(found[0])
        return found

    def _expected(self, what: str) -> InvalidParameterException:
        place = excerpt(self._rest) if self._rest else "the end"
        return InvalidParameterException(f"Invalid filter pattern: expected {what} at {place}")


def _number(text: str) -> float | None:
    """A whole one stays exact, since long ids differ only in digits that a float drops."""
    if not _NUMBER.fullmatch(text):
        return None
    return int(text) if text.lstrip("+-").isdecimal() else float(text)


def _select(event: object, steps: list[re.Match[str]]) -> list[object]:
    values = [event]
    for step in steps:
        values = [child for value in values for child in _children(value, step)]
    return values


def _children(value: object, step: re.Match[str]) -> list[object]:
    index, quoted, bare = step.groups()
    if isinstance(value, list):
        if step[0] == "*":
            return value
        return value[int(index) : int(index) + 1] if index else []
    if isinstance(value, dict):
        if step[0] == "*":
            return list(value.values())
        key = bare or quoted
        return [value[key]] if key in value else []
    return []
