import json
import socket
from base64 import b64encode

import pytest

from keepq.http.connection import BODY_BYTES_MAX
from keepq.http.parser import HEAD_BYTES_MAX
from tests.support.http import ACCOUNT, call_json, call_query, connect, read_reply, request

MIB = 1024 * 1024
POST = b"POST / HTTP/1.1\r\nHost: localhost\r\n"
TOO_LARGE = (413, "RequestEntityTooLarge")


def test_full_batch_at_its_most_escaped_fits_in_json(server, queue):
    blob = b64encode(bytes(MIB // 8 - len("xaBinary"))).decode()
    attributes = {"a": {"DataType": "Binary", "BinaryValue": "BLOB"}}
    entries = [
        {"Id": f"{n}", "MessageBody": "x", "MessageAttributes": attributes} for n in range(8)
    ]
    escaped = blob.replace("A", r"\u0041")
    body = json.dumps({"QueueUrl": queue, "Entries": entries}).replace("BLOB", escaped).encode()
    assert len(body) > 8 * MIB
    assert len(call_json(server, "SendMessageBatch", body).json["Successful"]) == 8


def test_full_batch_at_its_most_escaped_fits_in_a_form(server, queue):
    entry = "&SendMessageBatchRequestEntry."
    body = f"Action=SendMessageBatch{entry}1.Id=a{entry}1.MessageBody={'%26' * MIB}"
    reply = request(server, "POST", f"/{ACCOUNT}/jobs", body)
    assert reply.text("SendMessageBatchResultEntry/Id") == "a"


def test_oversized_body_is_refused_before_any_of_it_is_sent(server):
    with connect(server) as connection:
        connection.sendall(POST + b"Expect: 100-continue\r\nContent-Length: 99999999999\r\n\r\n")
        assert read_reply(connection).error == TOO_LARGE
        assert connection.recv(1) == b""


def test_client_that_sends_all_of_an_oversized_body_still_reads_the_refusal(server):
    assert call_json(server, "SendMessage", bytes(BODY_BYTES_MAX + 1)).error == TOO_LARGE


def test_chunked_body_is_refused_once_it_passes_the_limit(server):
    with connect(server) as connection:
        connection.sendall(POST + b"Transfer-Encoding: chunked\r\n\r\n")
        for _ in range(BODY_BYTES_MAX // MIB + 1):
            connection.sendall(b"100000\r\n" + bytes(MIB) + b"\r\n")
        assert read_reply(connection).error == TOO_LARGE


@pytest.mark.parametrize(
    "start",
    [b"GET /?", POST + b"X: ", POST + b"Transfer-Encoding: chunked\r\n\r\n0\r\nTrailer: "],
    ids=["url", "header", "trailer"],
)
def test_head_that_never_ends_is_refused(server, start):
    with connect(server) as connection:
        connection.sendall(start + b"a" * MIB)
        assert read_reply(connection).status == 431


def test_head_is_measured_also_when_it_arrives_whole(server):
    def status(size):
        return call_query(server, "ListQueues", {"X": "a" * size}, method="GET").status

    assert (status(HEAD_BYTES_MAX - 200), status(HEAD_BYTES_MAX)) == (200, 431)


def test_body_that_was_cut_short_sends_nothing(server, queue):
    with connect(server) as connection:
        form = b"Action=SendMessage&QueueUrl=jobs&MessageBody=half"
        connection.sendall(POST + b"Content-Length: 999\r\n\r\n" + form)
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(1) == b""
    assert call_json(server, "ReceiveMessage", {"QueueUrl": queue}).json == {}


@pytest.mark.parametrize("pipelined", [1, 2])
def test_poll_whose_client_has_gone_takes_nothing(server, queue, pipelined):
    poll = b"GET /?Action=ReceiveMessage&QueueUrl=jobs&WaitTimeSeconds=20 HTTP/1.1\r\n\r\n"
    with connect(server) as connection:
        connection.sendall(poll * pipelined)
        call_json(server, "ListQueues", {})
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(1) == b""
    call_json(server, "SendMessage", {"QueueUrl": queue, "MessageBody": "x"})
    receive = {"QueueUrl": queue, "AttributeNames": ["ApproximateReceiveCount"]}
    [message] = call_json(server, "ReceiveMessage", receive).json["Messages"]
    assert message["Attributes"] == {"ApproximateReceiveCount": "1"}


def test_offer_of_http2_is_ignored_and_the_body_is_kept(server, queue):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAA"}
    call_json(server, "SendMessage", {"QueueUrl": queue, "MessageBody": "x"}, headers=offer)
    with connect(server) as connection:
        form = b"Action=ReceiveMessage&QueueUrl=jobs"
        head = POST + b"Connection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: %d\r\n\r\n"
        connection.sendall(head % len(form) + form)
        assert read_reply(connection).text("Body") == "x"


@pytest.mark.parametrize(
    "sent",
    [
        b"\x16\x03\x01 not HTTP",
        b"GET /\xff HTTP/1.1\r\n\r\n",
        POST + b"Content-Length: -1\r\n\r\n",
        POST + b"Transfer-Encoding: chunked\r\n\r\nxyz\r\n",
    ],
)
def test_broken_http_is_refused(server, sent):
    with connect(server) as connection:
        connection.sendall(sent)
        assert read_reply(connection).error == (400, "MalformedHttpRequest")
