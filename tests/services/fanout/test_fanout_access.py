"""What a route may do as rights change, and what one account can do to another through it."""

import json
from datetime import UTC, datetime

import pytest

from tests.support.accounts import ADMIN_KEY, OTHER, Key, allow, arn, policy
from tests.support.routing import Site


@pytest.fixture
def site(start_server):
    return Site(start_server(admin_key=ADMIN_KEY, frozen=True))


def test_a_busy_route_follows_its_queue_from_one_publish_to_the_next(site):
    topic = site.topic("news", site.queue("mail"))
    for effect in ("Allow", "Deny", "Allow"):
        site.set_policy("mail", topic, effect)
        for _ in range(2):
            site.sns.publish(TopicArn=topic, Message=effect)
    assert site.bodies("mail") == ["Allow"] * 4


def test_a_busy_route_is_admitted_only_until_the_time_in_the_policy(site):
    topic = site.topic("news", site.queue("mail"))
    created = site.sqs.get_queue_attributes(QueueUrl="mail", AttributeNames=["CreatedTimestamp"])
    until = datetime.fromtimestamp(int(created["Attributes"]["CreatedTimestamp"]) + 5, UTC)
    statement = allow(
        "sqs:SendMessage",
        Principal={"Service": "sns.amazonaws.com"},
        Condition={"DateLessThan": {"aws:CurrentTime": until.isoformat()}},
    )
    site.sqs.set_queue_attributes(QueueUrl="mail", Attributes={"Policy": policy(statement)})
    site.sns.publish(TopicArn=topic, Message="in time")
    site.server.advance(6)
    site.sns.publish(TopicArn=topic, Message="late")
    assert site.bodies("mail") == ["in time"]


def test_a_dead_letter_does_not_tell_which_queues_another_account_has(site):
    Key(site.server, account=OTHER).client("sqs").create_queue(QueueName="present")
    site.set_policy(site.queue("dead"), site.rule("probe", "own", dead_letter="dead"))
    targets = [
        {
            "Id": name,
            "Arn": f"arn:aws:sqs:us-east-1:{OTHER}:{name}",
            "DeadLetterConfig": {"Arn": arn("dead")},
        }
        for name in ("present", "absent")
    ]
    site.events.put_targets(Rule="probe", Targets=targets)
    site.put()
    reasons = {}
    for letter in site.drain("dead"):
        values = {name: each["StringValue"] for name, each in letter["MessageAttributes"].items()}
        queue = values["TARGET_ARN"].rpartition(":")[2]
        reasons[queue] = values["ERROR_CODE"], values["ERROR_MESSAGE"]
    assert reasons["present"] == reasons["absent"]
    assert (reasons["absent"][0], reasons["own"][0]) == ("NO_PERMISSIONS", "NO_RESOURCE")


def test_another_accounts_costly_filter_does_not_stop_a_publish(site):
    topic = site.topic("news", site.queue("mail"))
    site.set_policy("mail", topic)
    site.sns.add_permission(
        TopicArn=topic, Label="guest", AWSAccountId=[OTHER], ActionName=["Subscribe"]
    )
    costly = {"a": [{"wildcard": f"*x*{number}*"} for number in range(150)]}
    Key(site.server, account=OTHER).client("sns").subscribe(
        TopicArn=topic,
        Protocol="sqs",
        Endpoint=f"arn:aws:sqs:us-east-1:{OTHER}:picky",
        Attributes={"FilterPolicy": json.dumps(costly), "FilterPolicyScope": "MessageBody"},
    )
    message = json.dumps({"a": [str(number) for number in range(25_000)]})
    site.sns.publish(TopicArn=topic, Message=message)
    assert site.bodies("mail") == [message]
