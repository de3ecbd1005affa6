"""What a queue gets from a topic."""

import json
import re
from hashlib import sha256
from urllib.request import urlopen

import pytest

from tests.services.sns import support
from tests.services.sns.support import (
    attribute,
    bodies,
    make_queue,
    received,
    refusal,
    subscribe,
    subscribe_new,
)
from tests.support.accounts import arn

store_kind, sns, topic = support.store_kind, support.sns, support.topic
TRACE = "Root=1-5759e988-bd862e3fe1be46a994272793"


def test_one_publish_arrives_in_an_envelope_and_raw(sns, sqs, topic):
    subscribe_new(sns, sqs, topic, "wrapped")
    subscribe_new(sns, sqs, topic, "raw", RawMessageDelivery=True)
    sns.meta.events.register(
        "before-call.sns.Publish",
        lambda params, **_: params["headers"].update({"X-Amzn-Trace-Id": TRACE}),
    )
    text = 'a "quoted" é\r\n\\'
    attributes = {
        "n": attribute("1.50", "Number"),
        "b": {"DataType": "Binary", "BinaryValue": b"\0"},
    }
    sent = sns.publish(
        TopicArn=topic, Message=text, Subject="Hi", MessageAttributes=attributes, MessageGroupId="g"
    )

    (wrapped,), (raw,) = received(sqs, "wrapped"), received(sqs, "raw")
    envelope = json.loads(wrapped["Body"])
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", envelope.pop("Timestamp"))
    unsubscribe_url = envelope.pop("UnsubscribeURL")
    assert envelope == {
        "Type": "Notification",
        "MessageId": sent["MessageId"],
        "TopicArn": topic,
        "Subject": "Hi",
        "Message": text,
        "SignatureVersion": "1",
        "Signature": "a2VlcHEgZG9lcyBub3Qgc2lnbiBtZXNzYWdlcw==",
        "SigningCertURL": "https://keepq.invalid/unsigned.pem",
        "MessageAttributes": {
            "n": {"Type": "Number", "Value": "1.50"},
            "b": {"Type": "Binary", "Value": "AA=="},
        },
    }
    assert "MessageAttributes" not in wrapped and "SequenceNumber" not in sent
    assert (raw["Body"], raw["MessageAttributes"]["b"]) == (text, attributes["b"])
    for message in (wrapped, raw):
        assert message["Attributes"].items() >= {("AWSTraceHeader", TRACE), ("MessageGroupId", "g")}

    urlopen(unsubscribe_url).close()
    structured = json.dumps({"default": "any", "sqs": "mine"})
    sns.publish(TargetArn=topic, Message=structured, MessageStructure="json")
    assert (bodies(sqs, "wrapped"), bodies(sqs, "raw")) == ([], ["mine"])


@pytest.mark.sqlite_only
def test_filters_choose_by_attributes_or_body_and_a_change_holds_at_once(sns, sqs, topic):
    policies = {
        "dear": {"price": [{"numeric": [">", 10]}]},
        "red": {"colours": ["red"]},
        "body": {"order": {"kind": [{"prefix": "ph"}]}},
    }
    made = {
        name: subscribe_new(
            *(sns, sqs, topic, name),
            RawMessageDelivery=True,
            FilterPolicy=policy,
            FilterPolicyScope="MessageBody" if name == "body" else "MessageAttributes",
        )
        for name, policy in policies.items()
    }
    photo = '{"order": {"kind": "photo"}}'
    messages = {
        "number": {"price": attribute("1.1e1", "Number")},
        "text": {"price": attribute("11")},
        "list": {"colours": attribute('["blue", "red"]', "String.Array")},
        photo: {},
    }
    entries = [
        {"Id": str(number), "Message": body, "MessageAttributes": attributes}
        for number, (body, attributes) in enumerate([*messages.items(), ("", {})])
    ]
    reply = sns.publish_batch(TopicArn=topic, PublishBatchRequestEntries=entries)
    assert [each["Id"] for each in reply["Successful"]] == ["0", "1", "2", "3"]
    assert [(each["Id"], each["Code"]) for each in reply["Failed"]] == [("4", "InvalidParameter")]
    assert [bodies(sqs, name) for name in policies] == [["number"], ["list"], [photo]]

    sns.set_subscription_attributes(SubscriptionArn=made["red"], AttributeName="FilterPolicy")
    sns.publish(TopicArn=topic, Message="plain")
    assert [bodies(sqs, name) for name in policies] == [[], ["plain"], []]


