"""Open-loop load: cycles fall due at a fixed rate, whether or not the server keeps up."""

import argparse
import asyncio
import time
from dataclasses import dataclass, field

from benchmarks.connection import ANY_KEY, Connection
from benchmarks.load import Run, audited_run
from benchmarks.support import together

TIMER_ERROR_S = 0.0015


@dataclass
class Latencies:
    """Timed from when a cycle fell due, so that a stall counts against all that it delays."""

    send_ms: list[float] = field(default_factory=list)
    cycle_ms: list[float] = field(default_factory=list)


async def at_fixed_rate(
    options: argparse.Namespace, per_s: int, grace_s: float, latencies: Latencies
) -> Run:
    due_times: asyncio.Queue[float | None] = asyncio.Queue()

    async def pace() -> None:
        started = time.perf_counter()
        for number in range(round(options.seconds * per_s)):
            due = started + number / per_s
            await asyncio.sleep(max(0, due - TIMER_ERROR_S - time.perf_counter()))
            # The loop's timers are coarser than a fast server's reply.
            while time.perf_counter() < due:  # noqa: ASYNC110
                await asyncio.sleep(0)
            due_times.put_nowait(due)
        for _ in connections:
            due_times.put_nowait(None)

    async def work(connection: Connection) -> None:
        while (due := await due_times.get()) is not None:
            await run.send(connection, group="")
            latencies.send_ms.append((time.perf_counter() - due) * 1000)
            await run.consume(connection)
            latencies.cycle_ms.append((time.perf_counter() - due) * 1000)

    async with audited_run(options, ANY_KEY, grace_s) as (run, connections):
        await together(each.call("ListQueues", {}) for each in connections)  # Connects them.
        await together([pace(), *map(work, connections)])
        await run.drain(connections[0])
    return run
