"""Functions and their mappings, acting as roles."""

import pytest

from keepq.base.errors import StartupError
from tests.services.iam.support import (
    ACCOUNT,
    AWS_POLICY,
    LAMBDA,
    TELLS_ITS_CREDENTIALS,
    grant,
    handlers_credentials,
    make_role,
    remove_role,
    trusting,
)
from tests.support.accounts import ADMIN_KEY, CONSUME, HOME, allow, arn, deny, set_policy
from tests.support.functions import ARN, create, invoke, refusal

SESSION = f"arn:aws:sts::{HOME}:assumed-role/worker/f"
MODES = {"keys": {"admin_key": ADMIN_KEY}, "like-aws": {"like_aws": True}}


@pytest.fixture
def server(start_server):
    return start_server(admin_key=ADMIN_KEY, allow_code_upload=True)


@pytest.mark.parametrize("mode", MODES)
def test_a_handler_follows_its_role_from_before_it_exists_to_after_it_is_gone(
    start_server, mode, caplog
):
    server = start_server(allow_code_upload=True, **MODES[mode])
    iam, sqs = server.client("iam"), server.client("sqs")
    url = sqs.create_queue(QueueName="out")["QueueUrl"]
    credentials = handlers_credentials(server)
    handler = server.client("sqs", **credentials)

    def send():
        handler.send_message(QueueUrl=url, MessageBody="a")

    send()
    make_role(iam, "worker", LAMBDA)
    assert server.client("sts", **credentials).get_caller_identity()["Arn"] == SESSION
    denial = (
        f"User: {SESSION} is not authorized to perform: sqs:sendmessage on resource: {arn('out')}"
        " because no identity-based policy allows the sqs:sendmessage action"
    )
    assert refusal(send) == refusal(send) == f"403 AccessDenied: {denial}"
    assert caplog.text.count(denial) == 1

    grant(iam, "worker", allow("sqs:SendMessage", Resource=arn("out")))
    send()
    for naming in (
        {"Principal": {"AWS": ARN}},
        {"Principal": "*", "Condition": {"ArnEquals": {"aws:PrincipalArn": ARN}}},
    ):
        set_policy(sqs, url, deny("sqs:SendMessage", **naming))
        assert "explicit deny" in refusal(send)

    set_policy(sqs, url, allow(Principal="*"))
    iam.update_assume_role_policy(RoleName="worker", PolicyDocument=trusting(ACCOUNT))
    assert "does not allow lambda.amazonaws.com" in refusal(send)
    assert "cannot be assumed by Lambda" in refusal(create, server.client("lambda"), "g")
    remove_role(iam, "worker")
    assert "its role has been deleted" in refusal(send)
    make_role(iam, "worker", LAMBDA, Path="/other/")
    assert "the ARN of its role is" in refusal(send)
    iam.delete_role(RoleName="worker")
    make_role(iam, "worker", LAMBDA)
    send()


def test_without_keys_a_function_has_its_roles_name_and_all_rights(start_server):
    server = start_server(allow_code_upload=True)
    make_role(server.client("iam"), "worker", ACCOUNT, deny())
    credentials = handlers_credentials(server)
    assert server.client("sts", **credentials).get_caller_identity()["Arn"] == SESSION
    server.client("sqs", **credentials).create_queue(QueueName="any")


def test_a_mapping_needs_its_roles_rights_and_says_why_it_waits(server, caplog):
    iam, sqs, functions = (server.client(each) for each in ("iam", "sqs", "lambda"))
    url = sqs.create_queue(QueueName="in")["QueueUrl"]
    make_role(iam, "worker", LAMBDA, allow("sqs:ReceiveMessage"))
    create(functions)
    mapping = {"EventSourceArn": arn("in"), "FunctionName": "f"}
    assert refusal(functions.create_event_source_mapping, **mapping) == (
        "400 InvalidParameterValueException: The function execution role does not have"
        " permissions to call DeleteMessage on SQS"
    )
    managed = AWS_POLICY + "service-role/AWSLambdaSQSQueueExecutionRole"
    iam.attach_role_policy(RoleName="worker", PolicyArn=managed)
    functions.create_event_source_mapping(**mapping)

    def waiting():
        server.wait_until_idle()
        names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
        counts = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=names)["Attributes"]
        return [int(counts[name]) for name in names]

    iam.detach_role_policy(RoleName="worker", PolicyArn=managed)
    sqs.send_message(QueueUrl=url, MessageBody="a")
    assert waiting() == [1, 0]
    assert f"waits, because it lacks a right. User: {SESSION}" in caplog.text
    grant(iam, "worker", allow(CONSUME))
    assert waiting() == [0, 0]


def test_a_declared_function_is_bound_by_its_policy_until_that_is_dropped(start_server, tmp_path):
    (tmp_path / "app.py").write_text(TELLS_ITS_CREDENTIALS)
    file, function = tmp_path / "keepq.toml", '[functions.f]\nhandler = "app.handler"\n'
    statement = '{ Effect = "Allow", Action = "sqs:ListQueues", Resource = "*" }'
    mapped = '[queues.in]\n[queues.other]\n[[mappings]]\nqueue = "in"\nfunction = "f"\n'
    file.write_text(function + f"policy = {{ Statement = [{statement}] }}\n" + mapped)
    server = start_server(config=file, admin_key=ADMIN_KEY)

    def handler():
        return server.client("sqs", **invoke(server.client("lambda"))["Payload"])

    mapped_url, other_url = sorted(handler().list_queues()["QueueUrls"])
    server.client("sqs").send_message(QueueUrl=mapped_url, MessageBody="{}")
    server.wait_until_idle()
    counts = handler().get_queue_attributes(QueueUrl=mapped_url, AttributeNames=["All"])
    assert counts["Attributes"]["ApproximateNumberOfMessages"] == "0"
    assert "not authorized" in refusal(handler().receive_message, QueueUrl=other_url)
    assert "assumed-role/keepq-f/f" in refusal(handler().create_queue, QueueName="a")
    assert not any("role" in line for line in server.reload())

    file.write_text(function + 'policy = { Statement = [{ Effect = "Allow" }] }')
    with pytest.raises(StartupError, match=r"functions\.f\.policy: .*needs an Action"):
        server.reload()
    file.write_text(function)
    server.reload()
    handler().create_queue(QueueName="a")
    assert server.client("iam").list_roles()["Roles"] == []


def test_destinations_and_dead_letters_go_with_the_roles_rights(server):
    iam, sqs, functions = (server.client(each) for each in ("iam", "sqs", "lambda"))
    url = sqs.create_queue(QueueName="out")["QueueUrl"]
    make_role(iam, "worker", LAMBDA)
    lacking = "execution role does not have permissions to call SendMessage on SQS"
    assert lacking in refusal(create, functions, DeadLetterConfig={"TargetArn": arn("out")})
    create(functions)
    config = {"FunctionName": "f", "DestinationConfig": {"OnSuccess": {"Destination": arn("out")}}}
    assert lacking in refusal(functions.put_function_event_invoke_config, **config)

    def delivered():
        invoke(functions, InvocationType="Event")
        server.wait_until_idle()
        return len(sqs.receive_message(QueueUrl=url).get("Messages", []))

    grant(iam, "worker", allow("sqs:SendMessage"))
    functions.put_function_event_invoke_config(**config)
    assert delivered() == 1
    remove_role(iam, "worker")
    assert delivered() == 0
