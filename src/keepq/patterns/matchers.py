"""The list of matchers that a pattern gives for one field."""

from collections.abc import Callable, Sequence
from typing import Any

from keepq.base.text import excerpt
from keepq.patterns.operators import (
    CHARACTERS_PER_STEP,
    IGNORE_CASE,
    InvalidPattern,
    Range,
    Texts,
    double,
    is_number,
    numeric_range,
)

Test = Callable[[object], bool]
Term = tuple[str, Any]
"""An operator and its operand. A value has the term if the operator accepts it."""

_TEST_STEPS = 6


def exact_term(value: object) -> Term:
    return "boolean" if isinstance(value, bool) else "value", value


class Matchers:
    """Accepts a field if any matcher accepts any of its values."""

    def __init__(
        self, matchers: Sequence[object], absent_values: frozenset[object] = frozenset()
    ) -> None:
        if not matchers:
            raise InvalidPattern("Empty arrays are not allowed")
        self._absent_values = absent_values
        self.operator_count = 0
        self.accepts_absence = False
        self._values: set[object] = set()
        self._booleans: set[bool] = set()  # Apart, since True == 1 in a set.
        self._tests: list[Test] = []
        self._ranges: list[Range] = []
        self._texts = Texts()
        self._exclusions: list[Texts | frozenset[object]] = []
        """For each matcher that accepts all values but some, those."""
        for matcher in matchers:
            if isinstance(matcher, dict):
                self._add_operator(*_only_member(matcher, "match expression"))
            elif isinstance(matcher, list):
                raise InvalidPattern("Match value must be String, number, true, false, or null")
            elif isinstance(matcher, bool):
                self._booleans.add(matcher)
            else:
                self._values.add(matcher)
        self._text_test = self._texts.test() if self._texts.operands else None
        all_texts = [self._texts, *(each for each in self._exclusions if isinstance(each, Texts))]
        self._scans = sum(texts.scans for texts in all_texts)
        self._steps_per_leaf = 1 + _TEST_STEPS * len(self._tests)
        self._steps_per_leaf += sum(texts.steps for texts in all_texts)

    def cost(self, leaves: Sequence[object]) -> int:
        """The most steps that `accept` takes."""
        steps = len(leaves) * self._steps_per_leaf
        if self._scans:
            characters = sum(len(leaf) for leaf in leaves if isinstance(leaf, str))
            steps += self._scans * characters // CHARACTERS_PER_STEP
        return steps

    def accept(self, leaves: Sequence[object]) -> bool:
        return any(map(self.accept_leaf, leaves)) if leaves else self.accepts_absence

    def accept_leaf(self, leaf: object) -> bool:
        if leaf in (self._booleans if isinstance(leaf, bool) else self._values):
            return True
        if self._text_test and isinstance(leaf, str) and self._text_test(leaf):
            return True
        return bool(self._tests) and any(test(leaf) for test in self._tests)

    def wanted_terms(self) -> set[Term]:
        """A value that has one of these is accepted."""
        exact = map(exact_term, (*self._values, *self._booleans))
        return {*exact, *self._texts.terms(), *(("numeric", each) for each in self._ranges)}

    def refused_terms(self) -> set[Term] | None:
        """Any other value is refused if it has one of these. With None, whatever it has."""
        terms: list[set[Term]] = [
            each.terms() if isinstance(each, Texts) else set(map(exact_term, each))
            for each in self._exclusions
        ]
        return set.intersection(*terms) if terms else None

    def _add_operator(self, name: str, operand: object) -> None:
        self.operator_count += 1
        if name == "exists":
            if not isinstance(operand, bool):
                raise InvalidPattern("exists match pattern must be either true or false.")
            if operand:
                self._tests.append(lambda leaf: leaf not in self._absent_values)
                self._exclusions.append(self._absent_values)
            else:
                self.accepts_absence = True
        elif name == "numeric":
            low, high = numeric_range(operand)
            self._tests.append(lambda leaf: is_number(leaf) and low <= double(leaf) <= high)
            self._ranges.append((low, high))
        elif name == "anything-but" and isinstance(operand, dict):
            excluded = _excluded_texts(*_only_member(operand, "anything-but expression"))
            self.operator_count += sum(map(len, excluded.operands.values())) - 1
            self._exclusions.append(excluded)
            test = excluded.test()
            self._tests.append(lambda leaf: not (isinstance(leaf, str) and test(leaf)))
        elif name == "anything-but":
            values = _excluded_values(operand)
            self._exclusions.append(values)
            self._tests.append(lambda leaf: isinstance(leaf, bool) or leaf not in values)
        else:
            self._texts.add(*_text_operator(name, operand))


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
    if all(isinstance(value, str) for value in values) or all(map(is_number, values)):
        return frozenset(values)
    if not isinstance(operand, list):
        raise InvalidPattern(
            "Value of anything-but must be an array or single string/number value."
        )
    if all(isinstance(value, str) or is_number(value) for value in values):
        raise InvalidPattern(
            "Inside anything but list, either all values are number or string, "
            "mixed type is not supported"
        )
    raise InvalidPattern("Inside anything but list, start|null|boolean is not supported.")


def _one_or_more(operand: object) -> list[object]:
    if operand == []:
        raise InvalidPattern("Empty arrays are not allowed")
    return operand if isinstance(operand, list) else [operand]
