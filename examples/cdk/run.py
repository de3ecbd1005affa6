"""Deploy a CDK app to keepq, and show that three message groups run three handlers at once."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from botocore.config import Config

from keepq.testing import Server

HERE = Path(__file__).parent
GROUPS = 3
PATIENCE_S = 600


def cdk(server: Server, scratch: Path, *arguments: str) -> None:
    quiet = {"CDK_DISABLE_CLI_TELEMETRY": "true", "CDK_DISABLE_VERSION_CHECK": "true"}
    keepq_exec = [sys.executable, "-m", "keepq", "exec", "--endpoint", server.url, "--"]
    command = [*keepq_exec, "cdk", *arguments, "--no-notices", "--output", str(scratch / "cdk.out")]
    environment = os.environ | quiet | {"CDK_HOME": str(scratch)}
    if subprocess.run(command, cwd=HERE, env=environment).returncode:
        sys.exit(f"cdk {arguments[0]} failed.")


def generate(server: Server, function: str, count: int) -> int:
    lambda_ = server.client("lambda", config=Config(read_timeout=PATIENCE_S))
    event = json.dumps({"messages": count, "groups": GROUPS})
    reply = json.load(lambda_.invoke(FunctionName=function, Payload=event)["Payload"])
    return reply["sent"] if "sent" in reply else sys.exit(f"The generator failed: {reply}")


def drain(server: Server, mapping: str, queue_url: str) -> float:
    sqs, started_s = server.client("sqs"), time.monotonic()
    names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
    server.client("lambda").update_event_source_mapping(UUID=mapping, Enabled=True)
    while time.monotonic() - started_s < PATIENCE_S:
        counts = sqs.get_queue_attributes(QueueUrl=queue_url, AttributeNames=names)["Attributes"]
        if not any(map(int, counts.values())):
            return time.monotonic() - started_s
        time.sleep(0.25)
    sys.exit(f"The queue was not empty after {PATIENCE_S} seconds.")


def peak_concurrency(server: Server, function: str) -> float:
    now = datetime.now(UTC)
    points = server.client("cloudwatch").get_metric_statistics(
        Namespace="AWS/Lambda",
        MetricName="ConcurrentExecutions",
        Dimensions=[{"Name": "FunctionName", "Value": function}],
        StartTime=now - timedelta(hours=1),
        EndTime=now + timedelta(minutes=1),
        Period=60,
        Statistics=["Maximum"],
    )["Datapoints"]
    return max((point["Maximum"] for point in points), default=0)


def leftovers(server: Server) -> list[object]:
    lambda_ = server.client("lambda")
    return [
        *server.client("cloudformation").describe_stacks()["Stacks"],
        *server.client("sqs").list_queues().get("QueueUrls", []),
        *server.client("iam").list_roles()["Roles"],
        *lambda_.list_functions()["Functions"],
        *lambda_.list_event_source_mappings()["EventSourceMappings"],
    ]


def play(server: Server, scratch: Path, count: int, pauses: bool) -> None:
    print("1. cdk deploy")
    file = scratch / "outputs.json"
    cdk(server, scratch, "deploy", "--require-approval=never", f"--outputs-file={file}")
    outputs = json.loads(file.read_text())["Backlog"]

    print("2. Invoke the generator")
    sent = generate(server, outputs["GeneratorName"], count)
    print(f"   It sent {sent:,} messages in {GROUPS} groups.")

    print("3. Enable the mapping")
    page = f"functions/000000000000/us-east-1/{outputs['ConsumerName']}"
    print(f"   Watch it at {server.url}/_keepq/console/{page}")
    took_s = drain(server, outputs["MappingId"], outputs["QueueUrl"])
    print(f"   The queue drained in {took_s:.1f} s.")

    print("4. Ask CloudWatch")
    peak = peak_concurrency(server, outputs["ConsumerName"])
    print(f"   The maximum of ConcurrentExecutions is {peak:g}.")
    if peak != GROUPS:
        sys.exit(f"It should have been {GROUPS}.")
    if pauses:
        input("   The console has the chart. Press Enter to go on.")

    print("5. cdk destroy")
    cdk(server, scratch, "destroy", "--force")
    if left := leftovers(server):
        sys.exit(f"These are left: {left}")
    print("   Nothing is left.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=60_000, help="how many to send")
    parser.add_argument("--pause", action="store_true", help="wait before the stack is destroyed")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with (
        tempfile.TemporaryDirectory(prefix="keepq-example-") as scratch,
        Server(data=Path(scratch, "data"), allow_code_upload=True) as server,
    ):
        play(server, Path(scratch), options.messages, options.pause)


if __name__ == "__main__":
    main()
