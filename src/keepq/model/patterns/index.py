"""Finds the few patterns that an event can match, without a look at the others."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from keepq.model.patterns.budget import Budget
from keepq.model.patterns.matching import (
    MISSING,
    UNCLEAR,
    Guard,
    Object,
    Path,
    Pattern,
    Steps,
    follow,
)
from keepq.model.patterns.texts import PRESENT, Clue

_ELEMENTS_MAX = 64
"""For a longer array, all the patterns of its shelf are tried."""


class PatternIndex:
    """Files each pattern under the field in which it differs most from the others."""

    def __init__(self, patterns: Sequence[Pattern]) -> None:
        self._patterns = patterns
        self._unfiled: list[int] = []
        self._shelves: dict[Path, _Shelf] = {}
        choices = [[guard for guard in each.guards if guard.matchers.clues] for each in patterns]
        uses = Counter(
            (guard.path, clue)
            for guards in choices
            for guard in guards
            for clue in guard.matchers.clues
        )

        def crowding(guard: Guard) -> tuple[int, bool]:
            clues = guard.matchers.clues
            return max(uses[guard.path, clue] for clue in clues), PRESENT in clues

        for position, guards in enumerate(choices):
            if guards:
                guard = min(guards, key=crowding)
                shelf = self._shelves.setdefault(guard.path, _Shelf(guard.steps))
                shelf.file(position, guard.matchers.clues)
            else:
                self._unfiled.append(position)

    def matching(self, event: Object, budget: Budget) -> list[int]:
        """The positions of the patterns that match, in order. Raises TooCostly."""
        candidates = set(self._unfiled)
        for shelf in self._shelves.values():
            candidates.update(shelf.candidates(event))
        return [each for each in sorted(candidates) if self._patterns[each].matches(event, budget)]


class _Shelf:
    """The patterns that are filed under one field."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._all: list[int] = []
        self._by_clue: defaultdict[Clue, list[int]] = defaultdict(list)
        self._ranges: list[tuple[float, float, int]] = []
        self._folds = False
        self._lengths: dict[str, set[int]] = {"prefix": set(), "suffix": set()}

    def file(self, position: int, clues: Iterable[Clue]) -> None:
        self._all.append(position)
        for kind, value in clues:
            self._by_clue[kind, value].append(position)
            if kind in self._lengths:
                self._lengths[kind].add(len(value))
            elif kind == "range":
                low, high = value
                self._ranges.append((low, high, position))
            elif kind == "folded":
                self._folds = True

    def candidates(self, event: Object) -> list[int]:
        value = follow(event, self._steps)
        if value is MISSING:
            return []
        leaves = value if isinstance(value, list) else [value]
        if value is UNCLEAR or len(leaves) > _ELEMENTS_MAX:
            return self._all
        if any(isinstance(leaf, (dict, list)) for leaf in leaves):
            return self._all
        clues = {clue for leaf in leaves for clue in self._clues_in(leaf)}
        found = [position for clue in clues for position in self._by_clue.get(clue, ())]
        for leaf in leaves:
            if isinstance(leaf, (int, float)):
                found += [position for low, high, position in self._ranges if low <= leaf <= high]
        return found

    def _clues_in(self, leaf: object) -> Iterator[Clue]:
        yield "value", leaf
        yield PRESENT
        if isinstance(leaf, str):
            if self._folds:
                yield "folded", leaf.casefold()
            for length in self._lengths["prefix"]:
                yield "prefix", leaf[:length]
            for length in self._lengths["suffix"]:
                yield "suffix", leaf[-length:]
