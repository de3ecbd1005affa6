"""Buckets as tests use them."""

import json
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from botocore.exceptions import ClientError

from keepq.resources.plans import Owner, Specs
from keepq.services.reconciler import Reconciler
from tests.support.accounts import HOME
from tests.support.http import request

MIB = 1024 * 1024


@contextmanager
def fails(code, status=None):
    with pytest.raises(ClientError) as caught:
        yield caught
    response = caught.value.response
    assert response["Error"]["Code"] == code
    assert status in (None, response["ResponseMetadata"]["HTTPStatusCode"])


def read(s3, bucket, key, **options):
    return s3.get_object(Bucket=bucket, Key=key, **options)["Body"].read()


def keys(s3, bucket):
    return [each["Key"] for each in s3.list_objects_v2(Bucket=bucket).get("Contents", [])]


def follow(server, method, url, body=None, headers=None):
    """Use a presigned URL. It goes to the server, whatever its host."""
    parts = urlsplit(url)
    headers = {"Host": parts.netloc, **(headers or {})}
    return request(server, method, f"{parts.path}?{parts.query}", body, headers)


def declare(server, *specs):
    """As a stack does."""
    running = server._run.server
    reconciler = Reconciler(running.core, running.services.sqs.drops)
    declared = Specs("a stack", {"bucket": {spec.name: spec for spec in specs}})
    server._await(reconciler.reconcile(Owner(HOME, "us-east-1", "a stack"), declared))


def take(sqs, queue):
    """The bodies of all that the queue holds, as JSON."""
    url, bodies = sqs.get_queue_url(QueueName=queue)["QueueUrl"], []
    while got := sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10).get("Messages"):
        bodies += [json.loads(each["Body"]) for each in got]
        for each in got:
            sqs.delete_message(QueueUrl=url, ReceiptHandle=each["ReceiptHandle"])
    return bodies
