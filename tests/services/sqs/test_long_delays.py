import pytest

from tests.support.sqs import Queue, bodies, refused, with_server

DAY_S = 86_400

pytestmark = pytest.mark.sqlite_only
long_delays = with_server(limits={"max_delay_seconds": 14 * DAY_S})


@long_delays
def test_a_delay_longer_than_the_retention_leaves_all_of_it(server, sqs, queue):
    with refused("InvalidParameterValue", "<= 1209600"):
        queue.send("x", DelaySeconds=14 * DAY_S + 1)
    queue.send("its own", DelaySeconds=14 * DAY_S)
    queue.set(DelaySeconds=14 * DAY_S)
    queue.send("the queue's")
    server.advance(14 * DAY_S - 1)
    assert (queue.receive(), queue.counts()) == ([], (0, 0, 2))
    server.advance(4 * DAY_S)
    assert bodies(queue.receive()) == ["its own", "the queue's"]
    server.advance(1)
    assert queue.counts() == (0, 0, 0)


@long_delays
def test_a_fifo_queues_retention_must_outlast_its_delay(server, sqs):
    with refused("InvalidAttributeValue", "must be longer than its delay"):
        Queue.create(sqs, "q.fifo", DelaySeconds=4 * DAY_S)
    fifo = Queue.create(sqs, "q.fifo", DelaySeconds=DAY_S, ContentBasedDeduplication="true")
    with refused("InvalidAttributeValue", "MessageRetentionPeriod"):
        fifo.set(MessageRetentionPeriod=DAY_S)
    fifo.send("x", "group")
    server.advance(DAY_S - 1)
    assert fifo.receive() == []
    server.advance(1)
    assert bodies(fifo.receive()) == ["x"]
