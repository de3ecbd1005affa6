from concurrent.futures import FIRST_COMPLETED, wait

from tests.support.sqs import (
    NO_SUCH_QUEUE,
    bodies,
    fail_all,
    refused,
    with_dead_letters,
)
from tests.support.waiting import PATIENCE_S


def answer(poll):
    return bodies(poll.result(PATIENCE_S))


def test_a_poll_returns_at_once_with_what_is_there(queue):
    queue.send("x")
    assert bodies(queue.receive(WaitTimeSeconds=20)) == ["x"]


def test_a_send_wakes_a_poll(queue):
    poll = queue.poll(WaitTimeSeconds=20)
    queue.send("x")
    assert answer(poll) == ["x"]


def test_a_poll_waits_as_long_as_its_queue_says_and_ends_empty(server, queue):
    queue.set(ReceiveMessageWaitTimeSeconds=10)
    assert queue.receive(WaitTimeSeconds=0) == []
    poll = queue.poll()
    server.advance(9)
    assert poll.is_waiting()
    server.advance(1)
    assert answer(poll) == []


def test_the_end_of_a_delay_wakes_a_poll(server, queue):
    poll = queue.poll(WaitTimeSeconds=20)
    queue.send("x", DelaySeconds=5)
    assert poll.is_waiting()
    server.advance(5)
    assert answer(poll) == ["x"]


def test_the_end_of_a_shortened_timeout_wakes_a_poll(server, queue):
    queue.send("x")
    [message] = queue.receive()
    poll = queue.poll(WaitTimeSeconds=20)
    queue.hide(message, 5)
    server.advance(5)
    assert answer(poll) == ["x"]


def test_a_release_wakes_a_poll(queue):
    queue.send("x")
    [message] = queue.receive()
    poll = queue.poll(WaitTimeSeconds=20)
    queue.hide(message, 0)
    assert answer(poll) == ["x"]


def test_a_delete_that_frees_a_group_wakes_a_poll(fifo):
    fifo.fill("1", "2", group="g")
    [head] = fifo.receive(1)
    poll = fifo.poll(WaitTimeSeconds=20)
    fifo.delete(head)
    assert answer(poll) == ["2"]


def test_removing_the_delay_of_a_fifo_queue_wakes_a_poll(fifo):
    fifo.set(DelaySeconds=900)
    fifo.send("x", group="g")
    poll = fifo.poll(WaitTimeSeconds=20)
    fifo.set(DelaySeconds=0)
    assert answer(poll) == ["x"]


def test_a_dead_letter_wakes_a_poll_on_its_new_queue(sqs):
    source, dead = with_dead_letters(sqs)
    source.send("x")
    poll = dead.poll(WaitTimeSeconds=20)
    fail_all(source)
    assert answer(poll) == ["x"]


def test_a_poll_outlives_a_purge(queue):
    poll = queue.poll(WaitTimeSeconds=20)
    queue.purge()
    queue.send("x")
    assert answer(poll) == ["x"]


def test_each_message_goes_to_one_poll_and_the_rest_keep_waiting(server, queue):
    polls = [queue.poll(1, WaitTimeSeconds=20, VisibilityTimeout=5) for _ in range(4)]
    queue.send("a")
    [first], rest = wait(polls, PATIENCE_S, FIRST_COMPLETED)
    assert answer(first) == ["a"]
    assert all(poll.is_waiting() for poll in rest)
    queue.fill("b", "c")
    server.advance(5)
    assert len([body for poll in rest for body in answer(poll)]) == 3


def test_deleting_a_queue_ends_its_polls(queue):
    poll = queue.poll(WaitTimeSeconds=20)
    queue.drop()
    with refused(NO_SUCH_QUEUE):
        answer(poll)
