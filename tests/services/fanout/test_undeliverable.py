"""No copy of an acknowledged publish is lost."""

import json

import pytest

from tests.support.accounts import arn
from tests.support.commands import Commands
from tests.support.metrics import Scrape
from tests.support.routing import Site


@pytest.fixture(params=["sqlite", "postgres"])
def store_kind(request):
    return request.param


def test_a_copy_that_no_queue_took_is_replayed_as_it_would_have_arrived(server, tmp_path):
    site, keepq = Site(server), Commands(server.url, tmp_path)
    topic = site.topic("news.fifo", "late.fifo", site.queue("here.fifo"))
    attributes = {"kind": {"DataType": "String", "StringValue": "photo"}}
    for body in ("first", "first", "second"):
        site.sns.publish(
            TopicArn=topic,
            Message=body,
            MessageAttributes=attributes,
            MessageGroupId="g",
            MessageDeduplicationId=body,
        )
    rows = keepq.rows("peek", "news.fifo", "--discarded")
    assert [(row["Body"], row["Reason"], row["TargetArn"]) for row in rows] == [
        (body, "undeliverable", arn("late.fifo")) for body in ("first", "second")
    ]
    site.queue("late.fifo")
    keepq.run("redrive", "news.fifo", "--discarded")
    for queue in ("late.fifo", "here.fifo"):
        arrived = site.drain(queue, AttributeNames=["MessageGroupId"])
        assert [(m["Body"], m["MessageAttributes"], m["Attributes"]) for m in arrived] == [
            (body, attributes, {"MessageGroupId": "g"}) for body in ("first", "second")
        ]


def test_an_event_for_a_missing_bus_is_kept_beside_those_that_arrive(server, tmp_path):
    site, keepq = Site(server), Commands(server.url, tmp_path)
    site.rule("placed", site.queue("mail"))
    site.put("typo", "default", "other")
    assert len(site.bodies("mail")) == 1
    found = {(row["Rule"], row["QueueArn"]) for row in keepq.rows("check", status=1)}
    assert ("discarded-messages", "arn:aws:events:us-east-1:000000000000:event-bus/typo") in found
    scrape = Scrape(server.url)
    labels = {"kind": "bus", "reason": "undeliverable"}
    assert scrape.value("keepq_discarded_messages", **labels, source="", account="", region="") == 2
    assert scrape.value("keepq_messages_discarded_total", **labels) == 2
    keepq.run("redrive", "typo", "--discarded", "--to", "mail")
    assert [json.loads(body)["source"] for body in site.bodies("mail")] == ["shop"]


@pytest.mark.parametrize("limit", [1_048_576, 262_144])
def test_a_dead_letter_queue_takes_what_its_envelope_made_too_large(start_server, limit):
    site = Site(start_server(limits={"max_message_bytes": limit}))
    site.queue("dead", MaximumMessageSize="1024")
    site.rule("placed", site.queue("mail"), dead_letter="dead")
    detail = {"text": "x" * (limit - 100)}
    entry = {"Source": "shop", "DetailType": "Placed", "Detail": json.dumps(detail)}
    assert site.events.put_events(Entries=[entry])["FailedEntryCount"] == 0
    assert [json.loads(body)["detail"] for body in site.bodies("dead")] == [detail]

    topic = site.topic("news", "mail", dead_letter="dead", RawMessageDelivery="false")
    text = "\x01" * 220_000  # JSON writes each in six bytes.
    site.sns.publish(TopicArn=topic, Message=text)
    assert [json.loads(body)["Message"] for body in site.bodies("dead")] == [text]
    assert site.bodies("mail") == []


def test_the_whole_event_is_kept_if_its_transformer_fails(server, tmp_path):
    site = Site(server)
    site.rule("placed", site.queue("mail"))
    transformer = {"InputPathsMap": {"x": "$.detail"}, "InputTemplate": f"[{'<x>,' * 500}0]"}
    target = {"Id": "mail", "Arn": arn("mail"), "InputTransformer": transformer}
    site.events.put_targets(Rule="placed", Targets=[target])
    detail = json.dumps({"text": "x" * 10_000})
    site.events.put_events(Entries=[{"Source": "shop", "DetailType": "Placed", "Detail": detail}])
    [row] = Commands(server.url, tmp_path).rows("peek", "default", "--discarded")
    assert json.loads(row["Body"])["source"] == "shop"
    assert "input transformer" in row["Cause"]


def test_copies_are_reported_although_none_is_kept(start_server, tmp_path):
    site = Site(start_server(limits={"keep_discarded_seconds": 0}))
    site.sns.publish(TopicArn=site.topic("news", "gone"), Message="hello")
    keepq = Commands(site.server.url, tmp_path)
    assert keepq.rows("peek", "news", "--discarded") == []
    fixes = {row["Rule"]: row["Fix"] for row in keepq.rows("check", status=1)}
    assert fixes["dropped-copies"].startswith("1 could not be kept")
