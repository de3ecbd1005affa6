"""The list of matchers that a pattern gives for one field."""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

from keepq.model.patterns.errors import InvalidPattern
from keepq.model.patterns.texts import IGNORE_CASE, PRESENT, Clue, Texts, clue_of
from keepq.model.text import excerpt

Test = Callable[[object], bool]

_TEST_STEPS = 6
_CHARACTERS_PER_STEP = 32
_COMPARISONS = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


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
        self._ranges: list[tuple[float, float]] = []
        self._texts = Texts()
        self._excluded: list[Texts] = []
        for matcher in matchers:
            if isinstance(matcher, dict):
                self._add_operator(*_only_member(matcher, "match expression"))
            elif isinstance(matcher, list):
                raise InvalidPattern("Match value must be String, number, true, false, or null")
            elif isinstance(matcher, bool):
                self._booleans.add(matcher)
            else:
                self._values.add(matcher)
        self.clues = self._clues()
        """Every field that is accepted shows one of these. Empty if that cannot be said."""
        self._text_test = self._texts.test() if self._texts.operands else None
        all_texts = [self._texts, *self._excluded]
        self._scans = sum(texts.scans for texts in all_texts)
        self._steps_per_leaf = 1 + _TEST_STEPS * len(self._tests)
        self._steps_per_leaf += sum(texts.steps for texts in all_texts)

    def cost(self, leaves: Sequence[object]) -> int:
        """The most steps that `accept` takes."""
        steps = len(leaves) * self._steps_per_leaf
        if self._scans:
            characters = sum(len(leaf) for leaf in leaves if isinstance(leaf, str))
            steps += self._scans * characters // _CHARACTERS_PER_STEP
        return steps

    def accept(self, leaves: Sequence[object]) -> bool:
        return any(map(self.accept_leaf, leaves)) if leaves else self._accepts_absence

    def accept_leaf(self, leaf: object) -> bool:
        if leaf in (self._booleans if isinstance(leaf, bool) else self._values):
            return True
        if self._text_test and isinstance(leaf, str) and self._text_test(leaf):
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
            self._ranges.append(_range(operand))
        elif name == "anything-but" and isinstance(operand, dict):
            excluded = _excluded_texts(*_only_member(operand, "anything-but expression"))
            self.operator_count += sum(map(len, excluded.operands.values())) - 1
            self._excluded.append(excluded)
            test = excluded.test()
            self._tests.append(lambda leaf: not (isinstance(leaf, str) and test(leaf)))
        elif name == "anything-but":
            values = _excluded_values(operand)
            self._tests.append(lambda leaf: isinstance(leaf, bool) or leaf not in values)
        else:
            self._texts.add(*_text_operator(name, operand))

    def _clues(self) -> frozenset[Clue]:
        clues: set[Clue] = {("value", value) for value in self._values | self._booleans}
        for name, operands in self._texts.operands.items():
            clues |= {clue_of(name, operand) for operand in operands}
        clues |= {("range", bounds) for bounds in self._ranges}
        if len(self._tests) > len(self._ranges):
            clues = {PRESENT}
        return frozenset() if self._accepts_absence else frozenset(clues)


def _only_member(expression: dict[str, Any], what: str) -> tuple[str, object]:
    if not expression:
        raise InvalidPattern("Empty objects are not allowed")
    if len(expression) > 1:
        raise InvalidPattern(f"Only one key allowed in {what}")
    return next(iter(expression.items()))


def _text_operator(name: str, operand: object) -> tuple[str, str]:
    if name not in ("prefix", "suffix", IGNORE_CASE, "wildcard", "cidr"):
        raise InvalidPattern(f"Unrecognized match type {excerpt(name)}")
    if name in ("prefix", "suffix") and isinstance(operand, dict):
        inner_name, inner = _only_member(operand, f"{name} expression")
        if inner_name != IGNORE_CASE:
            raise InvalidPattern(f"Unsupported {name} pattern: {excerpt(inner_name)}")
        return f"{name} {IGNORE_CASE}", _string(IGNORE_CASE, inner)
    return name, _string(name, operand)


def _string(name: str, operand: object) -> str:
    if not isinstance(operand, str):
        raise InvalidPattern(f"{name} match pattern must be a string")
    return operand


def _excluded_texts(name: str, operand: object) -> Texts:
    if name not in ("prefix", "suffix", "wildcard", IGNORE_CASE):
        raise InvalidPattern(f"Unsupported anything-but pattern: {excerpt(name)}")
    texts = Texts()
    for each in _one_or_more(operand):
        texts.add(name, _string(name, each))
    if name in ("prefix", "suffix") and "" in texts.operands[name]:
        raise InvalidPattern("Null prefix/suffix not allowed")
    return texts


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


def _range(terms: Any) -> tuple[float, float]:
    """Closed bounds that hold every number which valid terms accept, however it is rounded."""
    low, high = -math.inf, math.inf
    for sign, number in zip(terms[::2], terms[1::2], strict=True):
        if not sign.startswith("<"):
            low = math.nextafter(_double(number), -math.inf)
        if not sign.startswith(">"):
            high = math.nextafter(_double(number), math.inf)
    return low, high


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