def test_a_fifo_topic_drops_duplicates_and_passes_its_ids_to_fifo_queues(server, sns, sqs):
    attributes = {"FifoTopic": "true", "ContentBasedDeduplication": "true"}
    topic = sns.create_topic(Name="t.fifo", Attributes=attributes)["TopicArn"]
    for name in ("q.fifo", "standard"):
        subscribe_new(sns, sqs, topic, name)
    with refusal("The MessageGroupId parameter is required for FIFO topics"):
        sns.publish(TopicArn=topic, Message="a")
    first, again, second = (
        sns.publish(TopicArn=topic, Message=body, MessageGroupId="g") for body in "aab"
    )
    assert again["MessageId"] == first["MessageId"]
    assert first["SequenceNumber"] < second["SequenceNumber"]

    ordered = received(sqs, "q.fifo")
    numbers = [json.loads(each["Body"])["SequenceNumber"] for each in ordered]
    assert numbers == [first["SequenceNumber"], second["SequenceNumber"]]
    assert ordered[0]["Attributes"]["MessageDeduplicationId"] == sha256(b"a").hexdigest()
    assert ["MessageGroupId" in each["Attributes"] for each in received(sqs, "standard")] == [0, 0]
    server.advance(301)
    later = sns.publish(TopicArn=topic, Message="a", MessageGroupId="g")
    assert later["MessageId"] != first["MessageId"]


def test_what_a_queue_cannot_take_goes_to_the_dead_letter_queue(sns, sqs, topic):
    make_queue(sqs, "dead")
    redrive = {"deadLetterTargetArn": arn("dead")}
    subscribe(sns, topic, arn("q"), RawMessageDelivery=True, RedrivePolicy=redrive)
    sns.publish(TopicArn=topic, Message="no queue yet")
    assert bodies(sqs, "dead") == ["no queue yet"]

    make_queue(sqs, "q")
    eleven = {f"a{number}": attribute("x") for number in range(11)}
    sns.publish(TopicArn=topic, Message="many", MessageAttributes=eleven)
    sns.publish(TopicArn=topic, Message="\0\uffff")
    assert {json.loads(body)["Message"] for body in bodies(sqs, "dead")} == {"many", "\0\uffff"}
    assert bodies(sqs, "q") == []


@pytest.mark.parametrize("store_kind", ["sqlite"])
def test_a_bad_publish_is_refused_and_stores_nothing(sns, sqs, topic):
    subscribe_new(sns, sqs, topic, "q")
    for fields, text in [
        ({"Message": ""}, "Empty message"),
        ({"Message": "é" * 131_073}, "Message too long"),
        ({"Subject": "a\nb"}, "Subject"),
        ({"MessageStructure": "json"}, "JSON message body failed to parse"),
        ({"MessageStructure": "json", "Message": '{"sqs": "a"}'}, "No default entry"),
        ({"MessageDeduplicationId": "d"}, "not valid for this topic type"),
        ({"MessageGroupId": "a b"}, "MessageGroupId"),
        ({"MessageAttributes": {"a": attribute("x", "String.Array")}}, "JSON list"),
        ({"PhoneNumber": "+15555550100"}, "does not support text messages"),
    ]:
        with refusal(text):
            sns.publish(**{"TopicArn": topic, "Message": "a", **fields})
    for bad in (attribute(""), attribute("x", "Number"), attribute("x", "Colour")):
        with refusal("'a'", "ParameterValueInvalid"):
            sns.publish(TopicArn=topic, Message="a", MessageAttributes={"a": bad})
    for ids, body, code in [
        ("", "a", "EmptyBatchRequest"),
        ("abcdefghijk", "a", "TooManyEntriesInBatchRequest"),
        ("aa", "a", "BatchEntryIdsNotDistinct"),
        ("a?", "a", "InvalidBatchEntryId"),
        ("ab", "a" * 131_073, "BatchRequestTooLong"),
    ]:
        entries = [{"Id": each, "Message": body} for each in ids]
        with refusal(code=code):
            sns.publish_batch(TopicArn=topic, PublishBatchRequestEntries=entries)
    costly = {"a": [{"wildcard": f"*x*{number}*"} for number in range(150)]}
    subscribe_new(sns, sqs, topic, "picky", FilterPolicy=costly, FilterPolicyScope="MessageBody")
    with refusal("too many values"):
        sns.publish(TopicArn=topic, Message=json.dumps({"a": [str(n) for n in range(25_000)]}))
    with refusal("Topic does not exist", "NotFound"):
        sns.publish(TopicArn=topic + "x", Message="a")
    assert bodies(sqs, "q") == []


@pytest.mark.sqlite_only
def test_a_topics_filters_share_their_steps(sns, sqs, topic):
    costly = {"a": [{"wildcard": f"*x*{number}*"} for number in range(150)]}
    options = {"FilterPolicy": costly, "FilterPolicyScope": "MessageBody"}
    message = json.dumps({"a": ["y"] * 1_000})
    subscribe_new(sns, sqs, topic, "first", **options)
    sns.publish(TopicArn=topic, Message=message)
    for number in range(15):
        subscribe_new(sns, sqs, topic, f"more{number}", **options)
    with refusal("too many values"):
        sns.publish(TopicArn=topic, Message=message)
