"""Policies within one account."""

from datetime import UTC, datetime, timedelta

import pytest
from botocore.exceptions import ClientError

from tests.support.accounts import Key, allow, arn, deny, policy, refused, set_policy
from tests.support.functions import ARN, create

ENTRIES = [{"Id": "1", "MessageBody": "hello"}]


@pytest.fixture
def store_kind():
    """Rights are decided above the store."""
    return "sqlite"


@pytest.fixture
def url(sqs):
    return sqs.create_queue(QueueName="jobs")["QueueUrl"]


def test_a_key_may_do_only_what_its_policy_allows_and_a_batch_counts_as_its_action(server, url):
    sender = Key(server, allow("sqs:SendMessage", Resource=arn("jobs"))).client()
    assert sender.send_message_batch(QueueUrl=url, Entries=ENTRIES)["Successful"]
    with refused() as refusal:
        sender.receive_message(QueueUrl=url)
    assert "no identity-based policy allows the sqs:receivemessage" in str(refusal.value)
    with refused():
        sender.send_message(QueueUrl=url + "-missing", MessageBody="hello")
    with refused():
        sender.list_queues()


def test_tags_at_creation_need_the_right_to_tag(server):
    creator = Key(server, allow("sqs:CreateQueue")).client()
    with refused():
        creator.create_queue(QueueName="jobs", tags={"team": "blue"})
    assert creator.create_queue(QueueName="jobs")["QueueUrl"]


def test_a_deny_binds_an_admin_who_can_still_read_and_replace_the_policy(server, sqs, url):
    set_policy(sqs, url, deny(Principal="*"))
    with refused():
        sqs.send_message_batch(QueueUrl=url, Entries=ENTRIES)
    with refused():
        sqs.set_queue_attributes(QueueUrl=url, Attributes={"Policy": "", "DelaySeconds": "1"})
    with refused():
        set_policy(Key(server).client(), url)
    read = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["Policy"])
    assert read["Attributes"] == {"Policy": policy(deny(Principal="*"))}
    set_policy(sqs, url)
    sqs.send_message(QueueUrl=url, MessageBody="hello")


def test_conditions_see_the_connection_and_the_clock(server, sqs, url, anonymous):
    in_an_hour = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    condition = {
        "IpAddress": {"aws:SourceIp": "127.0.0.0/8"},
        "Bool": {"aws:SecureTransport": "false"},
        "DateLessThan": {"aws:CurrentTime": in_an_hour},
    }
    set_policy(sqs, url, allow("sqs:SendMessage", Principal="*", Condition=condition))
    anonymous.send_message(QueueUrl=url, MessageBody="hello")
    server.advance(7200)
    with refused():
        anonymous.send_message(QueueUrl=url, MessageBody="too late")


def test_a_declared_queue_keeps_its_arn_from_whichever_region_it_is_asked(
    start_keyed_server, tmp_path
):
    config = tmp_path / "keepq.toml"
    config.write_text("[queues.jobs]")
    key = Key(start_keyed_server(config=config), allow(), deny(Resource=arn("jobs")))
    with refused():
        key.client(region_name="eu-west-1").send_message(QueueUrl="jobs", MessageBody="hello")


def test_a_keys_policy_binds_lambda_too(start_keyed_server):
    server = start_keyed_server(allow_code_upload=True)
    create(server.client("lambda"))
    client = Key(server, allow(), deny("lambda:InvokeFunction", Resource=ARN)).client("lambda")
    assert client.get_function(FunctionName="f")["Configuration"]["FunctionArn"] == ARN
    for name in ("f", "f:$LATEST"):
        for kind in ("Event", "RequestResponse", "DryRun"):
            with refused():
                client.invoke(FunctionName=name, InvocationType=kind)


def test_permissions_need_a_label_an_account_and_a_shareable_action_and_stop_at_twenty(sqs, url):
    def refusal(label, account="111111111111", action="*"):
        try:
            sqs.add_permission(QueueUrl=url, Label=label, AWSAccountIds=[account], Actions=[action])
        except ClientError as error:
            return error.response["Error"]["Code"]
        return None

    wrong = [refusal("a b"), refusal("a", account="*"), refusal("a", action="DeleteQueue")]
    assert wrong == ["InvalidParameterValue"] * 3
    assert [refusal(f"label{number}") for number in range(21)] == [None] * 20 + ["OverLimit"]
