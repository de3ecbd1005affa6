"""Finds the few patterns that an event can match, without a look at the others.

The patterns' trees are merged into one, as if they were the branches of a `$or`, and the event is
walked once. At each field, look-ups stand in for the conditions of all the patterns.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from keepq.patterns.matchers import Term, exact_term
from keepq.patterns.matching import Condition, Field, Object, Pattern, Spend, walk
from keepq.patterns.operators import (
    CHARACTERS_PER_STEP,
    IGNORE_CASE,
    Budget,
    Texts,
    TooCostly,
    between_stars,
    double,
    ip_address,
    is_number,
    network,
    wildcard_test,
)

_COMBINATIONS_PER_TREE = 2_048
"""Every set of combinations is an integer of up to this many bits."""
_FEW_PATTERNS = 4
"""Trying this many is quicker than the walk."""
_STEPS_MAX = 100_000
"""An event that takes more is left to each pattern, which reads only what it needs."""
Lookup = Callable[[str], Iterable[str]]
"""Gives the operands that accept a text."""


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


def _merged(fields: Sequence[tuple[Field[Condition], int]]) -> "Field[_FieldIndex]":
    """Each field comes with the bit at which its pattern's combinations start."""
    merged: Field[_FieldIndex] = Field()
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
        merged.conditions.append(field_index := _FieldIndex(conditions))
        conditions = field_index.left_over
    merged.children = {name: _merged(each) for name, each in children.items()}
    return merged


class _FieldIndex:
    """Conditions on one field, of which no combination needs more than one."""

    def __init__(self, conditions: Sequence[Condition]) -> None:
        self.combinations = 0
        self.left_over: list[Condition] = []
        self._accept_absence = self._accept_most = 0
        self._wanting: dict[Term, int] = {}
        self._refusing: dict[Term, int] = {}
        for condition in conditions:
            if condition.combinations & self.combinations:
                self.left_over.append(condition)
            else:
                self._include(condition)
        self._finder = TermFinder(self._wanting.keys() | self._refusing.keys())

    def _include(self, condition: Condition) -> None:
        matchers, combinations = condition
        self.combinations |= combinations
        if matchers.accepts_absence:
            self._accept_absence |= combinations
        _add(self._wanting, matchers.wanted_terms(), combinations)
        if (refused := matchers.refused_terms()) is not None:
            self._accept_most |= combinations
            _add(self._refusing, refused, combinations)

    def failed(self, leaves: Sequence[object], spend: Spend) -> int:
        accepted = 0 if leaves else self._accept_absence
        for leaf in leaves:
            spend(self._finder.cost(leaf))
            refused = 0
            for term in self._finder.terms_in(leaf):
                accepted |= self._wanting.get(term, 0)
                refused |= self._refusing.get(term, 0)
            accepted |= self._accept_most & ~refused
        return self.combinations & ~accepted


def _add(by_term: dict[Term, int], terms: set[Term], combinations: int) -> None:
    for term in terms:
        # Terms that only one condition has share its integer, which may be large.
        by_term[term] = by_term[term] | combinations if term in by_term else combinations


class TermFinder:
    def __init__(self, terms: Iterable[Term]) -> None:
        texts = Texts()
        self._ranges: list[tuple[float, float]] = []
        for name, operand in terms:
            if name == "numeric":
                self._ranges.append(operand)
            elif name in _LOOKUPS:
                texts.add(name, operand)
        self._lookups = {name: _LOOKUPS[name](each) for name, each in texts.operands.items()}
        self._steps = 1 + len(self._ranges) + sum(map(len, texts.operands.values()))
        self._scans = texts.scans

    def cost(self, leaf: object) -> int:
        characters = len(leaf) if isinstance(leaf, str) else 0
        return self._steps + self._scans * characters // CHARACTERS_PER_STEP

    def terms_in(self, leaf: Any) -> list[Term]:
        terms = [exact_term(leaf)]
        if isinstance(leaf, str):
            for name, lookup in self._lookups.items():
                terms += [(name, operand) for operand in lookup(leaf)]
        elif self._ranges and is_number(leaf):
            number = double(leaf)
            terms += [
                ("numeric", (low, high)) for low, high in self._ranges if low <= number <= high
            ]
        return terms


def _equals(operands: Collection[str]) -> Lookup:
    known = frozenset(operands)
    return lambda text: known.intersection([text])


def _prefixes(operands: Collection[str]) -> Lookup:
    known, lengths = frozenset(operands), set(map(len, operands))
    return lambda text: known.intersection(text[:length] for length in lengths)


def _suffixes(operands: Collection[str]) -> Lookup:
    known, lengths = frozenset(operands), set(map(len, operands))
    return lambda text: known.intersection(text[len(text) - length :] for length in lengths)


def _parts(operands: Collection[str]) -> Lookup:
    return lambda text: [part for part in operands if part in text]


def _ignoring_case(make: Callable[[Collection[str]], Lookup], operands: Collection[str]) -> Lookup:
    spellings = defaultdict(list)
    for operand in operands:
        spellings[operand.casefold()].append(operand)
    lookup = make(spellings)
    return lambda text: [each for folded in lookup(text.casefold()) for each in spellings[folded]]


def _wildcards(expressions: Collection[str]) -> Lookup:
    """Each is tried only on a text that has its rarest literal."""
    literals = {expression: _placed_literals(expression) for expression in expressions}
    uses = Counter(literal for each in literals.values() for literal in each)
    filed: dict[Any, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for expression, own in literals.items():
        make_lookup, literal = min(own, key=uses.__getitem__)
        filed[make_lookup][literal].append(expression)
    lookups = [(make_lookup(by_literal), by_literal) for make_lookup, by_literal in filed.items()]
    tests = {expression: wildcard_test(expression) for expression in expressions}
    return lambda text: [
        expression
        for lookup, by_literal in lookups
        for literal in lookup(text)
        for expression in by_literal[literal]
        if tests[expression](text)
    ]


def _placed_literals(expression: str) -> list[tuple[Callable[[Collection[str]], Lookup], str]]:
    literals = between_stars(expression)
    inner = [(_parts, literal) for literal in literals[1:-1]]
    return [(_prefixes, literals[0]), (_suffixes, literals[-1]), *inner]


def _cidrs(blocks: Collection[str]) -> Lookup:
    by_mask: dict[tuple[int, int], dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for block in blocks:
        found = network(block)
        by_mask[found.version, int(found.netmask)][int(found.network_address)].append(block)

    def lookup(text: str) -> list[str]:
        if (address := ip_address(text)) is None:
            return []
        return [
            block
            for (version, mask), by_address in by_mask.items()
            if version == address.version
            for block in by_address.get(int(address) & mask, ())
        ]

    return lookup


_LOOKUPS: dict[str, Callable[[Collection[str]], Lookup]] = {
    "prefix": _prefixes,
    "suffix": _suffixes,
    IGNORE_CASE: partial(_ignoring_case, _equals),
    f"prefix {IGNORE_CASE}": partial(_ignoring_case, _prefixes),
    f"suffix {IGNORE_CASE}": partial(_ignoring_case, _suffixes),
    "wildcard": _wildcards,
    "cidr": _cidrs,
}
