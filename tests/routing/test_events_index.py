"""The index of rules finds what trying every pattern would, and tries few."""

import json

from hypothesis import given
from hypothesis import strategies as st

from keepq.model.patterns import Budget, PatternIndex, compile_pattern

KEYS = st.sampled_from(["a", "b", "a.b"])
LEAVES = st.sampled_from(["", "x", "xy", "y", 1, 1.0, True, None])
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
]
MATCHERS = st.lists(LEAVES | st.sampled_from(OPERATORS), min_size=1, max_size=2)


def objects(values):
    return st.dictionaries(KEYS, values, min_size=1, max_size=2)


VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2) | objects(inner))


@given(st.lists(objects(MATCHERS | objects(MATCHERS)), max_size=8), objects(VALUES))
def test_the_index_agrees_with_trying_every_pattern(written, event):
    patterns = [compile_pattern(json.dumps(each)) for each in written]
    expected = [position for position, each in enumerate(patterns) if each.matches(event)]
    assert PatternIndex(patterns).matching(event, Budget()) == expected


def test_rules_that_differ_in_any_one_field_add_no_work():
    def steps(count):
        written = [{"source": ["shop"], "detail": {"kind": [n]}} for n in range(count)]
        index, budget = (
            PatternIndex([compile_pattern(json.dumps(each)) for each in written]),
            Budget(),
        )
        assert index.matching({"source": "shop", "detail": {"kind": 1}}, budget) == [1]
        return budget.spent

    assert steps(300) == steps(2)


def test_numeric_patterns_are_found_exactly_where_they_match():
    terms = [[sign, 5] for sign in ("<", "<=", "=", ">=", ">")] + [[">", 2, "<=", 5]]
    fields = [[{"numeric": each}] for each in terms] + [[{"numeric": [">", 9]}, "x", 1]]
    patterns = [compile_pattern(json.dumps({"n": field})) for field in fields]
    index = PatternIndex(patterns)
    for value in (1, 2, 4.5, 5, 5.0, 6, 10**400, -1e300, True, "x", None, [1, 10], []):
        event = {"n": value}
        expected = [place for place, each in enumerate(patterns) if each.matches(event)]
        assert index.matching(event, Budget()) == expected
