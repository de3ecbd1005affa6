from hashlib import md5

import pytest

from tests.support.sqs import bodies, failures, refused, successes

PREFIX = "AWS.SimpleQueueService."


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("action", "entry"),
    [
        ("send_message_batch", {"MessageBody": "x"}),
        ("delete_message_batch", {"ReceiptHandle": "x"}),
        ("change_message_visibility_batch", {"ReceiptHandle": "x", "VisibilityTimeout": 1}),
    ],
)
def test_a_badly_formed_batch_fails_whole(sqs, queue, action, entry):
    for ids, code, text in [
        ([], "EmptyBatchRequest", "There should be at least one"),
        (list("abcdefghijk"), "TooManyEntriesInBatchRequest", "You have sent 11."),
        (["a", "a"], "BatchEntryIdsNotDistinct", "Id a repeated."),
        (["a", "b.c"], "InvalidBatchEntryId", "at most 80 letters long"),
        (["a" * 81], "InvalidBatchEntryId", "at most 80 letters long"),
    ]:
        with refused(PREFIX + code, text):
            getattr(sqs, action)(QueueUrl=queue.url, Entries=[{"Id": id, **entry} for id in ids])
    assert queue.counts() == (0, 0, 0)


def test_each_entry_gets_its_own_id_and_checksum(queue):
    texts = [f"message {number}" for number in range(10)]
    sent = queue.send_batch(*({"MessageBody": text} for text in texts))["Successful"]
    received = {message["MessageId"]: message["Body"] for message in queue.receive()}
    assert [received[entry["MessageId"]] for entry in sent] == texts
    assert [entry["MD5OfMessageBody"] for entry in sent] == [
        md5(text.encode()).hexdigest() for text in texts
    ]


def test_a_bad_entry_fails_alone(queue):
    queue.set(MaximumMessageSize=1024)
    reply = queue.send_batch(
        {"MessageBody": "a" * 1024},
        {"MessageBody": "x" * 1025},
        {"MessageBody": "\x01"},
        {"MessageBody": ""},
        {"MessageBody": "x", "DelaySeconds": 901},
        {"MessageBody": "b" * 1024},
    )
    assert successes(reply) == ["0", "5"]
    assert failures(reply) == {
        "1": "InvalidParameterValue",
        "2": "InvalidMessageContents",
        "3": "EmptyValue",
        "4": "InvalidParameterValue",
    }
    assert all(entry["SenderFault"] for entry in reply["Failed"])
    assert bodies(queue.receive()) == ["a" * 1024, "b" * 1024]


def test_a_batch_may_hold_one_mebibyte_in_all(queue):
    half = "x" * 524_288
    with refused(PREFIX + "BatchRequestTooLong", "You have sent 1048577 bytes."):
        queue.fill(half, half, "x")
    queue.fill(half, half)
    assert queue.counts() == (2, 0, 0)


@pytest.mark.sqlite_only
def test_a_fifo_entry_without_its_ids_fails_the_whole_batch(fifo):
    fifo.set(ContentBasedDeduplication="false")
    good = {"MessageBody": "x", "MessageGroupId": "g", "MessageDeduplicationId": "d"}
    with refused("InvalidParameterValue", "MessageGroupId"):
        fifo.send_batch(good, {"MessageBody": "x", "MessageDeduplicationId": "e"})
    with refused("InvalidParameterValue", "ContentBasedDeduplication"):
        fifo.send_batch(good, {"MessageBody": "x", "MessageGroupId": "g"})
    assert fifo.counts() == (0, 0, 0)


def test_a_batch_delete_reports_each_handle(sqs, queue):
    queue.fill("a", "b")
    first, _ = queue.receive()
    handles = {"good": first["ReceiptHandle"], "again": first["ReceiptHandle"], "bad": "garbage"}
    reply = sqs.delete_message_batch(
        QueueUrl=queue.url,
        Entries=[{"Id": id, "ReceiptHandle": handle} for id, handle in handles.items()],
    )
    assert successes(reply) == ["good", "again"]
    assert failures(reply) == {"bad": "ReceiptHandleIsInvalid"}
    assert queue.counts() == (0, 1, 0)


def test_a_batch_of_visibility_changes_reports_each_entry(sqs, queue):
    queue.fill("released", "too long", "deleted")
    messages = queue.receive()
    queue.delete(messages[2])
    handles = [message["ReceiptHandle"] for message in messages] + ["garbage"]
    reply = sqs.change_message_visibility_batch(
        QueueUrl=queue.url,
        Entries=[
            {"Id": str(number), "ReceiptHandle": handles[number], "VisibilityTimeout": seconds}
            for number, seconds in enumerate([0, 43_201, 0, 0])
        ],
    )
    assert failures(reply) == {
        "1": "InvalidParameterValue",
        "2": "InvalidParameterValue",
        "3": "ReceiptHandleIsInvalid",
    }
    assert bodies(queue.receive()) == ["released"]
