"""The index of rules finds what trying every pattern would, and tries few."""

import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from keepq.patterns import Budget, PatternIndex, compile_pattern

KEYS = st.sampled_from(["a", "b", "a.b"])
VALUES_OF_A_FIELD = ["", "x", "xy", "Xy", "y", "xzy", "10.0.0.1", "::1", 0, 1, 1.0, True, None]
LEAVES = st.sampled_from(VALUES_OF_A_FIELD)
OPERATORS = [
    {"prefix": "x"},
    {"suffix": "y"},
    {"suffix": ""},
    {"wildcard": "*y"},
    {"wildcard": "xy"},
    {"equals-ignore-case": "X"},
    {"exists": False},
    {"exists": True},
    {"numeric": [">=", 1]},
    {"numeric": [">", 0, "<", 1]},
    {"numeric": ["=", 1]},
    {"anything-but": "x"},
    {"anything-but": [0, 1]},
    {"anything-but": {"prefix": "x"}},
    {"anything-but": {"suffix": ["y", "1"]}},
    {"anything-but": {"wildcard": "x*y"}},
    {"anything-but": {"equals-ignore-case": "XY"}},
    {"prefix": {"equals-ignore-case": "X"}},
    {"suffix": {"equals-ignore-case": "XY"}},
    {"wildcard": "*z*"},
    {"wildcard": "x*y"},
    {"wildcard": "*"},
    {"cidr": "10.0.0.9/24"},
    {"cidr": "0.0.0.0/0"},
    {"cidr": "::/64"},
]
MATCHERS = st.lists(LEAVES | st.sampled_from(OPERATORS), min_size=1, max_size=2)


def objects(values):
    return st.dictionaries(KEYS, values, min_size=1, max_size=2)


VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2) | objects(inner))


FIELDS = objects(MATCHERS | objects(MATCHERS))
CHOICES = st.fixed_dictionaries({"$or": st.lists(FIELDS, min_size=2, max_size=3)})
PATTERNS = FIELDS | CHOICES | st.builds(dict.__or__, FIELDS, CHOICES) | objects(CHOICES)


def compiled(written):
    return [compile_pattern(json.dumps(each)) for each in written]


@given(st.lists(PATTERNS, max_size=8), st.lists(objects(VALUES), min_size=1, max_size=8))
@example([{"a": [each]} for each in OPERATORS], [{"a": each} for each in VALUES_OF_A_FIELD])
def test_the_index_agrees_with_trying_every_pattern(written, events):
    patterns = compiled(written)
    index = PatternIndex(patterns)
    for event in events:
        expected = [position for position, each in enumerate(patterns) if each.matches(event)]
        assert index.candidates(event, Budget()) == index.matching(event, Budget()) == expected


EVENT = {
    "kind": "Order.placed",
    "ip": "192.168.0.1",
    "total": 5,
    "items": [{"sku": "a"}, {"sku": "b"}],
    "a": {"b": {"c": {"d": {"e": "deep"}}}},
}
MISSES = {
    "or": lambda n: {"$or": [{"kind": [f"k{n}"]}, {"total": [100 + n]}]},
    "or beside a match": lambda n: {"total": [5], "$or": [{"total": [-n]}, {"ip": [f"{n}"]}]},
    "anything-but": lambda n: {"kind": [{"anything-but": ["Order.placed", f"k{n}"]}]},
    "anything-but prefix": lambda n: {"kind": [{"anything-but": {"prefix": ["Or", f"k{n}"]}}]},
    "anything-but wildcard": lambda n: {"kind": [{"anything-but": {"wildcard": ["O*d", f"{n}*"]}}]},
    "cidr": lambda n: {"ip": [{"cidr": f"10.{n // 256}.{n % 256}.0/24"}]},
    "suffix": lambda n: {"kind": [{"suffix": f"{n}"}]},
    "prefix in any case": lambda n: {"kind": [{"prefix": {"equals-ignore-case": f"order{n}"}}]},
    "wildcard's end": lambda n: {"kind": [{"wildcard": f"Order*{n}"}]},
    "wildcard's middle": lambda n: {"kind": [{"wildcard": f"Order*{n}*placed"}]},
    "numeric": lambda n: {"total": [{"numeric": [">", 5, "<", 6 + n]}]},
    "absence": lambda n: {"kind": [{"exists": False}, f"k{n}"]},
    "own field": lambda n: {f"field{n}": [{"exists": True}]},
    "in an array": lambda n: {"items": {"sku": [f"sku{n}"]}},
    "deep": lambda n: {"a.b.c.d.e": [f"k{n}"]},
    "either of two": lambda n: {"total": [5 + n % 2], "kind": ["Order.placed" * (n % 2)]},
}


@pytest.mark.parametrize("miss", MISSES.values(), ids=MISSES)
def test_only_the_pattern_that_matches_is_tried(miss):
    index = PatternIndex(compiled([*map(miss, range(300)), {"total": [5]}]))
    assert index.candidates(EVENT, Budget()) == [300]


def test_patterns_with_thousands_of_combinations_keep_their_positions():
    written = [{"$or": [{"n": [n + step]} for step in range(100)]} for n in range(50)]
    assert PatternIndex(compiled(written)).matching({"n": 110}, Budget()) == [*range(11, 50)]


def test_an_event_too_large_for_the_index_is_left_to_the_patterns():
    written = [{"kind": [n], "items": {f"field{n}": [1]}} for n in range(300)]
    event = {"items": [{}] * 20_000 + [{"field7": 1}], "kind": 7}
    assert PatternIndex(compiled(written)).matching(event, Budget()) == [7]


def test_numeric_patterns_are_found_exactly_where_they_match():
    terms = [[sign, 5] for sign in ("<", "<=", "=", ">=", ">")] + [[">", 2, "<=", 5]]
    fields = [[{"numeric": each}] for each in terms] + [[{"numeric": [">", 9]}, "x", 1]]
    patterns = [compile_pattern(json.dumps({"n": field})) for field in fields]
    index = PatternIndex(patterns)
    for value in (1, 2, 4.5, 5, 5.0, 6, 10**400, -1e300, True, "x", None, [1, 10], []):
        event = {"n": value}
        expected = [place for place, each in enumerate(patterns) if each.matches(event)]
        assert index.matching(event, Budget()) == expected
