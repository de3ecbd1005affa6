"""What signatures and encryption together cost in throughput.

One server has no keys, and its queue is not encrypted. The other verifies every signature and
encrypts every message. They take turns under the same load, which signs for both.
"""

import argparse
import secrets
import statistics
import sys
from pathlib import Path

from benchmarks import load
from benchmarks.connection import Key, RequestFailed
from benchmarks.support import Report, Server, positive, run

COST_PERCENT_MAX = 20
CONNECTIONS = 32
TURN_S = 0.4
"""Short, so that both servers meet the same noise."""
WORKLOADS = ((1, "standard"), (10, "standard"), (10, "fifo"))


async def refuses_wrong_secret(server: Server, key: Key) -> bool:
    try:
        await server.connect(key._replace(secret="wrong")).call("ListQueues", {})
    except RequestFailed as error:
        return "HTTP 403" in str(error)
    return False


def describe(turns: list[load.Turn]) -> str:
    rate = statistics.median(turn.messages_per_s for turn in turns)
    server_us = statistics.median(turn.server_us_per_message for turn in turns)
    share = statistics.median(turn.generator_share for turn in turns)
    return f"{rate:,.0f} messages/s, {server_us:.0f} us of server each, generator {share:.0%} busy"


async def measure(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    key = Key("BENCHMARKADMINKEY001", secrets.token_urlsafe(30))
    with Server(scratch / "plain") as plain, Server(scratch / "secure", admin=key) as secure:
        report.exactly("A wrong secret is refused", await refuses_wrong_secret(secure, key), True)
        for batch, kind in WORKLOADS:
            turns: dict[Server, list[load.Turn]] = {plain: [], secure: []}
            for number in range(options.rounds):
                for server in (secure, plain) if number % 2 else (plain, secure):
                    workload = load.Workload(
                        server.url,
                        CONNECTIONS,
                        kind,
                        key,
                        options.size,
                        attributes={"SqsManagedSseEnabled": str(server is secure).lower()},
                        server_cpu_s=server.cpu_s,
                    )
                    turns[server].append(await load.measure(workload, TURN_S, batch))
            costs = sorted(
                100 * (1 - safe.messages_per_s / bare.messages_per_s)
                for bare, safe in zip(turns[plain], turns[secure], strict=True)
            )
            report.heading(f"Batches of {batch}, {kind}")
            print(f"  without: {describe(turns[plain])}\n  with:    {describe(turns[secure])}")
            spread = f"rounds from {costs[0]:.0f} to {costs[-1]:.0f}"
            median = statistics.median(costs)
            report.at_most("Throughput lost, median", median, COST_PERCENT_MAX, "%", spread)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=positive, default=25, help="turns each (default 25)")
    parser.add_argument("--size", type=positive, default=1024, help="body bytes (default 1024)")
    return run(measure, parser)


if __name__ == "__main__":
    sys.exit(main())
