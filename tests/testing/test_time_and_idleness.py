import json

import pytest

from tests.support.endpoint import Endpoint
from tests.support.mappings import Rig, write_config


@pytest.fixture(params=["sqlite", "postgres"])
def store_kind(request):
    return request.param


def test_idleness_follows_work_down_a_chain_straight_after_each_send(start_chain):
    chain = start_chain()
    for number in range(15):
        chain.send("first", str(number))
        assert chain.kept_once_idle() == [str(each) for each in range(number + 1)]


@pytest.mark.parametrize("frozen", [False, True])
def test_delays_and_windows_count_as_idle_until_time_moves(start_chain, frozen):
    chain = start_chain("batch_window = 300", frozen=frozen)
    chain.send("first", "a", DelaySeconds=900)
    assert chain.kept_once_idle() == []
    chain.server.advance(900)
    assert chain.kept_once_idle() == []
    chain.server.advance(300)
    assert chain.kept_once_idle() == ["a"]


def test_an_advance_straight_after_a_send_closes_its_window(start_chain):
    chain = start_chain("batch_window = 60")
    for count, seconds in enumerate([60, 3600] * 5, 1):
        chain.send("second", "a")
        chain.server.advance(seconds)
        assert len(chain.kept_once_idle()) == count


def test_idleness_waits_for_an_asynchronous_invocation(start_chain):
    chain = start_chain("enabled = false")
    chain.send("second", "never")
    event = json.dumps({"Records": [{"body": "a"}]})
    chain.server.client("lambda").invoke(FunctionName="keep", InvocationType="Event", Payload=event)
    assert chain.kept_once_idle() == ["a"]


def test_idleness_waits_for_a_move_task(start_chain):
    chain = start_chain()
    arn = "arn:aws:sqs:us-east-1:000000000000:"
    chain.sqs.create_queue(QueueName="dead")
    policy = json.dumps({"deadLetterTargetArn": arn + "dead", "maxReceiveCount": 1})
    chain.sqs.create_queue(QueueName="source", Attributes={"RedrivePolicy": policy})
    chain.send("dead", "a", "b", "c")
    chain.sqs.start_message_move_task(
        SourceArn=arn + "dead", DestinationArn=arn + "second", MaxNumberOfMessagesPerSecond=10
    )
    assert sorted(chain.kept_once_idle()) == ["a", "b", "c"]


def test_a_timeout_names_what_is_busy_and_a_retry_waits_for_time(start_server, tmp_path, cleanup):
    endpoint = Endpoint()
    rig = Rig(start_server(config=write_config(tmp_path, endpoint)))
    cleanup.callback(endpoint.close)
    rig.fill(1)
    invocation = endpoint.next()
    with pytest.raises(TimeoutError, match=r"Running work on a batch from jobs \(1\)"):
        rig.server.wait_until_idle(timeout=0.01)
    invocation.fail()
    rig.server.wait_until_idle()
    assert rig.queue.counts() == (0, 1, 0)
    rig.server.advance(30)
    assert rig.queue.counts() == (0, 1, 0)  # The mapping has it again already.
    assert endpoint.next().receive_counts == [2]
