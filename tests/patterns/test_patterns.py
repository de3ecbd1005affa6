import fnmatch
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepq.patterns import InvalidPattern, compile_pattern, parse_event

ABSENT = [{"exists": False}]


def matches(pattern, event):
    return compile_pattern(json.dumps(pattern)).matches(parse_event(json.dumps(event)))


def reason(text):
    with pytest.raises(InvalidPattern) as refusal:
        compile_pattern(text)
    return str(refusal.value)


# A matcher, values that it accepts, and values that it does not.
MATCHERS = [
    ("s", ["s", ["t", "s"], [["s"]], [{}, "s"]], ["S", "ss", "", None, [], {"s": "s"}]),
    ("", [""], [" ", None, 0, False, []]),
    ("5", ["5"], [5]),
    (300, [300, 300.0], ["300", 301]),
    (1, [1, 1.0], [True]),
    (0, [0, -0.0], [False, None, ""]),
    (2**63 + 1, [2**63 + 1], [2**63]),
    (True, [True], [1, "true", False]),
    (False, [False], [0, None, ""]),
    (None, [None, [None]], ["null", "", 0, False, [], {}]),
    ({"prefix": "ab"}, ["ab", "abc", ["x", "abc"]], ["a", "cab", "Abc", None]),
    ({"prefix": ""}, ["", "a"], [1, None]),
    ({"prefix": "1"}, ["12"], [12]),
    ({"suffix": ".png"}, [".png", "a.png"], ["a.PNG", "a.png "]),
    ({"prefix": {"equals-ignore-case": "éB"}}, ["Ébc"], ["cÉb", 1]),
    ({"suffix": {"equals-ignore-case": ".PNG"}}, ["a.png", "a.Png"], [".pngs"]),
    ({"equals-ignore-case": "True"}, ["TRUE", "true"], [True, "truer"]),
    ({"wildcard": "a*b"}, ["ab", "a\nb", "abab"], ["a", "abc", "cab", "Ab"]),
    ({"wildcard": "*"}, ["", "a"], [1, None]),
    ({"wildcard": "ab*ba"}, ["abba"], ["aba"]),
    ({"wildcard": "a.?[b]"}, ["a.?[b]"], ["axyb"]),
    ({"wildcard": r"a\**"}, ["a*", "a*b"], ["ab"]),
    ({"wildcard": r"a\\*"}, ["a\\", "a\\b"], ["a*"]),
    ({"anything-but": "s"}, ["t", "S", 1, None, True, ["s", "t"]], ["s", ["s"], [], {"a": 1}]),
    ({"anything-but": 1}, [2, "1", True, None], [1, 1.0]),
    ({"anything-but": ["a", "b"]}, ["c", None], ["a", "b", ["a", "b"]]),
    ({"anything-but": [0, 2.5]}, [1, False], [0, 2.5]),
    ({"anything-but": {"prefix": "1"}}, ["21", 12, None], ["12"]),
    ({"anything-but": {"suffix": ["a", "b"]}}, ["ac", None], ["ca", "cb"]),
    ({"anything-but": {"equals-ignore-case": ["a", "B"]}}, ["c", None], ["A", "b"]),
    ({"anything-but": {"wildcard": "*1*"}}, ["2", 1, None], ["212"]),
    ({"numeric": ["=", 1]}, [1, 1.0], [2, "1", True, None]),
    ({"numeric": ["=", 2**63]}, [2**63 + 1], [2**62]),
    ({"numeric": ["<", 0]}, [-0.1, -(10**400)], [0]),
    ({"numeric": ["<=", 0]}, [0], [1e-9]),
    ({"numeric": [">", 0]}, [1e-9, 10**400], [0]),
    ({"numeric": [">", 0, "<=", 5]}, [0.1, 5, [9, 3]], [0, 5.1, [0, 9]]),
    ({"numeric": [">=", 0, "<", 5]}, [0], [5]),
    ({"exists": True}, ["", 0, False, None, [1]], [[], [[]], {}, {"a": 1}, [{"a": 1}]]),
    ({"exists": False}, [[], {}, {"a": 1}], ["", 0, False, None, [None]]),
    ({"cidr": "10.0.0.9/24"}, ["10.0.0.0", "10.0.0.255"], ["10.0.1.0", "::1", "x", 167772161]),
    ({"cidr": "2001:db8::/32"}, ["2001:DB8::1"], ["2001:db9::", "32.1.13.184"]),
]


