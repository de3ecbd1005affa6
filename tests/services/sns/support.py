"""Topics and queues through boto3."""

import json
from contextlib import contextmanager

import pytest
from botocore.exceptions import ClientError

from tests.support.accounts import arn


@pytest.fixture(params=["sqlite", "postgres"])
def store_kind(request):
    return request.param


@pytest.fixture
def sns(server):
    return server.client("sns")


@pytest.fixture
def topic(sns):
    return sns.create_topic(Name="news")["TopicArn"]


def make_queue(sqs, name):
    attributes = {"FifoQueue": "true"} if name.endswith(".fifo") else {}
    sqs.create_queue(QueueName=name, Attributes=attributes)


def subscribe(sns, topic, queue_arn, **attributes):
    texts = {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in attributes.items()
    }
    reply = sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=queue_arn, Attributes=texts)
    return reply["SubscriptionArn"]


def subscribe_new(sns, sqs, topic, name, **attributes):
    make_queue(sqs, name)
    return subscribe(sns, topic, arn(name), **attributes)


def received(sqs, name):
    reply = sqs.receive_message(
        QueueUrl=name, MaxNumberOfMessages=10, AttributeNames=["All"], MessageAttributeNames=["All"]
    )
    return reply.get("Messages", [])


def bodies(sqs, name):
    return sorted(message["Body"] for message in received(sqs, name))


def attribute(value, data_type="String"):
    return {"DataType": data_type, "StringValue": value}


@contextmanager
def refusal(text="", code="InvalidParameter"):
    with pytest.raises(ClientError) as caught:
        yield
    error = caught.value.response["Error"]
    assert error["Code"] == code, error
    assert text in error["Message"]
