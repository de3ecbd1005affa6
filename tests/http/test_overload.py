"""Each budget, made small enough for a few clients to use up."""

import json
import select
import socket
import subprocess
import sys
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil
import pytest

from keepq.http.settings import HttpSettings
from tests.support.http import call_json, connect, read_reply, request
from tests.support.waiting import eventually

KIB, MIB = 1024, 1024 * 1024
HEALTH = b"GET /_keepq/health HTTP/1.1\r\nHost: localhost\r\n\r\n"
NEVER_S = 1000


def encoded(action, **members):
    body = json.dumps({"QueueUrl": "jobs", **members}).encode()
    head = f"POST / HTTP/1.1\r\nHost: localhost\r\nX-Amz-Target: AmazonSQS.{action}\r\n"
    return b"%bContent-Length: %d\r\n\r\n%b" % (head.encode(), len(body), body)


LARGE_SEND = encoded("SendMessage", MessageBody="a" * MIB)
FULL_RECEIVE = encoded("ReceiveMessage", MaxNumberOfMessages=10)


@pytest.fixture
def start(start_server, monkeypatch):
    def start(**settings):
        monkeypatch.setattr("keepq.server.HttpSettings", partial(HttpSettings, **settings))
        server = start_server()
        for name in ("jobs", "small"):
            call_json(server, "CreateQueue", {"QueueName": name})
        return server

    return start


@pytest.fixture
def client(cleanup):
    """Has sent what it is given, and has read nothing."""

    def client(server, sent):
        connection = cleanup.enter_context(socket.socket())
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * KIB)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2 * MIB)
        connection.settimeout(10)
        connection.connect(("127.0.0.1", server.port))
        connection.sendall(sent)
        return connection

    return client


def is_answered(connection, within_s=0.2):
    return bool(select.select([connection], [], [], within_s)[0])


def bytes_until_closed(connection):
    count = 0
    with suppress(ConnectionError):
        while chunk := connection.recv(MIB):
            count += len(chunk)
    return count


def fill(server, count):
    for _ in range(count):
        call_json(server, "SendMessage", {"QueueUrl": "jobs", "MessageBody": "a" * MIB})


def in_flight(server):
    name = "ApproximateNumberOfMessagesNotVisible"
    reply = call_json(server, "GetQueueAttributes", {"QueueUrl": "jobs", "AttributeNames": [name]})
    return int(reply.json["Attributes"][name])


def serves_small_requests(server):
    call_json(server, "SendMessage", {"QueueUrl": "small", "MessageBody": "x"})
    received = call_json(server, "ReceiveMessage", {"QueueUrl": "small"}).json["Messages"]
    return received and request(server, "GET", "/_keepq/health").status == 200


def test_large_body_waits_for_admission_and_small_ones_do_not(start, client):
    server = start(bodies_bytes=MIB, pace_check_s=NEVER_S)
    first = client(server, LARGE_SEND[: 100 * KIB])
    assert serves_small_requests(server)
    second = client(server, LARGE_SEND)
    assert serves_small_requests(server)
    assert not is_answered(second)
    first.sendall(LARGE_SEND[100 * KIB :])
    assert [read_reply(first).status, read_reply(second).status] == [200, 200]


def test_stalled_sender_gives_way_only_when_another_waits(start, client):
    server = start(bodies_bytes=MIB, pace_check_s=0.05)
    stalled = client(server, LARGE_SEND[: 100 * KIB])
    assert not is_answered(stalled, 0.3)
    assert read_reply(client(server, LARGE_SEND)).status == 200
    assert read_reply(stalled).status == 503


def test_wait_for_admission_ends_in_an_error_that_is_retried(start, client):
    server = start(bodies_bytes=MIB, pace_check_s=0.05, room_timeout_s=0.1)
    client(server, encoded("ReceiveMessage", WaitTimeSeconds=20, Padding="a" * MIB))
    assert serves_small_requests(server)
    assert read_reply(client(server, LARGE_SEND)).status == 503


