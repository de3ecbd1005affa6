"""Matches an event against a compiled pattern, looking at each part of the event at most once.

Every way of choosing among a pattern's `$or` branches is a combination, and has one bit of an
integer. The walk carries the combinations that are still possible: the fields of an object narrow
them, and the elements of an array each get a try. So fields under one array must match in the same
element, also across a `$or`, and nothing is walked again for another branch.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from keepq.model.patterns.budget import Budget
from keepq.model.patterns.matchers import Matchers

Object = dict[str, Any]
Path = tuple[str, ...]
Steps = list[tuple[str, list[str]]]
"""Each name of a path, and the dotted keys that could stand for it and those after it."""
Spend = Callable[[int], None]

MISSING = object()
UNCLEAR = object()

_OBJECT_STEPS = 8
_PLAIN = (str, int, float)
_GUARDS_MAX = 8
_GUARD_DEPTH_MAX = 4


class Condition(NamedTuple):
    matchers: Matchers
    combinations: int
    """Those that need it."""


@dataclass(slots=True)
class Field:
    """All that a pattern says about one path."""

    conditions: list[Condition] = field(default_factory=list)
    children: dict[str, "Field"] = field(default_factory=dict)
    needed_children: dict[str, int] = field(default_factory=dict)
    """For a child's name, the combinations that fail if it is missing."""


class Guard(NamedTuple):
    """A condition that every combination needs, with a way to its field that is quick to follow."""

    path: Path
    steps: Steps
    matchers: Matchers


class Pattern:
    def __init__(self, root: Field, combinations: int) -> None:
        self._root = root
        self._combinations = combinations
        self.guards = list(islice(_guards(root, (), combinations), _GUARDS_MAX))

    def matches(self, event: Object, budget: Budget | None = None) -> bool:
        """With a budget it may raise TooCostly."""
        spend = budget.spend if budget else _spend_freely
        # One plain value rules out most patterns, ten times faster than the walk would.
        for _, steps, matchers in self.guards:
            value = follow(event, steps)
            if value is MISSING and matchers.clues:
                return False
            if isinstance(value, _PLAIN):
                spend(matchers.cost((value,)))
                if not matchers.accept_leaf(value):
                    return False
        return _match_object(self._root, [event], self._combinations, spend) != 0


def follow(event: Object, steps: Steps) -> object:
    """The value at a guard's field: MISSING, or UNCLEAR if only the walk can tell."""
    value: object = event
    for name, dotted_keys in steps:
        if not isinstance(value, dict):
            return UNCLEAR if isinstance(value, list) else MISSING
        if dotted_keys and not value.keys().isdisjoint(dotted_keys):
            return UNCLEAR
        value = value.get(name, MISSING)
    return value


def _spend_freely(steps: int) -> None:
    pass


def _guards(parent: Field, parent_path: Path, combinations: int) -> Iterator[Guard]:
    for name, child in parent.children.items():
        path = (*parent_path, name)
        for condition in child.conditions:
            if condition.combinations == combinations:
                steps = [(path[level], _dotted_keys(path[level:])) for level in range(len(path))]
                yield Guard(path, steps, condition.matchers)
        if len(path) < _GUARD_DEPTH_MAX:
            yield from _guards(child, path, combinations)


def _dotted_keys(path: Path) -> list[str]:
    return [".".join(path[:length]) for length in range(2, len(path) + 1)]


def _match_object(parent: Field, parts: Sequence[Object], possible: int, spend: Spend) -> int:
    """An object is in several parts if the event has both `"a": {"b": 1}` and `"a.c": 2`."""
    spend(_OBJECT_STEPS + len(parent.needed_children) + sum(map(len, parts)))
    members: dict[str, list[object]] = {}
    for part in parts:
        for key, value in part.items():
            name, dot, rest = key.partition(".")
            if name in parent.children:
                members.setdefault(name, []).append({rest: value} if dot else value)
    for name, combinations in parent.needed_children.items():
        if name not in members:
            possible &= ~combinations
            if not possible:
                break
    for name, values in members.items():
        if not possible:
            break
        possible = _match_field(parent.children[name], values, possible, spend)
    return possible


def _match_field(wanted: Field, values: Sequence[object], possible: int, spend: Spend) -> int:
    leaves, objects = _flatten(values, spend)
    spend(_OBJECT_STEPS + len(wanted.conditions))
    for matchers, combinations in wanted.conditions:
        if possible & combinations:
            spend(matchers.cost(leaves))
            if not matchers.accept(leaves):
                possible &= ~combinations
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
