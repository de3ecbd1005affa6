"""Finds the few patterns that an event can match, without a look at the others.

The patterns' trees are merged into one, as if they were the branches of a `$or`, and the event is
walked once. At each field, look-ups stand in for the conditions of all the patterns.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence

from keepq.patterns.budget import Budget, TooCostly
from keepq.patterns.lookups import ClueFinder
from keepq.patterns.matchers import Clue
from keepq.patterns.matching import Condition, Field, Object, Pattern, Spend, walk

_COMBINATIONS_PER_TREE = 2_048
"""Every set of combinations is an integer of up to this many bits."""
_FEW_PATTERNS = 4
"""Trying this many is quicker than the walk."""
_STEPS_MAX = 100_000
"""An event that takes more is left to each pattern, which reads only what it needs."""


class PatternIndex:
    def __init__(self, patterns: Sequence[Pattern]) -> None:
        self._patterns = patterns
        self._trees = [_Tree(patterns, positions) for positions in _runs(patterns)]

    def matching(self, event: Object, budget: Budget) -> list[int]:
        """The positions of the patterns that match, in order. Raises TooCostly."""
        count = len(self._patterns)
        candidates = range(count) if count <= _FEW_PATTERNS else self.candidates(event, budget)
        return [each for each in candidates if self._patterns[each].matches(event, budget)]

    def candidates(self, event: Object, budget: Budget) -> Sequence[int]:
        """The positions of the patterns that may match, in order."""
        own = Budget(_STEPS_MAX)
        found: list[int] = []
        try:
            for tree in self._trees:
                found += tree.candidates(event, own.spend)
        except TooCostly:
            budget.spend(_STEPS_MAX)
            return range(len(self._patterns))
        budget.spend(own.spent)
        return found


def _runs(patterns: Sequence[Pattern]) -> Iterator[range]:
    start = combinations = 0
    for position, pattern in enumerate(patterns):
        combinations += pattern.combination_count
        if combinations > _COMBINATIONS_PER_TREE:
            yield range(start, position)
            start, combinations = position, pattern.combination_count
    yield range(start, len(patterns))


class _Tree:
    def __init__(self, patterns: Sequence[Pattern], positions: range) -> None:
        self._positions = positions
        self._first_bits = [0]
        roots = []
        for position in positions:
            roots.append((patterns[position].root, self._first_bits[-1]))
            self._first_bits.append(self._first_bits[-1] + patterns[position].combination_count)
        self._root = _merged(roots)
        self._combinations = (1 << self._first_bits[-1]) - 1

    def candidates(self, event: Object, spend: Spend) -> list[int]:
        possible = walk(self._root, event, self._combinations, spend)
        found = []
        while possible:
            place = bisect_right(self._first_bits, possible.bit_length() - 1) - 1
            found.append(self._positions[place])
            possible &= (1 << self._first_bits[place]) - 1
        return found[::-1]


def _merged(fields: Sequence[tuple[Field[Condition], int]]) -> "Field[_Shelf]":
    """Each field comes with the bit at which its pattern's combinations start."""
    merged: Field[_Shelf] = Field()
    conditions = []
    children = defaultdict(list)
    for field, first_bit in fields:
        for matchers, combinations in field.conditions:
            conditions.append(Condition(matchers, combinations << first_bit))
        for name, child in field.children.items():
            children[name].append((child, first_bit))
        for name, combinations in field.needed_children.items():
            merged.need(name, combinations << first_bit)
    while conditions:
        merged.conditions.append(shelf := _Shelf(conditions))
        conditions = shelf.left_over
    merged.children = {name: _merged(each) for name, each in children.items()}
    return merged


class _Shelf:
    """Conditions on one field, of which no combination needs more than one."""

    def __init__(self, conditions: Sequence[Condition]) -> None:
        self.combinations = 0
        self.left_over: list[Condition] = []
        self._accept_absence = self._accept_most = 0
        self._wanting: dict[Clue, int] = {}
        self._refusing: dict[Clue, int] = {}
        for condition in conditions:
            if condition.combinations & self.combinations:
                self.left_over.append(condition)
            else:
                self._file(condition)
        self._finder = ClueFinder(self._wanting.keys() | self._refusing.keys())

    def _file(self, condition: Condition) -> None:
        matchers, combinations = condition
        self.combinations |= combinations
        if matchers.accepts_absence:
            self._accept_absence |= combinations
        _add(self._wanting, matchers.wanted_clues(), combinations)
        if (refused := matchers.refused_clues()) is not None:
            self._accept_most |= combinations
            _add(self._refusing, refused, combinations)

    def failed(self, leaves: Sequence[object], spend: Spend) -> int:
        accepted = 0 if leaves else self._accept_absence
        for leaf in leaves:
            spend(self._finder.cost(leaf))
            refused = 0
            for clue in self._finder.clues_in(leaf):
                accepted |= self._wanting.get(clue, 0)
                refused |= self._refusing.get(clue, 0)
            accepted |= self._accept_most & ~refused
        return self.combinations & ~accepted


def _add(by_clue: dict[Clue, int], clues: set[Clue], combinations: int) -> None:
    for clue in clues:
        # Clues that only one condition has share its integer, which may be large.
        by_clue[clue] = by_clue[clue] | combinations if clue in by_clue else combinations
