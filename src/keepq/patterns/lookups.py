"""Finds which of many operators accept a value, without trying each of them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

from keepq.patterns.budget import CHARACTERS_PER_STEP
from keepq.patterns.matchers import Clue, exact_clue
from keepq.patterns.numbers import double, is_number
from keepq.patterns.texts import (
    IGNORE_CASE,
    Texts,
    between_stars,
    ip_address,
    network,
    wildcard_test,
)

Lookup = Callable[[str], Iterable[str]]
"""Gives the operands that accept a text."""


class ClueFinder:
    def __init__(self, clues: Iterable[Clue]) -> None:
        texts = Texts()
        self._ranges: list[tuple[float, float]] = []
        for name, operand in clues:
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

    def clues_in(self, leaf: Any) -> list[Clue]:
        clues = [exact_clue(leaf)]
        if isinstance(leaf, str):
            for name, lookup in self._lookups.items():
                clues += [(name, operand) for operand in lookup(leaf)]
        elif self._ranges and is_number(leaf):
            number = double(leaf)
            clues += [
                ("numeric", (low, high)) for low, high in self._ranges if low <= number <= high
            ]
        return clues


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