def test_pipelined_large_bodies_share_a_budget_that_holds_one(start, client):
    server = start(bodies_bytes=MIB)
    last = HEALTH.replace(b"\r\n\r\n", b"\r\nConnection: close\r\n\r\n")
    for each in [client(server, LARGE_SEND * 3 + last) for _ in range(2)]:
        with each.makefile("rb") as replies:
            assert replies.read().count(b"HTTP/1.1 200") == 4


def test_oldest_unfinished_head_makes_room_for_the_newest(start, client):
    server = start(input_bytes=100 * KIB, head_timeout_s=NEVER_S)
    clients = []
    for _ in range(3):
        clients.append(client(server, HEALTH[:-2] + b"X: " + b"a" * 40 * KIB))
        assert serves_small_requests(server)
    assert bytes_until_closed(clients[0]) == 0
    clients[2].sendall(b"\r\n\r\n")
    assert read_reply(clients[2]).status == 200


def test_too_many_headers_are_refused(server, client):
    assert read_reply(client(server, HEALTH[:-2] + b"a:\r\n" * 129)).status == 431


def test_client_that_never_reads_is_dropped_and_its_pipeline_takes_nothing(start, client):
    server = start(reply_timeout_s=0.1, pace_check_s=0.05)
    fill(server, 11)
    deaf = client(server, FULL_RECEIVE * 2)
    assert is_answered(deaf, 10)
    address = deaf.getsockname()  # Reading would show the drop too, but would also prevent it.
    eventually(lambda: all(each.raddr != address for each in psutil.Process().net_connections()))
    assert bytes_until_closed(deaf) < 10 * MIB
    assert in_flight(server) == 10


def test_only_large_receives_wait_while_a_client_is_behind(start, client):
    server = start(replies_bytes=8 * MIB, pace_check_s=NEVER_S)
    fill(server, 13)
    slow = client(server, FULL_RECEIVE)
    assert is_answered(slow, 10)
    assert len(read_reply(client(server, FULL_RECEIVE)).json["Messages"]) == 1
    waiting = client(server, FULL_RECEIVE)
    assert serves_small_requests(server)
    assert not is_answered(waiting)
    assert len(read_reply(slow).json["Messages"]) == 10
    assert len(read_reply(waiting).json["Messages"]) == 2


def test_client_that_never_reads_gives_way_when_replies_pile_up(start, client):
    server = start(replies_bytes=8 * MIB, pace_check_s=0.05)
    fill(server, 12)
    deaf = client(server, FULL_RECEIVE)
    assert is_answered(deaf, 10)
    while in_flight(server) < 12:
        assert read_reply(client(server, FULL_RECEIVE)).status == 200
    assert bytes_until_closed(deaf) < 10 * MIB


_WITH_FEW_FILES = """
import resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
if sys.argv.pop() == "asyncio":
    sys.modules["uvloop"] = None
from keepq.cli import main
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="prlimit is Linux's")
@pytest.mark.parametrize("loop", ["uvloop", "asyncio"])
def test_running_out_of_file_descriptors_is_survived(loop, tmp_path, cleanup):
    import resource

    command = [sys.executable, "-c", _WITH_FEW_FILES, "serve", "--port=0", loop]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = cleanup.enter_context(subprocess.Popen(command, cwd=tmp_path, text=True, **pipes))
    cleanup.callback(process.kill)
    server = SimpleNamespace(port=urlsplit(process.stdout.readline().split()[-1]).port)
    call_json(server, "CreateQueue", {"QueueName": "jobs"})
    send = encoded("SendMessage", MessageBody="x")

    # First keepq's own cap holds, and then the system's limit falls below it.
    for files in (128, 64):
        resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (files, 128))
        with connect(server) as early:
            early.sendall(send[:-1])
            crowd = [cleanup.enter_context(connect(server)) for _ in range(150)]
            crowd[-1].sendall(send)
            assert not is_answered(crowd[-1], 0.3)
            early.sendall(send[-1:])
            assert read_reply(early).status == 200
            assert bytes_until_closed(early) == 0  # Once idle, it makes room.
        for each in crowd[:-1]:
            each.close()
        assert read_reply(crowd[-1]).status == 200
    process.terminate()
    log = process.communicate()[1]
    assert (process.returncode, log.count("New connections wait")) == (0, 1)
    assert len(log.splitlines()) < 10
