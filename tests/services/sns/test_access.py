"""Topics on a server with keys, and those that keepq.toml declares."""

import json

import pytest

from tests.services.sns import support
from tests.services.sns.support import bodies, make_queue, refusal, subscribe, subscribe_new
from tests.support.accounts import ADMIN_KEY, OTHER, Key, allow, arn, deny, policy, set_policy

store_kind, sns, topic = support.store_kind, support.sns, support.topic


@pytest.fixture
def server(start_server):
    return start_server(admin_key=ADMIN_KEY)


def forbidden(text=""):
    return refusal(text, "AuthorizationError")


def admit(sqs, name, topic):
    principal = {"Service": "sns.amazonaws.com"}
    condition = {"ArnEquals": {"aws:SourceArn": topic}}
    set_policy(sqs, name, allow("sqs:SendMessage", Principal=principal, Condition=condition))


@pytest.mark.sqlite_only
def test_the_keys_policy_the_topics_and_the_queues_all_count(server, sns, sqs, topic):
    subscribe_new(sns, sqs, topic, "q", RawMessageDelivery=True)
    publisher = Key(server, allow("sns:Publish", Resource=topic)).client("sns")
    publisher.publish(TopicArn=topic, Message="not admitted")
    admit(sqs, "q", topic)
    publisher.publish(TopicArn=topic, Message="admitted")
    assert bodies(sqs, "q") == ["admitted"]
    with forbidden("SNS:Subscribe"):
        subscribe(publisher, topic, arn("other"))
    only_q = {"StringEquals": {"sns:Endpoint": arn("q"), "sns:Protocol": "sqs"}}
    subscriber = Key(server, allow("sns:Subscribe", Condition=only_q)).client("sns")
    subscribe(subscriber, topic, arn("q"))
    with forbidden():
        subscribe(subscriber, topic, arn("other"))
    with forbidden("no identity-based policy"):
        Key(server, allow("sqs:*")).client("sns").publish(TopicArn=topic, Message="a")

    locked = policy(deny("SNS:*", Principal="*"))
    sns.set_topic_attributes(TopicArn=topic, AttributeName="Policy", AttributeValue=locked)
    with forbidden("explicit deny"):
        publisher.publish(TopicArn=topic, Message="a")
    sns.set_topic_attributes(TopicArn=topic, AttributeName="Policy")
    publisher.publish(TopicArn=topic, Message="again")


@pytest.mark.sqlite_only
def test_another_account_subscribes_only_when_let_in_and_only_its_own_queues(
    server, sns, sqs, topic
):
    key = Key(server, account=OTHER)
    their_sns, their_sqs, their_queue = key.client("sns"), key.client(), arn("q", OTHER)
    make_queue(their_sqs, "q")
    admit(their_sqs, "q", topic)
    for named in (topic, topic + "-missing"):
        with forbidden("no resource-based policy"):
            subscribe(their_sns, named, their_queue)
    with forbidden("not the owner of the endpoint"):
        subscribe(sns, topic, their_queue)

    sns.add_permission(TopicArn=topic, Label="a", AWSAccountId=[OTHER], ActionName=["Subscribe"])
    with refusal("own account"):
        subscribe(their_sns, topic, their_queue, RedrivePolicy={"deadLetterTargetArn": arn("q")})
    made = subscribe(their_sns, topic, their_queue, RawMessageDelivery=True)
    with forbidden():
        their_sns.publish(TopicArn=topic, Message="a")
    with forbidden():
        sns.set_subscription_attributes(SubscriptionArn=made, AttributeName="FilterPolicy")
    sns.publish(TopicArn=topic, Message="across")
    assert bodies(their_sqs, "q") == ["across"]
    assert len(their_sns.list_subscriptions()["Subscriptions"]) == 1
    assert sns.list_subscriptions()["Subscriptions"] == their_sns.list_topics()["Topics"] == []

    sns.remove_permission(TopicArn=topic, Label="a")
    their_sns.unsubscribe(SubscriptionArn=made)
    with forbidden():
        subscribe(their_sns, topic, their_queue)


def test_a_declared_subscription_is_granted_until_it_leaves_the_file(start_server, tmp_path):
    config = tmp_path / "keepq.toml"

    def start(subscriptions):
        config.write_text(f"[queues.q]\n[queues.other]\n[topics.news]\n{subscriptions}")
        return start_server(tmp_path / "data", config=config, admin_key=ADMIN_KEY)

    server = start('subscriptions = [{ queue = "q", raw_message_delivery = true }]')
    sns, sqs = server.client("sns", region_name="eu-west-1"), server.client("sqs")
    topic = sns.list_topics()["Topics"][0]["TopicArn"]
    declared = subscribe(sns, topic, arn("q").replace("us-east-1", "eu-west-1"))
    by_api = subscribe(sns, topic, arn("other"))
    with refusal("declared in the config file"):
        sns.set_subscription_attributes(
            SubscriptionArn=declared,
            AttributeName="RedrivePolicy",
            AttributeValue=json.dumps({"deadLetterTargetArn": arn("other")}),
        )
    sns.publish(TopicArn=topic.replace("us-east-1", "eu-west-1"), Message="granted")
    assert (bodies(sqs, "q"), bodies(sqs, "other")) == (["granted"], [])
    server.stop()

    left = start("").client("sns").list_subscriptions_by_topic(TopicArn=topic)["Subscriptions"]
    assert [each["SubscriptionArn"] for each in left] == [by_api]
