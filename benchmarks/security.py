"""What signatures and encryption together cost in throughput.

One server has no keys, and its queue is not encrypted. The other verifies every signature and
encrypts every message. They take turns under the same load, which signs for both.
"""

import argparse
import secrets
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks import load
from benchmarks.connection import Key, RequestFailed
from benchmarks.support import Report, Server, positive, run

COST_PERCENT_MAX = 20
CONNECTIONS = 32
TURN_S = 0.4
"""Short, so that both servers meet the same noise."""
WORKLOADS = ((1, "standard"), (10, "standard"), (10, "fifo"))


class Turn(NamedTuple):
    messages_per_s: float
    server_us_per_message: float
    generator_share: float


async def take_turn(
    server: Server, workload: argparse.Namespace, key: Key, *, encrypted: bool
) -> Turn:
    options = argparse.Namespace(url=server.url, **vars(workload))
    cpu_before_s = server.cpu_s()
    done = await load.measure(options, key, SqsManagedSseEnabled=str(encrypted).lower())
    if done.faults:
        raise RequestFailed(str(dict(done.faults)))
    server_us = (server.cpu_s() - cpu_before_s) * 1e6 / done.deleted
    return Turn(done.deleted / done.elapsed_s, server_us, done.cpu_s / done.elapsed_s)


async def refuses_wrong_secret(server: Server, key: Key) -> bool:
    try:
        await server.connect(key._replace(secret="wrong")).call("ListQueues", {})
    except RequestFailed as error:
        return "HTTP 403" in str(error)
    return False


def describe(turns: list[Turn]) -> str:
    rate, server_us, share = (statistics.median(column) for column in zip(*turns, strict=True))
    return f"{rate:,.0f} messages/s, {server_us:.0f} us of server each, generator {share:.0%} busy"


async def measure(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    key = Key("BENCHMARKADMINKEY001", secrets.token_urlsafe(30))
    with Server(scratch / "plain") as plain, Server(scratch / "secure", admin=key) as secure:
        report.exactly("A wrong secret is refused", await refuses_wrong_secret(secure, key), True)
        for batch, kind in WORKLOADS:
            workload = argparse.Namespace(
                batch=batch,
                kind=kind,
                connections=CONNECTIONS,
                seconds=TURN_S,
                size=options.size,
                groups=4,
            )
            turns: dict[Server, list[Turn]] = {plain: [], secure: []}
            for number in range(options.rounds):
                for server in (secure, plain) if number % 2 else (plain, secure):
                    turn = await take_turn(server, workload, key, encrypted=server is secure)
                    turns[server].append(turn)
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
