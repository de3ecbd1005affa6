from hashlib import md5

import pytest

from tests.support.sqs import bodies, refused


def text(value, data_type="String"):
    return {"DataType": data_type, "StringValue": value}


def test_a_body_arrives_unchanged_with_its_checksum(queue):
    body = ' <a href="x">&amp; 100%+ \r\n\t é 😀 ]]> '
    sent = queue.send(body)
    [message] = queue.receive()
    assert (message["MessageId"], message["Body"]) == (sent["MessageId"], body)
    assert sent["MD5OfMessageBody"] == message["MD5OfBody"] == md5(body.encode()).hexdigest()
    assert not {"SequenceNumber", "MD5OfMessageAttributes"} & (sent.keys() | message.keys())


@pytest.mark.sqlite_only
def test_a_receive_takes_one_message_and_no_attributes_unless_asked(sqs, queue):
    assert "Messages" not in sqs.receive_message(QueueUrl=queue.url)
    queue.send("a", MessageAttributes={"Foo": text("Bar")})
    queue.send("b")
    [message] = sqs.receive_message(QueueUrl=queue.url)["Messages"]
    assert message.keys() == {"MessageId", "ReceiptHandle", "MD5OfBody", "Body"}


@pytest.mark.sqlite_only
def test_bad_messages_are_refused_and_not_stored(queue):
    with refused("MissingParameter", "The request must contain the parameter MessageBody."):
        queue.send("")
    with refused("InvalidMessageContents", "Invalid binary character '#x0'"):
        queue.send("a\x00")
    with refused("InvalidParameterValue", "DelaySeconds must be >= 0 and <= 900."):
        queue.send("x", DelaySeconds=901)
    with refused("InvalidParameterValue", "not valid for this queue type"):
        queue.send("x", MessageDeduplicationId="d")
    with refused("InvalidParameterValue", "must contain a non-empty value of type 'String'."):
        queue.send("x", MessageAttributes={"a": text("")})
    with refused("InvalidParameterValue"):
        queue.send("x", MessageSystemAttributes={"SenderId": text("me")})
    assert queue.counts() == (0, 0, 0)


@pytest.mark.sqlite_only
def test_bad_receives_are_refused_and_take_nothing(queue):
    queue.send("x")
    for options, reason in [
        ({"limit": 0}, "Must be between 1 and 10"),
        ({"limit": 11}, "Must be between 1 and 10"),
        ({"WaitTimeSeconds": 21}, "Must be >= 0 and <= 20"),
        ({"VisibilityTimeout": -1}, "between 0 and 43200"),
    ]:
        with refused("InvalidParameterValue", reason):
            queue.receive(**options)
    assert queue.counts() == (1, 0, 0)


def test_a_message_of_exactly_one_mebibyte_passes(queue):
    body = "é" * 524_288
    queue.send(body)
    with refused("InvalidParameterValue", "Message must be shorter than 1048576 bytes."):
        queue.send(body + "x")
    assert bodies(queue.receive()) == [body]


def test_attributes_of_every_type_arrive_with_the_same_checksum(queue):
    attributes = {
        "text": text("a\r\n<b>", "String.html"),
        "größe": text("12", "Number.cm"),
        "image": {"DataType": "Binary.png", "BinaryValue": bytes(range(256))},
    }
    sent = queue.send("x", MessageAttributes=attributes)
    [message] = queue.receive()
    assert message["MessageAttributes"] == attributes
    assert message["MD5OfMessageAttributes"] == sent["MD5OfMessageAttributes"]


@pytest.mark.sqlite_only
def test_each_reply_hashes_a_number_as_its_caller_sees_it(queue):
    trimmed_md5 = "d302007e9aa062660afc85fd0a482472"
    sent = queue.send("x", MessageAttributes={"attr1": text("099.120", "Number")})
    [message] = queue.receive()
    assert message["MessageAttributes"] == {"attr1": text("99.12", "Number")}
    assert message["MD5OfMessageAttributes"] == trimmed_md5 != sent["MD5OfMessageAttributes"]