@pytest.mark.parametrize(("matcher", "accepted", "refused"), MATCHERS, ids=lambda x: str(x)[:30])
def test_a_matcher_accepts_just_its_values_at_any_depth(matcher, accepted, refused):
    for place in (lambda value: {"k": value}, lambda value: {"a": {"k": value}}):
        pattern = place([matcher])
        assert [value for value in accepted if not matches(pattern, place(value))] == []
        assert [value for value in refused if matches(pattern, place(value))] == []
        assert matches(pattern, {}) == ([matcher] == ABSENT)


# A pattern, events that match it, and events that do not.
STRUCTURES = {
    "empty pattern": ({}, [{}, {"a": 1}], []),
    "keys are ANDed": ({"a": [1], "b": [2]}, [{"a": 1, "b": 2, "c": 3}], [{"a": 1}, {"b": 2}]),
    "keys have case": ({"a": [1]}, [], [{"A": 1}]),
    "matchers are ORed": (
        {"a": [1, {"prefix": "x"}, *ABSENT]},
        [{"a": 1}, {"a": "xy"}, {}],
        [{"a": "y"}],
    ),
    "text is no object": ({"a": {"b": [1]}}, [], [{"a": '{"b": 1}'}, {"a": 1}, {"b": 1}]),
    "no parent": (
        {"a": {"b": ABSENT}},
        [{}, {"a": 1}, {"a": None}, {"a": []}, {"a": [{"b": 1}, {}]}],
        [{"a": {"b": None}}, {"a": [{"b": 1}]}, {"a.b": 1}],
    ),
    "same element": (
        {"a": {"x": [1]}, "a.y": [2]},
        [{"a": [{"x": 1}, {"x": 1, "y": 2}]}, {"a": [0, [{"x": [0, 1], "y": 2}]]}],
        [{"a": [{"x": 1, "y": 0}, {"x": 0, "y": 2}]}],
    ),
    "same element across $or": (
        {"a": {"x": [1], "$or": [{"y": [2]}, {"z": [3]}]}},
        [{"a": [{"y": 2}, {"x": 1, "z": 3}]}],
        [{"a": [{"x": 1}, {"y": 2, "z": 3}]}],
    ),
    "separate arrays": (
        {"a": {"x": [1]}, "b": {"y": [2]}},
        [{"a": [{"x": 1}, {}], "b": [{}, {"y": 2}]}],
        [],
    ),
    "dots": (
        {"a.b": {"c": [1], "d": [2]}},
        [
            {"a": {"b": {"c": 1, "d": 2}}},
            {"a.b.c": 1, "a.b.d": 2},
            {"a": {"b.c": 1}, "a.b": {"d": 2}},
            {"a": {"b": {"c": 0, "d": 2}, "b.c": 1}},
            {"a": {"b": {"c": 0, "d": 2}}, "a.b": {"c": 1}},
            {"a": "text", "a.b": [{"c": 1, "d": 2}]},
        ],
        [{"a.b": [{"c": 1}, {"d": 2}]}, {"ab": {"c": 1, "d": 2}}],
    ),
    "last spelling wins": ({"a.b": [1], "a": {"b": [2]}}, [{"a.b": 2}], [{"a.b": 1}]),
    "$or with siblings": (
        {"k": ["v"], "$or": [{"a": ["x"]}, {"b": [2], "c": [3]}]},
        [{"k": "v", "a": "x"}, {"k": "v", "a": "y", "b": 2, "c": 3}],
        [{"a": "x"}, {"k": "v"}, {"k": "v", "b": 2}],
    ),
    "$or on one key": (
        {"a": [{"prefix": "x"}], "$or": [{"a": [{"suffix": "1"}]}, {"a": [{"suffix": "2"}]}]},
        [{"a": "x1"}, {"a": "x2"}],
        [{"a": "x3"}, {"a": "y1"}],
    ),
    "$or within $or": (
        {"$or": [{"a": [1]}, {"a": {"$or": [{"b": [2]}, {"c": [3]}]}}]},
        [{"a": 1}, {"a": {"b": 2}}, {"a": {"c": 3}}],
        [{"a": 2}, {"b": 2}],
    ),
    "operators as keys": ({"prefix": {"numeric": [1]}}, [{"prefix": {"numeric": 1}}], [{}]),
}


