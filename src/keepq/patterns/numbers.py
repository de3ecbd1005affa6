"""The `numeric` operator, which compares numbers as doubles."""

import math
import sys
from typing import TypeGuard

from keepq.base.text import excerpt
from keepq.patterns.errors import InvalidPattern

Range = tuple[float, float]
"""The lowest and the highest double that are accepted."""


def numeric_range(terms: object) -> Range:
    if not isinstance(terms, list):
        raise InvalidPattern("Value of numeric must be an array.")
    low, high = _comparison(*terms[:2])
    if len(terms) > 2:
        if terms[0] not in (">", ">=") or len(terms) > 4:
            raise InvalidPattern("Too many elements in numeric expression")
        _, high = _comparison(*terms[2:])
        if terms[2] not in ("<", "<="):
            raise InvalidPattern(f"Bad numeric range operator: {terms[2]}")
        if terms[1] >= terms[3]:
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
