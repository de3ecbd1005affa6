import hashlib
import json

import pytest

from tests.support.sqs import arn_of


def test_the_event_is_lambdas_and_success_deletes_it(rig, endpoint):
    jobs = rig()
    attributes = {
        "n": {"DataType": "Number", "StringValue": "6"},
        "raw": {"DataType": "Binary", "BinaryValue": b"\x00\xff"},
    }
    sent = jobs.queue.send('{"a": "é"}', MessageAttributes=attributes)
    invocation = endpoint.next()
    [record] = invocation.records
    assert record.pop("receiptHandle")
    assert record.pop("attributes").keys() == {
        "ApproximateReceiveCount",
        "SentTimestamp",
        "SenderId",
        "ApproximateFirstReceiveTimestamp",
    }
    lists = {"stringListValues": [], "binaryListValues": []}
    assert record == {
        "messageId": sent["MessageId"],
        "body": '{"a": "é"}',
        "messageAttributes": {
            "n": {"stringValue": "6", "dataType": "Number", **lists},
            "raw": {"binaryValue": "AP8=", "dataType": "Binary", **lists},
        },
        "md5OfMessageAttributes": sent["MD5OfMessageAttributes"],
        "md5OfBody": hashlib.md5('{"a": "é"}'.encode()).hexdigest(),
        "eventSource": "aws:sqs",
        "eventSourceARN": arn_of("jobs"),
        "awsRegion": "us-east-1",
    }
    invocation.reply()
    jobs.settled()


def test_a_batch_closes_on_its_size(rig, endpoint):
    jobs = rig("batch_size = 600\nbatch_window = 300\nenabled = false")
    jobs.fill(610)
    jobs.update(Enabled=True)
    [invocation] = endpoint.take(1)
    assert invocation.bodies == [str(number) for number in range(600)]


def test_a_batch_closes_at_the_end_of_its_window_and_stays_hidden_until_then(rig, endpoint):
    jobs = rig("batch_size = 100\nbatch_window = 300")
    jobs.queue.send("first")
    jobs.settled(in_flight=1)
    jobs.server.advance(299)
    jobs.queue.send("second")
    jobs.settled(in_flight=2)
    assert endpoint.is_quiet()
    jobs.server.advance(1)
    invocation = endpoint.next()
    assert (invocation.bodies, invocation.receive_counts) == (["first", "second"], [1, 1])
    jobs.server.advance(30)
    assert jobs.queue.receive() == []


def test_a_batch_that_a_pause_has_outlasted_is_claimed_again_uncounted(rig, endpoint):
    jobs = rig("batch_size = 100\nbatch_window = 10")
    jobs.queue.send("a")
    jobs.settled(in_flight=1)
    jobs.server.advance(3600)
    assert endpoint.next().receive_counts == [1]
    assert jobs.queue.receive() == []


def test_a_batch_closes_before_six_megabytes_and_the_overflow_opens_the_next(rig, endpoint):
    jobs = rig("enabled = false")
    for letter in "abcd":
        jobs.queue.send(letter + '"' * 1_000_000)  # Twice as long once it is escaped.
    jobs.update(Enabled=True)
    small, large = sorted(endpoint.take(2), key=lambda each: each.size_bytes)
    assert [body[0] for body in large.bodies + small.bodies] == list("abcd")
    assert 6_000_000 < large.size_bytes <= 6 * 1024 * 1024
    assert small.receive_counts == [1]


def test_a_message_above_max_batch_kb_goes_alone(rig, endpoint):
    jobs = rig("max_batch_kb = 2\nenabled = false")
    jobs.queue.fill("a", "b", "c" * 5000, "d")
    jobs.update(Enabled=True)
    batches = sorted("".join(body[0] for body in each.bodies) for each in endpoint.take(3))
    assert batches == ["ab", "c", "d"]


def test_disabling_gives_back_a_batch_that_has_not_started(rig, endpoint):
    jobs = rig("batch_size = 100\nbatch_window = 300")
    jobs.queue.send("a")
    jobs.settled(in_flight=1)
    jobs.update(Enabled=False)
    jobs.settled(ready=1)
    assert jobs.peek()[0]["ReceiveCount"] == 0
    assert endpoint.is_quiet()


def test_unmatched_messages_are_deleted_without_an_invocation(rig, endpoint):
    jobs = rig('filters = [{ body = { kind = ["photo"] } }, { body = ["plain"] }]')
    jobs.queue.fill('{"kind": "photo"}', '{"kind": "video"}', "plain", "other", "[1]")
    invocation = endpoint.next()
    assert invocation.bodies == ['{"kind": "photo"}', "plain"]
    invocation.reply()
    jobs.settled()


def test_unmatched_messages_can_go_to_another_queue(rig, endpoint):
    jobs = rig('filters = [{ body = ["wanted"] }]\nfiltered_to = "other"')
    sent = jobs.queue.send("unwanted")
    jobs.settled()
    [moved] = jobs.other.receive()
    assert (moved["MessageId"], moved["Body"]) == (sent["MessageId"], "unwanted")


def test_nothing_is_filtered_away_while_its_destination_is_missing(rig, endpoint):
    jobs = rig('filters = [{ body = ["wanted"] }]\nfiltered_to = "other"')
    jobs.other.drop()
    jobs.queue.send("unwanted")
    assert endpoint.is_quiet()
    assert jobs.queue.counts() == (1, 0, 0)
    jobs.other.sqs.create_queue(QueueName="other")
    jobs.settled()
    assert jobs.other.counts() == (1, 0, 0)


def test_a_mapping_goes_on_after_its_queue_is_purged_or_made_again(rig, endpoint):
    jobs = rig()
    jobs.queue.purge()
    jobs.queue.send("after the purge")
    endpoint.next().reply()
    jobs.queue.drop()
    jobs.queue.sqs.create_queue(QueueName="jobs")
    jobs.queue.send("in the new queue")
    assert endpoint.next().bodies == ["in the new queue"]


@pytest.mark.sqlite_only
def test_a_message_that_is_too_costly_to_filter_reaches_the_function(rig, endpoint):
    wildcards = ", ".join(f'{{ wildcard = "*x*{number}*" }}' for number in range(150))
    jobs = rig(f"filters = [{{ body = {{ a = [{wildcards}] }} }}]")
    body = json.dumps({"a": ["y"] * 25_000})
    jobs.queue.send(body)
    invocation = endpoint.next()
    invocation.reply()
    assert invocation.bodies == [body]


def test_a_quiet_group_is_in_the_first_batch_behind_a_noisy_one(rig, endpoint):
    jobs = rig("batch_size = 2\nenabled = false")
    jobs.queue.fill(*"0123456789", group="noisy")
    jobs.queue.send("quiet", "quiet")
    jobs.update(Enabled=True)
    invocations = [endpoint.next() for _ in range(5)]
    assert ["0", "quiet"] in [[record["body"] for record in each.records] for each in invocations]