@pytest.mark.parametrize(("pattern", "accepted", "refused"), STRUCTURES.values(), ids=STRUCTURES)
def test_a_pattern_matches_just_its_events(pattern, accepted, refused):
    assert [event for event in accepted if not matches(pattern, event)] == []
    assert [event for event in refused if matches(pattern, event)] == []


def test_the_last_of_a_repeated_key_wins():
    assert compile_pattern('{"a": [1], "a": [2]}').matches(parse_event('{"a": 3, "a": 2}'))


@given(st.text("ab*", max_size=8).filter(lambda text: "**" not in text), st.text("ab", max_size=8))
def test_wildcards_agree_with_fnmatch(wildcard, text):
    expected = fnmatch.fnmatchcase(text, wildcard)
    assert matches({"k": [{"wildcard": wildcard}]}, {"k": text}) == expected


@pytest.mark.parametrize(
    ("matcher", "expected"),
    [
        ([1], "Match value must be"),
        ({}, "Empty objects"),
        ({"PREFIX": "a"}, "Unrecognized match type PREFIX"),
        ({"prefix": "a", "suffix": "b"}, "Only one key"),
        ({"prefix": 1}, "prefix match pattern must be a string"),
        ({"suffix": ["a"]}, "suffix match pattern must be a string"),
        ({"prefix": {"wildcard": "a"}}, "Unsupported prefix pattern"),
        ({"prefix": {"equals-ignore-case": 1}}, "must be a string"),
        ({"equals-ignore-case": None}, "must be a string"),
        ({"wildcard": "a**"}, "Consecutive wildcard characters at pos 1"),
        ({"wildcard": r"a\b"}, "Invalid escape character at pos 1"),
        ({"wildcard": "a\\"}, "Invalid escape"),
        ({"exists": "true"}, "either true or false"),
        ({"anything-but": None}, "Value of anything-but"),
        ({"anything-but": True}, "Value of anything-but"),
        ({"anything-but": []}, "Empty arrays"),
        ({"anything-but": ["a", None]}, "null"),
        ({"anything-but": [{"prefix": "a"}]}, "not supported"),
        ({"anything-but": ["a", 1]}, "mixed type"),
        ({"anything-but": {"prefix": ""}}, "Null prefix"),
        ({"anything-but": {"suffix": ["a", ""]}}, "Null prefix/suffix"),
        ({"anything-but": {"wildcard": [1]}}, "must be a string"),
        ({"anything-but": {"cidr": "::/0"}}, "Unsupported anything-but pattern: cidr"),
        ({"numeric": 1}, "must be an array"),
        ({"numeric": []}, "Invalid member"),
        ({"numeric": ["!=", 1]}, "Unrecognized numeric range operator: !="),
        ({"numeric": [">", "1"]}, "Value of > must be numeric"),
        ({"numeric": [">", 1, "<"]}, "Value of < must be numeric"),
        ({"numeric": ["<", 5, ">", 1]}, "Too many elements"),
        ({"numeric": [">", 1, "<", 5, "<"]}, "Too many elements"),
        ({"numeric": [">", 1, ">", 5]}, "Bad numeric range operator: >"),
        ({"numeric": [">", 5, "<", 1]}, "Bottom must be less than top"),
        ({"cidr": "10.0.0.0"}, "one '/' required"),
        ({"cidr": "10.0.0.0/255.0.0.0"}, "must be an integer"),
        ({"cidr": "10.0.0/8"}, "Nonstandard IP address"),
        ({"cidr": "10.0.0.0/33"}, "too many mask bits"),
    ],
)
def test_a_bad_matcher_is_refused_with_its_reason(matcher, expected):
    assert expected in reason(json.dumps({"k": [matcher]}))


