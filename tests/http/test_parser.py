"""A request with its connection's layout skips httptools. A client must not be able to tell."""

import json
import re

import pytest

from fuzz.http_heads import compare
from keepq.http.layout import layout_of
from keepq.http.parser import HEADS_BEFORE_LAYOUT
from tests.support.http import call_json, connect, read_reply


def post(action, body, *, path="/", more=""):
    encoded = json.dumps(body)
    return (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nX-Amz-Target: AmazonSQS.{action}\r\n"
        f"{more}Content-Length: {len(encoded)}\r\n\r\n{encoded}"
    ).encode()


def read_to_end(connection):
    with connection.makefile("rb") as stream:
        return stream.read()


@pytest.mark.parametrize(
    ("name", "more", "status"),
    [("jobs", "", 200), ("missing", "", 400), ("jobs", "X-Forwarded-For: 192.0.2.1\r\n", 403)],
)
def test_both_ways_give_the_same_reply(server, queue, name, more, status):
    replies = []
    with connect(server) as connection:
        for path in ["/"] * (HEADS_BEFORE_LAYOUT + 2):
            connection.sendall(post("GetQueueUrl", {"QueueName": name}, path=path, more=more))
            reply = read_reply(connection)
            replies.append((reply.status, reply.headers.keys(), reply.body))
    assert replies[0] == replies[-1]
    assert replies[0][0] == status


def test_body_may_come_after_a_pause(server, queue):
    sent = post("SendMessage", {"QueueUrl": queue, "MessageBody": "in parts"})
    with connect(server) as connection:
        connection.sendall(sent[:-20])
        assert "Messages" not in call_json(server, "ReceiveMessage", {"QueueUrl": queue}).json
        connection.sendall(sent[-20:])
        assert read_reply(connection).status == 200
    [message] = call_json(server, "ReceiveMessage", {"QueueUrl": queue}).json["Messages"]
    assert message["Body"] == "in parts"


def test_requests_that_come_together_are_answered_in_order(server):
    first, second = (post("CreateQueue", {"QueueName": name}) for name in ("a", "b"))
    last = post("CreateQueue", {"QueueName": "c"}, more="Connection: close\r\n")
    with connect(server) as connection:
        connection.sendall(first + second + last)
        assert re.findall(rb'/(\w)"}', read_to_end(connection)) == [b"a", b"b", b"c"]


def test_small_request_may_have_a_large_reply(server, queue):
    body = "x" * 600_000
    call_json(server, "SendMessage", {"QueueUrl": queue, "MessageBody": body})
    with connect(server) as connection:
        connection.sendall(post("ReceiveMessage", {"QueueUrl": queue}))
        assert read_reply(connection).json["Messages"][0]["Body"] == body
        connection.sendall(post("ListQueues", {}))
        assert read_reply(connection).status == 200


def test_nothing_of_one_request_is_left_for_the_next(server, queue):
    def send(body, more=""):
        return post("SendMessage", {"QueueUrl": queue, "MessageBody": body}, more=more)

    requests = [
        send("traced", "X-Amzn-Trace-Id: Root=1\r\n"),
        send("x" * 20_000),
        send("refused", "X-Forwarded-For: 192.0.2.1\r\n"),
        send("plain"),
    ]
    with connect(server) as connection:
        replies = [connection.sendall(each) or read_reply(connection) for each in requests]
    assert [reply.status for reply in replies] == [200, 200, 403, 200]
    assert len({reply.headers["x-amzn-requestid"] for reply in replies}) == 4
    asked = {"QueueUrl": queue, "MaxNumberOfMessages": 10, "AttributeNames": ["AWSTraceHeader"]}
    received = call_json(server, "ReceiveMessage", asked).json["Messages"]
    assert [(each["Body"], each.get("Attributes")) for each in received] == [
        ("traced", {"AWSTraceHeader": "Root=1"}),
        ("x" * 20_000, None),
        ("plain", None),
    ]


def test_any_one_byte_in_a_head_is_read_as_httptools_reads_it():
    lines = [(b"A-b", b"c d"), (b"Authorization", b"e, f"), (b"Content-Length", b"1")]
    sent = b"POST / HTTP/1.1\r\n%b\r\nx" % b"".join(b"%b: %b\r\n" % line for line in lines)
    assert layout_of({}, lines).read(sent).body == b"x"
    for place in range(len(sent)):
        compare(sent + b"|" + sent[:place])
        for byte in b"\0\t\n\r -:,0aA\x7f\xff":
            for rest in (sent[place:], sent[place + 1 :]):
                changed = sent[:place] + bytes([byte]) + rest
                compare(b"|".join([sent, changed, sent]))
                compare(b"|".join([changed, changed, sent]))


@pytest.mark.parametrize(("count", "status"), [(125, 200), (126, 431)])
def test_headers_are_limited_in_number(server, count, status):
    more = "".join(f"X-{number}: a\r\n" for number in range(count))
    with connect(server) as connection:
        connection.sendall(post("ListQueues", {}, more=more))
        assert read_reply(connection).status == status


def test_trailer_is_not_taken_for_a_header(server, queue):
    body = json.dumps({"QueueUrl": queue, "MessageBody": "x"}).encode()
    with connect(server) as connection:
        connection.sendall(
            b"POST / HTTP/1.1\r\nHost: localhost\r\nX-Amz-Target: AmazonSQS.SendMessage\r\n"
            b"Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n"
        )
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(b"%x\r\n%b\r\n0\r\nX-Amzn-Trace-Id: Root=1\r\n\r\n" % (len(body), body))
        assert read_reply(connection).status == 200
    asked = {"QueueUrl": queue, "AttributeNames": ["AWSTraceHeader"]}
    [message] = call_json(server, "ReceiveMessage", asked).json["Messages"]
    assert "Attributes" not in message


@pytest.mark.parametrize("path", ["/_keepq/health", "/_keepq/console/"])
def test_reply_to_head_has_no_body_and_http_1_0_closes(server, path):
    with connect(server) as connection:
        connection.sendall(f"HEAD {path} HTTP/1.1\r\n\r\nGET {path} HTTP/1.0\r\n\r\n".encode())
        first, second, body = read_to_end(connection).split(b"\r\n\r\n", 2)
    assert first.startswith(b"HTTP/1.1 200")
    assert second.startswith(b"HTTP/1.1 200")
    assert b"connection: close" in second
    assert b"content-length: %d\r\n" % len(body) in second
