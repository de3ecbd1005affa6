"""A server on a data directory: its queues by name, its health and its file."""

import json
from contextlib import closing
from urllib.error import HTTPError
from urllib.request import urlopen

import apsw
import pytest
from botocore.exceptions import ClientError


def create(sqs, name, **attributes):
    if name.endswith(".fifo"):
        attributes |= {"FifoQueue": "true", "ContentBasedDeduplication": "true"}
    return sqs.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]


def send(sqs, name, *bodies, group="g"):
    extra = {"MessageGroupId": group} if name.endswith(".fifo") else {}
    entries = [{"Id": str(n), "MessageBody": body, **extra} for n, body in enumerate(bodies)]
    reply = sqs.send_message_batch(QueueUrl=name, Entries=entries)
    assert not reply.get("Failed")
    return [each["MessageId"] for each in reply["Successful"]]


def receive(sqs, name, limit=10, **options):
    reply = sqs.receive_message(QueueUrl=name, MaxNumberOfMessages=limit, **options)
    return reply.get("Messages", [])


def delete(sqs, name, messages):
    entries = [{"Id": str(n), "ReceiptHandle": m["ReceiptHandle"]} for n, m in enumerate(messages)]
    assert not sqs.delete_message_batch(QueueUrl=name, Entries=entries).get("Failed")


def bodies(messages):
    return [message["Body"] for message in messages]


def drain(sqs, name):
    found = []
    while messages := receive(sqs, name):
        delete(sqs, name, messages)
        found += bodies(messages)
    return found


def refused(call, *arguments):
    """The message of a refusal that SDKs retry."""
    with pytest.raises(ClientError) as caught:
        call(*arguments)
    assert caught.value.response["ResponseMetadata"]["HTTPStatusCode"] == 503
    return caught.value.response["Error"]["Message"]


def health(server):
    try:
        reply = urlopen(server.url + "/_keepq/health")
    except HTTPError as error:
        reply = error
    with reply:
        return reply.status, json.load(reply)["status"]


def query(data, statement, *bindings):
    """Of a stopped server's SQLite database."""
    with closing(apsw.Connection(str(data / "keepq.db"))) as connection:
        return connection.execute(statement, bindings).fetchall()