EITHER = {"$or": [{"a": [1]}, {"b": [1]}]}
BAD_PATTERNS = {
    "not JSON": "{",
    "NaN is not JSON": '{"a": [NaN]}',
    "Filter is not an object": "null",
    '"b" must be an object or an array': '{"a": {"b": 1}}',
    "Empty arrays are not allowed": '{"a": []}',
    "Empty objects are not allowed": '{"a": {}}',
    "at least 2 Objects": '{"$or": [{"a": [1]}]}',
    "array of objects": '{"$or": [1, 2]}',
    "longer than 262144": json.dumps({"a": ["x" * 262_144]}),
    "more than 32 levels": '{"a":' * 20_000 + "[1]" + "}" * 20_000,
    "32 levels deep": json.dumps({"a." * 32: [1]}),
    "more than 512 fields": json.dumps({str(n): [1] for n in range(513)}),
    "more than 512 operators": json.dumps({"a": [{"anything-but": {"prefix": ["a"] * 513}}]}),
    "more than 1000 $or combinations": json.dumps({str(n): EITHER for n in range(100)}),
}


@pytest.mark.parametrize("expected", BAD_PATTERNS)
def test_a_bad_pattern_is_refused_with_its_reason(expected):
    assert expected in reason(BAD_PATTERNS[expected])


WORDS = st.sampled_from(
    ["a", "a.b", "$or", "prefix", "anything-but", "numeric", "exists", "cidr", "wildcard", ">", "<"]
)
VALUES = st.recursive(
    WORDS | st.sampled_from([None, True, 0, 1.5, ""]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=8,
)


@given(WORDS, VALUES, VALUES)
def test_any_pattern_is_refused_or_gives_an_answer(name, operand, value):
    for pattern in ({name: operand}, {"a": [{name: operand}]}):
        try:
            answer = matches(pattern, {"a": value})
        except InvalidPattern:
            continue
        assert answer == matches(pattern, {"a": [[value]]})


@pytest.mark.parametrize("text", ["", "hi", "1", "null", '"{}"', "[{}]", "{} x", '{"a": NaN}'])
def test_only_a_json_object_is_an_event(text):
    assert parse_event(text) is None


def test_deep_text_that_is_not_json_is_no_event():
    assert parse_event('{"a":' + "[" * 100_000 + '"\\' * 100_000) is None


@pytest.mark.parametrize(
    "odd",
    ["9" * 500_000, "-1e999", r'"\ud800"', "[" * 50_000 + r'"]\""' + "]" * 50_000],
    ids=["long integer", "huge float", "lone surrogate", "deep arrays"],
)
def test_an_odd_value_does_not_hide_the_rest_of_an_event(odd):
    event = parse_event(f'{{"before": 1, "odd": {odd}, "after": "]"}}')
    assert compile_pattern('{"before": [1], "after": ["]"]}').matches(event)
    assert not compile_pattern('{"odd": [{"numeric": ["=", 0]}]}').matches(event)


def test_inputs_that_would_take_hours_with_backtracking_or_pairing_finish():
    assert not matches({"k": [{"wildcard": "*a" * 1000 + "*b*"}]}, {"k": "a" * 1_000_000})
    many = [{"x": 0}] * 30_000
    assert not matches({"a": {"b": {"x": [1]}}}, {"a": many, "a.b": many})
    assert not matches({"a": {str(n): EITHER for n in range(9)}}, {"a": many})
