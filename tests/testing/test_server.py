"""keepq.testing.Server, as people use it in their own tests."""

import subprocess
import sys
import threading

import pytest

from keepq.base.errors import StartupError
from keepq.testing import Server


def test_advance_ends_a_delay(start_server):
    server = start_server(frozen=True)
    sqs = server.client("sqs")
    url = sqs.create_queue(QueueName="q")["QueueUrl"]
    sqs.send_message(QueueUrl=url, MessageBody="later", DelaySeconds=900)
    server.advance(899.999)
    assert not sqs.receive_message(QueueUrl=url).get("Messages")
    server.advance(0.001)
    assert sqs.receive_message(QueueUrl=url)["Messages"][0]["Body"] == "later"


def test_no_thread_is_left_after_a_stop_or_a_failed_start(tmp_path):
    before = set(threading.enumerate())
    with Server(data=tmp_path) as server:
        server.client("sqs").create_queue(QueueName="q")
        with pytest.raises(StartupError, match="already in use"):
            Server(port=server.port).start()
    assert set(threading.enumerate()) <= before


def test_a_test_cannot_reach_the_data_of_a_real_deployment(start_server, tmp_path, monkeypatch):
    config = tmp_path / "keepq.toml"
    config.write_text('[server]\ndata = "production"\nhost = "0.0.0.0"\n[queues.orders]\n')
    monkeypatch.setenv("KEEPQ_DATA", str(tmp_path / "production"))
    server = start_server(config=config)
    assert server.client("sqs").list_queues()["QueueUrls"] == [
        f"http://127.0.0.1:{server.port}/000000000000/orders"
    ]
    assert list(tmp_path.iterdir()) == [config]


def test_it_works_without_uvloop_and_whatever_the_aws_profile(monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "only-on-a-laptop")
    code = """
import sys
sys.modules["uvloop"] = None
from keepq.testing import Server
with Server() as server:
    print(server.client("sqs").create_queue(QueueName="q")["QueueUrl"])
"""
    assert subprocess.check_output([sys.executable, "-c", code]).endswith(b"/000000000000/q\n")
