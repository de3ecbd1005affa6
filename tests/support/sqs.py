"""Queues through boto3."""

import json
from contextlib import contextmanager

import pytest
from botocore.exceptions import ClientError

from tests.support.waiting import LongPoll

ACCOUNT = "000000000000"
NO_SUCH_QUEUE = "AWS.SimpleQueueService.NonExistentQueue"


def with_server(**options):
    return pytest.mark.parametrize("server", [options], indirect=True, ids=["configured"])


@contextmanager
def refused(code, text="", status=400):
    with pytest.raises(ClientError) as caught:
        yield
    reply = caught.value.response
    assert (reply["Error"]["Code"], reply["ResponseMetadata"]["HTTPStatusCode"]) == (code, status)
    assert text in reply["Error"]["Message"], reply["Error"]["Message"]


def arn_of(name):
    return f"arn:aws:sqs:us-east-1:{ACCOUNT}:{name}"


def redrive_to(arn, max_receives=1):
    return json.dumps({"deadLetterTargetArn": arn, "maxReceiveCount": max_receives})


def bodies(messages):
    return [message["Body"] for message in messages]


def failures(reply):
    return {entry["Id"]: entry["Code"] for entry in reply.get("Failed", [])}


def successes(reply):
    return [entry["Id"] for entry in reply.get("Successful", [])]


def _as_text(attributes):
    return {name: str(value) for name, value in attributes.items()}


class Queue:
    """Short names for the calls that most tests make."""

    def __init__(self, sqs, url):
        self.sqs = sqs
        self.url = url

    @classmethod
    def create(cls, sqs, name, **attributes):
        if name.endswith(".fifo"):
            attributes["FifoQueue"] = "true"
        return cls(
            sqs, sqs.create_queue(QueueName=name, Attributes=_as_text(attributes))["QueueUrl"]
        )

    @property
    def arn(self):
        return self.attributes()["QueueArn"]

    def attributes(self):
        reply = self.sqs.get_queue_attributes(QueueUrl=self.url, AttributeNames=["All"])
        return reply["Attributes"]

    def set(self, **attributes):
        self.sqs.set_queue_attributes(QueueUrl=self.url, Attributes=_as_text(attributes))

    def counts(self):
        """Ready, in flight and delayed."""
        attributes = self.attributes()
        kinds = ("", "NotVisible", "Delayed")
        return tuple(int(attributes[f"ApproximateNumberOfMessages{kind}"]) for kind in kinds)

    def send(self, body, group=None, **options):
        if group is not None:
            options["MessageGroupId"] = group
        return self.sqs.send_message(QueueUrl=self.url, MessageBody=body, **options)

    def send_batch(self, *entries):
        numbered = [{"Id": str(number), **entry} for number, entry in enumerate(entries)]
        return self.sqs.send_message_batch(QueueUrl=self.url, Entries=numbered)

    def fill(self, *texts, group=None):
        options = {} if group is None else {"MessageGroupId": group}
        reply = self.send_batch(*({"MessageBody": text, **options} for text in texts))
        assert failures(reply) == {}

    def receive(self, limit=10, **options):
        options = {"AttributeNames": ["All"], "MessageAttributeNames": ["All"], **options}
        reply = self.sqs.receive_message(QueueUrl=self.url, MaxNumberOfMessages=limit, **options)
        return reply.get("Messages", [])

    def poll(self, limit=10, **options):
        return LongPoll(self.sqs, lambda: self.receive(limit, **options))

    def delete(self, message):
        self.sqs.delete_message(QueueUrl=self.url, ReceiptHandle=message["ReceiptHandle"])

    def hide(self, message, seconds):
        self.sqs.change_message_visibility(
            QueueUrl=self.url, ReceiptHandle=message["ReceiptHandle"], VisibilityTimeout=seconds
        )

    def purge(self):
        self.sqs.purge_queue(QueueUrl=self.url)

    def drop(self):
        self.sqs.delete_queue(QueueUrl=self.url)


def with_dead_letters(sqs, suffix="", max_receives=1, **dead_attributes):
    """A queue and its dead-letter queue."""
    dead = Queue.create(sqs, f"dead{suffix}", **dead_attributes)
    source = Queue.create(sqs, f"source{suffix}", RedrivePolicy=redrive_to(dead.arn, max_receives))
    if suffix:
        source.set(ContentBasedDeduplication="true")
    return source, dead


def fail_all(queue):
    """Receive without deleting until every message is a dead letter."""
    while queue.receive(VisibilityTimeout=0) or queue.counts()[0]:
        pass


def create(sqs, name, dead_letter=None, **attributes):
    if name.endswith(".fifo"):
        attributes["FifoQueue"] = "true"
    if dead_letter:
        policy = {"deadLetterTargetArn": arn_of(dead_letter), "maxReceiveCount": 1}
        attributes["RedrivePolicy"] = json.dumps(policy)
    return sqs.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]


def depth(sqs, name):
    count = "ApproximateNumberOfMessages"
    return int(sqs.get_queue_attributes(QueueUrl=name, AttributeNames=[count])["Attributes"][count])
