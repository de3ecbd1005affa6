"""examples/terraform from apply to destroy. `make test-terraform` installs the tools for it."""

import json
import os
import shutil
import time
import zipfile
from pathlib import Path

import pytest

from tests.support.processes import run_keepq
from tests.terraform.tofu import Tofu

EXAMPLE = Path(__file__).parents[2] / "examples" / "terraform"
KEY_ID, SECRET = "ADMINFORTERRAFORM", "a-secret-that-only-this-test-uses"
CHANGES = [
    "-var=stage=live",
    "-var=visibility_timeout_seconds=90",
    "-var=minimum_total=1",
    '-var=shops=["south"]',
]


@pytest.fixture
def server(serve):
    admin = {"KEEPQ_ADMIN_ACCESS_KEY_ID": KEY_ID, "KEEPQ_ADMIN_SECRET_ACCESS_KEY": SECRET}
    return serve("--allow-code-upload", env=admin)


@pytest.fixture
def stack(tmp_path):
    left_by_users = shutil.ignore_patterns(".terraform*", "*.tfstate*")
    return shutil.copytree(EXAMPLE, tmp_path / "stack", ignore=left_by_users)


@pytest.fixture
def tofu(server, stack, cleanup):
    tofu = Tofu(os.environ["TOFU_PREFIX"], stack, server.url, KEY_ID, SECRET)
    cleanup.callback(tofu.close)
    return tofu


def client(server, service):
    return server.client(service, aws_access_key_id=KEY_ID, aws_secret_access_key=SECRET)


def pack(stack, verb):
    with zipfile.ZipFile(stack / "app.zip", "w") as archive:
        archive.writestr("app.py", (stack / "app.py").read_text().replace("fulfilled", verb))


def order(server, name, shop, total):
    """Place it once by the topic and once by the bus, in one group so that order is kept."""
    details = {"shop": shop, "total": total}
    client(server, "sns").publish(
        TopicArn="arn:aws:sns:us-east-1:000000000000:orders.fifo",
        Message=json.dumps({"id": f"{name} by topic"} | details),
        MessageGroupId="orders",
    )
    event = {"EventBusName": "shop", "Source": "till", "DetailType": "OrderPlaced"}
    detail = json.dumps({"id": f"{name} by bus"} | details)
    client(server, "events").put_events(Entries=[event | {"Detail": detail}])


def output_up_to(server, last_line, cwd):
    admin = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
    deadline = time.monotonic() + 60
    while True:
        logs = run_keepq("logs", "fulfil", "--endpoint", server.url, cwd=cwd, env=admin)
        assert logs.returncode == 0, logs.stderr
        if last_line in logs.stdout:
            return logs.stdout
        assert time.monotonic() < deadline, logs.stdout + server.log()


@pytest.mark.timeout(1200)
def test_the_example_applies_without_drift_delivers_updates_and_is_destroyed(server, stack, tofu):
    pack(stack, "fulfilled")
    tofu.run("init")
    assert "22 added" in tofu.run("apply", "-auto-approve")
    tofu.run("plan", "-detailed-exitcode")

    order(server, "small", "north", total=5)
    order(server, "elsewhere", "south", total=50)
    order(server, "large", "north", total=50)
    output = output_up_to(server, "trial: fulfilled large by bus", stack)
    assert "trial: fulfilled large by topic" in output
    assert "small" not in output
    assert "elsewhere" not in output
    receipts = client(server, "s3").list_objects_v2(Bucket="receipts-000000000000")["Contents"]
    assert [each["Key"] for each in receipts] == [
        "trial/large by bus.json",
        "trial/large by topic.json",
    ]

    pack(stack, "shipped")
    assert "0 added, 14 changed, 0 destroyed" in tofu.run("apply", "-auto-approve", *CHANGES)
    tofu.run("plan", "-detailed-exitcode", *CHANGES)

    order(server, "closed", "north", total=50)
    order(server, "modest", "south", total=5)
    output = output_up_to(server, "live: shipped modest by bus", stack)
    assert "live: shipped modest by topic" in output
    assert "closed" not in output

    assert "22 destroyed" in tofu.run("destroy", "-auto-approve", *CHANGES)
    assert "QueueUrls" not in client(server, "sqs").list_queues()
    assert client(server, "sns").list_topics()["Topics"] == []
    assert client(server, "lambda").list_functions()["Functions"] == []
    assert client(server, "lambda").list_event_source_mappings()["EventSourceMappings"] == []
    assert client(server, "iam").list_roles()["Roles"] == []
    assert client(server, "s3").list_buckets()["Buckets"] == []
    assert client(server, "kms").list_aliases()["Aliases"] == []
    assert client(server, "cloudwatch").describe_alarms()["MetricAlarms"] == []
    buses = client(server, "events").list_event_buses()["EventBuses"]
    assert [bus["Name"] for bus in buses] == ["default"]
