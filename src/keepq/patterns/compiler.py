"""Checks a pattern's text, and turns it into a tree of fields.

The limits bound the work for each value of an event. They leave room for what AWS accepts, whose
services have smaller limits of their own.
"""

from collections import defaultdict
from typing import Any

from keepq.base.text import excerpt
from keepq.patterns.documents import parse_json
from keepq.patterns.matchers import Matchers
from keepq.patterns.matching import Condition, Field, Path, Pattern
from keepq.patterns.operators import InvalidPattern

LENGTH_MAX = 262_144
DEPTH_MAX = 32
"""Each part of a dotted key is a level, and so is a `$or`."""
FIELDS_MAX = 512
OPERATORS_MAX = 512
"""Exact values are looked up in a set, and do not count."""
COMBINATIONS_MAX = 1_000

Key = tuple[int, Path]
"""A field's path, after the number of the `$or` branch that names it (0 for none)."""
Combination = list[Key]


def compile_pattern(text: str, absent_values: frozenset[object] = frozenset()) -> Pattern:
    """Raises InvalidPattern. The pattern `{}` matches every event.

    `exists: true` does not match the `absent_values`.
    """
    if len(text) > LENGTH_MAX:
        raise InvalidPattern(f"The pattern is longer than {LENGTH_MAX} characters")
    try:
        document = parse_json(text)
    except ValueError as fault:
        raise InvalidPattern(f"The pattern is not JSON: {fault}") from None
    if not isinstance(document, dict):
        raise InvalidPattern("Filter is not an object")
    reader = _Reader(absent_values)
    combinations = reader.read_object(document, (), branch=0, depth=0) if document else [[]]
    return Pattern(_tree(reader.matchers, combinations), len(combinations))


class _Reader:
    def __init__(self, absent_values: frozenset[object]) -> None:
        self._absent_values = absent_values
        self.matchers: dict[Key, Matchers] = {}
        self._branch_count = self._field_count = self._operator_count = 0

    def read_object(
        self, members: dict[str, Any], path: Path, *, branch: int, depth: int
    ) -> list[Combination]:
        if not members:
            raise InvalidPattern("Empty objects are not allowed")
        combinations: list[Combination] = [[]]
        for key, value in members.items():
            names = key.split(".")
            inner_path, inner_depth = (*path, *names), depth + len(names)
            if inner_depth > DEPTH_MAX:
                raise InvalidPattern(f"The pattern is nested more than {DEPTH_MAX} levels deep")
            if key == "$or":
                choices = self._read_or(value, path, inner_depth)
            elif isinstance(value, dict):
                choices = self.read_object(value, inner_path, branch=branch, depth=inner_depth)
            elif isinstance(value, list):
                choices = [[self._read_field((branch, inner_path), value)]]
            else:
                raise InvalidPattern(f'"{excerpt(key)}" must be an object or an array')
            _check(len(combinations) * len(choices), COMBINATIONS_MAX, "$or combinations")
            combinations = [earlier + choice for earlier in combinations for choice in choices]
        return combinations

    def _read_or(self, branches: object, path: Path, depth: int) -> list[Combination]:
        if not isinstance(branches, list) or not all(isinstance(each, dict) for each in branches):
            raise InvalidPattern('"$or" must be an array of objects')
        if len(branches) < 2:
            raise InvalidPattern("There must have at least 2 Objects in $or relationship.")
        combinations: list[Combination] = []
        for members in branches:
            self._branch_count += 1
            combinations += self.read_object(members, path, branch=self._branch_count, depth=depth)
            _check(len(combinations), COMBINATIONS_MAX, "$or combinations")
        return combinations

    def _read_field(self, key: Key, listed: list[object]) -> Key:
        # Of a path that is spelt both with dots and without, the last wins, as of a repeated key.
        self.matchers[key] = Matchers(listed, self._absent_values)
        self._field_count += 1
        self._operator_count += self.matchers[key].operator_count
        _check(self._field_count, FIELDS_MAX, "fields")
        _check(self._operator_count, OPERATORS_MAX, "operators")
        return key


def _check(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InvalidPattern(f"The pattern has more than {limit} {what}")


def _tree(matchers: dict[Key, Matchers], combinations: list[Combination]) -> Field[Condition]:
    needed_by: defaultdict[Key, int] = defaultdict(int)
    for number, combination in enumerate(combinations):
        for key in combination:
            needed_by[key] |= 1 << number
    root: Field[Condition] = Field()
    for (branch, path), accepted in matchers.items():
        field, users = root, needed_by[branch, path]
        for name in path:
            if not accepted.accepts_absence:
                field.need(name, users)
            field = field.children.setdefault(name, Field())
        field.conditions.append(Condition(accepted, users))
    return root
