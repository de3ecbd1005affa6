"""Show that printing costs a handler little, and that old logs cost a query nothing."""

import argparse
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.fill import SHAPES, fill
from benchmarks.support import REGION, Report, Server, positive, run
from benchmarks.triggers import (
    BATCH_SIZE,
    BODY_BYTES,
    drained,
    enable_mapping,
    mapped_queue,
    python_function,
    server_with,
)
from keepq.testing.server import make_client

HOUR_MS = 3_600_000
EVENT_EVERY_MS = 20_000
QUERIES = 100
GROUP = {"logGroupName": "app"}
STREAM = GROUP | {"logStreamName": "s"}

HANDLERS = """
def silent(event, context):
    pass

def printing(event, context):
    for record in event["Records"]:
        print(f"handled {record['messageId']}")
"""


async def handle_all(data: Path, handler: str, messages: int) -> tuple[float, float, int]:
    """The seconds that it took, those of the server's CPU, and the lines that were stored."""
    await fill(data, SHAPES["standard"], messages, BODY_BYTES)
    mapping = mapped_queue(
        "standard", handler, batch_size=BATCH_SIZE, batch_window=1, enabled=False
    )
    with server_with(data, python_function(handler), mapping) as server:
        before_s, started = server.cpu_s(), enable_mapping(server)
        await drained(server.queue("standard"))
        took_s, cpu_s = time.perf_counter() - started, server.cpu_s() - before_s
        paginator = make_client("logs", server.url, REGION).get_paginator("filter_log_events")
        pages = paginator.paginate(logGroupName=f"/aws/lambda/{handler}", filterPattern="handled")
        return took_s, cpu_s, sum(len(page["events"]) for page in pages)


async def measure_printing(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    (scratch / "handlers.py").write_text(HANDLERS)
    messages, shares, cpu_ratios, stored = options.batches * BATCH_SIZE, [], [], 0
    for number in range(options.rounds):
        silent_s, silent_cpu_s, _ = await handle_all(scratch / f"s{number}", "silent", messages)
        took_s, cpu_s, lines = await handle_all(scratch / f"p{number}", "printing", messages)
        shares.append(silent_s / took_s * 100)
        cpu_ratios.append(cpu_s / silent_cpu_s)
        stored += lines
    report.heading(f"A handler that prints a line for each of {messages:,} messages")
    note = (
        f"rounds {min(shares):.0f} to {max(shares):.0f}%,"
        f" {statistics.median(cpu_ratios):.2f} times the server's CPU"
    )
    report.at_least("share of a silent handler's rate", statistics.median(shares), 80, "%", note)
    report.exactly("lines stored", stored, messages * options.rounds)


def put_hours(logs: Any, now_ms: int, hours_ago: range) -> None:
    for hour in hours_ago:
        times = range(now_ms - (hour + 1) * HOUR_MS, now_ms - hour * HOUR_MS, EVENT_EVERY_MS)
        events = [{"timestamp": at_ms, "message": "x" * 100} for at_ms in times]
        logs.put_log_events(**STREAM, logEvents=events)


def query_cpu_ms(server: Server, logs: Any, now_ms: int) -> float:
    before_s = server.cpu_s()
    for _ in range(QUERIES):
        events = logs.filter_log_events(**GROUP, startTime=now_ms - HOUR_MS)["events"]
        assert len(events) == HOUR_MS // EVENT_EVERY_MS
    return (server.cpu_s() - before_s) / QUERIES * 1000


async def measure_query(_: argparse.Namespace, scratch: Path, report: Report) -> None:
    with Server(scratch / "query") as server:
        logs, now_ms = make_client("logs", server.url, REGION), int(time.time() * 1000)
        logs.create_log_group(**GROUP)
        logs.create_log_stream(**STREAM)
        put_hours(logs, now_ms, range(1))
        alone_ms = query_cpu_ms(server, logs, now_ms)
        put_hours(logs, now_ms, range(1, 14 * 24))
        among_ms = query_cpu_ms(server, logs, now_ms)
    report.heading("FilterLogEvents over the last hour")
    note = f"{alone_ms:.1f} and {among_ms:.1f} ms of the server's CPU"
    report.at_most("14 days stored, against 1 hour", among_ms / alone_ms, 1.25, "times", note)


async def measure(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    await measure_printing(options, scratch, report)
    await measure_query(options, scratch, report)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=positive, default=1000, help="a round (default 1000)")
    parser.add_argument("--rounds", type=positive, default=3, help="(default 3)")
    sys.exit(run(measure, parser))
