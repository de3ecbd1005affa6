import json

import pytest

from tests.support.sqs import Queue, arn_of, refused

POLICY = """{
  "Statement": [{"Sid": "own", "Effect": "Allow", "Principal": "*", "Action": "sqs:*"}]
}"""


@pytest.mark.sqlite_only
def test_a_new_queue_shows_the_defaults_of_aws(queue):
    attributes = queue.attributes()
    assert attributes.pop("CreatedTimestamp") == attributes.pop("LastModifiedTimestamp")
    assert attributes == {
        "QueueArn": arn_of("orders"),
        "ApproximateNumberOfMessages": "0",
        "ApproximateNumberOfMessagesNotVisible": "0",
        "ApproximateNumberOfMessagesDelayed": "0",
        "DelaySeconds": "0",
        "MaximumMessageSize": "1048576",
        "MessageRetentionPeriod": "345600",
        "ReceiveMessageWaitTimeSeconds": "0",
        "VisibilityTimeout": "30",
        "SqsManagedSseEnabled": "true",
    }


@pytest.mark.sqlite_only
def test_a_fifo_queue_shows_four_more(queue, fifo):
    standard = queue.attributes()
    assert {name: text for name, text in fifo.attributes().items() if name not in standard} == {
        "FifoQueue": "true",
        "ContentBasedDeduplication": "true",
        "DeduplicationScope": "queue",
        "FifoThroughputLimit": "perQueue",
    }


@pytest.mark.sqlite_only
def test_only_the_attributes_asked_for_come_back(sqs, queue):
    def get(*names):
        return sqs.get_queue_attributes(QueueUrl=queue.url, AttributeNames=names).get("Attributes")

    assert get("DelaySeconds", "Policy") == {"DelaySeconds": "0"}
    assert get("Policy") is None
    assert get() is None
    with refused("InvalidAttributeName", "Unknown Attribute Colour."):
        get("All", "Colour")


def test_setting_merges_and_moves_the_modified_time(server, queue):
    queue.set(DelaySeconds=5)
    server.advance(100)
    queue.set(VisibilityTimeout=0)
    attributes = queue.attributes()
    assert (attributes["DelaySeconds"], attributes["VisibilityTimeout"]) == ("5", "0")
    assert int(attributes["LastModifiedTimestamp"]) - int(attributes["CreatedTimestamp"]) == 100


@pytest.mark.sqlite_only
def test_one_bad_attribute_changes_nothing(queue):
    before = queue.attributes()
    with refused("InvalidAttributeValue", "Invalid value for the parameter VisibilityTimeout."):
        queue.set(DelaySeconds=5, VisibilityTimeout=43_201)
    with refused("InvalidAttributeName", "Unknown Attribute QueueArn."):
        queue.set(DelaySeconds=5, QueueArn="x")
    with refused("InvalidAttributeValue", "Policy"):
        queue.set(DelaySeconds=5, Policy="{")
    assert queue.attributes() == before


@pytest.mark.sqlite_only
def test_the_type_of_a_queue_cannot_change(queue, fifo):
    with refused("InvalidAttributeName", "Unknown Attribute FifoQueue."):
        queue.set(FifoQueue="true")
    with refused("InvalidAttributeValue", "Modifying queue type is not supported."):
        fifo.set(FifoQueue="false")


@pytest.mark.sqlite_only
def test_encryption_switches_between_its_two_kinds(queue):
    def encryption():
        return {k: v for k, v in queue.attributes().items() if k.startswith(("Kms", "SqsManaged"))}

    queue.set(KmsMasterKeyId="alias/orders")
    assert encryption() == {
        "SqsManagedSseEnabled": "false",
        "KmsMasterKeyId": "alias/orders",
        "KmsDataKeyReusePeriodSeconds": "300",
    }
    queue.set(SqsManagedSseEnabled="True")
    assert encryption() == {"SqsManagedSseEnabled": "true"}


@pytest.mark.sqlite_only
def test_a_policy_reads_back_as_written_until_it_is_cleared(sqs):
    queue = Queue.create(sqs, "orders", Policy=POLICY)
    assert queue.attributes()["Policy"] == POLICY
    queue.set(Policy="")
    assert "Policy" not in queue.attributes()


@pytest.mark.sqlite_only
def test_a_permission_is_a_statement_of_the_policy(sqs, queue):
    grant = {"Label": "partner", "AWSAccountIds": ["111122223333"], "Actions": ["SendMessage"]}
    sqs.add_permission(QueueUrl=queue.url, **grant)
    assert json.loads(queue.attributes()["Policy"]) == {
        "Version": "2008-10-17",
        "Id": f"{queue.arn}/SQSDefaultPolicy",
        "Statement": [
            {
                "Sid": "partner",
                "Effect": "Allow",
                "Principal": {"AWS": "arn:aws:iam::111122223333:root"},
                "Action": "SQS:SendMessage",
                "Resource": queue.arn,
            }
        ],
    }
    with refused("InvalidParameterValue", "Already exists."):
        sqs.add_permission(QueueUrl=queue.url, **grant)
    sqs.remove_permission(QueueUrl=queue.url, Label="partner")
    assert "Policy" not in queue.attributes()
    with refused("InvalidParameterValue", "can't find label."):
        sqs.remove_permission(QueueUrl=queue.url, Label="partner")


@pytest.mark.sqlite_only
def test_permissions_leave_the_rest_of_a_policy_alone(sqs, queue):
    queue.set(Policy=POLICY)
    sqs.add_permission(
        QueueUrl=queue.url,
        Label="partners",
        AWSAccountIds=["111122223333", "444455556666"],
        Actions=["ReceiveMessage", "DeleteMessage"],
    )
    [_, added] = json.loads(queue.attributes()["Policy"])["Statement"]
    assert added["Action"] == ["SQS:ReceiveMessage", "SQS:DeleteMessage"]
    assert len(added["Principal"]["AWS"]) == 2
    sqs.remove_permission(QueueUrl=queue.url, Label="partners")
    assert json.loads(queue.attributes()["Policy"]) == json.loads(POLICY)
