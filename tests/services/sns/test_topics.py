"""Managing topics and subscriptions."""

import json
from urllib.request import urlopen

import pytest

from tests.services.sns import support
from tests.services.sns.support import refusal, subscribe
from tests.support.accounts import HOME, arn

store_kind, sns, topic = support.store_kind, support.sns, support.topic
on_one_store = pytest.mark.parametrize("store_kind", ["sqlite"])


def test_a_topic_lives_as_terraform_expects(sns):
    tags = [{"Key": "team", "Value": "a"}]
    topic = sns.create_topic(Name="news", Tags=tags)["TopicArn"]
    assert (
        topic == f"arn:aws:sns:us-east-1:{HOME}:news" == sns.create_topic(Name="news")["TopicArn"]
    )
    changes = {"DisplayName": "<News & more>", "SQSSuccessFeedbackSampleRate": "0"}
    for name, value in changes.items():
        sns.set_topic_attributes(TopicArn=topic, AttributeName=name, AttributeValue=value)
    shown = sns.get_topic_attributes(TopicArn=topic)["Attributes"]
    assert shown.items() >= (changes | {"Owner": HOME, "SubscriptionsConfirmed": "0"}).items()
    assert json.loads(shown["Policy"])["Id"] == "__default_policy_ID"
    sns.set_topic_attributes(TopicArn=topic, AttributeName="Policy", AttributeValue=shown["Policy"])
    with refusal("Topic already exists with different attributes"):
        sns.create_topic(Name="news", Attributes={"DisplayName": "other"})

    assert sns.list_tags_for_resource(ResourceArn=topic)["Tags"] == tags
    sns.tag_resource(ResourceArn=topic, Tags=[{"Key": "b", "Value": ""}])
    sns.untag_resource(ResourceArn=topic, TagKeys=["team"])
    assert sns.list_tags_for_resource(ResourceArn=topic)["Tags"] == [{"Key": "b", "Value": ""}]

    subscribe(sns, topic, arn("q"))
    for _ in range(2):
        sns.delete_topic(TopicArn=topic)
    assert sns.list_topics()["Topics"] == []
    with refusal("Topic does not exist", "NotFound"):
        sns.get_topic_attributes(TopicArn=topic)
    sns.create_topic(Name="news")
    assert sns.list_subscriptions()["Subscriptions"] == []


def test_a_subscription_lives_as_terraform_expects(sns, topic):
    redrive = {"deadLetterTargetArn": arn("dead")}
    made = subscribe(sns, topic, arn("q"), FilterPolicy={"a": ["b"]}, RedrivePolicy=redrive)
    assert subscribe(sns, topic, arn("q"), FilterPolicy='{ "a" : ["b"] }') == made
    with refusal("Attributes Reason: Subscription already exists with different attributes"):
        subscribe(sns, topic, arn("q"), RawMessageDelivery=True)
    shown = sns.get_subscription_attributes(SubscriptionArn=made)["Attributes"]
    assert json.loads(shown["RedrivePolicy"]) == redrive
    assert (shown["FilterPolicyScope"], shown["PendingConfirmation"]) == (
        "MessageAttributes",
        "false",
    )
    (listed,) = sns.list_subscriptions_by_topic(TopicArn=topic)["Subscriptions"]
    assert len(listed) == 5 and listed.items() <= shown.items()

    change = sns.set_subscription_attributes
    change(SubscriptionArn=made, AttributeName="FilterPolicy", AttributeValue="{}")
    change(SubscriptionArn=made, AttributeName="RedrivePolicy")
    left = sns.get_subscription_attributes(SubscriptionArn=made)["Attributes"]
    assert shown.keys() - left.keys() == {"FilterPolicy", "FilterPolicyScope", "RedrivePolicy"}
    sns.unsubscribe(SubscriptionArn=made)
    with refusal("Subscription does not exist", "NotFound"):
        sns.get_subscription_attributes(SubscriptionArn=made)


@on_one_store
def test_lists_come_in_pages_of_100_and_stay_in_their_region(server, sns):
    topics = {sns.create_topic(Name=f"t{number}")["TopicArn"] for number in range(101)}
    pages = [page["Topics"] for page in sns.get_paginator("list_topics").paginate()]
    assert [len(page) for page in pages] == [100, 1]
    assert {each["TopicArn"] for page in pages for each in page} == topics
    assert server.client("sns", region_name="eu-west-1").list_topics()["Topics"] == []
    with refusal("NextToken"):
        sns.list_topics(NextToken="?")


@on_one_store
def test_bad_and_unsupported_settings_are_refused_by_name(sns, topic):
    for name in ("a b", "a.fifo", "a" * 257, ""):
        with refusal("Topic Name"):
            sns.create_topic(Name=name)
    for name, value, text in [
        ("Colour", "red", "AttributeName"),
        ("Policy", '{"Statement": 1}', "Policy Error"),
        ("MaximumMessageSize", "1023", "from 1024 to 1048576"),
        ("ContentBasedDeduplication", "true", "only for FIFO"),
        ("ArchivePolicy", '{"MessageRetentionPeriod": 1}', "does not archive"),
    ]:
        with refusal(text):
            sns.set_topic_attributes(TopicArn=topic, AttributeName=name, AttributeValue=value)
    for protocol, endpoint, text in [
        ("email", "a@example.com", "to queues and functions"),
        ("pigeon", "a", "Amazon SNS does not support this protocol string: pigeon"),
        ("lambda", arn("q"), "Lambda endpoint ARN"),
        ("sqs", "q", "SQS endpoint ARN"),
        ("sqs", arn("q.fifo"), "FIFO SQS Queues can not be subscribed to standard SNS topics"),
    ]:
        with refusal(text):
            sns.subscribe(TopicArn=topic, Protocol=protocol, Endpoint=endpoint)
    for policy, text in [
        ({key: ["x"] for key in "abcdef"}, "can not have more than 5 keys"),
        (
            {key: list(range(13)) for key in "ab"},
            "Attributes Reason: FilterPolicy: Filter policy is too",
        ),
        ({"a": []}, "Empty arrays are not allowed"),
        ({"a": [{"near": 1}]}, "Unrecognized match type near"),
        ({"a": [{"numeric": [">", 2e9]}]}, "Numbers must be between"),
        ({"a": {"b": ["c"]}}, "does not support nested filter policy"),
    ]:
        with refusal(text):
            subscribe(sns, topic, arn("q"), FilterPolicy=policy)
    with refusal("An ARN must have at least 6 elements, not 1"):
        sns.get_topic_attributes(TopicArn="news")
    with refusal("keepq does not support it. Of SNS", "InvalidAction"):
        sns.list_platform_applications()


@on_one_store
def test_an_action_that_sqs_also_has_goes_by_signature_or_version(server, sns, sqs, topic):
    sqs.create_queue(QueueName="q")
    grant = {"Label": "a", "AWSAccountId": ["111111111111"], "ActionName": ["Publish"]}

    def drop_version(params, **_):
        del params["body"]["Version"]

    sns.meta.events.register("before-call.sns.AddPermission", drop_version)
    sns.add_permission(TopicArn=topic, **grant)
    query = f"Action=RemovePermission&Version=2010-03-31&TopicArn={topic}&Label=a"
    with urlopen(f"{server.url}/?{query}") as reply:
        assert b"http://sns.amazonaws.com/doc/2010-03-31/" in reply.read()
    policy = json.loads(sns.get_topic_attributes(TopicArn=topic)["Attributes"]["Policy"])
    assert [each["Sid"] for each in policy["Statement"]] == ["__default_statement_ID"]
