"""The operators that test numbers and text, and the bound on what matching may cost."""

import ipaddress
import math
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import TypeGuard

from keepq.base.text import excerpt

STEPS_MAX = 2_000_000
"""A step is about one operator tried on one value."""
CHARACTERS_PER_STEP = 32
"""Of a text that is read from end to end."""
Range = tuple[float, float]
"""The lowest and the highest double that are accepted."""
TextTest = Callable[[str], bool]
Operands = tuple[str, ...]

IGNORE_CASE = "equals-ignore-case"
_ADDRESS_LENGTH_MAX = 45
_ADDRESS_STEPS = 30
_AFFIXES_PER_STEP = 16
_WILDCARD_TOKEN = re.compile(r"\\.?|\*+|[^\\*]+", re.DOTALL)


class InvalidPattern(ValueError):
    """Its text is the reason, which EventBridge puts after "Event pattern is not valid"."""


class TooCostly(Exception):
    def __init__(self) -> None:
        super().__init__(f"It would take more than {STEPS_MAX} steps.")


class Budget:
    """Share one among all the patterns that a message meets."""

    def __init__(self, steps_max: int = STEPS_MAX) -> None:
        self.spent = 0
        self._steps_max = steps_max

    def spend(self, steps: int) -> None:
        """Call it before the work, so that a refusal is quick."""
        self.spent += steps
        if self.spent > self._steps_max:
            raise TooCostly


def numeric_range(parts: object) -> Range:
    if not isinstance(parts, list):
        raise InvalidPattern("Value of numeric must be an array.")
    low, high = _comparison(*parts[:2])
    if len(parts) > 2:
        if parts[0] not in (">", ">=") or len(parts) > 4:
            raise InvalidPattern("Too many elements in numeric expression")
        _, high = _comparison(*parts[2:])
        if parts[2] not in ("<", "<="):
            raise InvalidPattern(f"Bad numeric range operator: {parts[2]}")
        if parts[1] >= parts[3]:
            raise InvalidPattern("Bottom must be less than top")
    return low, high


def _comparison(sign: object = None, number: object = None) -> Range:
    if not isinstance(sign, str):
        raise InvalidPattern("Invalid member in numeric match")
    if sign not in ("=", "<", "<=", ">", ">="):
        raise InvalidPattern(f"Unrecognized numeric range operator: {excerpt(sign)}")
    if not is_number(number):
        raise InvalidPattern(f"Value of {sign} must be numeric")
    bound = double(number)
    return {
        "=": (bound, bound),
        "<": (-math.inf, math.nextafter(bound, -math.inf)),
        "<=": (-math.inf, bound),
        ">": (math.nextafter(bound, math.inf), math.inf),
        ">=": (bound, math.inf),
    }[sign]


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def double(number: float) -> float:
    return float(max(-sys.float_info.max, min(number, sys.float_info.max)))


class Texts:
    """Operators on text. Those of one kind are tried together, which is many times faster."""

    def __init__(self) -> None:
        self.operands: dict[str, list[str]] = {}

    def add(self, name: str, operand: str) -> None:
        self.operands.setdefault(name, []).append(operand)

    def terms(self) -> set[tuple[str, str]]:
        return {(name, each) for name, operands in self.operands.items() for each in operands}

    def test(self) -> TextTest:
        tests = [_TEXT_TESTS[name](tuple(operands)) for name, operands in self.operands.items()]
        return tests[0] if len(tests) == 1 else lambda text: any(test(text) for test in tests)

    @property
    def steps(self) -> int:
        steps = 0
        for name, operands in self.operands.items():
            if name == "wildcard":
                steps += sum(2 + operand.count("*") for operand in operands)
            elif name == "cidr":
                steps += _ADDRESS_STEPS + 2 * len(operands)
            else:
                steps += 1 + len(operands) // _AFFIXES_PER_STEP
        return steps

    @property
    def scans(self) -> int:
        """How often a text may be read from end to end."""
        folds = sum(name.endswith(IGNORE_CASE) for name in self.operands)
        return folds + sum(each.count("*") > 1 for each in self.operands.get("wildcard", ()))


def _prefixes(prefixes: Operands) -> TextTest:
    return lambda text: text.startswith(prefixes)


def _suffixes(suffixes: Operands) -> TextTest:
    return lambda text: text.endswith(suffixes)


def _ignoring_case(make_test: Callable[[Operands], TextTest], operands: Operands) -> TextTest:
    test = make_test(tuple(operand.casefold() for operand in operands))
    return lambda text: test(text.casefold())


def _wildcards(expressions: Operands) -> TextTest:
    tests = [wildcard_test(expression) for expression in expressions]
    return lambda text: any(test(text) for test in tests)


def wildcard_test(expression: str) -> TextTest:
    literals = between_stars(expression)
    if len(literals) == 1:
        return literals[0].__eq__
    first, *middle, last = literals

    def test(text: str) -> bool:
        position, end = len(first), len(text) - len(last)
        if position > end or not text.startswith(first) or not text.endswith(last):
            return False
        # The leftmost place for each literal leaves most room for the rest: no need to go back.
        for literal in middle:
            position = text.find(literal, position, end)
            if position < 0:
                return False
            position += len(literal)
        return True

    return test


def between_stars(expression: str) -> list[str]:
    literals: list[list[str]] = [[]]
    for token in _WILDCARD_TOKEN.finditer(expression):
        if token[0] == "*":
            literals.append([])
        elif token[0] in ("\\*", "\\\\"):
            literals[-1].append(token[0][1])
        elif token[0].startswith("*"):
            raise InvalidPattern(f"Consecutive wildcard characters at pos {token.start()}")
        elif token[0].startswith("\\"):
            raise InvalidPattern(f"Invalid escape character at pos {token.start()}")
        else:
            literals[-1].append(token[0])
    return ["".join(pieces) for pieces in literals]


def _cidrs(blocks: Operands) -> TextTest:
    networks = [network(block) for block in blocks]

    def test(text: str) -> bool:
        found = ip_address(text)
        return found is not None and any(found in each for each in networks)

    return test


def network(block: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    if block.count("/") != 1:
        raise InvalidPattern("Malformed CIDR, one '/' required")
    address, _, mask_bits = block.partition("/")
    if not (mask_bits.isascii() and mask_bits.isdigit()):
        raise InvalidPattern("Malformed CIDR, mask bits must be an integer")
    if ip_address(address) is None:
        raise InvalidPattern(f"Nonstandard IP address: {excerpt(address)}")
    try:
        return ipaddress.ip_network(block, strict=False)
    except ValueError:
        raise InvalidPattern("Malformed CIDR, too many mask bits") from None


def ip_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text) if len(text) <= _ADDRESS_LENGTH_MAX else None
    except ValueError:
        return None


_TEXT_TESTS: dict[str, Callable[[Operands], TextTest]] = {
    "prefix": _prefixes,
    "suffix": _suffixes,
    IGNORE_CASE: partial(_ignoring_case, lambda folded: frozenset(folded).__contains__),
    f"prefix {IGNORE_CASE}": partial(_ignoring_case, _prefixes),
    f"suffix {IGNORE_CASE}": partial(_ignoring_case, _suffixes),
    "wildcard": _wildcards,
    "cidr": _cidrs,
}
