import json

import pytest

from keepq.base.errors import StartupError
from keepq.testing import Server

BODIES = [str(number) for number in range(30)]
ALL = {"duplicates": 0.3, "reordering": 0.5, "empty_polls": 0.3}


def consume(server, name="jobs", limit=3):
    """Send BODIES, and return the answer to each poll until the queue is empty."""
    sqs = server.client("sqs")
    attributes = {"FifoQueue": "true"} if name.endswith(".fifo") else {}
    dead = sqs.create_queue(QueueName=f"dead-{name}", Attributes=attributes)["QueueUrl"]
    arn = f"arn:aws:sqs:us-east-1:000000000000:{dead.rsplit('/')[-1]}"
    redrive = {"RedrivePolicy": json.dumps({"deadLetterTargetArn": arn, "maxReceiveCount": 1})}
    url = sqs.create_queue(QueueName=name, Attributes=attributes | redrive)["QueueUrl"]
    for body in BODIES:
        fifo = {"MessageGroupId": "g", "MessageDeduplicationId": body} if attributes else {}
        sqs.send_message(QueueUrl=url, MessageBody=body, **fifo)
    polls, ready = [], "ApproximateNumberOfMessages"
    while int(sqs.get_queue_attributes(QueueUrl=url, AttributeNames=[ready])["Attributes"][ready]):
        messages = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=limit).get("Messages", [])
        assert len(messages) <= limit
        polls.append([message["Body"] for message in messages])
        for message in messages:
            sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
    return polls


def joined(polls):
    return [body for poll in polls for body in poll]


@pytest.mark.parametrize("store_kind", ["sqlite", "postgres"])
def test_a_seed_repeats_its_faults_and_loses_nothing(start_server):
    first, again, other = (
        consume(start_server(misbehaviour=ALL | {"seed": seed})) for seed in (1, 1, 2)
    )
    assert first == again != other
    assert [] in first
    assert len(joined(first)) > len(BODIES)
    assert set(joined(first)) == set(joined(other)) == set(BODIES)


def test_a_message_is_duplicated_only_once(start_server):
    polls = consume(start_server(misbehaviour={"duplicates": 1}))
    assert sorted(joined(polls)) == sorted(BODIES * 2)


def test_single_receives_are_reordered_on_a_frozen_clock(start_server):
    server = start_server(misbehaviour={"reordering": 0.5, "seed": 1}, frozen=True)
    bodies = joined(consume(server, limit=1))
    assert sorted(bodies, key=int) == BODIES != bodies


def test_only_short_polls_come_back_empty(start_server):
    sqs = start_server(misbehaviour={"empty_polls": 1}).client("sqs")
    url = sqs.create_queue(QueueName="jobs")["QueueUrl"]
    sqs.send_message(QueueUrl=url, MessageBody="a")
    assert "Messages" not in sqs.receive_message(QueueUrl=url)
    assert sqs.receive_message(QueueUrl=url, WaitTimeSeconds=1)["Messages"]


def test_fifo_queues_behave(start_server):
    polls = consume(start_server(misbehaviour=dict.fromkeys(ALL, 1)), "jobs.fifo")
    assert joined(polls) == BODIES
    assert all(polls)


def test_a_mapping_meets_the_faults_that_the_file_asks_for(start_chain):
    chain = start_chain("[misbehaviour]\nduplicates = 1\nreordering = 0.5\nseed = 1")
    chain.send("second", *BODIES[:10])
    kept = chain.kept_once_idle()
    assert sorted(kept) == sorted(BODIES[:10] * 2)
    assert kept[:10] != BODIES[:10]


def test_an_error_in_the_block_carries_the_seed():
    with pytest.raises(KeyError, match="seed = 7"), Server(misbehaviour=ALL | {"seed": 7}):
        raise KeyError


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"duplicates": 20}, "misbehaviour.duplicates: 20 is not valid. Use a number from 0 to 1"),
        ({"reordering": float("nan")}, "misbehaviour.reordering"),
        ({"duplicate": 0.1}, "Did you mean duplicates"),
        ({"seed": "x"}, "misbehaviour.seed"),
    ],
)
def test_a_mistake_is_named(keys, message):
    with pytest.raises(StartupError, match=message):
        Server(misbehaviour=keys)
