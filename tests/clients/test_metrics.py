"""Three SDKs read the metrics of a counted workload. Go's speaks CBOR, and the others JSON."""

import json
import time

import pytest

from tests.clients.support import INSTALLED, KEY_ID, SECRET, depth, wait_until

CONFIG = """
[queues.jobs]
[queues.waiting]
[functions.work]
handler = "work.handler"
[[mappings]]
queue = "jobs"
function = "work"
batch_size = 1
"""
COUNTED = {
    "AWS/SQS NumberOfMessagesSent QueueName jobs Sum": 7,
    "AWS/SQS NumberOfMessagesReceived QueueName jobs Sum": 7,
    "AWS/SQS NumberOfMessagesDeleted QueueName jobs Sum": 7,
    "AWS/SQS SentMessageSize QueueName jobs Sum": 28,
    "AWS/SQS ApproximateNumberOfMessagesVisible QueueName waiting Maximum": 3,
    "AWS/Lambda Invocations FunctionName work Sum": 9,
    "AWS/Lambda Errors FunctionName work Sum": 2,
    "AWS/Lambda Duration FunctionName work SampleCount": 9,
}


@pytest.fixture
def config_file(tmp_path):
    (tmp_path / "work.py").write_text("def handler(event, context):\n    event['Records']\n")
    return CONFIG


def test_boto3_javascript_and_go_read_what_was_done(server, sqs, run, client_env):
    key = {"aws_access_key_id": KEY_ID, "aws_secret_access_key": SECRET}
    for size in range(1, 8):
        sqs.send_message(QueueUrl="jobs", MessageBody="x" * size)
    for _ in range(3):
        sqs.send_message(QueueUrl="waiting", MessageBody="x")
    for _ in range(2):
        assert server.client("lambda", **key).invoke(FunctionName="work")["FunctionError"]
    wait_until(lambda: depth(sqs, "jobs") == 0)

    cloudwatch, now_s = server.client("cloudwatch", **key), time.time()
    for asked, expected in COUNTED.items():
        namespace, name, dimension, value, statistic = asked.split()
        [point] = cloudwatch.get_metric_statistics(
            Namespace=namespace,
            MetricName=name,
            Dimensions=[{"Name": dimension, "Value": value}],
            StartTime=now_s - 1800,
            EndTime=now_s + 60,
            Period=3600,
            Statistics=[statistic],
        )["Datapoints"]
        assert point[statistic] == expected, asked

    client_env["COUNTED"] = json.dumps(COUNTED)
    run("node", INSTALLED / "node/metrics.js")
    done = run(INSTALLED / "go/stories", "-test.v", "-test.run=^TestMetrics$")
    assert "--- PASS: TestMetrics" in done.stdout
