from hashlib import sha256

import pytest

from tests.support.sqs import bodies, refused


@pytest.mark.sqlite_only
def test_a_send_needs_a_group_and_a_way_to_deduplicate(fifo):
    with refused("MissingParameter", "MessageGroupId"):
        fifo.send("x")
    with refused("InvalidParameterValue", "1 to 128 in length."):
        fifo.send("x", group="")
    fifo.set(ContentBasedDeduplication="false")
    with refused("InvalidParameterValue", "should either have ContentBasedDeduplication"):
        fifo.send("x", group="g")


def test_a_message_carries_its_ids_and_a_rising_sequence_number(fifo):
    numbers = [fifo.send(body, group="g")["SequenceNumber"] for body in "ab"]
    assert int(numbers[0]) < int(numbers[1])
    assert len(numbers[0]) == 20
    attributes = fifo.receive()[0]["Attributes"]
    assert attributes["SequenceNumber"] == numbers[0]
    assert attributes["MessageGroupId"] == "g"
    assert attributes["MessageDeduplicationId"] == sha256(b"a").hexdigest()


def test_a_receive_empties_one_group_before_the_next(fifo):
    for body in ("a1", "b1", "a2", "a3"):
        fifo.send(body, group=body[0])
    assert bodies(fifo.receive()) == ["a1", "a2", "a3", "b1"]


def test_a_message_in_flight_blocks_only_its_own_group(fifo):
    fifo.fill("a1", "a2", group="a")
    [head] = fifo.receive(1)
    fifo.send("b1", group="b")
    assert bodies(fifo.receive()) == ["b1"]
    fifo.delete(head)
    assert bodies(fifo.receive()) == ["a2"]


def test_a_group_stays_blocked_after_a_partial_delete_and_a_new_send(fifo):
    fifo.fill("1", "2", group="g")
    first, second = fifo.receive()
    fifo.delete(first)
    fifo.send("3", group="g")
    assert fifo.receive() == []
    fifo.delete(second)
    assert bodies(fifo.receive()) == ["3"]


def test_a_group_is_served_up_to_its_first_hidden_message(server, fifo):
    fifo.fill("1", "2", "3", group="g")
    fifo.hide(fifo.receive()[1], 100)
    server.advance(30)
    assert bodies(fifo.receive()) == ["1"]


def test_a_released_head_returns_while_later_messages_are_out(fifo):
    fifo.fill("1", "2", group="g")
    fifo.hide(fifo.receive()[0], 0)
    assert bodies(fifo.receive()) == ["1"]


def test_a_released_follower_waits_for_its_head(fifo):
    fifo.fill("1", "2", group="g")
    fifo.hide(fifo.receive()[1], 0)
    assert fifo.receive() == []


def test_an_expired_head_frees_its_group(server, fifo):
    fifo.set(MessageRetentionPeriod=60)
    fifo.send("old", group="g")
    fifo.receive(VisibilityTimeout=600)
    server.advance(50)
    fifo.send("new", group="g")
    server.advance(10)
    assert bodies(fifo.receive()) == ["new"]


def test_a_duplicate_is_acknowledged_as_the_first_and_dropped(fifo):
    first = fifo.send("first", group="a", MessageDeduplicationId="d")
    second = fifo.send("second", group="b", MessageDeduplicationId="d")
    assert second["MessageId"] == first["MessageId"]
    assert second["SequenceNumber"] == first["SequenceNumber"]
    assert second["MD5OfMessageBody"] != first["MD5OfMessageBody"]
    assert bodies(fifo.receive()) == ["first"]


def test_deduplication_outlives_the_message_and_ends_five_minutes_after_it_was_sent(server, fifo):
    fifo.send("x", group="g")
    fifo.delete(fifo.receive()[0])
    server.advance(299)
    fifo.send("x", group="g")
    assert fifo.receive() == []
    server.advance(1)
    fifo.send("x", group="g")
    assert bodies(fifo.receive()) == ["x"]


def test_content_and_explicit_ids_share_a_namespace_even_within_a_batch(fifo):
    fifo.fill("x", "x", group="g")
    fifo.send("other", group="g", MessageDeduplicationId=sha256(b"x").hexdigest())
    fifo.send("x", group="g", MessageDeduplicationId="explicit")
    assert bodies(fifo.receive()) == ["x", "x"]


def test_group_scope_deduplicates_within_each_group(fifo):
    fifo.set(DeduplicationScope="messageGroup", FifoThroughputLimit="perMessageGroupId")
    for group in "aab":
        fifo.send("x", group=group)
    assert [message["Attributes"]["MessageGroupId"] for message in fifo.receive()] == ["a", "b"]


def test_purge_forgets_duplicates_and_frees_groups(fifo):
    before = fifo.send("x", group="g")
    fifo.receive()
    fifo.purge()
    after = fifo.send("x", group="g")
    assert int(after["SequenceNumber"]) > int(before["SequenceNumber"])
    assert bodies(fifo.receive()) == ["x"]


def test_only_the_queue_can_delay_a_message(server, fifo):
    fifo.set(DelaySeconds=10)
    with refused("InvalidParameterValue", "not valid for this queue type"):
        fifo.send("x", group="g", DelaySeconds=5)
    fifo.send("x", group="g", DelaySeconds=0)
    assert (fifo.receive(), fifo.counts()) == ([], (0, 0, 1))
    server.advance(10)
    assert bodies(fifo.receive()) == ["x"]


def test_changing_the_delay_affects_messages_already_queued(server, fifo):
    fifo.set(DelaySeconds=10)
    fifo.send("x", group="g")
    fifo.set(DelaySeconds=100)
    server.advance(50)
    assert fifo.receive() == []
    fifo.set(DelaySeconds=0)
    assert bodies(fifo.receive()) == ["x"]


def test_a_repeated_attempt_gets_the_same_handles_and_a_fresh_timeout(server, fifo):
    fifo.fill("1", "2", group="g")
    first = fifo.receive(ReceiveRequestAttemptId="try")
    server.advance(20)
    assert fifo.receive(ReceiveRequestAttemptId="try") == first
    server.advance(20)
    assert fifo.receive(ReceiveRequestAttemptId="another") == []
    fifo.delete(first[0])
    assert fifo.counts() == (0, 1, 0)


def test_an_attempt_is_not_replayed_once_a_message_was_touched(fifo):
    fifo.fill("1", "2", group="a")
    fifo.delete(fifo.receive(ReceiveRequestAttemptId="deleted")[0])
    assert fifo.receive(ReceiveRequestAttemptId="deleted") == []
    fifo.send("3", group="b")
    fifo.hide(fifo.receive(ReceiveRequestAttemptId="changed")[0], 60)
    assert fifo.receive(ReceiveRequestAttemptId="changed") == []


def test_an_attempt_is_forgotten_after_five_minutes(server, fifo):
    fifo.send("x", group="g")
    fifo.receive(ReceiveRequestAttemptId="try", VisibilityTimeout=600)
    server.advance(300)
    assert fifo.receive(ReceiveRequestAttemptId="try") == []


def test_a_standard_queue_ignores_attempt_ids(queue):
    queue.fill("a", "b")
    queue.receive(1, ReceiveRequestAttemptId="try")
    assert bodies(queue.receive(1, ReceiveRequestAttemptId="try")) == ["b"]
