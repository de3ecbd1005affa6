import json

from tests.support.accounts import Key, allow, arn, deny
from tests.support.commands import Commands, only_on
from tests.support.schedules import Scheduled
from tests.support.sqs import create, depth


def test_expired_messages_are_found_exported_and_redriven(keepq, server, sqs):
    create(sqs, "jobs", MessageRetentionPeriod="60")
    create(sqs, "copy")
    for body in ("red", "blue"):
        sqs.send_message(QueueUrl="jobs", MessageBody=body)
    server.advance(61)

    rows = keepq.rows("peek", "jobs", "--discarded")
    assert [(row["Body"], row["Reason"]) for row in rows] == [
        ("red", "expired"),
        ("blue", "expired"),
    ]
    assert "expired" in keepq.run("peek", arn("jobs"), "--discarded")[0]
    exported, _ = keepq.run("export", "jobs", "--discarded", "--contains", "blue")
    assert json.loads(exported)["Reason"] == "expired"
    keepq.run("import", "copy", stdin=exported.encode())
    keepq.run("redrive", "jobs", "--discarded", "--id", rows[0]["MessageId"])
    assert (depth(sqs, "jobs"), depth(sqs, "copy")) == (1, 1)
    assert "jobs itself" in keepq.complaint("redrive", "jobs", "--to", arn("jobs"))


@only_on("postgres-with-keys")
def test_a_name_is_that_of_whatever_dropped_them(keepq, server, sqs, tmp_path):
    create(sqs, "orders")
    topic = server.client("sns").create_topic(Name="orders")["TopicArn"]
    assert topic in keepq.complaint("peek", "orders", "--discarded")
    assert keepq.rows("peek", topic, "--discarded") == []
    assert "no queue, topic, bus, function or schedule" in keepq.complaint(
        "peek", "typo", "--discarded"
    )

    entry = {"EventBusName": "shop/eu", "Source": "s", "DetailType": "t", "Detail": '{"n": 1}'}
    server.client("events").put_events(Entries=[entry])
    [row] = keepq.rows("peek", "shop/eu", "--discarded")
    assert (row["Reason"], json.loads(row["Body"])["detail"]) == ("undeliverable", {"n": 1})
    ordinary = Commands(server.url, tmp_path, Key(server, allow(), deny("sqs:PurgeQueue")).pair)
    assert "admin key" in ordinary.complaint("peek", "shop/eu", "--discarded")
    assert "destination must be named" in keepq.complaint("redrive", "shop/eu", "--discarded")
    keepq.run("redrive", "shop/eu", "--discarded", "--to", "orders")
    assert depth(sqs, "orders") == 1


@only_on("sqlite")
def test_what_a_schedule_could_not_deliver_is_found_by_its_name(keepq, server, sqs):
    site = Scheduled(server)
    site.scheduler.create_schedule_group(Name="mail")
    site.create("waiting", "at(2199-01-01T00:00:00)")
    site.create("gone", "at(2001-01-01T00:00:00)", GroupName="mail", ActionAfterCompletion="DELETE")
    daily = site.create("daily", "rate(1 day)")
    server.wait_until_idle()
    assert keepq.rows("peek", "waiting", "--discarded") == []
    [row] = keepq.rows("peek", daily, "--discarded")
    assert (row["Body"], row["Reason"]) == ("daily", "undeliverable")
    create(sqs, "jobs")
    keepq.run("redrive", "gone", "--discarded")
    assert site.bodies("jobs") == ["gone"]