@pytest.mark.sqlite_only
def test_the_checksum_covers_only_the_attributes_returned(queue):
    queue.send("x", MessageAttributes={"Foo": text("Bar"), "Other": text("x")})
    [some] = queue.receive(MessageAttributeNames=["Fo.*"], VisibilityTimeout=0)
    assert some["MessageAttributes"] == {"Foo": text("Bar")}
    assert some["MD5OfMessageAttributes"] == "ae7155c6026991b6d54b11589678bf9c"
    [none] = queue.receive(MessageAttributeNames=["Unknown"])
    assert not {"MessageAttributes", "MD5OfMessageAttributes"} & none.keys()


def test_system_attributes_tell_the_history_of_a_message(server, queue):
    queue.send("x")
    server.advance(5)
    [first] = queue.receive()
    server.advance(30)
    [second] = queue.receive()
    assert second["Attributes"] == {
        "SenderId": first["Attributes"]["SenderId"],
        "SentTimestamp": first["Attributes"]["SentTimestamp"],
        "ApproximateFirstReceiveTimestamp": str(int(first["Attributes"]["SentTimestamp"]) + 5000),
        "ApproximateReceiveCount": "2",
    }


@pytest.mark.sqlite_only
def test_both_ways_of_naming_system_attributes_add_up(queue):
    queue.send("x")
    [message] = queue.receive(
        AttributeNames=["SenderId"], MessageSystemAttributeNames=["SentTimestamp"]
    )
    assert message["Attributes"].keys() == {"SenderId", "SentTimestamp"}


def test_a_trace_header_comes_from_the_attribute_or_else_the_request(sqs, queue):
    def trace(request, **_):
        request.headers["X-Amzn-Trace-Id"] = "Root=request"

    sqs.meta.events.register("before-sign.sqs.SendMessage", trace)
    sent = queue.send("a", MessageSystemAttributes={"AWSTraceHeader": text("Root=attribute")})
    queue.send("b")
    assert "MD5OfMessageSystemAttributes" in sent
    traces = [message["Attributes"]["AWSTraceHeader"] for message in queue.receive()]
    assert traces == ["Root=attribute", "Root=request"]


def test_a_group_id_on_a_standard_queue_is_returned_and_blocks_nothing(queue):
    queue.fill("a", "b", group="tenant")
    queue.receive(1)
    [second] = queue.receive()
    assert second["Attributes"]["MessageGroupId"] == "tenant"
    assert "SequenceNumber" not in second["Attributes"]


def test_the_delay_of_a_message_replaces_that_of_its_queue(server, queue):
    queue.set(DelaySeconds=10)
    queue.send("queue's")
    queue.send("none", DelaySeconds=0)
    queue.send("own", DelaySeconds=20)
    assert queue.counts() == (1, 0, 2)
    server.advance(9.999)
    assert bodies(queue.receive()) == ["none"]
    server.advance(0.001)
    assert bodies(queue.receive()) == ["queue's"]
    server.advance(10)
    assert bodies(queue.receive()) == ["own"]


def test_changing_the_delay_spares_the_messages_of_a_standard_queue(server, queue):
    queue.set(DelaySeconds=10)
    queue.send("x")
    queue.set(DelaySeconds=100)
    server.advance(10)
    assert bodies(queue.receive()) == ["x"]


def test_retention_removes_messages_even_in_flight(server, queue):
    queue.set(MessageRetentionPeriod=60)
    queue.fill("held", "ready")
    [held] = queue.receive(1, VisibilityTimeout=600)
    server.advance(59)
    assert queue.counts() == (1, 1, 0)
    server.advance(1)
    assert (queue.receive(), queue.counts()) == ([], (0, 0, 0))
    queue.delete(held)


def test_shortening_retention_expires_older_messages(server, queue):
    queue.send("old")
    server.advance(100)
    queue.send("new")
    queue.set(MessageRetentionPeriod=60)
    assert bodies(queue.receive()) == ["new"]


def test_raising_retention_brings_back_nothing_that_has_expired(server, queue):
    queue.set(MessageRetentionPeriod=60)
    queue.send("old")
    server.advance(59.9)
    assert queue.counts() == (1, 0, 0)
    server.advance(0.1)
    queue.set(MessageRetentionPeriod=600)
    assert queue.counts() == (0, 0, 0)
