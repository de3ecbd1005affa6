"""The list of matchers that a pattern gives for one field."""

import ipaddress
import operator
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

from keepq.model.text import excerpt

Test = Callable[[object], bool]
TextTest = Callable[[str], bool]

_IGNORE_CASE = "equals-ignore-case"
_ADDRESS_LENGTH_MAX = 45
_WILDCARD_TOKEN = re.compile(r"\\.?|\*+|[^\\*]+", re.DOTALL)
_COMPARISONS = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class InvalidPattern(ValueError):
    """Its text is the reason, which EventBridge puts after "Event pattern is not valid"."""


class Matchers:
    """Accepts a field if any matcher accepts any of its values."""

    def __init__(self, matchers: Sequence[object]) -> None:
        if not matchers:
            raise InvalidPattern("Empty arrays are not allowed")
        self.operator_count = 0
        self._accepts_absence = False
        self._values: set[object] = set()
        self._booleans: set[bool] = set()  # Apart, since True == 1 in a set.
        self._tests: list[Test] = []
        for matcher in matchers:
            if isinstance(matcher, dict):
                self._add_operator(*_only_member(matcher, "match expression"))
            elif isinstance(matcher, list):
                raise InvalidPattern("Match value must be String, number, true, false, or null")
            elif isinstance(matcher, bool):
                self._booleans.add(matcher)
            else:
                self._values.add(matcher)

    def accept(self, leaves: Sequence[object]) -> bool:
        return any(map(self.accept_leaf, leaves)) if leaves else self._accepts_absence

    def accept_leaf(self, leaf: object) -> bool:
        if leaf in (self._booleans if isinstance(leaf, bool) else self._values):
            return True
        return bool(self._tests) and any(test(leaf) for test in self._tests)

    def _add_operator(self, name: str, operand: object) -> None:
        self.operator_count += 1
        if name == "exists":
            if not isinstance(operand, bool):
                raise InvalidPattern("exists match pattern must be either true or false.")
            if operand:
                self._tests.append(lambda _: True)
            else:
                self._accepts_absence = True
        elif name == "numeric":
            self._tests.append(_numeric(operand))
        elif name == "anything-but" and isinstance(operand, dict):
            excluded = _excluded_texts(*_only_member(operand, "anything-but expression"))
            self.operator_count += len(excluded) - 1
            self._tests.append(
                lambda leaf: not (isinstance(leaf, str) and any(test(leaf) for test in excluded))
            )
        elif name == "anything-but":
            values = _excluded_values(operand)
            self._tests.append(lambda leaf: isinstance(leaf, bool) or leaf not in values)
        else:
            test = _text_test(name, operand)
            self._tests.append(lambda leaf: isinstance(leaf, str) and test(leaf))


def _only_member(expression: dict[str, Any], what: str) -> tuple[str, object]:
    if not expression:
        raise InvalidPattern("Empty objects are not allowed")
    if len(expression) > 1:
        raise InvalidPattern(f"Only one key allowed in {what}")
    return next(iter(expression.items()))


def _text_test(name: str, operand: object) -> TextTest:
    if name not in _TEXT_TESTS:
        raise InvalidPattern(f"Unrecognized match type {excerpt(name)}")
    if name in ("prefix", "suffix") and isinstance(operand, dict):
        inner_name, inner = _only_member(operand, f"{name} expression")
        if inner_name != _IGNORE_CASE:
            raise InvalidPattern(f"Unsupported {name} pattern: {excerpt(inner_name)}")
        return _ignoring_case(_TEXT_TESTS[name], _string(_IGNORE_CASE, inner))
    return _TEXT_TESTS[name](_string(name, operand))


def _string(name: str, operand: object) -> str:
    if not isinstance(operand, str):
        raise InvalidPattern(f"{name} match pattern must be a string")
    return operand


def _ignoring_case(make_test: Callable[[str], TextTest], operand: str) -> TextTest:
    test = make_test(operand.casefold())
    return lambda text: test(text.casefold())


def _wildcard(expression: str) -> TextTest:
    literals = _between_stars(expression)
    if len(literals) == 1:
        return literals[0].__eq__
    first, *middle, last = literals

    def test(text: str) -> bool:
        position, end = len(first), len(text) - len(last)
        if position > end or not text.startswith(first) or not text.endswith(last):
            return False
        # The leftmost place for each literal leaves most room for the rest: no need to go back.
        for literal in middle:
            position = text.find(literal, position, end)
            if position < 0:
                return False
            position += len(literal)
        return True

    return test


