"""Show that speed, memory and start-up do not depend on the backlog, and that clearing it is quiet.

Each shape of backlog is held by two servers, one with 1,000 messages and one with very many, and
they take turns to answer the same calls.
"""

import argparse
import asyncio
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

from benchmarks.fill import SHAPES, Shape, fill, has_leftovers
from benchmarks.support import Queue, Report, Server, disk_mib, percentile, positive, run, stopwatch

SMALL = 1000
MEMORY_MIB_MAX = 200
CLEARING_S_MAX = 600
IDLE_CPU_SHARE = 0.15
"""Above what the probes cost, and below what clearing does."""


async def cycle(queue: Queue, shape: Shape, size: int, times_ms: dict[str, list[float]]) -> None:
    """One message in and one out, which leaves the backlog as large as it was."""
    if shape.blocked:
        await queue.send("x" * size, group="free")
    with stopwatch(times_ms["receive"]):
        [message] = await queue.receive(MessageSystemAttributeNames=["MessageGroupId"])
    with stopwatch(times_ms["GetQueueAttributes"]):
        await queue.counts()
    with stopwatch(times_ms["delete"]):
        await queue.delete(message)
    group = "0" if shape.blocked else message.get("Attributes", {}).get("MessageGroupId")
    with stopwatch(times_ms["send"]):
        await queue.send("x" * size, group=group)


async def measure_calls(
    options: argparse.Namespace, shape: Shape, small: Server, large: Server, report: Report
) -> None:
    queues = [server.queue(shape.queue_name) for server in (small, large)]
    small_ms, large_ms = defaultdict(list), defaultdict(list)
    for queue in queues:
        await queue.receive(VisibilityTimeout=3600)
    turns = list(zip(queues, (small_ms, large_ms), strict=True))
    for _ in range(options.samples):
        for queue, times_ms in turns:
            await cycle(queue, shape, options.size, times_ms)
        turns.reverse()
    for call in ("send", "receive", "delete", "GetQueueAttributes"):
        few, many = statistics.median(small_ms[call]), statistics.median(large_ms[call])
        report.at_most(f"{call}, large / small", many / few, 2, "x", f"{many:.2f} / {few:.2f} ms")
    # A blocked group gives nothing back, so it has grown by what was sent to it.
    ready = options.messages - 1 + (options.samples if shape.blocked else 0)
    report.exactly("ready, in flight, delayed", await queues[1].counts(), (ready, 1, 0))


async def purge(queue: Queue) -> None:
    await queue.call("PurgeQueue")


async def expiry(queue: Queue) -> None:
    await queue.call("SetQueueAttributes", Attributes={"MessageRetentionPeriod": "60"})


async def keep_sending(queue: Queue, times_ms: list[float]) -> None:
    while True:
        with stopwatch(times_ms):
            await queue.send("still here")
        await asyncio.sleep(0.01)


async def use_until_idle(server: Server, cleared: Queue) -> tuple[set[int], float]:
    """Poll the queue as its consumers would. Returns the counts seen, and peak memory in MiB."""
    counts, peak_mib, idle_seconds = set(), 0.0, 0
    for _ in range(CLEARING_S_MAX):
        cpu_before_s = server.cpu_s()
        counts.update([*await cleared.counts(), len(await cleared.receive())])
        await asyncio.sleep(1)
        peak_mib = max(peak_mib, server.rss_mib())
        idle_seconds = idle_seconds + 1 if server.cpu_s() - cpu_before_s < IDLE_CPU_SHARE else 0
        if idle_seconds == 2:
            break
    return counts, peak_mib


async def measure_clearing(
    options: argparse.Namespace,
    shape: Shape,
    data: Path,
    clear: Callable[[Queue], Awaitable[None]],
    report: Report,
) -> None:
    name, full_mib, times_ms = clear.__name__, disk_mib(data), []
    with Server(data) as server:
        bystander = asyncio.create_task(keep_sending(await server.create_queue("other"), times_ms))
        cleared = server.queue(shape.queue_name)
        started = time.perf_counter()
        await clear(cleared)
        counts, peak_mib = await use_until_idle(server, cleared)
        if not bystander.cancel():
            bystander.result()
        note = f"p99 {percentile(times_ms, 99):.1f} ms over {time.perf_counter() - started:.0f} s"
    report.at_most(f"{name}: slowest send to another queue", max(times_ms), 100, "ms", note)
    report.at_most(f"{name}: memory", peak_mib, MEMORY_MIB_MAX, "MiB")
    report.exactly(f"{name}: most messages still seen", max(counts), 0)
    report.exactly(f"{name}: finished", not await has_leftovers(data), True)
    if clear is not purge:
        return  # Expired messages are kept as discarded, and so keep their space.

    # If no space were reused, half as many again would bring the files to 1.5 times their size.
    emptied_mib = disk_mib(data)
    await fill(
        data,
        replace(shape, queue_name=f"new-{shape.queue_name}"),
        options.messages // 2,
        options.size,
    )
    note = f"{full_mib:.0f} MiB full, {emptied_mib:.0f} MiB emptied"
    report.at_most(f"{name}: disk half refilled / full", disk_mib(data) / full_mib, 1.1, "x", note)


async def measure_shape(
    options: argparse.Namespace, shape: Shape, scratch: Path, report: Report
) -> None:
    report.heading(f"{shape.title}: {options.messages:,} messages of {options.size} bytes")
    filled, copy = scratch / "filled", scratch / "copy"
    await fill(scratch / "small", shape, SMALL, options.size)
    await fill(filled, shape, options.messages, options.size)
    with Server(filled) as server:
        # Makes the server's reserve file too, which would otherwise pass for growth.
        await server.queue(shape.queue_name).counts()

    duplicate(filled, copy)
    with Server(scratch / "small") as small, Server(copy) as large:
        await measure_calls(options, shape, small, large, report)
        report.at_most("memory", large.rss_mib(), MEMORY_MIB_MAX, "MiB")
        large.kill()
    with Server(copy) as restarted:
        note = f"{small.ready_s:.2f} s with {SMALL:,} messages"
        report.at_most("ready after a clean stop", large.ready_s, 1, "s", note)
        report.at_most("ready after kill -9", restarted.ready_s, 1, "s")

    for clear in (purge, expiry):
        duplicate(filled, copy)
        await measure_clearing(options, shape, copy, clear, report)


def duplicate(source: Path, target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target)
    os.sync()  # Or the server's first commit would pay for writing the copy.


async def measure(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    for name in options.shape or SHAPES:
        with tempfile.TemporaryDirectory(dir=scratch) as directory:
            await measure_shape(options, SHAPES[name], Path(directory), report)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=positive, default=1_000_000, help="default 1,000,000")
    parser.add_argument("--size", type=positive, default=256, help="body bytes (default 256)")
    parser.add_argument("--samples", type=positive, default=300, help="per figure (default 300)")
    parser.add_argument("--shape", choices=SHAPES, action="append", help="default: all of them")
    sys.exit(run(measure, parser))
