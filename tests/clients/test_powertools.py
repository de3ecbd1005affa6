import json

import pytest

from tests.clients.support import INSTALLED, KEY_ID, SECRET, SOURCES, depth, lines, wait_until

FUNCTION = """
[functions.{name}]
handler = "powertools_handlers.{name}"
code = {code}
timeout = 5
environment = {{ {environment} }}
"""


@pytest.fixture
def config_file(tmp_path, dead_proxy):
    (packages,) = INSTALLED.glob("python/lib/python*/site-packages")
    variables = dead_proxy | {"PYTHONPATH": packages, "ATTEMPTS": tmp_path / "attempts.txt"}
    environment = ", ".join(f"{name} = {json.dumps(str(each))}" for name, each in variables.items())
    code = json.dumps(str(SOURCES / "python"))
    return "".join(
        FUNCTION.format(name=name, code=code, environment=environment)
        for name in ("standard", "fifo")
    )


@pytest.fixture
def process(server, sqs, tmp_path):
    """Put one batch through a mapping, and return the handler's attempts."""

    def process(function, queue, attributes, **message):
        sqs.create_queue(QueueName=queue, Attributes={"VisibilityTimeout": "5"} | attributes)
        for body in ("first", "bad", "last"):
            sqs.send_message(QueueUrl=queue, MessageBody=body, **message)
        aws_lambda = server.client("lambda", aws_access_key_id=KEY_ID, aws_secret_access_key=SECRET)
        aws_lambda.create_event_source_mapping(
            EventSourceArn=f"arn:aws:sqs:us-east-1:000000000000:{queue}",
            FunctionName=function,
            FunctionResponseTypes=["ReportBatchItemFailures"],
        )
        wait_until(lambda: depth(sqs, queue) == 0)
        return lines(tmp_path / "attempts.txt")

    return process


def test_only_the_failed_message_of_a_standard_batch_returns(process):
    assert sorted(process("standard", "jobs", {})) == ["bad 1", "bad 2", "first 1", "last 1"]


def test_a_fifo_batch_resumes_at_the_failed_message(process):
    fifo = {"FifoQueue": "true", "ContentBasedDeduplication": "true"}
    attempts = process("fifo", "jobs.fifo", fifo, MessageGroupId="one")
    assert attempts == ["first 1", "bad 1", "bad 2", "last 2"]
