"""Whatever moves or shows messages on a caller's behalf takes the same rights as the caller."""

import json

import pytest
from botocore.exceptions import ClientError

from tests.support.accounts import (
    CONSUME,
    OTHER,
    Key,
    allow,
    arn,
    deny,
    refused,
    request,
    set_policy,
)
from tests.support.mappings import write_config
from tests.support.waiting import eventually

NO_SENDING_TO_JOBS = allow(), deny("sqs:SendMessage", Resource=arn("jobs"))


def redrive_to(target_arn):
    return {"RedrivePolicy": json.dumps({"deadLetterTargetArn": target_arn, "maxReceiveCount": 1})}


def count(sqs, queue, kind=""):
    name = "ApproximateNumberOfMessages" + kind
    return int(sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=[name])["Attributes"][name])


def last_task(sqs):
    return sqs.list_message_move_tasks(SourceArn=arn("dead"))["Results"][0]


def waits_logged(caplog):
    return sum("lacks a right" in line for line in caplog.messages)


@pytest.fixture
def dead_letters(sqs):
    """Three messages of `jobs` in `dead`."""
    sqs.create_queue(QueueName="dead")
    attributes = redrive_to(arn("dead")) | {"VisibilityTimeout": "0"}
    sqs.create_queue(QueueName="jobs", Attributes=attributes)
    for body in "abc":
        sqs.send_message(QueueUrl="jobs", MessageBody=body)
    while count(sqs, "dead") < 3:
        sqs.receive_message(QueueUrl="jobs", MaxNumberOfMessages=10)


@pytest.fixture
def mapped(start_keyed_server, endpoint, tmp_path):
    """Starts a server in which `jobs` is mapped to the function `work`."""
    return lambda mapping="": start_keyed_server(config=write_config(tmp_path, endpoint, mapping))


def test_a_dead_letter_target_takes_the_right_to_send_to_it(server, sqs):
    sqs.create_queue(QueueName="jobs")
    client = Key(server, *NO_SENDING_TO_JOBS).client()
    with refused():
        client.create_queue(QueueName="mine", Attributes=redrive_to(arn("jobs")))
    client.create_queue(QueueName="mine")
    with refused():
        client.set_queue_attributes(QueueUrl="mine", Attributes=redrive_to(arn("jobs")))


def test_a_dead_letter_target_does_not_show_which_queues_another_account_has(server, sqs):
    sqs.create_queue(QueueName="jobs")
    stranger = Key(server, account=OTHER).client()
    for name in ("jobs", "missing"):
        with pytest.raises(ClientError, match="same account"):
            stranger.create_queue(QueueName="mine", Attributes=redrive_to(arn(name)))


@pytest.mark.usefixtures("dead_letters")
def test_a_move_task_moves_nothing_that_its_starter_could_not(server, sqs):
    with refused():
        no_reader = Key(server, allow(), deny("sqs:ReceiveMessage")).client()
        no_reader.start_message_move_task(SourceArn=arn("dead"))
    client = Key(server, *NO_SENDING_TO_JOBS).client()
    with refused():
        client.start_message_move_task(SourceArn=arn("dead"), DestinationArn=arn("jobs"))
    client.start_message_move_task(SourceArn=arn("dead"))
    eventually(lambda: last_task(sqs)["Status"] == "FAILED")
    assert last_task(sqs)["FailureReason"] == "AccessDenied"
    assert (count(sqs, "dead"), count(sqs, "jobs")) == (3, 0)


@pytest.mark.usefixtures("dead_letters")
@pytest.mark.parametrize("withdrawal", ["deny", "revoke"])
def test_a_move_task_stops_when_its_starter_loses_the_right(server, sqs, withdrawal):
    key = Key(server)
    key.client().start_message_move_task(SourceArn=arn("dead"), MaxNumberOfMessagesPerSecond=1)
    if withdrawal == "revoke":
        key.revoke()
    else:
        set_policy(sqs, "jobs", deny(Principal={"AWS": key.arn}))
    eventually(lambda: server.advance(1) or last_task(sqs)["Status"] != "RUNNING")
    assert last_task(sqs)["FailureReason"] == "AccessDenied"
    assert 0 < count(sqs, "dead") == 3 - count(sqs, "jobs")


