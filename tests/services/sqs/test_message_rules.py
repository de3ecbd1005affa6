import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepq.base.errors import AwsError, InvalidParameterValue
from keepq.base.limits import Limits
from keepq.base.messages import MessageAttribute, OutgoingMessage
from keepq.base.text import forbidden_character
from keepq.services.sqs.documents import QueueSettings
from keepq.services.sqs.errors import InvalidMessageContents
from keepq.services.sqs.message_rules import attributes_md5, check_outgoing, select_attributes

TEXT = MessageAttribute("String", "x")


def check(body="x", **fields):
    return check_outgoing(OutgoingMessage(body=body, **fields), QueueSettings(), Limits())


def number(text):
    return check(attributes={"n": MessageAttribute("Number", text)}).attributes["n"].string_value


@pytest.mark.parametrize("prefix", ["ascii", "é"])
def test_a_body_may_hold_exactly_the_characters_of_xml(prefix):
    for code in (0x9, 0xA, 0xD, 0x20, 0x7F, 0x85, 0xD7FF, 0xE000, 0xFFFD, 0x10000, 0x10FFFF):
        assert check(prefix + chr(code)).body == prefix + chr(code)
    for code in (0x0, 0x8, 0xB, 0xC, 0xE, 0x1F, 0xD800, 0xDFFF, 0xFFFE, 0xFFFF):
        with pytest.raises(InvalidMessageContents, match=f"'#x{code:X}'"):
            check(prefix + chr(code))


def test_size_counts_the_bytes_of_attributes_but_not_the_trace_header():
    attributes = {"é": MessageAttribute("Binary", binary_value=b"12")}
    check("x" * (1_048_576 - 10), attributes=attributes, trace_header="Root=1")
    with pytest.raises(InvalidParameterValue, match="shorter than 1048576 bytes"):
        check("x" * (1_048_576 - 9), attributes=attributes)


@pytest.mark.parametrize(
    ("sent", "stored"),
    [
        ("1.50", "1.5"),
        (".5", "0.5"),
        ("-0.000", "0"),
        ("100", "100"),
        ("+007.", "7"),
        ("-1.20E+3", "-1.2E+3"),
        ("1e126", "1e126"),
        ("0.1e-127", "0.1e-127"),
        ("9" * 38 + "00", "9" * 38 + "00"),
    ],
)
def test_numbers_are_trimmed(sent, stored):
    assert number(sent) == stored


def test_what_is_not_a_number_in_range_is_refused():
    huge = "1" * 500_000
    for text in (".", "-", "1e", "NaN", " 1", "1_0", "٣", "9" * 39, "1.1e126", "9e-129"):
        with pytest.raises(InvalidParameterValue):
            number(text)
    for text in (huge, huge + "x", "1e" + huge):
        with pytest.raises(InvalidParameterValue):
            number(text)


def test_attribute_names():
    for name in ("a" * 256, "a.b-c_1", "größe", "awsome"):
        assert check(attributes={name: TEXT}).attributes == {name: TEXT}
    for name in ("", "a" * 257, ".a", "a.", "a..b", "a b", "a\n", "§", "aWs.a", "AMAZON.a"):
        with pytest.raises(InvalidParameterValue):
            check(attributes={name: TEXT})


@pytest.mark.parametrize(
    "attribute",
    [
        MessageAttribute("", "x"),
        MessageAttribute("string", "x"),
        MessageAttribute("Stringy", "x"),
        MessageAttribute("String.", "x"),
        MessageAttribute("String." + "x" * 250, "x"),
        MessageAttribute("String.\x00", "x"),
        MessageAttribute("String", "\ud800"),
        MessageAttribute("String", binary_value=b"x"),
        MessageAttribute("String", "x", b"x"),
        MessageAttribute("Binary", "x"),
        MessageAttribute("Binary", binary_value=b""),
    ],
)
def test_an_attribute_needs_a_known_type_and_one_value_of_it(attribute):
    with pytest.raises(InvalidParameterValue):
        check(attributes={"a": attribute})


def test_a_message_has_at_most_ten_attributes():
    check(attributes=dict.fromkeys("abcdefghij", TEXT))
    with pytest.raises(InvalidParameterValue, match=r"\[11\] exceeds"):
        check(attributes=dict.fromkeys("abcdefghijk", TEXT))


def test_attributes_are_selected_by_name_or_prefix():
    attributes = dict.fromkeys(["General", "Hello", "Help.Me"], TEXT)
    for everything in ("All", ".*", "*"):
        assert select_attributes(attributes, [everything]) == attributes
    assert list(select_attributes(attributes, ["Hel.*"])) == ["Hello", "Help.Me"]
    assert list(select_attributes(attributes, ["General", "Hel", "AWS."])) == ["General"]


def test_the_attribute_checksum_is_that_of_aws_in_any_order():
    values = {"Help.Me": "Me", "General": "Kenobi", "Hello": "There"}
    attributes = {name: MessageAttribute("String", value) for name, value in values.items()}
    assert attributes_md5(attributes) == "4c360f3fdafd970e05fae2f149d997f5"


awkward = st.text("a1.e-\x00\ud800\uffffé", max_size=4)
attribute = st.builds(MessageAttribute, st.sampled_from(["String", "Number"]) | awkward, awkward)


@settings(derandomize=True, deadline=None, database=None)
@given(
    body=st.just("x") | awkward,
    attributes=st.dictionaries(awkward, attribute, max_size=1),
    group_id=st.none() | awkward,
    deduplication_id=st.none() | awkward,
    trace_header=st.none() | awkward,
)
def test_whatever_is_stored_or_refused_can_be_written_as_xml(**fields):
    try:
        message = check(**fields)
    except AwsError as error:
        texts = [error.message]
    else:
        texts = [
            message.body,
            message.group_id or "",
            message.trace_header or "",
            *message.attributes,
        ]
        texts += [value.string_value for value in message.attributes.values()]
    assert forbidden_character("".join(texts)) is None
