"""Whether a start costs in proportion to keepq.toml, and a change over the API the same always."""

import argparse
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.support import ACCOUNT, REGION, Report, Server, database_if, positive, run
from keepq.testing.server import make_client

GROWTH = 10
ROUNDS = 200
SQS = f"arn:aws:sqs:{REGION}:{ACCOUNT}:"


def every_kind(count: int) -> str:
    return "".join(
        f"""
        [queues.q{number}]
        [functions.f{number}]
        handler = "app.handler"
        [[mappings]]
        queue = "q{number}"
        function = "f{number}"
        [topics.t{number}]
        subscriptions = ["q{number}"]
        [buses.b{number}.rules.all]
        pattern = {{ source = ["shop"] }}
        targets = ["q{number}"]
        """
        for number in range(count)
    )


def queues(count: int, visibility_s: int) -> str:
    return "".join(f"[queues.q{n}]\nvisibility_timeout = {visibility_s}\n" for n in range(count))


def change_a_queue(sqs: Any) -> None:
    url = sqs.create_queue(QueueName="extra")["QueueUrl"]
    sqs.set_queue_attributes(QueueUrl=url, Attributes={"DelaySeconds": "1"})
    sqs.delete_queue(QueueUrl=url)


def change_a_mapping(api: Any) -> None:
    uuid = api.create_event_source_mapping(EventSourceArn=SQS + "q0", FunctionName="f1")["UUID"]
    api.update_event_source_mapping(UUID=uuid, BatchSize=1)
    api.delete_event_source_mapping(UUID=uuid)


def change_a_function(api: Any) -> None:
    api.put_function_concurrency(FunctionName="f0", ReservedConcurrentExecutions=1)
    api.delete_function_concurrency(FunctionName="f0")


def change_a_topic(sns: Any) -> None:
    arn = sns.create_topic(Name="extra")["TopicArn"]
    sns.subscribe(TopicArn=arn, Protocol="sqs", Endpoint=SQS + "q0")
    sns.delete_topic(TopicArn=arn)


def change_a_bus(events: Any) -> None:
    events.create_event_bus(Name="extra")
    events.put_rule(EventBusName="extra", Name="all", EventPattern='{"source": ["shop"]}')
    events.delete_rule(EventBusName="extra", Name="all")
    events.delete_event_bus(Name="extra")


CHANGES: dict[str, tuple[str, Callable[[Any], None]]] = {
    "queue": ("sqs", change_a_queue),
    "mapping": ("lambda", change_a_mapping),
    "function": ("lambda", change_a_function),
    "topic": ("sns", change_a_topic),
    "bus": ("events", change_a_bus),
}


def server_with(text: str, data: Path, database: str | None = None) -> Server:
    data.with_suffix(".toml").write_text(text)
    return Server(data, f"--config={data.with_suffix('.toml')}", database=database)


def cpu_of_changes_ms(server: Server, service: str, change: Callable[[Any], None]) -> float:
    client = make_client(service, server.url, REGION)
    change(client)  # It loads the service.
    before_s = server.cpu_s()
    for _ in range(ROUNDS):
        change(client)
    return (server.cpu_s() - before_s) * 1000 / ROUNDS


def with_every_kind(scratch: Path, most: int, report: Report) -> None:
    report.heading(f"{most:,} of every kind against {most // GROWTH:,}, by the server's CPU time")
    starts_s, changes_ms = [], []
    for count in (most // GROWTH, most):
        with server_with(every_kind(count), scratch / f"every-{count}") as server:
            starts_s.append(server.cpu_s())
            time.sleep(1)  # Each mapping now looks at its queue once.
            changes_ms.append({kind: cpu_of_changes_ms(server, *CHANGES[kind]) for kind in CHANGES})
    compare(report, "First start", *starts_s, GROWTH, "s")
    for kind in CHANGES:
        compare(report, f"Changing a {kind}", *(each[kind] for each in changes_ms), 1.5, "ms")


def with_queues(scratch: Path, most: int, on_postgres: bool, report: Report) -> None:
    # The database's share of the work would not show in the server's CPU time.
    how = "on PostgreSQL, by the time until ready" if on_postgres else "on SQLite, by CPU time"
    report.heading(f"{most:,} queues against {most // GROWTH:,} {how}")
    starts = {"First start": 60, "Start with no change": 60, "Start that changes each": 90}
    times_s: dict[str, list[float]] = {label: [] for label in starts}
    for count in (most // GROWTH, most):
        with database_if(on_postgres, scratch) as database:
            for label, visibility_s in starts.items():
                text = queues(count, visibility_s)
                with server_with(text, scratch / f"queues-{count}", database) as server:
                    times_s[label].append(server.ready_s if on_postgres else server.cpu_s())
    for label, (small_s, large_s) in times_s.items():
        compare(report, label, small_s, large_s, GROWTH, "s")


def compare(report: Report, label: str, small: float, large: float, most: float, unit: str) -> None:
    report.at_most(label, large / small, most, "x", f"{small:.2f} and {large:.2f} {unit}")


async def measure(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    if not options.postgres:
        with_every_kind(scratch, options.mappings, report)
    with_queues(scratch, options.queues, options.postgres, report)


def main() -> int:
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mappings", type=positive, default=2_000, help="default 2000")
    parser.add_argument("--queues", type=positive, default=20_000, help="default 20000")
    parser.add_argument("--postgres", action="store_true", help="queues, on a throw-away database")
    return run(measure, parser)


if __name__ == "__main__":
    sys.exit(main())
