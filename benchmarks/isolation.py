"""Checks that a slow disk, a busy neighbour and many queues cost a client little.

python -m benchmarks.isolation
"""

import argparse
import asyncio
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from benchmarks import load
from benchmarks.slow_sync import SYNC_S
from benchmarks.support import Report, Server, positive, run, stopwatch, together

CLIENTS = 64
ROUNDS = 3
CALLS = 300
IDLE_S = 6
BODY = "x" * load.BODY_BYTES


async def cycle(server: Server, seconds: float, clients: int, batch: int = 1) -> load.Turn:
    return await load.measure(load.Workload(server.url, clients), seconds, batch)


async def slow_disk(scratch: Path, report: Report) -> None:
    report.heading(f"Each sync takes {SYNC_S * 1000:g} ms")
    alone, crowd = [], []
    with Server(scratch / "slow", patch="benchmarks.slow_sync:install") as server:
        for _ in range(ROUNDS):
            alone.append((await cycle(server, 1, 1)).messages_per_s)
            crowd.append((await cycle(server, 1, CLIENTS)).messages_per_s)
    one, many = statistics.median(alone), statistics.median(crowd)
    # A lone client that does better was not made to wait for each of its three syncs.
    report.at_most("One client", one, round(1 / (3 * SYNC_S)), "msg/s")
    report.at_least(f"{CLIENTS} clients / one", many / one, 10, "x", f"{many:,.0f} msg/s")


async def busy_neighbour(scratch: Path, report: Report) -> None:
    report.heading(f"One client on its own queue, beside {CLIENTS} that flood another in batches")
    with Server(scratch / "shared") as server:
        quiet, busy = await asyncio.gather(cycle(server, 4, 1), cycle(server, 4, CLIENTS, 10))
    share = calls_per_s(quiet) / (calls_per_s(busy) / CLIENTS)
    note = f"the flood moved {busy.messages_per_s:,.0f} msg/s"
    report.at_least("Its calls / a flooding client's", share, 0.8, "x", note)
    report.at_most("Its slowest call", max(map(max, quiet.times_ms.values())), 250, "ms")


def calls_per_s(done: load.Turn) -> float:
    return sum(map(len, done.times_ms.values())) / done.elapsed_s


async def many_queues(queues: int, scratch: Path, report: Report) -> None:
    report.heading(f"{queues:,} queues that each hold a message, against one")
    with Server(scratch / "one") as one, Server(scratch / "many") as many:
        await add_queues(one, 1)
        await add_queues(many, queues)
        await compare_calls(one, many, report)
        before_s = one.cpu_s(), many.cpu_s()
        await asyncio.sleep(IDLE_S)
        one_idle, many_idle = (
            (server.cpu_s() - cpu_s) / IDLE_S * 100
            for server, cpu_s in zip((one, many), before_s, strict=True)
        )
        note = f"{many_idle:.1f}% and {one_idle:.1f}%; {many.rss_mib():.0f} MiB"
        report.at_most("Idle CPU, many - one", many_idle - one_idle, 1, "% core", note)
    starts_s = defaultdict(list)
    for data in (one.data, many.data) * ROUNDS:
        with Server(data) as server:
            starts_s[data].append(server.ready_s)
    one_s, many_s = map(statistics.median, starts_s.values())
    report.at_most("Start, many / one", many_s / one_s, 1.5, "x", f"{many_s:.2f} s")


async def add_queues(server: Server, count: int) -> None:
    numbers = iter(range(count))

    async def add_some() -> None:
        connection = server.connect()
        for number in numbers:
            queue = await connection.call("CreateQueue", {"QueueName": f"queue-{number}"})
            await connection.call("SendMessage", {**queue, "MessageBody": BODY})

    await together(add_some() for _ in range(CLIENTS))


async def compare_calls(one: Server, many: Server, report: Report) -> None:
    times_ms = defaultdict(lambda: {one: [], many: []})
    queues = {server: server.queue("queue-0") for server in (one, many)}
    for number in range(CALLS):
        for server, queue in queues.items():
            with stopwatch(times_ms["SendMessage"][server]):
                await queue.send(BODY)
            with stopwatch(times_ms["ReceiveMessage"][server]):
                (message,) = await queue.receive()
            with stopwatch(times_ms["DeleteMessage"][server]):
                await queue.delete(message)
            with stopwatch(times_ms["GetQueueAttributes"][server]):
                await queue.counts()
            with stopwatch(times_ms["CreateQueue"][server]):
                added = await queue.connection.call("CreateQueue", {"QueueName": f"new-{number}"})
            with stopwatch(times_ms["DeleteQueue"][server]):
                await queue.connection.call("DeleteQueue", added)
    for action, samples in times_ms.items():
        one_ms, many_ms = map(statistics.median, samples.values())
        report.at_most(f"{action}, many / one", many_ms / one_ms, 1.25, "x", f"{many_ms:.2f} ms")


async def measure(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    await slow_disk(scratch, report)
    await busy_neighbour(scratch, report)
    await many_queues(options.queues, scratch, report)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queues", type=positive, default=10_000, help="default %(default)s")
    sys.exit(run(measure, parser))
