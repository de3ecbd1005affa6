"""Programs that make their own signatures."""

import json
import os
import shutil
import subprocess
from urllib.request import Request, urlopen

import pytest

from tests.support.http import request

TEXT = "a+b c/ü~*%20&="


@pytest.fixture
def store_kind():
    return "sqlite"


@pytest.fixture
def queue(sqs):
    return sqs.create_queue(QueueName="jobs")["QueueUrl"]


@pytest.fixture
def run(admin_env):
    def run(program, *arguments):
        if shutil.which(program) is None:
            pytest.skip(f"{program} is not installed")
        done = subprocess.run(
            [program, *arguments], env=os.environ | admin_env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def bodies(sqs):
    found = sqs.receive_message(QueueUrl="jobs", MaxNumberOfMessages=10)
    return [message["Body"] for message in found.get("Messages", [])]


def test_boto3_presigns_query_and_json_calls(server, sqs, queue):
    url = server.client("sts").generate_presigned_url("get_caller_identity", HttpMethod="GET")
    assert b"<Account>000000000000<" in urlopen(url).read()

    headers = {
        "Content-Type": "application/x-amz-json-1.0",
        "X-Amz-Target": "AmazonSQS.SendMessage",
        "x-amzn-query-mode": "true",
    }
    message = {"QueueUrl": queue, "MessageBody": TEXT, "DelaySeconds": 0}
    urlopen(Request(sqs.generate_presigned_url("send_message", message), b"", headers)).close()
    assert bodies(sqs) == [TEXT]

    message["MessageAttributes"] = {"kind": {"DataType": "String", "StringValue": "photo"}}
    url = sqs.generate_presigned_url("send_message", message)
    assert request(server, "POST", url, b"", headers).error == (400, "MalformedQueryString")


def test_curl(server, sqs, queue, run, admin_key):
    def curl(service, *arguments):
        signing = ["--aws-sigv4", f"aws:amz:us-east-1:{service}", "--user", ":".join(admin_key)]
        return run("curl", "-q", "--silent", *signing, *arguments)

    form = ["--data-urlencode", f"MessageBody={TEXT}", "-d", "Action=SendMessage", queue]
    curl("sqs", *form)
    curl("sqs", "--get", *form)
    message = json.dumps({"QueueUrl": queue, "MessageBody": TEXT})
    curl("sqs", "-H", "X-Amz-Target: AmazonSQS.SendMessage", "-d", message, server.url)
    peeked = curl("keepq", f"{server.url}/_keepq/api/queues/jobs/messages?Limit=5&After=0")
    assert [each["Body"] for each in json.loads(peeked)["Messages"]] == [TEXT] * 3
    for name in ("none:1", "none%3A1"):
        assert "not found" in curl("lambda", f"{server.url}/2015-03-31/functions/{name}")
