"""Every condition key for every kind of caller, as the server really makes those callers."""

import json
from contextlib import closing

import pytest
from botocore import UNSIGNED
from botocore.config import Config

from keepq.auth import authorizer
from keepq.auth.conditions import caller_context, holds, parse_conditions
from tests.auth.test_function_credentials import deploy
from tests.auth.test_indirect_access import count, redrive_to
from tests.support.accounts import HOME, Key, allow, arn, deny, refused, request, set_policy
from tests.support.console import Visitor
from tests.support.endpoint import Endpoint
from tests.support.functions import ARN, invoke
from tests.support.mappings import write_config
from tests.support.waiting import eventually

SOME = object()
SNS, EVENTS, SQS = (f"{each}.amazonaws.com" for each in ("sns", "events", "sqs"))
TOPIC = f"arn:aws:sns:us-east-1:{HOME}:news"
RULE = f"arn:aws:events:us-east-1:{HOME}:rule/all"
WORK = ARN.removesuffix("f") + "work"
PLAIN = {"SqsManagedSseEnabled": "false"}

ALWAYS = {"CurrentTime": SOME, "EpochTime": SOME, "UserAgent": SOME, "ViaAWSService": "false"}
REQUEST = ALWAYS | {"SecureTransport": "false", "SourceIp": "127.0.0.1"}
INTERNAL = ALWAYS | {"SecureTransport": "true"}
TEMPORARY = {"TokenIssueTime": SOME, "MultiFactorAuthPresent": "false"}
ANONYMOUS = {"PrincipalType": "Anonymous", "PrincipalAccount": "anonymous", "userid": "anonymous"}
THROUGH_SQS = {
    "ViaAWSService": "true",
    "CalledVia": SQS,
    "CalledViaFirst": SQS,
    "CalledViaLast": SQS,
}


def signer(kind, principal_arn, userid):
    return {
        "PrincipalType": kind,
        "PrincipalAccount": HOME,
        "PrincipalArn": principal_arn,
        "PrincipalIsAWSService": "false",
        "userid": userid,
    }


def user(key_id):
    return signer("User", f"arn:aws:iam::{HOME}:user/{key_id}", key_id) | {"username": key_id}


def function(function_arn):
    name = function_arn.rpartition(":")[2]
    own = TEMPORARY | {"lambda:SourceFunctionArn": function_arn}
    return signer("AssumedRole", function_arn, f"{HOME}:{name}") | own


def service(name, source_arn):
    return {
        "PrincipalType": "Service",
        "PrincipalAccount": name,
        "PrincipalIsAWSService": "true",
        "PrincipalServiceName": name,
        "PrincipalServiceNamesList": name,
        "userid": name,
        "UserAgent": name,
        "SourceArn": source_arn,
        "SourceAccount": HOME,
        "SourceOwner": HOME,
    }


@pytest.fixture
def store_kind():
    return "sqlite"


@pytest.fixture
def context_of(monkeypatch):
    """The caller's keys in the last decision on an action, once `act` has led to one."""
    decided, decide = {}, authorizer.decide

    def noting(request, now_ms, rights=None):
        context = caller_context(request.caller, request.caller.arn, now_ms)
        decided[request.action, request.resource.arn] = context
        return decide(request, now_ms, rights)

    def context_of(act, action="SendMessage", queue="other"):
        decided.clear()
        act()
        eventually(lambda: (f"sqs:{action}", arn(queue)) in decided)
        return decided[f"sqs:{action}", arn(queue)]

    monkeypatch.setattr(authorizer, "decide", noting)
    return context_of


