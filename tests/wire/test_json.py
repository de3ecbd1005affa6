import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepq.base.errors import AwsError, InvalidParameterValue, MissingParameter
from keepq.services.sqs.shapes import ReceiveMessage, SendMessage, SendMessageBatch, TagQueue
from keepq.wire.errors import ERROR_TEXT_LENGTH_MAX, SerializationException
from keepq.wire.json_protocol import decode, encode_error
from keepq.wire.shapes import VALUES_MAX


def test_nulls_are_absent_and_unknown_members_are_ignored():
    body = b'{"QueueUrl":"q","MaxNumberOfMessages":null,"AttributeNames":["All",null],"X":[{}]}'
    assert decode(body, ReceiveMessage) == ReceiveMessage("q", attribute_names=["All"])


@pytest.mark.parametrize("body", [b"", b"{}", b'{"QueueUrl":null}'])
def test_absent_required_member_is_named(body):
    with pytest.raises(MissingParameter, match="parameter QueueUrl"):
        decode(body, ReceiveMessage)


UNREADABLE = {
    "cut short": b'{"QueueUrl":"q"',
    "trailing text": b'{"QueueUrl":"q"} x',
    "not an object": b"[]",
    "number for text": b'{"QueueUrl":1}',
    "boolean for number": b'{"QueueUrl":"q","DelaySeconds":true}',
    "fraction": b'{"QueueUrl":"q","DelaySeconds":1.5}',
    "not a number": b'{"QueueUrl":"q","X":NaN}',
    "past 32 bits": b'{"QueueUrl":"q","DelaySeconds":2147483648}',
    "endless digits": b'{"QueueUrl":"q","DelaySeconds":' + b"9" * 50_000 + b"}",
    "deep": b'{"QueueUrl":"q","X":' + b"[" * 50_000 + b"]" * 50_000 + b"}",
    "invalid UTF-8": b'{"QueueUrl":"q","MessageBody":"\xff"}',
    "bad base64": b'{"QueueUrl":"q","MessageAttributes":{"a":{"BinaryValue":"*"}}}',
    "surrogate blob": rb'{"QueueUrl":"q","MessageAttributes":{"a":{"BinaryValue":"\ud800"}}}',
    "many numbers": b'{"QueueUrl":"q","X":[' + b"0," * VALUES_MAX + b"0]}",
    "many strings": b'{"QueueUrl":"q","X":[' + rb'"\\",' * 10 * VALUES_MAX + b"0]}",
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_unreadable_request_is_a_serialization_error(case):
    with pytest.raises(SerializationException):
        decode(UNREADABLE[case], SendMessage)


def test_punctuation_inside_a_message_does_not_count_as_values():
    text = '{"a":["\\\\",",\\""]},' * VALUES_MAX
    body = json.dumps({"QueueUrl": "q", "MessageBody": text}).encode()
    assert decode(body, SendMessage).message_body == text


def test_lone_surrogate_reaches_the_message_rules_but_nothing_else():
    batch = rb'{"QueueUrl":"q","Entries":[{"Id":"a","MessageBody":"\ud800"}]}'
    assert decode(batch, SendMessageBatch).entries[0].message_body == "\ud800"
    with pytest.raises(InvalidParameterValue, match="Tags"):
        decode(rb'{"QueueUrl":"q","Tags":{"\ud800":"v"}}', TagQueue)


def test_error_that_echoes_input_is_short_and_keeps_its_reason():
    error = InvalidParameterValue("\ud800\x00" * 100_000 + " is wrong.")
    message = json.loads(encode_error(error, "ns"))["message"]
    assert len(message) <= ERROR_TEXT_LENGTH_MAX
    assert message.endswith("\ufffd is wrong.")


names = st.sampled_from(
    ["Id", "MessageBody", "MessageAttributes", "DataType", "BinaryValue", "DelaySeconds", "\ud800"]
)
documents = st.recursive(
    st.none() | st.integers() | st.floats() | names,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=4),
)


@settings(derandomize=True, deadline=None)
@given(documents)
def test_any_entry_is_either_read_or_refused(entry):
    body = json.dumps({"QueueUrl": "q", "Entries": [entry]}).encode()
    with suppress(AwsError):
        assert all(isinstance(each.id, str) for each in decode(body, SendMessageBatch).entries)
