"""The fuzzer's targets on damaged copies of their seeds, and the round trips."""

import json
import re
from urllib.parse import quote, urlencode, urlsplit
from xml.etree import ElementTree

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fuzz.targets import NOW_S, TARGETS
from keepq.patterns import compile_pattern
from keepq.services.sqs import shapes
from keepq.services.sqs.received import Handles
from keepq.store.postgres.address import parse_address
from keepq.store.records import Receipt
from keepq.wire import query_protocol, sigv4

quick = settings(
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
TOKEN = re.compile(rb'"[^"]*"|\w+|.', re.DOTALL)
AWKWARD = [
    *(b"", b"null", b"true", b"-1", b"1e999", b"nan", b"9" * 5000, b"[]", b"{}", b"[[]]", b'""'),
    *(b'"\\ud800"', b'"\\u0000"', b"%", b"%ff", b"\xff", b"\0", "²".encode(), b"\\", b"[" * 2000),
]


@st.composite
def damaged(draw, seeds):
    tokens = TOKEN.findall(draw(st.sampled_from(seeds)).encode())
    replacements = st.sampled_from(AWKWARD) | st.sampled_from(tokens) | st.binary(max_size=4)
    for _ in range(draw(st.integers(1, 2))):
        tokens[draw(st.integers(0, len(tokens) - 1))] = draw(replacements)
    return b"".join(tokens)


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_input_is_read_or_refused(name):
    @settings(quick, max_examples=100)
    @given(damaged(TARGETS[name].seeds))
    def check(data):
        TARGETS[name].run(data)

    check()


@pytest.mark.parametrize(
    ("name", "data"),
    [("template", b"$[%b]\n{}\n<v>" % (b"9" * 5000)), ("connection_string", b"password=\xff")],
    ids=["endless index", "not UTF-8"],
)
def test_rare_input_is_refused_without_a_crash(name, data):
    TARGETS[name].run(data)


@quick
@given(st.dictionaries(st.text(min_size=1), st.text(), max_size=4))
def test_form_comes_back_as_it_was_encoded(form):
    assert query_protocol.parse_form(urlencode(form).encode()) == form


@quick
@given(st.text("<>&'\"]\r\n\t é\U0001f600", min_size=1))
def test_body_comes_back_from_xml(body):
    reply = shapes.ReceiveMessageResult([shapes.Message("id", "handle", "md5", body)])
    xml = query_protocol.encode("A", reply, namespace="n", request_id="r", as_json=False)
    assert ElementTree.fromstring(xml).findtext(".//{n}Body") == body


@quick
@given(st.text(), st.text(min_size=1))
def test_presigned_url_verifies(path, secret):
    signer = sigv4.Signer(sigv4.Credential("key", "", "us-east-1", "sqs"), secret, None)
    link = sigv4.presign(f"http://h/{quote(path)}", signer, now_s=NOW_S, expires_s=9)
    url, lines = urlsplit(link), [(b"host", b"h")]
    claim = sigv4.read_signature(dict(lines), lines, url.query.encode())
    assert claim.expires_s == 9
    sent = sigv4.SignedParts("GET", url.path.encode(), url.query.encode(), dict(lines), lines, b"")
    sigv4.verify(claim, sent, secret)


@quick
@given(st.integers(0, 2**63), st.uuids(), st.integers(0, 2**63))
def test_receipt_comes_back_from_its_handle(sequence, message_id, claim_number):
    handles, receipt = Handles(b"secret", 1), Receipt(sequence, str(message_id), claim_number)
    handle = handles.write(receipt)
    assert handles.read(handle) == receipt
    assert [handles.read(each) for each in (handle.upper(), f" {handle}")] == [None, None]


@quick
@given(st.dictionaries(st.text("abé", min_size=1), st.text() | st.integers(-99, 99), min_size=1))
def test_pattern_made_from_an_event_matches_it(event):
    pattern = compile_pattern(json.dumps({key: [value] for key, value in event.items()}))
    assert (pattern.matches(event), pattern.matches({})) == (True, False)


@quick
@given(st.text(st.characters(min_codepoint=1, codec="utf-8"), min_size=1))
def test_password_comes_back_from_a_connection_string(password):
    address = parse_address(f"postgresql://user:{quote(password, safe='')}@localhost/db")
    assert address.parameters["password"] == password