def test_each_caller_has_just_the_keys_that_aws_gives_it(
    start_keyed_server, admin_key, context_of, cleanup, tmp_path
):
    endpoint = cleanup.enter_context(closing(Endpoint()))
    server = start_keyed_server(config=write_config(tmp_path, endpoint), allow_code_upload=True)
    sqs, sns, events = map(server.client, ("sqs", "sns", "events"))
    sqs.set_queue_attributes(QueueUrl="other", Attributes=PLAIN)
    sqs.create_queue(QueueName="dead")
    sqs.set_queue_attributes(QueueUrl="other", Attributes=redrive_to(arn("dead")))
    for queue in ("other", "jobs"):
        set_policy(sqs, queue, allow(Principal="*"))
    sns.subscribe(
        TopicArn=sns.create_topic(Name="news")["TopicArn"], Protocol="sqs", Endpoint=arn("other")
    )
    events.put_rule(Name="all", EventPattern='{"source": ["shop"]}')
    events.put_targets(Rule="all", Targets=[{"Id": "a", "Arn": arn("other")}])
    key, url = Key(server), sqs.get_queue_url(QueueName="other")["QueueUrl"]
    worker = server.client("sqs", **invoke(deploy(server))["Payload"])
    unsigned = server.client("sqs", config=Config(signature_version=UNSIGNED))
    visitor = Visitor(server, key.pair, headers={"User-Agent": "Mozilla/5.0"})
    sqs.send_message(QueueUrl="dead", MessageBody="x")

    def sent_by(client):
        return context_of(lambda: client.send_message(QueueUrl=url, MessageBody="x"))

    def linked():
        path = f"/{HOME}/other?Action=SendMessage&MessageBody=x"
        request(server, None, "sqs", "GET", path, headers={"Referer": "https://shop.example/"})

    def moved():
        context = context_of(
            lambda: key.client().start_message_move_task(
                SourceArn=arn("dead"), DestinationArn=arn("other")
            )
        )
        eventually(lambda: count(sqs, "dead") == 0)
        return context

    def mapped():
        sqs.send_message(QueueUrl="jobs", MessageBody="x")
        endpoint.next().reply()

    entry = {"Source": "shop", "DetailType": "sale", "Detail": "{}"}
    page = f"queues/{HOME}/us-east-1/other"
    table = {
        "unsigned": (sent_by(unsigned), REQUEST | ANONYMOUS),
        "link": (context_of(linked), REQUEST | ANONYMOUS | {"Referer": "https://shop.example/"}),
        "key": (sent_by(key.client()), REQUEST | user(key.pair[0])),
        "admin": (sent_by(sqs), REQUEST | user(admin_key[0])),
        "worker": (sent_by(worker), REQUEST | INTERNAL | function(ARN)),
        "console": (
            context_of(lambda: visitor.get(page), "GetQueueAttributes"),
            REQUEST | user(key.pair[0]) | TEMPORARY,
        ),
        "mapping": (context_of(mapped, "DeleteMessage", "jobs"), INTERNAL | function(WORK)),
        "topic": (
            context_of(lambda: sns.publish(TopicArn=TOPIC, Message="x")),
            INTERNAL | service(SNS, TOPIC),
        ),
        "rule": (
            context_of(lambda: events.put_events(Entries=[entry])),
            INTERNAL | service(EVENTS, RULE),
        ),
        "move task": (moved(), REQUEST | user(key.pair[0]) | THROUGH_SQS),
    }

    for who, (context, named) in table.items():
        expected = {(k if ":" in k else f"aws:{k}").lower(): v for k, v in named.items()}
        assert context.keys() == expected.keys(), who
        for name, value in expected.items():
            assert value is SOME or context[name] == [value], (who, name)


@pytest.mark.parametrize(
    ("operator", "value", "when_missing"),
    [
        ("Bool", "false", False),
        ("BoolIfExists", "false", True),
        ("IpAddress", "10.0.0.0/8", False),
        ("NotIpAddress", "10.0.0.0/8", True),
        ("StringLike", "*", False),
        ("StringNotLike", "*", True),
        ("NumericLessThan", 1, False),
        ("NumericNotEquals", 1, True),
        ("DateLessThan", "2030-01-01", False),
        ("DateNotEquals", "2030-01-01", True),
        ("ForAllValues:StringEquals", "a", True),
        ("ForAllValues:StringNotEquals", "a", True),
        ("ForAnyValue:StringEquals", "a", False),
        ("ForAnyValue:StringNotEquals", "a", False),
        ("Null", "true", True),
        ("Null", "false", False),
    ],
)
def test_what_an_operator_makes_of_a_missing_key(operator, value, when_missing):
    [condition] = parse_conditions({operator: {"aws:SourceVpce": value}})
    assert holds(condition, {}) == when_missing


def test_a_deny_outside_a_range_stops_unsigned_sends_too(server, sqs, anonymous):
    url = sqs.create_queue(QueueName="jobs", Attributes=PLAIN)["QueueUrl"]

    def admit_only(network):
        outside = {"NotIpAddress": {"aws:SourceIp": network}, "Bool": {"aws:ViaAWSService": False}}
        sending = {"Principal": "*", "Action": "sqs:SendMessage"}
        set_policy(sqs, url, allow(**sending), deny(**sending, Condition=outside))

    admit_only("192.0.2.0/24")
    for client in (anonymous, sqs):
        with refused():
            client.send_message(QueueUrl=url, MessageBody="x")
    admit_only("127.0.0.0/8")
    anonymous.send_message(QueueUrl=url, MessageBody="x")


def test_a_key_can_be_limited_in_whom_it_lets_invoke(start_keyed_server):
    server = start_keyed_server(allow_code_upload=True)
    admin = deploy(server)
    only = {"StringEquals": {"lambda:Principal": [SNS, "111111111111"]}}
    client = Key(server, allow(Condition=only)).client("lambda")
    grant = {"FunctionName": "f", "Action": "lambda:InvokeFunction"}

    for sid, principal in (("a", SNS), ("b", "111111111111")):
        client.add_permission(**grant, StatementId=sid, Principal=principal)
        client.remove_permission(FunctionName="f", StatementId=sid)
    with refused():
        client.add_permission(**grant, StatementId="c", Principal="*")
    admin.add_permission(**grant, StatementId="c", Principal="*")
    with refused():
        client.remove_permission(FunctionName="f", StatementId="c")
    assert len(json.loads(admin.get_policy(FunctionName="f")["Policy"])["Statement"]) == 1
