"""Matches an event against a compiled pattern, looking at each part of the event at most once.

Every way of choosing among a pattern's `$or` branches is a combination, and has one bit of an
integer. The walk carries the combinations that are still possible: the fields of an object narrow
them, and the elements of an array each get a try. So fields under one array must match in the same
element, also across a `$or`, and nothing is walked again for another branch.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from keepq.patterns.matchers import Matchers
from keepq.patterns.operators import Budget

Object = dict[str, Any]
Path = tuple[str, ...]
_Steps = list[tuple[str, list[str]]]
"""Each name of a path, and the dotted keys that could stand for it and those after it."""
Spend = Callable[[int], None]

_MISSING = object()
_UNCLEAR = object()

_OBJECT_STEPS = 8
_PLAIN = (str, int, float)
_GUARDS_MAX = 8
_GUARD_DEPTH_MAX = 4


class Constraint(Protocol):
    """What some combinations ask of a field's values."""

    @property
    def combinations(self) -> int: ...

    def failed(self, leaves: Sequence[object], spend: Spend) -> int:
        """The combinations that these values rule out."""


_Constraint = TypeVar("_Constraint", bound=Constraint)


class Condition(NamedTuple):
    matchers: Matchers
    combinations: int
    """Those that need it."""

    def failed(self, leaves: Sequence[object], spend: Spend) -> int:
        spend(self.matchers.cost(leaves))
        return 0 if self.matchers.accept(leaves) else self.combinations


@dataclass(slots=True)
class Field(Generic[_Constraint]):
    """All that a pattern says about one path."""

    conditions: list[_Constraint] = field(default_factory=list)
    children: dict[str, "Field[_Constraint]"] = field(default_factory=dict)
    needed_children: dict[str, int] = field(default_factory=dict)
    """For a child's name, the combinations that fail if it is missing."""

    def need(self, name: str, combinations: int) -> None:
        self.needed_children[name] = self.needed_children.get(name, 0) | combinations


class _Guard(NamedTuple):
    """A condition that every combination needs, with a way to its field that is quick to follow."""

    steps: _Steps
    matchers: Matchers


class Pattern:
    def __init__(self, root: Field[Condition], combination_count: int) -> None:
        self.root = root
        self.combination_count = combination_count
        self._combinations = (1 << combination_count) - 1
        self._guards = list(islice(_guards(root, (), self._combinations), _GUARDS_MAX))
        self._is_all_guards = len(self._guards) == _condition_count(root)

    def matches(self, event: Object, budget: Budget | None = None) -> bool:
        """With a budget it may raise TooCostly."""
        spend = budget.spend if budget else _spend_freely
        # Plain values settle most patterns, ten times faster than the walk would.
        is_settled = self._is_all_guards
        for steps, matchers in self._guards:
            value = _follow(event, steps)
            if isinstance(value, _PLAIN):
                spend(matchers.cost((value,)))
                if not matchers.accept_leaf(value):
                    return False
            elif value is _MISSING and not matchers.accepts_absence:
                return False
            else:
                is_settled = False
        return is_settled or walk(self.root, event, self._combinations, spend) != 0


def walk(root: Field[_Constraint], event: Object, combinations: int, spend: Spend) -> int:
    """Those of the combinations that the event matches."""
    return _match_object(root, [event], combinations, spend)


def _follow(event: Object, steps: _Steps) -> object:
    """The value at a guard's field: _MISSING, or _UNCLEAR if only the walk can tell."""
    value: object = event
    for name, dotted_keys in steps:
        if not isinstance(value, dict):
            return _UNCLEAR if isinstance(value, list) else _MISSING
        if dotted_keys and not value.keys().isdisjoint(dotted_keys):
            return _UNCLEAR
        value = value.get(name, _MISSING)
    return value


def _spend_freely(steps: int) -> None:
    pass


def _condition_count(parent: Field[Condition]) -> int:
    return len(parent.conditions) + sum(map(_condition_count, parent.children.values()))


def _guards(parent: Field[Condition], parent_path: Path, combinations: int) -> Iterator[_Guard]:
    for name, child in parent.children.items():
        path = (*parent_path, name)
        for condition in child.conditions:
            if condition.combinations == combinations:
                steps = [(path[level], _dotted_keys(path[level:])) for level in range(len(path))]
                yield _Guard(steps, condition.matchers)
        if len(path) < _GUARD_DEPTH_MAX:
            yield from _guards(child, path, combinations)


def _dotted_keys(path: Path) -> list[str]:
    return [".".join(path[:length]) for length in range(2, len(path) + 1)]


def _match_object(
    parent: Field[_Constraint], parts: Sequence[Object], possible: int, spend: Spend
) -> int:
    """An object is in several parts if the event has both `"a": {"b": 1}` and `"a.c": 2`."""
    spend(_OBJECT_STEPS + len(parent.needed_children) + sum(map(len, parts)))
    members: dict[str, list[object]] = {}
    for part in parts:
        for key, value in part.items():
            name, dot, rest = key.partition(".")
            if name in parent.children:
                members.setdefault(name, []).append({rest: value} if dot else value)
    lacking = 0
    for name, combinations in parent.needed_children.items():
        if name not in members:
            lacking |= combinations
    possible &= ~lacking
    for name, values in members.items():
        if not possible:
            break
        possible = _match_field(parent.children[name], values, possible, spend)
    return possible


def _match_field(
    wanted: Field[_Constraint], values: Sequence[object], possible: int, spend: Spend
) -> int:
    leaves, objects = _flatten(values, spend)
    spend(_OBJECT_STEPS + len(wanted.conditions))
    for condition in wanted.conditions:
        if possible & condition.combinations:
            possible &= ~condition.failed(leaves, spend)
    if not (possible and wanted.children):
        return possible
    if len(values) > 1 or not objects:
        return _match_object(wanted, objects, possible, spend)
    matched = 0
    for element in objects:
        matched |= _match_object(wanted, [element], possible & ~matched, spend)
        if matched == possible:
            break
    return matched


def _flatten(values: Sequence[object], spend: Spend) -> tuple[list[object], list[Object]]:
    """The leaves and the objects, out of arrays of any depth."""
    leaves: list[object] = []
    objects: list[Object] = []
    arrays = [values]
    while arrays:
        array = arrays.pop()
        spend(len(array))
        for value in array:
            if isinstance(value, dict):
                objects.append(value)
            elif isinstance(value, list):
                arrays.append(value)
            else:
                leaves.append(value)
    return leaves, objects
