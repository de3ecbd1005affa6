import json
import socket
from datetime import UTC, datetime, timedelta

import pytest

from keepq.cli.relay_queue import Outage, RemoteQueue, region_in
from keepq.cli.relay_transfer import Transfer
from tests.support.accounts import ADMIN_KEY
from tests.support.commands import Commands, lines_of, only_on
from tests.support.sqs import create, depth
from tests.support.waiting import eventually


def url_of(sqs, name, **attributes):
    create(sqs, name, **attributes)
    return sqs.get_queue_url(QueueName=name)["QueueUrl"]


@only_on("sqlite")
def test_a_refused_message_is_named_and_holds_back_only_its_group(keepq, sqs):
    source, destination = url_of(sqs, "a.fifo"), url_of(sqs, "b.fifo", MaximumMessageSize="1024")
    stuck = ["x" * 2000, *map(str, range(12))]
    keepq.run("import", source, "--group", "bad", stdin=lines_of(["first", *stuck]))
    keepq.run("import", source, "--group", "good", stdin=lines_of(["same"] * 15))
    _, errors = keepq.run("relay", source, destination, "--until-empty", status=1)
    left = keepq.rows("peek", source)
    assert [row["Body"] for row in left] == stuck and errors.count(left[0]["MessageId"]) == 1
    assert (left[0]["State"], left[0]["ReceiveCount"]) == ("ready", 1)
    assert (
        sorted(row["Body"] for row in keepq.rows("peek", destination)) == ["first"] + ["same"] * 15
    )
    assert "same queue" in keepq.complaint(
        "relay", source, source.replace("127.0.0.1", "localhost")
    )


class LosesReplies(RemoteQueue):
    """Every third call takes effect, but seems to have failed."""

    calls = 0

    def call(self, action, **request):
        reply = super().call(action, **request)
        self.calls += 1
        if self.calls % 3 == 0:
            raise Outage("the reply was lost")
        return reply


@only_on("sqlite")
@pytest.mark.parametrize("name", ["a.fifo", "a"])
def test_lost_replies_and_large_batches_double_nothing(keepq, sqs, name):
    source, destination = url_of(sqs, name), url_of(sqs, "b.fifo")
    bodies = ["x" * 600_000, "y" * 600_000, *map(str, range(10))]
    keepq.run("import", source, "--group", "g", stdin=lines_of(bodies))
    transfer = Transfer(
        RemoteQueue("source", source, None), LosesReplies("to", destination, None), print
    )
    transfer.start(hide_s=30)
    eventually(lambda: transfer.moved == len(bodies))
    transfer.finish()
    arrived = [row["Body"] for row in keepq.rows("peek", destination)]
    assert arrived == bodies if name == "a.fifo" else sorted(arrived) == sorted(bodies)
    assert depth(sqs, name) == 0


@pytest.mark.parametrize(
    ("url", "region"),
    [
        ("https://sqs.us-gov-west-1.amazonaws.com/1/jobs", "us-gov-west-1"),
        ("https://vpce-1-a.sqs.eu-west-2.vpce.amazonaws.com/1/jobs", "eu-west-2"),
        ("http://127.0.0.1/eu-west-1/1/jobs", "eu-west-1"),
        ("http://my-host-1/1/my-jobs-1", None),
    ],
)
def test_the_region_is_read_from_the_url(url, region):
    assert region_in(url) == region


@only_on("sqlite")
def test_a_named_profile_fetches_its_key_and_renews_it(start_server, tmp_path, monkeypatch):
    sqs = start_server(admin_key=ADMIN_KEY).client("sqs")
    url, key_file = url_of(sqs, "a"), tmp_path / "key.json"
    (tmp_path / "config").write_text(f"[profile fetched]\ncredential_process = cat {key_file}")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    soon = f"{datetime.now(UTC) + timedelta(minutes=5):%FT%TZ}"

    def offer(secret):
        key = {"AccessKeyId": ADMIN_KEY[0], "SecretAccessKey": secret, "Expiration": soon}
        key_file.write_text(json.dumps({"Version": 1, **key}))

    with pytest.raises(SystemExit):
        RemoteQueue("source", url, "fetched")
    offer("an earlier secret")
    queue = RemoteQueue("source", url, "fetched")
    offer(ADMIN_KEY[1])
    queue.call("send_message", MessageBody="signed")
    assert depth(sqs, "a") == 1


@only_on("sqlite")
def test_it_outlasts_an_outage_of_either_side(start_server, tmp_path):
    servers = {}
    for role in ("source", "destination"):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        servers[role] = start_server(tmp_path / role, port=port)
    queues = [
        RemoteQueue(role, url_of(server.client("sqs"), "a.fifo"), None)
        for role, server in servers.items()
    ]
    bodies, said = list(map(str, range(12))), []
    for body in bodies:
        queues[0].call(
            "send_message", MessageBody=body, MessageGroupId="g", MessageDeduplicationId=body
        )

    def has_said(text):
        eventually(lambda: any(line.startswith(text) for line in said))

    transfer = Transfer(*queues, said.append)
    servers["destination"].stop()
    transfer.start(hide_s=30)
    has_said("Waiting for the destination")
    servers["source"].stop()
    servers["destination"].start()
    has_said("Waiting for the source")
    servers["source"].start()
    eventually(lambda: transfer.moved == len(bodies))
    transfer.finish()
    rows = Commands(servers["destination"].url, tmp_path).rows("peek", "a.fifo")
    assert [row["Body"] for row in rows] == bodies
    assert (transfer.failure, depth(servers["source"].client("sqs"), "a.fifo")) == ("", 0)
