"""Each quota and trap of AWS, with it off and on."""

import pytest

from tests.support.sqs import Queue, bodies, fail_all, refused, with_dead_letters, with_server
from tests.support.waiting import PATIENCE_S

like_aws = with_server(like_aws=True)


def test_a_name_can_be_reused_at_once_and_starts_empty(sqs, queue):
    queue.send("x")
    queue.drop()
    assert Queue.create(sqs, "orders", DelaySeconds=1).counts() == (0, 0, 0)


@pytest.mark.sqlite_only
@like_aws
def test_like_aws_a_name_is_held_for_a_minute(server, sqs, queue):
    queue.drop()
    server.advance(59)
    with refused("AWS.SimpleQueueService.QueueDeletedRecently", "You must wait 60 seconds"):
        Queue.create(sqs, "orders")
    server.advance(1)
    assert Queue.create(sqs, "orders").url == queue.url


def test_a_queue_can_be_purged_twice_running(queue):
    queue.purge()
    queue.send("x")
    queue.purge()
    assert queue.counts() == (0, 0, 0)


@pytest.mark.sqlite_only
@like_aws
def test_like_aws_purges_are_a_minute_apart(server, queue):
    queue.purge()
    server.advance(59)
    with refused("AWS.SimpleQueueService.PurgeQueueInProgress", "on orders is allowed", 403):
        queue.purge()
    server.advance(1)
    queue.purge()


@pytest.mark.sqlite_only
@with_server(like_aws=True, limits={"purge_interval_seconds": 0})
def test_a_limit_overrides_like_aws(queue):
    queue.purge()
    queue.send("x")
    queue.purge()
    assert queue.counts() == (0, 0, 0)


@with_server(limits={"max_in_flight": 2})
def test_at_the_in_flight_cap_a_short_poll_fails_and_a_long_one_waits(queue):
    queue.fill("a", "b", "c")
    first, _ = queue.receive()
    with refused("OverLimit", status=403):
        queue.receive()
    poll = queue.poll(WaitTimeSeconds=20)
    queue.delete(first)
    assert bodies(poll.result(PATIENCE_S)) == ["c"]


@with_server(limits={"max_in_flight": 2})
def test_at_the_in_flight_cap_a_fifo_queue_looks_empty(server, fifo):
    for group in "abc":
        fifo.send(group, group=group)
    assert len(fifo.receive()) == 2
    assert fifo.receive() == []
    server.advance(30)
    assert len(fifo.receive()) == 2


@pytest.mark.sqlite_only
@with_server(limits={"fifo_calls_per_second": 2})
def test_each_fifo_action_has_its_own_rate_and_a_batch_is_one_call(server, queue, fifo):
    fifo.fill("1", "2", "3", group="g")
    fifo.send("4", group="g")
    with refused("RequestThrottled", status=403):
        fifo.send("refused", group="g")
    messages = fifo.receive()
    fifo.receive()
    with refused("RequestThrottled", status=403):
        fifo.receive()
    fifo.delete(messages[0])
    fifo.delete(messages[1])
    with refused("RequestThrottled", status=403):
        fifo.delete(messages[2])
    for _ in range(3):
        queue.send("a standard queue has no rate")
    server.advance(1)
    fifo.send("5", group="g")
    assert fifo.counts() == (1, 2, 0)


@pytest.mark.sqlite_only
@with_server(limits={"fifo_calls_per_second": 1, "fifo_high_throughput_calls_per_second": 3})
def test_high_throughput_mode_has_the_higher_rate(fifo):
    fifo.set(DeduplicationScope="messageGroup", FifoThroughputLimit="perMessageGroupId")
    for group in "abc":
        fifo.send("x", group=group)
    with refused("RequestThrottled", status=403):
        fifo.send("x", group="d")


@with_server(limits={"fifo_lookahead": 3})
def test_a_group_beyond_the_lookahead_is_not_seen(fifo):
    fifo.fill("a1", "a2", "a3", group="a")
    fifo.send("b1", group="b")
    [head] = fifo.receive(1)
    assert fifo.receive() == []
    fifo.delete(head)
    assert bodies(fifo.receive(1)) == ["a2"]
    assert bodies(fifo.receive()) == ["b1"]


@pytest.mark.parametrize(
    ("server", "suffix", "survivors"),
    [({}, "", ["x"]), ({"like_aws": True}, "", []), ({"like_aws": True}, ".fifo", ["x"])],
    indirect=["server"],
    ids=["default", "like-aws", "like-aws-fifo"],
)
def test_only_like_aws_can_a_standard_dead_letter_expire_on_arrival(server, sqs, suffix, survivors):
    source, dead = with_dead_letters(sqs, suffix, MessageRetentionPeriod=60)
    source.send("x", group="g")
    server.advance(100)
    fail_all(source)
    assert bodies(dead.receive()) == survivors
    server.advance(60)
    assert dead.counts() == (0, 0, 0)


@pytest.mark.parametrize(
    ("server", "counts"),
    [({}, (0, 1, 0)), ({"like_aws": True}, (1, 0, 0))],
    indirect=["server"],
    ids=["default", "like-aws"],
)
def test_only_like_aws_can_an_old_handle_release_a_message_from_its_holder(queue, counts):
    queue.send("x")
    [old] = queue.receive(VisibilityTimeout=0)
    queue.receive()
    queue.hide(old, 0)
    assert queue.counts() == counts


@pytest.mark.sqlite_only
@with_server(limits={"max_message_bytes": 2048})
def test_a_lower_size_limit_bounds_messages_batches_and_the_attribute(queue):
    assert queue.attributes()["MaximumMessageSize"] == "2048"
    queue.send("x" * 2048)
    with refused("InvalidParameterValue", "shorter than 2048 bytes"):
        queue.send("x" * 2049)
    with refused("AWS.SimpleQueueService.BatchRequestTooLong", "longer than 2048 bytes"):
        queue.fill("x" * 2048, "x")
    with refused("InvalidAttributeValue", "MaximumMessageSize"):
        queue.set(MaximumMessageSize=2049)
