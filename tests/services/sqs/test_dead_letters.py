import json

import pytest

from tests.support.sqs import (
    Queue,
    arn_of,
    bodies,
    fail_all,
    redrive_to,
    refused,
    with_dead_letters,
)


@pytest.mark.sqlite_only
def test_a_redrive_policy_reads_back_with_a_number_until_it_is_cleared(sqs, queue):
    dead = Queue.create(sqs, "dead")
    queue.set(RedrivePolicy=redrive_to(dead.arn, "3"))
    assert json.loads(queue.attributes()["RedrivePolicy"]) == json.loads(redrive_to(dead.arn, 3))
    queue.set(RedrivePolicy="")
    assert "RedrivePolicy" not in queue.attributes()


@pytest.mark.sqlite_only
def test_the_target_must_exist_in_the_region_and_be_of_the_same_type(
    server, connect, sqs, queue, fifo
):
    abroad = Queue.create(connect(server, "eu-west-1"), "dead")
    for arn, reason in [
        (arn_of("missing"), "Dead letter target does not exist."),
        (fifo.arn, "must be same type of queue as the source"),
        (abroad.arn, "RedrivePolicy"),
    ]:
        with refused("InvalidParameterValue", reason):
            queue.set(RedrivePolicy=redrive_to(arn))
        with refused("InvalidParameterValue", reason):
            Queue.create(sqs, "new", RedrivePolicy=redrive_to(arn))


def test_the_receive_after_the_last_moves_the_message_whole(server, sqs):
    source, dead = with_dead_letters(sqs, max_receives=2, DelaySeconds=60)
    source.send(
        "x",
        MessageAttributes={"a": {"DataType": "String", "StringValue": "b"}},
        MessageSystemAttributes={"AWSTraceHeader": {"DataType": "String", "StringValue": "Root=1"}},
    )
    for _ in range(2):
        [last] = source.receive()
        server.advance(30)
    assert dead.counts() == (0, 0, 0)
    assert (source.receive(), source.counts()) == ([], (0, 0, 0))
    [letter] = dead.receive()
    for part in ("MessageId", "Body", "MessageAttributes"):
        assert letter[part] == last[part]
    for name in ("AWSTraceHeader", "ApproximateFirstReceiveTimestamp"):
        assert letter["Attributes"][name] == last["Attributes"][name]
    assert letter["Attributes"]["DeadLetterQueueSourceArn"] == source.arn
    assert letter["Attributes"]["ApproximateReceiveCount"] == "3"


def test_a_handle_from_the_source_does_not_reach_the_dead_letter(sqs):
    source, dead = with_dead_letters(sqs)
    source.send("x")
    [message] = source.receive(VisibilityTimeout=0)
    source.receive()
    source.delete(message)
    assert dead.counts() == (1, 0, 0)


def test_a_fifo_group_goes_on_past_its_dead_letter(sqs):
    source, dead = with_dead_letters(sqs, ".fifo")
    source.fill("poison", "next", group="g")
    [poison] = source.receive(1, VisibilityTimeout=0)
    assert bodies(source.receive(1)) == ["next"]
    [letter] = dead.receive()
    assert letter["Attributes"]["MessageDeduplicationId"] == poison["MessageId"]
    assert letter["Attributes"]["MessageGroupId"] == "g"


def test_a_message_stays_while_its_dead_letter_queue_is_missing(sqs):
    source, dead = with_dead_letters(sqs)
    source.send("x")
    dead.drop()
    for _ in range(3):
        assert bodies(source.receive(VisibilityTimeout=0)) == ["x"]
    dead = Queue.create(sqs, "dead")
    fail_all(source)
    assert bodies(dead.receive()) == ["x"]


@pytest.mark.sqlite_only
def test_a_missing_target_does_not_block_other_settings(sqs):
    source, dead = with_dead_letters(sqs)
    dead.drop()
    source.set(VisibilityTimeout=5)
    assert "RedrivePolicy" in source.attributes()


@pytest.mark.sqlite_only
def test_a_dead_letter_queue_lists_its_sources_in_pages(sqs, queue):
    dead = Queue.create(sqs, "dead")
    urls = [Queue.create(sqs, name, RedrivePolicy=redrive_to(dead.arn)).url for name in "abc"]
    pages = sqs.get_paginator("list_dead_letter_source_queues").paginate(
        QueueUrl=dead.url, PaginationConfig={"PageSize": 2}
    )
    assert [page["queueUrls"] for page in pages] == [urls[:2], urls[2:]]
    assert not sqs.list_dead_letter_source_queues(QueueUrl=queue.url).get("queueUrls")


@pytest.mark.sqlite_only
def test_an_allow_policy_decides_who_may_name_the_queue(sqs):
    allow = {"redrivePermission": "byQueue", "sourceQueueArns": [arn_of("source")]}
    source, dead = with_dead_letters(sqs, RedriveAllowPolicy=json.dumps(allow))
    assert json.loads(dead.attributes()["RedriveAllowPolicy"]) == allow
    with refused("InvalidParameterValue", "RedrivePolicy"):
        Queue.create(sqs, "stranger", RedrivePolicy=redrive_to(dead.arn))
    dead.set(RedriveAllowPolicy='{"redrivePermission":"denyAll"}')
    with refused("InvalidParameterValue", "RedrivePolicy"):
        source.set(RedrivePolicy=redrive_to(dead.arn, 5))
    source.send("from a source that was admitted earlier")
    fail_all(source)
    assert dead.counts() == (1, 0, 0)


def test_a_fifo_queue_that_is_its_own_dead_letter_queue_keeps_its_order(fifo):
    fifo.set(RedrivePolicy=redrive_to(fifo.arn, max_receives=1))
    fifo.fill("a", "b", group="g")
    assert [bodies(fifo.receive(1, VisibilityTimeout=0)) for _ in range(3)] == [["a"]] * 3
