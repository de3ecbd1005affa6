"""Checks that waiting schedules cost nothing, and that those which are due come on time.

python -m benchmarks.schedules
"""

import argparse
import asyncio
import itertools
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from benchmarks.connection import RequestFailed, ResponseReader
from benchmarks.support import Report, Server, database_if, positive, run, together
from tests.support.schedules import at, request

CLIENTS = 16
STARTS = 5
IDLE_S = 20
BURST = 1_000
YEAR_S = 365 * 86_400


async def create(server: Server, prefix: str, times_s: list[float]) -> None:
    url, waiting = urlsplit(server.url), enumerate(times_s)

    async def keep_creating() -> None:
        loop = asyncio.get_running_loop()
        _, reader = await loop.create_connection(ResponseReader, url.hostname, url.port)
        for number, time_s in waiting:
            name = f"{prefix}-{number}"
            body = msgspec.json.encode(request(name, at(time_s), ActionAfterCompletion="DELETE"))
            head = f"POST /schedules/{name} HTTP/1.1\r\nHost: {url.netloc}\r\n"
            head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
            status, reply = await reader.exchange(head.encode() + body)
            if status != 200:
                raise RequestFailed(f"CreateSchedule: HTTP {status}: {reply[:300]!r}")
        reader.close()

    await together(keep_creating() for _ in range(CLIENTS))


async def lateness_s(server: Server, count: int, lead_s: int) -> float:
    """Of the last of this many that are due in the same second."""
    queue, due_s = server.queue("jobs"), int(time.time()) + lead_s
    total = sum(await queue.counts()) + count
    await create(server, f"due-{count}", [due_s] * count)
    if time.time() > due_s:
        raise RuntimeError("The schedules were due before they had all been created.")
    await asyncio.sleep(due_s - time.time())
    while sum(await queue.counts()) < total:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    return time.time() - due_s


async def measure(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    report.heading(f"{options.count:,} waiting one-time schedules, against none")
    with (
        database_if(options.postgres, scratch) as database,
        database_if(options.postgres, scratch) as empty_database,
    ):
        usual = Server(scratch / "none", database=empty_database)
        loaded = Server(scratch / "many", database=database)
        with usual, loaded:
            for server in (usual, loaded):
                await server.create_queue("jobs")
            first_s, cpu_s = time.time() + YEAR_S, loaded.cpu_s()
            await create(loaded, "waiting", [first_s + each for each in range(options.count)])
            each_ms = (loaded.cpu_s() - cpu_s) * 1000 / options.count
            print(f"  Creating one took {each_ms:.2f} ms of the server's CPU", flush=True)
        starts_s: dict[Server, list[float]] = {usual: [], loaded: []}
        for _, server in itertools.product(range(STARTS), starts_s):
            with server:
                starts_s[server].append(server.ready_s)
        none_s, many_s = map(min, starts_s.values())
        report.at_most("Start", many_s / none_s, 2, "x", f"{none_s:.2f} and {many_s:.2f} s")
        with usual, loaded:
            await asyncio.sleep(2)
            before_s = {server: server.cpu_s() for server in starts_s}
            await asyncio.sleep(IDLE_S)
            none, many = ((each.cpu_s() - s) * 100 / IDLE_S for each, s in before_s.items())
            note = f"{none:.2f}% and {many:.2f}%"
            report.at_most("Idle: added CPU", many - none, 0.2, "%", note)
            report.at_most("Idle: added memory", loaded.rss_mib() - usual.rss_mib(), 10, "MiB")
            report.at_most("Lateness of one", await lateness_s(loaded, 1, 3), 2, "s")
            late_s = await lateness_s(loaded, BURST, 10)
            report.at_most(f"Lateness of the last of {BURST:,}", late_s, 2, "s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=positive, default=100_000, help="default 100000")
    parser.add_argument("--postgres", action="store_true", help="use a throw-away PostgreSQL")
    sys.exit(run(measure, parser))
