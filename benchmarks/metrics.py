"""Show that old metrics cost a query nothing."""

import argparse
import sys
import time
from pathlib import Path

from benchmarks.support import REGION, Report, Server, run
from keepq.testing.server import make_client

METRIC = {"Namespace": "Shop", "MetricName": "Orders"}
QUERY = {"Id": "orders", "MetricStat": {"Metric": METRIC, "Period": 60, "Stat": "Sum"}}
QUERIES = 300
MINUTES_PER_PUT = 1_000
FORTNIGHT_MINUTES = 14 * 24 * 60 - 10


def query_cpu_ms(data: Path, minutes: int) -> float:
    now_s = int(time.time()) // 60 * 60
    with Server(data) as server:
        client = make_client("cloudwatch", server.url, REGION)
        for first in range(0, minutes, MINUTES_PER_PUT):
            points = [
                {"MetricName": METRIC["MetricName"], "Value": 1, "Timestamp": now_s - 60 * minute}
                for minute in range(first, min(minutes, first + MINUTES_PER_PUT))
            ]
            client.put_metric_data(Namespace=METRIC["Namespace"], MetricData=points)
    # A new server has nothing in memory.
    with Server(data) as server:
        client = make_client("cloudwatch", server.url, REGION)

        def total(last_minutes: int) -> float:
            reply = client.get_metric_data(
                MetricDataQueries=[QUERY],
                StartTime=now_s - 60 * (last_minutes - 1),
                EndTime=now_s + 60,
            )
            return sum(reply["MetricDataResults"][0]["Values"])

        assert total(FORTNIGHT_MINUTES) == minutes
        before_s = server.cpu_s()
        for _ in range(QUERIES):
            assert total(60) == 60
        return (server.cpu_s() - before_s) / QUERIES * 1000


async def measure(_: argparse.Namespace, scratch: Path, report: Report) -> None:
    alone_ms = query_cpu_ms(scratch / "hour", 60)
    among_ms = query_cpu_ms(scratch / "fortnight", FORTNIGHT_MINUTES)
    report.heading("GetMetricData over the last hour")
    note = f"{alone_ms:.1f} and {among_ms:.1f} ms of the server's CPU"
    report.at_most("14 days stored, against 1 hour", among_ms / alone_ms, 1.25, "times", note)


if __name__ == "__main__":
    sys.exit(run(measure, argparse.ArgumentParser(description=__doc__)))
