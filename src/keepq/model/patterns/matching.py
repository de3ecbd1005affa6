"""Matches an event against a compiled pattern, looking at each part of the event at most once.

Every way of choosing among a pattern's `$or` branches is a combination, and has one bit of an
integer. The walk carries the combinations that are still possible: the fields of an object narrow
them, and the elements of an array each get a try. So fields under one array must match in the same
element, also across a `$or`, and nothing is walked again for another branch.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from keepq.model.patterns.matchers import Matchers

Object = dict[str, Any]


class Condition(NamedTuple):
    matchers: Matchers
    combinations: int
    """Those that need it."""


@dataclass(slots=True)
class Field:
    """All that a pattern says about one path."""

    conditions: list[Condition] = field(default_factory=list)
    children: dict[str, "Field"] = field(default_factory=dict)


class Pattern:
    def __init__(self, root: Field, combinations: int) -> None:
        self._root = root
        self._combinations = combinations
        self._required_at_top = [
            (name, condition.matchers.accept_leaf)
            for name, child in root.children.items()
            for condition in child.conditions
            if condition.combinations == combinations
        ]

    def matches(self, event: Object) -> bool:
        # Most of a bus's rules are ruled out by a string such as the source, without the walk.
        for name, accept in self._required_at_top:
            value = event.get(name)
            if isinstance(value, str) and not accept(value):
                return False
        return _match_object(self._root, [event], self._combinations) != 0


def _match_object(parent: Field, parts: Sequence[Object], possible: int) -> int:
    """An object is in several parts if the event has both `"a": {"b": 1}` and `"a.c": 2`."""
    members: dict[str, list[object]] = {}
    for part in parts:
        for key, value in part.items():
            name, dot, rest = key.partition(".")
            if name in parent.children:
                members.setdefault(name, []).append({rest: value} if dot else value)
    for name, child in parent.children.items():
        possible = _match_field(child, members.get(name, ()), possible)
        if not possible:
            break
    return possible


def _match_field(wanted: Field, values: Sequence[object], possible: int) -> int:
    leaves, objects = _flatten(values)
    for matchers, combinations in wanted.conditions:
        if possible & combinations and not matchers.accept(leaves):
            possible &= ~combinations
    if not (possible and wanted.children):
        return possible
    if len(values) > 1 or not objects:
        return _match_object(wanted, objects, possible)
    matched = 0
    for element in objects:
        matched |= _match_object(wanted, [element], possible & ~matched)
        if matched == possible:
            break
    return matched


def _flatten(values: Sequence[object]) -> tuple[list[object], list[Object]]:
    """The leaves and the objects, out of arrays of any depth."""
    leaves: list[object] = []
    objects: list[Object] = []
    arrays = [values]
    while arrays:
        for value in arrays.pop():
            if isinstance(value, dict):
                objects.append(value)
            elif isinstance(value, list):
                arrays.append(value)
            else:
                leaves.append(value)
    return leaves, objects
