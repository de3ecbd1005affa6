import json

import pytest

from tests.clients.support import INSTALLED, depth

TEXT = "a+b c/ü~*%20&="


@pytest.fixture
def aws(run, server):
    """Version 1 ignores AWS_ENDPOINT_URL for SQS, so the flag is needed."""
    command = [INSTALLED / "python/bin/aws", "--endpoint-url", server.url, "sqs"]
    return lambda *arguments, **options: run(*command, *arguments, **options)


def test_a_fifo_message_is_released_retried_and_deleted(aws, sqs):
    created = aws("create-queue", "--queue-name=jobs.fifo", "--attributes=FifoQueue=true")
    queue = f"--queue-url={json.loads(created.stdout)['QueueUrl']}"
    entries = [
        {"Id": name, "MessageBody": body, "MessageGroupId": "one", "MessageDeduplicationId": name}
        for name, body in [("first", TEXT), ("second", "later")]
    ]
    aws("send-message-batch", queue, f"--entries={json.dumps(entries)}")

    def receive():
        (message,) = json.loads(aws("receive-message", queue).stdout)["Messages"]
        assert message["Body"] == TEXT
        return f"--receipt-handle={message['ReceiptHandle']}"

    aws("change-message-visibility", queue, receive(), "--visibility-timeout=0")
    aws("delete-message", queue, receive())
    assert depth(sqs, "jobs.fifo") == 1


def test_an_error_is_named(aws):
    refused = aws("get-queue-url", "--queue-name=none", status=255)
    assert "AWS.SimpleQueueService.NonExistentQueue" in refused.stderr