@pytest.mark.parametrize("action", [*CONSUME, "lambda:InvokeFunction"])
def test_whoever_sets_up_a_mapping_needs_its_rights_except_to_stop_it(mapped, action):
    client = Key(mapped(), allow(), deny(action)).client("lambda")
    [mapping] = client.list_event_source_mappings()["EventSourceMappings"]
    with refused():
        client.create_event_source_mapping(EventSourceArn=arn("other"), FunctionName="work")
    client.update_event_source_mapping(UUID=mapping["UUID"], Enabled=False)
    with refused():
        client.update_event_source_mapping(UUID=mapping["UUID"], Enabled=True)


def test_a_mapping_from_another_account_follows_the_queues_policy(mapped, endpoint, caplog):
    server = mapped()
    lambda_, owner = server.client("lambda"), Key(server, account=OTHER).client()
    url = owner.create_queue(QueueName="theirs")["QueueUrl"]
    mapping = {"EventSourceArn": arn("theirs", OTHER), "FunctionName": "work"}
    grant = allow(CONSUME, Principal={"AWS": "000000000000"})
    with refused():
        lambda_.create_event_source_mapping(**mapping)
    set_policy(owner, url, grant)
    lambda_.create_event_source_mapping(**mapping)
    owner.send_message(QueueUrl=url, MessageBody="first")
    endpoint.next().reply()
    eventually(lambda: count(owner, url, "NotVisible") == 0)

    set_policy(owner, url)
    eventually(lambda: waits_logged(caplog))
    owner.send_message(QueueUrl=url, MessageBody="second")
    server.advance(60)
    assert endpoint.is_quiet()
    set_policy(owner, url, grant)
    invocation = endpoint.next()
    assert (invocation.bodies, invocation.receive_counts) == (["second"], [1])
    assert waits_logged(caplog) == 1


def test_a_batch_whose_right_is_withdrawn_while_it_runs_stays_in_the_queue(mapped, endpoint):
    server = mapped()
    sqs = server.client("sqs")
    sqs.send_message(QueueUrl="jobs", MessageBody="hello")
    invocation = endpoint.next()
    function = "arn:aws:lambda:us-east-1:000000000000:function:work"
    set_policy(sqs, "jobs", deny(Principal={"AWS": function}))
    invocation.reply()
    eventually(lambda: server.advance(10) or count(sqs, "jobs") == 1)
    assert endpoint.is_quiet()


def test_a_mapping_waits_while_it_may_not_send_to_filtered_to(mapped, caplog):
    sqs = mapped('filters = [{ body = ["wanted"] }]\nfiltered_to = "other"').client("sqs")
    set_policy(sqs, "other", deny("sqs:SendMessage", Principal="*"))
    eventually(lambda: waits_logged(caplog))
    sqs.send_message(QueueUrl="jobs", MessageBody="unwanted")
    assert (count(sqs, "jobs"), count(sqs, "other")) == (1, 0)
    set_policy(sqs, "other")
    eventually(lambda: count(sqs, "other") == 1)


def test_without_keys_a_deny_does_not_stop_a_mapping(start_server, endpoint, tmp_path):
    sqs = start_server(config=write_config(tmp_path, endpoint)).client("sqs")
    set_policy(sqs, "jobs", deny(Principal="*"))
    sqs.send_message(QueueUrl="jobs", MessageBody="hello")
    assert endpoint.next().bodies == ["hello"]


def test_reading_bodies_over_our_own_api_takes_the_right_to_receive(server, sqs):
    sqs.create_queue(QueueName="jobs")
    sqs.send_message(QueueUrl="jobs", MessageBody="private")

    def peek(*statements):
        key = Key(server, *statements).pair
        status, body = request(server, key, "keepq", "GET", "/_keepq/api/queues/jobs/messages")
        return status, b"private" in body

    assert peek(allow("sqs:ReceiveMessage")) == (200, True)
    assert peek(allow(), deny("sqs:ReceiveMessage")) == (403, False)