def _between_stars(expression: str) -> list[str]:
    literals: list[list[str]] = [[]]
    for token in _WILDCARD_TOKEN.finditer(expression):
        if token[0] == "*":
            literals.append([])
        elif token[0] in ("\\*", "\\\\"):
            literals[-1].append(token[0][1])
        elif token[0].startswith("*"):
            raise InvalidPattern(f"Consecutive wildcard characters at pos {token.start()}")
        elif token[0].startswith("\\"):
            raise InvalidPattern(f"Invalid escape character at pos {token.start()}")
        else:
            literals[-1].append(token[0])
    return ["".join(pieces) for pieces in literals]


def _cidr(block: str) -> TextTest:
    if block.count("/") != 1:
        raise InvalidPattern("Malformed CIDR, one '/' required")
    address, _, mask_bits = block.partition("/")
    if not (mask_bits.isascii() and mask_bits.isdigit()):
        raise InvalidPattern("Malformed CIDR, mask bits must be an integer")
    if _ip_address(address) is None:
        raise InvalidPattern(f"Nonstandard IP address: {excerpt(address)}")
    try:
        network = ipaddress.ip_network(block, strict=False)
    except ValueError:
        raise InvalidPattern("Malformed CIDR, too many mask bits") from None
    return lambda text: (found := _ip_address(text)) is not None and found in network


def _ip_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text) if len(text) <= _ADDRESS_LENGTH_MAX else None
    except ValueError:
        return None


_TEXT_TESTS: dict[str, Callable[[str], TextTest]] = {
    "prefix": lambda prefix: lambda text: text.startswith(prefix),
    "suffix": lambda suffix: lambda text: text.endswith(suffix),
    _IGNORE_CASE: lambda operand: _ignoring_case(lambda folded: folded.__eq__, operand),
    "wildcard": _wildcard,
    "cidr": _cidr,
}


def _excluded_texts(name: str, operand: object) -> list[TextTest]:
    if name not in ("prefix", "suffix", "wildcard", _IGNORE_CASE):
        raise InvalidPattern(f"Unsupported anything-but pattern: {excerpt(name)}")
    texts = [_string(name, each) for each in _one_or_more(operand)]
    if name in ("prefix", "suffix") and "" in texts:
        raise InvalidPattern("Null prefix/suffix not allowed")
    return [_TEXT_TESTS[name](text) for text in texts]


def _excluded_values(operand: object) -> frozenset[object]:
    values = _one_or_more(operand)
    if all(isinstance(value, str) for value in values) or all(map(_is_number, values)):
        return frozenset(values)
    if not isinstance(operand, list):
        raise InvalidPattern(
            "Value of anything-but must be an array or single string/number value."
        )
    if all(isinstance(value, str) or _is_number(value) for value in values):
        raise InvalidPattern(
            "Inside anything but list, either all values are number or string, "
            "mixed type is not supported"
        )
    raise InvalidPattern("Inside anything but list, start|null|boolean is not supported.")


def _one_or_more(operand: object) -> list[object]:
    if operand == []:
        raise InvalidPattern("Empty arrays are not allowed")
    return operand if isinstance(operand, list) else [operand]


def _numeric(terms: object) -> Test:
    if not isinstance(terms, list):
        raise InvalidPattern("Value of numeric must be an array.")
    bounds = [_bound(*terms[:2])]
    if len(terms) > 2:
        if terms[0] not in (">", ">=") or len(terms) > 4:
            raise InvalidPattern("Too many elements in numeric expression")
        bounds.append(_bound(*terms[2:]))
        if terms[2] not in ("<", "<="):
            raise InvalidPattern(f"Bad numeric range operator: {terms[2]}")
        if terms[1] >= terms[3]:
            raise InvalidPattern("Bottom must be less than top")
    return lambda leaf: _is_number(leaf) and all(within(_double(leaf)) for within in bounds)


def _bound(sign: object = None, number: object = None) -> Callable[[float], bool]:
    if not isinstance(sign, str):
        raise InvalidPattern("Invalid member in numeric match")
    if sign not in _COMPARISONS:
        raise InvalidPattern(f"Unrecognized numeric range operator: {excerpt(sign)}")
    if not _is_number(number):
        raise InvalidPattern(f"Value of {sign} must be numeric")
    compare, bound = _COMPARISONS[sign], _double(number)
    return lambda value: compare(value, bound)


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _double(number: float) -> float:
    return float(max(-sys.float_info.max, min(number, sys.float_info.max)))
