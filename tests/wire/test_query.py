from urllib.parse import urlencode
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepq.base.errors import InvalidParameterValue, MissingParameter
from keepq.services.sqs import shapes
from keepq.wire import query_protocol
from keepq.wire.errors import MalformedQueryString, SerializationException
from keepq.wire.query_protocol import decode, parse_form


def read(text, shape):
    return decode(parse_form(b"QueueUrl=q&" + text.encode()), shape)


def xml(reply):
    return query_protocol.encode("Act", reply, namespace="ns", request_id="r", as_json=False)


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(st.text(), st.text() | st.text("=%+_& \r\n3D"), max_size=4))
def test_form_reads_back_what_urllib_wrote(form):
    assert parse_form(urlencode(form).encode()) == form


def test_characters_that_curl_leaves_unescaped_are_kept():
    assert parse_form("a=b=41=\n_é%c3%a9 \r\n".encode()) == {"a": "b=41=\n_éé \r\n"}


def test_list_follows_its_numbers_whatever_their_gaps():
    request = read("TagKey.10=c&TagKey.2=b&TagKey=a", shapes.UntagQueue)
    assert request.tag_keys == ["a", "b", "c"]


def test_lone_map_entry_needs_no_number_and_no_value():
    assert read("Tag.Key=team", shapes.TagQueue).tags == {"team": ""}


def test_empty_list_as_sdks_send_it():
    assert read("SendMessageBatchRequestEntry=", shapes.SendMessageBatch).entries == []


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("MessageBody=100%", MalformedQueryString),
        ("a=1&" * 10_000, MalformedQueryString),
        (f"MessageAttribute.{'9' * 5000}.Name=a", MalformedQueryString),
        ("MessageAttribute.1.Value.DataType=String", MissingParameter),
        ("MessageAttribute.Name=a&MessageAttribute.Value.BinaryValue=*", SerializationException),
        ("DelaySeconds=soon", InvalidParameterValue),
        ("DelaySeconds=" + "9" * 5000, InvalidParameterValue),
        ("MessageGroupId=%FF", InvalidParameterValue),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_form_is_refused(text, error):
    with pytest.raises(error):
        read(text, shapes.SendMessage)


def test_empty_result_is_an_empty_element_and_no_result_is_none():
    assert b"<ActResult/>" in xml(shapes.ReceiveMessageResult())
    assert b"ActResult" not in xml(None)


def test_text_survives_an_xml_parser():
    text = "<a>&amp;]]>\r\n\t\"'😀"
    root = ElementTree.fromstring(xml(shapes.ListQueueTagsResult({"k": text})))
    assert root.findtext(".//{ns}Tag/{ns}Value") == text


def test_error_that_echoes_input_is_still_xml():
    error = InvalidParameterValue("<\x00\ud800\uffff")
    body = query_protocol.encode_error(error, namespace="ns", request_id="r", as_json=False)
    assert ElementTree.fromstring(body).findtext(".//{ns}Message") == "<\ufffd\ufffd\ufffd"
