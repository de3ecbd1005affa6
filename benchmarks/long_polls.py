"""Show that waiting polls cost almost nothing, wake at once, and take nothing once abandoned."""

import argparse
import asyncio
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from benchmarks.connection import Json
from benchmarks.support import Queue, Report, Server, percentile, positive, run

WAIT_S = 20
SETTLE_S = 0.05
"""Long enough for a poll to reach the server and start waiting."""


async def poll_for_ever(queue: Queue) -> None:
    while True:
        await queue.receive(WaitTimeSeconds=WAIT_S)


async def measure_idle(server: Server, report: Report, polls: int) -> list[asyncio.Task[None]]:
    """Leaves the polls running, so that later figures are taken beside them."""
    names = [f"idle-{number}{'.fifo' * (number % 2)}" for number in range(10)]
    for name in names:
        await server.create_queue(name)
    tasks = []
    for number in range(polls):
        tasks.append(asyncio.create_task(poll_for_ever(server.queue(names[number % len(names)]))))
        await asyncio.sleep(0.002)
    await asyncio.sleep(1)
    # In one whole wait every poll ends and is renewed once, which is part of what it costs.
    before_s = server.cpu_s()
    await asyncio.sleep(WAIT_S)
    share = (server.cpu_s() - before_s) / WAIT_S
    report.heading(f"{polls:,} idle polls on {len(names)} queues")
    report.at_most("share of a core", share * 100, 2, "%", f"{server.rss_mib():.0f} MiB resident")
    return tasks


async def receive_when_due(waiter: Queue) -> tuple[Json, float]:
    [message] = await waiter.receive(WaitTimeSeconds=WAIT_S)
    return message, time.perf_counter()


async def lateness_ms(queue: Queue, poll: Awaitable[tuple[Json, float]], due: float) -> float:
    message, received = await poll
    await queue.delete(message)
    return (received - due) * 1000


# Each figure counts from before the request that starts things, so it errs on the high side.


async def after_send(queue: Queue, waiter: Queue) -> float:
    poll = asyncio.create_task(receive_when_due(waiter))
    await asyncio.sleep(SETTLE_S)
    due = time.perf_counter()
    await queue.send("wake up")
    return await lateness_ms(queue, poll, due)


async def after_release(queue: Queue, waiter: Queue) -> float:
    await queue.send("wake up")
    [held] = await queue.receive()
    poll = asyncio.create_task(receive_when_due(waiter))
    await asyncio.sleep(SETTLE_S)
    due = time.perf_counter()
    await queue.call(
        "ChangeMessageVisibility", ReceiptHandle=held["ReceiptHandle"], VisibilityTimeout=0
    )
    return await lateness_ms(queue, poll, due)


async def after_delay(queue: Queue, waiter: Queue) -> float:
    await queue.call("SetQueueAttributes", Attributes={"DelaySeconds": "1"})
    return await after_send(queue, waiter) - 1000


async def after_timeout(queue: Queue, waiter: Queue) -> float:
    await queue.send("wake up")
    due = time.perf_counter() + 1
    await queue.receive(VisibilityTimeout=1)
    return await lateness_ms(queue, receive_when_due(waiter), due)


WAKE_UPS: dict[str, Callable[[Queue, Queue], Awaitable[float]]] = {
    "send": after_send,
    "release": after_release,
    "delay": after_delay,
    "timeout": after_timeout,
}


async def measure_wake_ups(server: Server, report: Report, suffix: str, samples: int) -> None:
    async def sample(cause: str, number: int) -> float:
        # Staggered, each on its own queue, so that the one-second waits overlap.
        await asyncio.sleep(number * 0.03)
        name = f"{cause}-{number}{suffix}"
        return await WAKE_UPS[cause](await server.create_queue(name), server.queue(name))

    for cause in WAKE_UPS:
        late_ms = await asyncio.gather(*(sample(cause, number) for number in range(samples)))
        note = f"median {statistics.median(late_ms):.2f}, worst {max(late_ms):.2f}"
        report.at_most(f"wakes after a {cause}, p99", percentile(late_ms, 99), 20, "ms", note)


async def measure_abandoned(server: Server, report: Report, suffix: str, samples: int) -> None:
    name = f"abandoned{suffix}"
    queue = await server.create_queue(name)
    taken = 0
    for _ in range(samples):
        leaver = server.queue(name)
        poll = asyncio.create_task(leaver.receive(WaitTimeSeconds=WAIT_S))
        await asyncio.sleep(SETTLE_S)
        poll.cancel()
        leaver.connection.close()
        await asyncio.sleep(0)  # The socket closes on the loop's next turn.
        await queue.send("for whoever is still here")
        messages = await queue.receive(WaitTimeSeconds=1, MessageSystemAttributeNames=["All"])
        taken += [each["Attributes"]["ApproximateReceiveCount"] for each in messages] != ["1"]
        for message in messages:
            await queue.delete(message)
    report.exactly(f"taken by {samples} abandoned polls", taken, 0)


async def measure(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    with Server(scratch / "data") as server:
        idle = await measure_idle(server, report, options.polls)
        for kind, suffix in [("Standard", ""), ("FIFO", ".fifo")]:
            report.heading(f"{kind} queue, beside the idle polls")
            await measure_wake_ups(server, report, suffix, options.samples)
            await measure_abandoned(server, report, suffix, options.samples)
        report.heading("At the end")
        report.exactly("idle polls that failed", sum(task.done() for task in idle), 0)
        for task in idle:
            task.cancel()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--polls", type=positive, default=1000, help="idle polls (default 1000)")
    parser.add_argument("--samples", type=positive, default=100, help="per figure (default 100)")
    sys.exit(run(measure, parser))
