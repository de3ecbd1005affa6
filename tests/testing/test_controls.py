import json
from contextlib import closing
from http.client import HTTPConnection

import pytest

from keepq.base.errors import StartupError
from keepq.testing import Server
from tests.support.waiting import LongPoll, eventually

pytestmark = pytest.mark.sqlite_only

CONFIG = """
[queues.jobs]
[queues."orders.fifo"]
[functions.slow]
handler = "app.handler"
timeout = 900
"""
APP = """
import pathlib, time
def handler(event, context):
    pathlib.Path("began").touch()
    time.sleep(900)
"""


@pytest.fixture
def server(start_server, tmp_path):
    (tmp_path / "keepq.toml").write_text(CONFIG)
    (tmp_path / "app.py").write_text(APP)
    return start_server(config=tmp_path / "keepq.toml", test_controls=True)


@pytest.fixture
def post(server):
    """All on one connection, which a reset must not close."""
    with closing(HTTPConnection("127.0.0.1", server.port)) as connection:

        def post(name, body=b""):
            connection.request("POST", f"/_keepq/test/{name}", body)
            response = connection.getresponse()
            return response.status, json.loads(response.read()).get("message", "")

        yield post


def test_a_reset_returns_to_the_declared_state(server, sqs, post):
    order = {"MessageBody": "7", "MessageGroupId": "g", "MessageDeduplicationId": "7"}
    first = sqs.send_message(QueueUrl="orders.fifo", **order)
    sqs.create_queue(QueueName="made")
    server.client("sns").create_topic(Name="news")
    sqs.set_queue_attributes(QueueUrl="jobs", Attributes={"DelaySeconds": "900"})
    assert post("advance", b'{"seconds": 60.5}') == (200, "")
    assert server._clock.shift_ms == 60_500
    poll = LongPoll(sqs, lambda: sqs.receive_message(QueueUrl="jobs", WaitTimeSeconds=20))

    assert post("reset") == (200, "")

    assert "Messages" not in poll.result()
    assert server._clock.shift_ms == 0
    names = [url.rpartition("/")[2] for url in sqs.list_queues()["QueueUrls"]]
    assert names == ["jobs", "orders.fifo"]
    assert server.client("sns").list_topics()["Topics"] == []
    assert "Messages" not in sqs.receive_message(QueueUrl="orders.fifo")
    assert sqs.send_message(QueueUrl="orders.fifo", **order)["MessageId"] != first["MessageId"]
    sqs.send_message(QueueUrl="jobs", MessageBody="now")
    assert sqs.receive_message(QueueUrl="jobs")["Messages"][0]["Body"] == "now"
    assert post("reset", b"{}") == (200, "")


def test_a_wait_says_what_is_busy_and_a_reset_ends_it(server, post, tmp_path):
    server.client("lambda").invoke(FunctionName="slow", InvocationType="Event")
    eventually((tmp_path / "began").exists)
    status, message = post("wait-until-idle", b'{"timeout": 0}')
    assert (status, "Running slow" in message) == (408, True)
    server.reset()
    assert post("wait-until-idle") == (200, "")


def test_a_wrong_body_is_refused_with_its_cause(post):
    for name, body, cause in [
        ("advance", b"", "`seconds`"),
        ("advance", b'{"seconds": "9"}', "got `str`"),
        ("advance", b'{"seconds": -1}', "forwards"),
        ("advance", b'{"seconds": 1e300}', "100 years"),
        ("wait-until-idle", b'{"timout": 1}', "`timout`"),
        ("reset", b"\xff", "not valid"),
    ]:
        status, message = post(name, body)
        assert (status, cause in message) == (400, True), message


@pytest.mark.parametrize(
    ("options", "status"), [({}, 404), ({"test_controls": True, "admin_key": ("a", "b")}, 403)]
)
def test_the_routes_need_the_flag_and_any_key_that_the_server_has(start_server, options, status):
    with closing(HTTPConnection("127.0.0.1", start_server(**options).port)) as connection:
        connection.request("POST", "/_keepq/test/reset")
        assert connection.getresponse().status == status


def test_stored_data_is_never_reset(tmp_path):
    with pytest.raises(StartupError, match="needs --ephemeral"):
        Server(data=tmp_path, test_controls=True)
    with Server(data=tmp_path) as server, pytest.raises(RuntimeError, match="in memory"):
        server.reset()
