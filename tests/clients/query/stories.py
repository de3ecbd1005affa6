"""Stories for a botocore from before SQS spoke JSON."""

import json
import os
import sys
from contextlib import contextmanager

import botocore.session

TEXT = 'a+b <c> & "ü" 😀\r\n'
ATTRIBUTES = {
    "blob": {"DataType": "Binary.gif", "BinaryValue": b"\x00\xff\x80\n\xfb"},
    "text": {"DataType": "String", "StringValue": TEXT},
}


def client(**options):
    session = botocore.session.get_session()
    return session.create_client("sqs", endpoint_url=os.environ["ENDPOINT"], **options)


sqs = client()
assert sqs.meta.service_model.protocol == "query"


def receive(queue, **options):
    everything = {"AttributeNames": ["All"], "MessageAttributeNames": ["All"]}
    found = sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=10, **everything, **options)
    return found.get("Messages", [])


def attribute(queue, name):
    return sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=[name])["Attributes"][name]


def life_cycle():
    queue = sqs.create_queue(QueueName="jobs", tags={"team": "a+b", "old": "x"})["QueueUrl"]
    assert sqs.get_queue_url(QueueName="jobs")["QueueUrl"] == queue
    assert sqs.list_queues(QueueNamePrefix="jo")["QueueUrls"] == [queue]
    sqs.set_queue_attributes(QueueUrl=queue, Attributes={"VisibilityTimeout": "90"})
    assert attribute(queue, "VisibilityTimeout") == "90"
    sqs.tag_queue(QueueUrl=queue, Tags={"new": "y"})
    sqs.untag_queue(QueueUrl=queue, TagKeys=["old"])
    assert sqs.list_queue_tags(QueueUrl=queue)["Tags"] == {"team": "a+b", "new": "y"}
    sqs.add_permission(
        QueueUrl=queue, Label="friend", AWSAccountIds=["1" * 12], Actions=["SendMessage"]
    )
    assert "friend" in attribute(queue, "Policy")
    sqs.remove_permission(QueueUrl=queue, Label="friend")

    sqs.send_message(QueueUrl=queue, MessageBody=TEXT, MessageAttributes=ATTRIBUTES)
    (first,) = receive(queue)
    assert (first["Body"], first["MessageAttributes"]) == (TEXT, ATTRIBUTES)
    handle = first["ReceiptHandle"]
    sqs.change_message_visibility(QueueUrl=queue, ReceiptHandle=handle, VisibilityTimeout=0)
    (again,) = receive(queue)
    assert again["Attributes"]["ApproximateReceiveCount"] == "2"
    sqs.delete_message(QueueUrl=queue, ReceiptHandle=again["ReceiptHandle"])

    entries = [{"Id": f"m{n}", "MessageBody": body} for n, body in enumerate("ab\x00")]
    sent = sqs.send_message_batch(QueueUrl=queue, Entries=entries)
    assert [(each["Id"], each["SenderFault"]) for each in sent["Failed"]] == [("m2", True)]
    held = [{"Id": each["Body"], "ReceiptHandle": each["ReceiptHandle"]} for each in receive(queue)]
    longer = [each | {"VisibilityTimeout": 120} for each in held]
    changed = sqs.change_message_visibility_batch(QueueUrl=queue, Entries=longer)
    deleted = sqs.delete_message_batch(QueueUrl=queue, Entries=held)
    assert len(changed["Successful"]) == len(deleted["Successful"]) == 2
    assert attribute(queue, "ApproximateNumberOfMessagesNotVisible") == "0"

    sqs.send_message(QueueUrl=queue, MessageBody=TEXT)
    sqs.purge_queue(QueueUrl=queue)
    assert receive(queue) == []
    sqs.delete_queue(QueueUrl=queue)
    assert "QueueUrls" not in sqs.list_queues()


def fifo_and_dead_letters():
    fifo = {"FifoQueue": "true", "ContentBasedDeduplication": "true"}
    dead = sqs.create_queue(QueueName="dead.fifo", Attributes=fifo)["QueueUrl"]
    policy = {"deadLetterTargetArn": attribute(dead, "QueueArn"), "maxReceiveCount": 1}
    settings = fifo | {"RedrivePolicy": json.dumps(policy)}
    queue = sqs.create_queue(QueueName="jobs.fifo", Attributes=settings)["QueueUrl"]
    assert sqs.list_dead_letter_source_queues(QueueUrl=dead)["queueUrls"] == [queue]
    for body in "abac":
        sqs.send_message(QueueUrl=queue, MessageBody=body, MessageGroupId="one")
    assert [each["Body"] for each in receive(queue, VisibilityTimeout=0)] == ["a", "b", "c"]
    assert receive(queue) == []
    assert [each["Body"] for each in receive(dead, WaitTimeSeconds=5)] == ["a", "b", "c"]


@contextmanager
def raises(kind, code=None):
    try:
        yield
    except kind as error:
        assert code in (None, error.response["Error"]["Code"]), error
    else:
        raise AssertionError(f"no {kind.__name__}")


def errors():
    kinds = sqs.exceptions
    queue = sqs.create_queue(QueueName="jobs")["QueueUrl"]
    entry = {"Id": "same", "MessageBody": TEXT}
    with raises(kinds.QueueDoesNotExist):
        sqs.get_queue_url(QueueName="none")
    with raises(kinds.QueueNameExists):
        sqs.create_queue(QueueName="jobs", Attributes={"DelaySeconds": "5"})
    with raises(kinds.InvalidAttributeName):
        sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=["Colour"])
    with raises(kinds.InvalidMessageContents):
        sqs.send_message(QueueUrl=queue, MessageBody="\x00")
    with raises(kinds.ReceiptHandleIsInvalid):
        sqs.delete_message(QueueUrl=queue, ReceiptHandle="bad")
    with raises(kinds.EmptyBatchRequest):
        sqs.send_message_batch(QueueUrl=queue, Entries=[])
    with raises(kinds.BatchEntryIdsNotDistinct):
        sqs.send_message_batch(QueueUrl=queue, Entries=[entry, entry])
    with raises(kinds.InvalidBatchEntryId):
        sqs.send_message_batch(QueueUrl=queue, Entries=[entry | {"Id": "a b"}])
    with raises(kinds.TooManyEntriesInBatchRequest):
        sqs.send_message_batch(QueueUrl=queue, Entries=[entry | {"Id": str(n)} for n in range(11)])
    sqs.purge_queue(QueueUrl=queue)
    with raises(kinds.PurgeQueueInProgress):
        sqs.purge_queue(QueueUrl=queue)
    key_id = os.environ["AWS_ACCESS_KEY_ID"]
    with raises(kinds.ClientError, "SignatureDoesNotMatch"):
        client(aws_access_key_id=key_id, aws_secret_access_key="wrong").list_queues()


globals()[sys.argv[1]]()
