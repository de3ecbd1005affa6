"""`keepq relay` with moto's server as the other side."""

import socket
import subprocess
from pathlib import Path

import boto3
import pytest

from tests.support.processes import KEEPQ
from tests.support.waiting import eventually

MOTO = Path(__file__).parents[2] / ".clients/moto/bin/python"
ATTRIBUTES = {
    "raw": {"DataType": "Binary.png", "BinaryValue": bytes(range(256))},
    "size": {"DataType": "Number.int", "StringValue": "3"},
}
TRACE = "Root=1-5759e988-bd862e3fe1be46a994272793"


@pytest.fixture
def moto(client_env):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def listens():
        with socket.socket() as connection:
            return connection.connect_ex(("127.0.0.1", port)) == 0

    command = [MOTO, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, env=client_env, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(listens)
            session = boto3.Session("test", "test", region_name="us-east-1")
            yield session.client("sqs", endpoint_url=f"http://127.0.0.1:{port}")
        finally:
            process.kill()


def test_fifo_messages_go_to_moto_and_back_whole_though_relays_are_killed(
    sqs, moto, client_env, run
):
    settings = {"FifoQueue": "true", "VisibilityTimeout": "5"}
    first, away, last = (
        client.create_queue(QueueName=name, Attributes=settings)["QueueUrl"]
        for client, name in [(sqs, "a.fifo"), (moto, "b.fifo"), (sqs, "c.fifo")]
    )
    for number in range(40):
        sqs.send_message(
            QueueUrl=first,
            MessageBody=str(number),
            MessageGroupId=str(number % 2),
            MessageDeduplicationId=str(number),
            MessageAttributes=ATTRIBUTES,
            MessageSystemAttributes={
                "AWSTraceHeader": {"DataType": "String", "StringValue": TRACE}
            },
        )

    def relay_with_a_crash(source, client, destination):
        def arrived():
            reply = client.get_queue_attributes(QueueUrl=destination, AttributeNames=["All"])
            return int(reply["Attributes"]["ApproximateNumberOfMessages"])

        with subprocess.Popen([*KEEPQ, "relay", source, destination], env=client_env) as process:
            try:
                eventually(arrived)
            finally:
                process.kill()
        run(*KEEPQ, "relay", source, destination, "--until-empty")
        assert arrived() == 40

    relay_with_a_crash(first, moto, away)
    relay_with_a_crash(away, sqs, last)
    groups = {"0": [], "1": []}
    for _ in range(40):
        (message,) = sqs.receive_message(
            QueueUrl=last, AttributeNames=["All"], MessageAttributeNames=["All"]
        )["Messages"]
        assert message["MessageAttributes"] == ATTRIBUTES
        assert message["Attributes"]["AWSTraceHeader"] == TRACE
        groups[message["Attributes"]["MessageGroupId"]].append(int(message["Body"]))
        sqs.delete_message(QueueUrl=last, ReceiptHandle=message["ReceiptHandle"])
    assert groups == {"0": list(range(0, 40, 2)), "1": list(range(1, 40, 2))}
