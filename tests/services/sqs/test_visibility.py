import pytest

from tests.support.sqs import Queue, bodies, failures, refused


@pytest.fixture(params=["queue", "fifo"])
def either(request, sqs):
    """A queue of each type that holds one message."""
    queue = request.getfixturevalue(request.param)
    queue.send("x", group="g")
    return queue


def test_an_undeleted_message_returns_when_the_queue_timeout_ends(server, either):
    [first] = either.receive()
    server.advance(29.999)
    assert (either.receive(), either.counts()) == ([], (0, 1, 0))
    server.advance(0.001)
    assert either.counts() == (1, 0, 0)
    [second] = either.receive()
    assert second["MessageId"] == first["MessageId"]
    assert second["ReceiptHandle"] != first["ReceiptHandle"]


def test_a_timeout_of_zero_still_counts_as_a_receive(either):
    either.receive(VisibilityTimeout=0)
    [message] = either.receive()
    assert message["Attributes"]["ApproximateReceiveCount"] == "2"


def test_a_change_counts_from_now_and_for_this_receive_only(server, either):
    [message] = either.receive()
    server.advance(20)
    either.hide(message, 100)
    server.advance(99)
    assert either.receive() == []
    server.advance(1)
    assert len(either.receive()) == 1
    server.advance(30)
    assert len(either.receive()) == 1


def test_a_change_to_zero_releases_the_message(either):
    [message] = either.receive()
    either.hide(message, 0)
    assert bodies(either.receive()) == ["x"]


def test_no_change_reaches_twelve_hours_after_the_receive(server, either):
    [message] = either.receive(VisibilityTimeout=600)
    server.advance(200)
    with refused("InvalidParameterValue", "beyond the limit [43200 seconds]"):
        either.hide(message, 43_000)
    either.hide(message, 42_999)
    server.advance(42_998)
    assert either.counts() == (0, 1, 0)


def test_a_deleted_message_can_be_deleted_again_but_not_hidden(server, either):
    [message] = either.receive()
    either.delete(message)
    either.delete(message)
    with refused("InvalidParameterValue", "Message does not exist or is not available"):
        either.hide(message, 10)
    server.advance(30)
    assert (either.receive(), either.counts()) == ([], (0, 0, 0))


def test_forged_and_foreign_handles_are_refused(sqs, either):
    [message] = either.receive()
    handle = message["ReceiptHandle"]
    altered = handle[:20] + ("B" if handle[20] == "A" else "A") + handle[21:]
    for queue, bad in [(either, "garbage"), (either, altered), (Queue.create(sqs, "b"), handle)]:
        with refused("ReceiptHandleIsInvalid", status=404):
            queue.delete({"ReceiptHandle": bad})
        with refused("ReceiptHandleIsInvalid", status=404):
            queue.hide({"ReceiptHandle": bad}, 0)
    assert either.counts() == (0, 1, 0)


def test_a_standard_handle_works_after_its_timeout(server, queue):
    queue.fill("deleted", "hidden")
    deleted, hidden = queue.receive()
    server.advance(30)
    queue.delete(deleted)
    queue.hide(hidden, 10)
    assert queue.counts() == (0, 1, 0)


def test_a_standard_handle_from_an_earlier_receive_deletes(queue):
    queue.send("x")
    [old] = queue.receive(VisibilityTimeout=0)
    queue.receive()
    queue.delete(old)
    assert queue.counts() == (0, 0, 0)


def test_a_fifo_handle_expires_with_its_timeout(server, sqs, fifo):
    def assert_expired():
        with refused("InvalidParameterValue", "The receipt handle has expired."):
            fifo.delete(old)
        with refused("InvalidParameterValue", "The receipt handle has expired."):
            fifo.hide(old, 10)
        entries = [{"Id": "a", "ReceiptHandle": old["ReceiptHandle"]}]
        reply = sqs.delete_message_batch(QueueUrl=fifo.url, Entries=entries)
        assert failures(reply) == {"a": "ReceiptHandleIsInvalid"}

    fifo.send("x", group="g")
    [old] = fifo.receive()
    server.advance(30)
    assert_expired()
    [new] = fifo.receive()
    assert_expired()
    fifo.delete(new)
    assert fifo.counts() == (0, 0, 0)


@pytest.mark.sqlite_only
def test_a_receipt_handle_has_no_character_that_a_client_could_take_for_a_separator(sqs):
    queue = sqs.create_queue(QueueName="handles")["QueueUrl"]
    sqs.send_message(QueueUrl=queue, MessageBody="job")
    [message] = sqs.receive_message(QueueUrl=queue)["Messages"]
    assert message["ReceiptHandle"].isalnum()
