"""What the test server costs a test suite: the first start, and each clean server after it."""

import argparse
import asyncio
import os
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.support import Report, percentile, positive, run, stopwatch
from keepq.testing import Server

FIRST_STARTS = 5
FIRST_START = """
import time
started = time.perf_counter()
from keepq.testing import Server
with Server() as server:
    print((time.perf_counter() - started) * 1000)
    started = time.perf_counter()
    server.client("sqs")
    print((time.perf_counter() - started) * 1000)
"""
CONFIG = """
[queues.jobs]
[functions.work]
handler = "app.handler"
[[mappings]]
queue = "jobs"
function = "work"
"""


def first_starts(scratch: Path, report: Report) -> None:
    # An installed package has its bytecode, which the first run writes here.
    env = os.environ | {"PYTHONPYCACHEPREFIX": str(scratch), "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", FIRST_START]
    runs = [subprocess.check_output(command, env=env).split() for _ in range(FIRST_STARTS + 1)]
    start_ms, client_ms = (
        statistics.median(map(float, each)) for each in zip(*runs[1:], strict=True)
    )
    note = f"and {client_ms:.0f} ms for the first client"
    report.at_most("First start with imports, median", start_ms, 1000, "ms", note)


def later_starts(scratch: Path, rounds: int, report: Report) -> None:
    config = scratch / "keepq.toml"
    config.write_text(CONFIG)
    for label, options in (("Start and stop", {}), ("With a mapping", {"config": config})):
        samples_ms: list[float] = []
        for _ in range(rounds):
            with stopwatch(samples_ms), Server(**options):
                pass
        report_median(report, label, samples_ms)


def calls(rounds: int, report: Report) -> None:
    client_ms: list[float] = []
    advance_ms: list[float] = []
    for _ in range(rounds):
        with Server() as server:
            with stopwatch(client_ms):
                sqs = server.client("sqs")
            url = sqs.create_queue(QueueName="reminders")["QueueUrl"]
            with stopwatch(advance_ms):
                sqs.send_message(QueueUrl=url, MessageBody="wake up", DelaySeconds=900)
                server.advance(900)
                assert sqs.receive_message(QueueUrl=url)["Messages"]
    report_median(report, "A client", client_ms)
    report_median(report, "Send, advance(900), receive", advance_ms)


def report_median(report: Report, label: str, samples_ms: list[float]) -> None:
    note = f"p90 {percentile(samples_ms, 90):.1f} ms"
    report.at_most(f"{label}, median", statistics.median(samples_ms), 20, "ms", note)


async def measure(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    await asyncio.to_thread(first_starts, scratch, report)
    await asyncio.to_thread(later_starts, scratch, options.rounds, report)
    await asyncio.to_thread(calls, options.rounds, report)


def main() -> int:
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=positive, default=100, help="servers each (default 100)")
    return run(measure, parser)


if __name__ == "__main__":
    sys.exit(main())
