"""keepq against an earlier commit of itself: under a backlog, on PostgreSQL, and when quiet."""

import argparse
import asyncio
import statistics
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

from benchmarks import load
from benchmarks.peers.contenders import Contender
from benchmarks.peers.contest import LATENCY_S, announce
from benchmarks.peers.process import Process
from benchmarks.peers.results import BATCHES, CONNECTIONS, KINDS, Case, Comparison
from benchmarks.support import percentile, postgres_in
from keepq.testing.server import throwaway_master_key_file

OVER_EARLIER = {1: 1.2, 10: 1.1}
"""By batch size, for the rate under a backlog and for a node's CPU time."""
WARM_UP_S = 0.3
IDLE_TURNS = 4
"""How many turns long a measurement of idle CPU is."""
IDLE_MS_MIN = 0.01
"""A server may not run at all in that time, and a ratio needs a figure above zero."""


@dataclass(frozen=True)
class Builds:
    ours: Contender
    earlier: Contender


async def backlog(builds: Builds, options: argparse.Namespace, scratch: Path) -> list[Comparison]:
    announce(f"With {options.waiting:,} messages waiting")
    async with _running([builds.ours, builds.earlier], scratch) as servers:
        turns = await _take_turns(servers, options, options.waiting)
    what = f"Messages/s with {options.waiting:,} waiting, against {builds.earlier.label}"
    return [
        Comparison(what, str(case), *_figures(pair, "messages_per_s"), OVER_EARLIER[case.batch])
        for case, pair in turns.items()
    ]


async def postgres(builds: Builds, options: argparse.Namespace, scratch: Path) -> list[Comparison]:
    announce("On PostgreSQL")
    with postgres_in(scratch) as database:
        key_flag = f"--master-key-file={throwaway_master_key_file()}"
        nodes = [
            replace(
                build,
                command=[*build.command[:-1], f"--database={database.create_database()}", key_flag],
            )
            for build in (builds.ours, builds.earlier)
        ]
        async with _running(nodes, scratch) as servers:
            turns = await _take_turns(servers, options)
    what = f"A PostgreSQL node's CPU µs a message, against {builds.earlier.label}"
    return [
        Comparison(
            what,
            str(case),
            *_figures(pair, "server_us_per_message"),
            OVER_EARLIER[case.batch],
            is_cost=True,
        )
        for case, pair in turns.items()
    ]


async def quiet(builds: Builds, options: argparse.Namespace, scratch: Path) -> list[Comparison]:
    """Each round starts both anew, since memory and idle CPU hardly vary within a process."""
    announce("Idle, and at a low rate")
    figures = defaultdict(lambda: ([], []))
    idle_s = options.seconds * IDLE_TURNS
    for number in range(options.rounds):
        async with _running([builds.ours, builds.earlier], scratch) as servers:
            before_s = [server.exact_cpu_s() for server in servers]
            await asyncio.sleep(idle_s)
            for side, server in enumerate(servers):
                used_ms = (server.exact_cpu_s() - before_s[side]) * 1000
                figures["Idle CPU, ms a second"][side].append(max(used_ms / idle_s, IDLE_MS_MIN))
                figures["Idle memory, MiB"][side].append(server.rss_mib())
            for side in _sides(number):
                for name, figure in await _use(servers[side], options):
                    figures[name][side].append(figure)
    what = f"When quiet, against {builds.earlier.label}"
    return [Comparison(what, name, *pair, 1, is_cost=True) for name, pair in figures.items()]


async def _use(server: Process, options: argparse.Namespace) -> list[tuple[str, float]]:
    async with load.generator(load.Workload(server.url, CONNECTIONS)) as generator:
        await generator.take_turn(WARM_UP_S, batch=10)
        await server.settle()
        seconds = min(LATENCY_S, 2 * options.seconds)
        times_ms = (await generator.take_turn(seconds, per_s=options.rate)).times_ms
    return [
        ("Memory after use, MiB", server.rss_mib()),
        (f"Send at {options.rate}/s, p50, ms", statistics.median(times_ms["send"])),
        (f"Cycle at {options.rate}/s, p50, ms", statistics.median(times_ms["cycle"])),
        (f"Cycle at {options.rate}/s, p99, ms", percentile(times_ms["cycle"], 99)),
    ]


@asynccontextmanager
async def _running(contenders: list[Contender], scratch: Path) -> AsyncIterator[list[Process]]:
    servers = [Process(contender, scratch) for contender in contenders]
    try:
        for server in servers:
            await server.restart()
            await server.settle()
        yield servers
    finally:
        for server in servers:
            server.stop()


async def _take_turns(
    servers: list[Process], options: argparse.Namespace, waiting: int = 0
) -> dict[Case, list[list[load.Turn]]]:
    """Each server's turns, by case. One queue serves all turns of a kind, as filling is slow."""
    turns = {Case(kind, batch): [[], []] for kind in KINDS for batch in BATCHES}
    for kind in KINDS:
        async with AsyncExitStack() as stack:
            generators = []
            for server in servers:
                workload = load.Workload(server.url, CONNECTIONS, kind, waiting=waiting)
                generators.append(await stack.enter_async_context(load.generator(workload)))
                for batch in BATCHES:
                    await generators[-1].take_turn(WARM_UP_S, batch)
                await server.settle()
            for number in range(options.rounds):
                for batch in BATCHES:
                    for side in _sides(number):
                        before_s = servers[side].cpu_s()
                        turn = await generators[side].take_turn(options.seconds, batch)
                        await servers[side].settle()
                        turn.server_cpu_s = servers[side].cpu_s() - before_s
                        turns[Case(kind, batch)][side].append(turn)
    return turns


def _sides(round_number: int) -> Iterable[int]:
    return (1, 0) if round_number % 2 else (0, 1)


def _figures(pair: list[list[load.Turn]], name: str) -> list[list[float]]:
    return [list(map(attrgetter(name), turns)) for turns in pair]
