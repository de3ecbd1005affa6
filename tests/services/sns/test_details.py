"""Small things in which SNS differs from SQS and EventBridge."""

import json
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from tests.services.sns.support import refusal
from tests.support.routing import Site


def test_what_exists_for_a_filter_policy(server):
    site = Site(server)
    topic = site.topic("news", site.queue("without"), FilterPolicy='{"a": [{"exists": false}]}')
    exists = '{"a": [{"exists": true}]}'
    site.subscribe(topic, site.queue("with"), FilterPolicy=exists, FilterPolicyScope="MessageBody")
    for value in (None, "", 0):
        site.sns.publish(TopicArn=topic, Message=json.dumps({"a": value}), Subject="s" * 100)
    other = {"b": {"DataType": "String", "StringValue": "1"}}
    site.sns.publish(TopicArn=topic, Message="other", MessageAttributes=other)
    assert (site.bodies("with"), site.bodies("without")) == (['{"a": 0}'], ["other"])

    with refusal("Invalid value []. Must be true or false."):
        site.subscribe(topic, "another", RawMessageDelivery="")
    with pytest.raises(HTTPError) as caught:
        urlopen(server.url, b"Action=Publish&Version=2010-03-31&Message=m")
    with caught.value as reply:
        assert b"</Message></Error>" in reply.read()


def test_fifo_dead_letters_keep_their_deduplication_id_and_are_not_dropped_for_it(server):
    site = Site(server)
    topic = site.topic("news.fifo", "a.fifo", "b.fifo", dead_letter=site.queue("dead.fifo"))
    site.sns.publish(TopicArn=topic, Message="m", MessageGroupId="g", MessageDeduplicationId="d")
    letters = site.drain("dead.fifo", AttributeNames=["MessageDeduplicationId"])
    assert [each["Attributes"] for each in letters] == [{"MessageDeduplicationId": "d"}] * 2
