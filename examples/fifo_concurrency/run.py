"""Show that a FIFO queue runs as many handlers at once as it has message groups."""

import argparse
import json
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from timeline import Timeline

from keepq.testing import Server

HERE = Path(__file__).parent
PATIENCE_S = 300


@dataclass
class Scenario:
    title: str
    function: str
    group_sizes: list[int]
    limits: dict[str, int] = field(default_factory=dict)


def scenarios(quick: bool) -> list[Scenario]:
    unit = 100 if quick else 10_000
    slow_size, ramp = (80, {"scaling_per_minute": 6_000}) if quick else (200, {})
    return [
        Scenario("Three groups, three handlers", "fast", [2 * unit] * 3),
        Scenario("Thirty groups and a slower handler", "slow", [slow_size] * 30, ramp),
        Scenario(
            f"A long group hides the others (fifo_lookahead = {2 * unit})",
            "fast",
            [4 * unit, unit, unit],
            {"fifo_lookahead": 2 * unit},
        ),
    ]


def play(scenario: Scenario, scratch: Path) -> Timeline:
    # The handler logs beside its own code, so the server is given a copy.
    config = shutil.copy(HERE / "keepq.toml", scratch)
    (scratch / "recorder").mkdir()
    shutil.copy(HERE / "recorder" / "recorder.py", scratch / "recorder")
    with Server(config=config, data=scratch / "data", limits=scenario.limits) as server:
        sqs, lambda_ = server.client("sqs"), server.client("lambda")
        queue = sqs.get_queue_url(QueueName=f"{scenario.function}.fifo")["QueueUrl"]
        for group, size in enumerate(scenario.group_sizes, start=1):
            send_group(sqs, queue, group, size)

        listed = lambda_.list_event_source_mappings(FunctionName=scenario.function)
        [mapping] = listed["EventSourceMappings"]
        enabled_at = time.time()
        lambda_.update_event_source_mapping(UUID=mapping["UUID"], Enabled=True)
        while messages_in(sqs, queue):
            if time.time() - enabled_at > PATIENCE_S:
                sys.exit(f"The queue was not empty after {PATIENCE_S} seconds.")
            time.sleep(0.25)
    return Timeline(scratch / "recorder", enabled_at)


def send_group(sqs, queue: str, group: int, size: int) -> None:
    for first in range(0, size, 10):
        entries = [
            {
                "Id": str(number),
                "MessageGroupId": str(group),
                "MessageBody": json.dumps({"group": group, "number": number}),
            }
            for number in range(first, min(first + 10, size))
        ]
        if failed := sqs.send_message_batch(QueueUrl=queue, Entries=entries).get("Failed"):
            sys.exit(f"A message was refused: {failed[0]}")


def messages_in(sqs, queue: str) -> int:
    names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
    counts = sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=names)["Attributes"]
    return sum(map(int, counts.values()))


def report(scenario: Scenario, timeline: Timeline) -> None:
    """Print what happened. Exits if a group was out of order."""
    sizes = scenario.group_sizes
    for group, size in enumerate(sizes, start=1):
        if not timeline.in_order(group, size):
            sys.exit(f"Group {group} was not handled once and in order.")
    summary = (
        f"{sum(sizes):,} messages in {timeline.duration_s:.1f} s, "
        f"peak concurrency {timeline.peak}, every group in order"
    )
    print(f"  {summary}")
    if "fifo_lookahead" in scenario.limits:
        for group in range(2, len(sizes) + 1):
            start_s = timeline.spans[group][0][0]
            batches = sum(earlier < start_s for earlier, _ in timeline.spans[1])
            print(f"  group {group} waited {start_s:.1f} s, for {batches:,} batches of group 1")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use small backlogs")
    parser.add_argument("--only", type=int, choices=(1, 2, 3), help="run one scenario")
    options = parser.parse_args()
    for number, scenario in enumerate(scenarios(options.quick), start=1):
        if options.only in (None, number):
            print(scenario.title, flush=True)
            with tempfile.TemporaryDirectory(prefix="keepq-example-") as scratch:
                report(scenario, play(scenario, Path(scratch)))


if __name__ == "__main__":
    main()
