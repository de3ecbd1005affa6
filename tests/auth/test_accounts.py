"""What one account can do with another's queues and functions."""

import pytest

from tests.support.accounts import HOME, OTHER, Key, allow, deny, refused, set_policy
from tests.support.functions import ARN, create
from tests.support.waiting import LongPoll


@pytest.fixture
def store_kind():
    """Rights are decided above the store."""
    return "sqlite"


@pytest.fixture
def url(sqs):
    return sqs.create_queue(QueueName="jobs")["QueueUrl"]


@pytest.fixture
def stranger(server):
    return Key(server, account=OTHER, admin=True).client()


def test_a_forbidden_queue_and_a_missing_one_give_the_same_answer(sqs, url, stranger, anonymous):
    def answers(client):
        with refused() as by_url:
            client.send_message(QueueUrl=url, MessageBody="hello")
        with refused() as by_name:
            client.get_queue_url(QueueName="jobs", QueueOwnerAWSAccountId=HOME)
        return str(by_url.value), str(by_name.value)

    assert "QueueUrls" not in stranger.list_queues()
    without_policy = answers(stranger), answers(anonymous)
    set_policy(sqs, url, deny("sqs:SendMessage", Principal="*"))
    assert (answers(stranger), answers(anonymous)) == without_policy
    sqs.delete_queue(QueueUrl=url)
    assert (answers(stranger), answers(anonymous)) == without_policy


def test_a_permission_works_until_it_is_removed(sqs, url, stranger):
    sqs.add_permission(QueueUrl=url, Label="a", AWSAccountIds=[OTHER], Actions=["SendMessage"])
    stranger.send_message(QueueUrl=url, MessageBody="hello")
    with refused():
        stranger.receive_message(QueueUrl=url)
    sqs.remove_permission(QueueUrl=url, Label="a")
    with refused():
        stranger.send_message(QueueUrl=url, MessageBody="again")
    received = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10)["Messages"]
    assert [each["Body"] for each in received] == ["hello"]


def test_allowing_everything_does_not_hand_over_the_queue(sqs, url, stranger):
    set_policy(sqs, url, allow(Principal="*"))
    stranger.purge_queue(QueueUrl=url)
    with refused():
        set_policy(stranger, url)
    with refused():
        stranger.delete_queue(QueueUrl=url)
    with refused():
        stranger.list_queue_tags(QueueUrl=url)


def test_a_waiting_poll_stops_when_its_right_is_withdrawn(sqs, url, stranger):
    set_policy(sqs, url, allow("sqs:ReceiveMessage", Principal={"AWS": OTHER}))
    poll = LongPoll(stranger, lambda: stranger.receive_message(QueueUrl=url, WaitTimeSeconds=20))
    set_policy(sqs, url)
    with refused():
        poll.result(timeout=10)


def test_a_functions_permission_lets_another_account_invoke_and_no_more(start_keyed_server):
    server = start_keyed_server(allow_code_upload=True)
    owner, stranger = server.client("lambda"), Key(server, account=OTHER).client("lambda")

    def refusal():
        with refused() as caught:
            stranger.invoke(FunctionName=ARN, InvocationType="DryRun")
        return str(caught.value)

    when_missing = refusal()
    create(owner)
    assert refusal() == when_missing
    owner.add_permission(FunctionName="f", StatementId="a", Action="lambda:*", Principal=OTHER)
    assert stranger.invoke(FunctionName=ARN, InvocationType="DryRun")["StatusCode"] == 204
    with refused():
        stranger.get_function(FunctionName=ARN)
    owner.remove_permission(FunctionName="f", StatementId="a")
    assert refusal() == when_missing
