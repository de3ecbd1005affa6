"""Any call about a message may go to any node."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.sqs import bodies, refused
from tests.support.waiting import PATIENCE_S

either_kind = pytest.mark.parametrize("name", ["jobs", "jobs.fifo"])


@pytest.fixture
def database_url(borrow_database):
    return borrow_database()


def test_a_group_keeps_the_order_of_sends_that_alternate_between_nodes(pair):
    queues = pair.create("jobs.fifo")
    sent = [queues[number % 2].send(str(number), group="g") for number in range(10)]
    sequences = [int(reply["SequenceNumber"]) for reply in sent]
    assert sequences == sorted(set(sequences))
    assert bodies(queues[1].receive()) == list("0123456789")


def test_a_group_held_through_one_node_is_locked_on_the_other(pair):
    here, there = pair.create("jobs.fifo")
    here.fill("1", "2", group="held")
    [first] = here.receive(1)
    there.send("other", group="free")
    assert bodies(there.receive()) == ["other"]
    there.delete(first)
    assert bodies(here.receive()) == ["2"]


def test_the_same_send_to_both_nodes_at_once_is_kept_once(pair):
    queues = pair.create("jobs.fifo")
    with ThreadPoolExecutor(2) as threads:
        for body in "0123456789":
            sends = [threads.submit(queue.send, body, group="g") for queue in queues]
            assert len({send.result()["MessageId"] for send in sends}) == 1
    assert queues[1].counts() == (10, 0, 0)


@either_kind
def test_a_handle_works_on_the_other_node_after_its_own_has_stopped(pair, name):
    here, there = pair.create(name)
    here.fill("deleted", "released", group="g")
    deleted, released = here.receive()
    pair.nodes[0].stop()
    there.delete(deleted)
    there.hide(released, 0)
    [again] = there.receive()
    assert (again["Body"], again["Attributes"]["ApproximateReceiveCount"]) == ("released", "2")


def test_a_fifo_handle_ends_when_another_node_hands_the_message_out(pair):
    here, there = pair.create("jobs.fifo")
    here.send("x", group="g")
    [stale] = here.receive()
    pair.advance(31)
    assert bodies(there.receive()) == ["x"]
    with refused("InvalidParameterValue"):
        here.delete(stale)
    assert here.counts() == (0, 1, 0)


def test_an_attempt_is_replayed_by_the_other_node(pair):
    here, there = pair.create("jobs.fifo")
    here.fill("1", "2", group="g")
    first = here.receive(ReceiveRequestAttemptId="try")
    assert bodies(first) == ["1", "2"]
    assert there.receive(ReceiveRequestAttemptId="try") == first
    assert there.receive(ReceiveRequestAttemptId="another") == []


def test_one_attempt_made_on_both_nodes_at_once_claims_once(pair):
    queues = pair.create("jobs.fifo")
    for group in range(20):
        queues[0].send(str(group), group=str(group))
    with ThreadPoolExecutor(2) as threads:
        for attempt in "0123456789":
            one, two = (
                threads.submit(q.receive, 1, ReceiveRequestAttemptId=attempt) for q in queues
            )
            assert one.result() == two.result()
    assert queues[0].counts() == (10, 10, 0)


@either_kind
def test_receivers_on_both_nodes_never_get_the_same_message(pair, name):
    queues = pair.create(name, VisibilityTimeout=600)
    sent = [f"{group}-{number}" for group in range(20) for number in range(3)]
    for start in range(0, len(sent), 3):
        queues[0].fill(*sent[start : start + 3], group=str(start))

    def take_all(queue):
        return [body for batch in iter(lambda: queue.receive(3), []) for body in bodies(batch)]

    with ThreadPoolExecutor(4) as threads:
        taken = [body for share in threads.map(take_all, queues * 2) for body in share]
    assert sorted(taken) == sorted(sent)


@either_kind
def test_a_poll_is_woken_by_a_send_on_the_other_node(pair, name):
    here, there = pair.create(name)
    poll = there.poll(WaitTimeSeconds=20)
    here.send("x", group="g")
    assert bodies(poll.result(PATIENCE_S / 2)) == ["x"]


def test_a_poll_is_woken_when_the_other_node_frees_a_group(pair):
    here, there = pair.create("jobs.fifo")
    here.fill("1", "2", group="g")
    [first] = here.receive(1)
    poll = there.poll(WaitTimeSeconds=20)
    here.delete(first)
    assert bodies(poll.result(PATIENCE_S / 2)) == ["2"]
