import pytest

from tests.support.sqs import (
    Queue,
    arn_of,
    bodies,
    fail_all,
    redrive_to,
    refused,
    with_dead_letters,
    with_server,
)
from tests.support.waiting import eventually

DIGITS = list("0123456789")


@pytest.fixture
def failed(sqs):
    """A queue, and its dead-letter queue with ten messages."""
    source, dead = with_dead_letters(sqs)
    source.fill(*DIGITS)
    fail_all(source)
    return source, dead


def start(dead, **options):
    return dead.sqs.start_message_move_task(SourceArn=dead.arn, **options)["TaskHandle"]


def latest(dead):
    [task] = dead.sqs.list_message_move_tasks(SourceArn=dead.arn)["Results"]
    return task


def finish(server, dead):
    def ended():
        server.advance(1)
        task = latest(dead)
        return task["Status"] not in ("RUNNING", "CANCELLING") and task

    return eventually(ended)


def test_messages_return_to_their_own_sources_as_new(server, sqs):
    source, dead = with_dead_letters(sqs)
    other = Queue.create(sqs, "other", RedrivePolicy=redrive_to(dead.arn))
    attributes = {"a": {"DataType": "String", "StringValue": "b"}}
    sent = source.send("one", MessageAttributes=attributes)
    other.send("two")
    fail_all(source)
    fail_all(other)
    start(dead)
    task = finish(server, dead)
    assert task.pop("StartedTimestamp") > 10**12
    assert task == {
        "Status": "COMPLETED",
        "SourceArn": dead.arn,
        "ApproximateNumberOfMessagesMoved": 2,
        "ApproximateNumberOfMessagesToMove": 2,
    }
    [message] = source.receive()
    assert message["MessageId"] != sent["MessageId"]
    assert message["MessageAttributes"] == attributes
    assert message["Attributes"]["ApproximateReceiveCount"] == "1"
    assert (bodies(other.receive()), dead.counts()) == (["two"], (0, 0, 0))


def test_a_destination_takes_every_message(server, failed, queue):
    source, dead = failed
    start(dead, DestinationArn=queue.arn)
    assert finish(server, dead)["DestinationArn"] == queue.arn
    assert (bodies(queue.receive()), source.receive()) == (DIGITS, [])


def test_fifo_messages_return_in_order_and_are_not_taken_for_duplicates(server, sqs):
    source, dead = with_dead_letters(sqs, ".fifo")
    source.fill(*DIGITS, group="g")
    for _ in range(2):
        fail_all(source)
        start(dead)
        finish(server, dead)
    assert bodies(source.receive()) == DIGITS


def test_a_task_keeps_to_its_rate(server, failed):
    source, dead = failed
    handle = start(dead, MaxNumberOfMessagesPerSecond=2)
    server.advance(1)
    eventually(lambda: source.counts()[0])
    task = latest(dead)
    assert (task["Status"], task["TaskHandle"]) == ("RUNNING", handle)
    assert task["MaxNumberOfMessagesPerSecond"] == 2
    assert task["ApproximateNumberOfMessagesMoved"] <= 4
    assert finish(server, dead)["ApproximateNumberOfMessagesMoved"] == 10


def test_cancelling_leaves_the_rest_where_it_is(server, sqs, failed):
    source, dead = failed
    handle = start(dead, MaxNumberOfMessagesPerSecond=1)
    with refused("InvalidParameterValue", "There is already a task running."):
        start(dead)
    sqs.cancel_message_move_task(TaskHandle=handle)
    task = finish(server, dead)
    moved = task["ApproximateNumberOfMessagesMoved"]
    assert task["Status"] == "CANCELLED"
    assert moved < 10
    assert (source.counts()[0], dead.counts()[0]) == (moved, 10 - moved)


@pytest.mark.sqlite_only
def test_tasks_are_listed_newest_first(server, sqs, failed):
    _, dead = failed
    assert not sqs.list_message_move_tasks(SourceArn=dead.arn).get("Results")
    for _ in range(2):
        start(dead)
        finish(server, dead)
    tasks = sqs.list_message_move_tasks(SourceArn=dead.arn, MaxResults=10)["Results"]
    assert [task["ApproximateNumberOfMessagesMoved"] for task in tasks] == [0, 10]


def test_a_message_with_no_source_fails_the_task_and_stays(server, sqs):
    _, dead = with_dead_letters(sqs)
    dead.send("sent here directly")
    start(dead)
    task = finish(server, dead)
    assert (task["Status"], task["FailureReason"]) == ("FAILED", "CouldNotDetermineMessageSource")
    assert dead.counts() == (1, 0, 0)


def test_losing_the_destination_fails_the_task_and_keeps_the_rest(server, failed):
    source, dead = failed
    start(dead, MaxNumberOfMessagesPerSecond=1)
    source.drop()
    task = finish(server, dead)
    assert task["Status"] == "FAILED"
    assert dead.counts()[0] == 10 - task["ApproximateNumberOfMessagesMoved"]


@pytest.mark.sqlite_only
def test_bad_requests_start_nothing(sqs, failed, fifo):
    source, dead = failed
    with refused("InvalidParameterValue", "must be configured as a Dead Letter Queue."):
        start(source)
    with refused("ResourceNotFoundException", "SourceArn parameter doesn't exist.", 404):
        sqs.start_message_move_task(SourceArn=arn_of("missing"))
    with refused("ResourceNotFoundException", "DestinationArn parameter doesn't exist.", 404):
        start(dead, DestinationArn=arn_of("missing"))
    with refused("InvalidParameterValue"):
        start(dead, DestinationArn=fifo.arn)
    with refused("InvalidParameterValue"):
        start(dead, MaxNumberOfMessagesPerSecond=501)
    with refused("InvalidParameterValue", "Value for parameter TaskHandle is invalid."):
        sqs.cancel_message_move_task(TaskHandle="garbage")
    assert dead.counts() == (10, 0, 0)


def test_a_task_goes_on_after_a_restart(start_server, connect, tmp_path):
    server = start_server(data=tmp_path, frozen=True)
    source, dead = with_dead_letters(connect(server))
    source.fill(*DIGITS)
    fail_all(source)
    start(dead, MaxNumberOfMessagesPerSecond=2)
    server.stop()
    server = start_server(data=tmp_path, frozen=True)
    source.sqs = dead.sqs = connect(server)
    assert finish(server, dead)["ApproximateNumberOfMessagesMoved"] == 10
    assert bodies(source.receive()) == DIGITS


@with_server(limits={"move_task_seconds": 3})
def test_a_task_fails_when_its_time_is_up(server, failed):
    source, dead = failed
    start(dead, MaxNumberOfMessagesPerSecond=1)
    assert finish(server, dead)["Status"] == "FAILED"
    assert source.counts()[0] + dead.counts()[0] == 10


@pytest.mark.sqlite_only
@with_server(limits={"max_active_move_tasks": 1})
def test_an_account_runs_only_so_many_tasks(server, sqs, failed):
    _, dead = failed
    _, second = with_dead_letters(sqs, ".fifo")
    start(dead, MaxNumberOfMessagesPerSecond=2)
    with refused("OverLimit", status=403):
        start(second)
    finish(server, dead)
    start(second)
