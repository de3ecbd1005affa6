"""Times search, grouping, redrive, the overview and backup, and what they cost other requests.

It calls a broker in this process, so the figures are those of the server's event loop, less HTTP.
"""

import argparse
import asyncio
import sys
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.fill import Shape, fill, fill_database
from benchmarks.support import ACCOUNT, REGION, Report, database_if, percentile, positive, run
from keepq.base.address import Caller
from keepq.base.clock import Clock
from keepq.base.limits import Limits
from keepq.base.messages import Failure, OutgoingMessage
from keepq.resources.core import Core
from keepq.services.sqs.consumers import Return
from keepq.services.sqs.polls import Poll
from keepq.services.sqs.repair.criteria import Criteria
from keepq.services.sqs.service import Sqs
from keepq.store.postgres.store import PostgresStore
from keepq.store.protocol import Store
from keepq.store.sqlite import SqliteStore
from keepq.testing.server import throwaway_master_key_file

CALLER = Caller(account=ACCOUNT, region=REGION, principal_id=ACCOUNT, arn="")
LARGE = Shape("", "large.fifo")
DEAD = Shape("", "dead")
BODY_BYTES = 200
SEND_EVERY_S = 0.01
RARE_FAILURE_EVERY = 250


@asynccontextmanager
async def beside_sends(broker: Sqs, report: Report, label: str) -> AsyncIterator[None]:
    """A send is timed from when it was due, so a stalled loop counts against it."""
    waits_ms: list[float] = []
    ended = asyncio.Event()

    async def send_steadily() -> None:
        while not ended.is_set() or len(waits_ms) < 2:
            due_s = time.perf_counter() + SEND_EVERY_S
            await asyncio.sleep(SEND_EVERY_S)
            await broker.messages.send(CALLER, CALLER.address("other"), OutgoingMessage(body="x"))
            waits_ms.append((time.perf_counter() - due_s) * 1000)

    sender = asyncio.create_task(send_steadily())
    await asyncio.sleep(0)
    started_s = time.perf_counter()
    yield
    took_s = time.perf_counter() - started_s
    ended.set()
    await sender
    note = f"p99 {percentile(waits_ms, 99):.0f} ms; the work took {took_s:.2f} s"
    report.at_most(f"{label}: slowest send", max(waits_ms), 100, "ms", note)


async def record_failures(broker: Sqs) -> None:
    """Give each message of `DEAD` a failure. A few are of a second kind."""
    address, number = CALLER.address(DEAD.queue_name), 0
    poll = Poll(limit=1_000, hide_ms=3_600_000, wait_ms=0, abandoned=None)
    frames = tuple(f'  File "/srv/app.py", line {n}, in handler\n    step()\n' for n in range(5))
    returns = []
    while messages := (await broker.consumers.take(CALLER, address, poll)).messages:
        for held in messages:
            number += 1
            error_type = "Timeout" if number % RARE_FAILURE_EVERY else "KeyError"
            failure = Failure(error_type=error_type, message=str(uuid.uuid4()), stack_trace=frames)
            returns.append(Return(held, wait_ms=0, failure=failure))
    await broker.consumers.release(address, returns)


async def measure_reading(broker: Sqs, options: argparse.Namespace, report: Report) -> None:
    large = CALLER.address(LARGE.queue_name)
    async with beside_sends(broker, report, "Search"):
        async for step in broker.inspection.search(CALLER, large, Criteria(text="needle")):
            scanned = step.scanned
    report.exactly("Messages searched", scanned, options.messages)
    async with beside_sends(broker, report, "FIFO groups"):
        groups = await broker.groups.report(CALLER, large)
    report.exactly("Messages in groups", groups.message_count, options.messages)
    async with beside_sends(broker, report, "Overview"):
        summaries = await broker.overview.seen_by(CALLER)
    report.at_least("Queues counted", len(summaries), options.queues, "")


async def measure_repairs(broker: Sqs, options: argparse.Namespace, report: Report) -> None:
    dead, target = CALLER.address(DEAD.queue_name), CALLER.address("other")
    async with beside_sends(broker, report, "Grouping by failure"):
        rare = (await broker.failures.grouped(CALLER, dead)).groups[-1]
    for label, criteria, expected in (
        ("Redrive of one failure", Criteria(failure_key=rare.key), rare.count),
        ("Redrive of the rest", Criteria(), options.dead_letters - rare.count),
    ):
        async with beside_sends(broker, report, label):
            async for progress in broker.repairs.redrive(CALLER, dead, criteria, to=target):
                done = progress.done
        report.exactly("Messages moved", done, expected)


async def measure(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    with database_if(options.postgres, scratch) as url:
        await measure_store(options, scratch / "data", url, report)


async def measure_store(
    options: argparse.Namespace, data: Path, url: str | None, report: Report
) -> None:
    clock = Clock()
    for shape, messages in ((LARGE, options.messages), (DEAD, options.dead_letters)):
        if url:
            await fill_database(url, shape, messages, BODY_BYTES)
        else:
            await fill(data, shape, messages, BODY_BYTES)
    store: Store = await PostgresStore.open(url, clock) if url else SqliteStore(data, clock)
    try:
        broker = Sqs(Core(store, clock, Limits(), account=ACCOUNT, region=REGION))
        await broker.core.master_key.unlock(
            file=throwaway_master_key_file() if url else None, data=data
        )
        for name in ("other", *(f"queue-{number}" for number in range(options.queues))):
            await broker.queues.create(CALLER, name, {}, {})
        await record_failures(broker)

        report.heading("PostgreSQL" if url else "SQLite")
        await measure_reading(broker, options, report)
        await measure_repairs(broker, options, report)
        if not url:
            async with beside_sends(broker, report, "Backup"), broker.backup(CALLER) as path:
                print(f"  The backup has {path.stat().st_size // 2**20} MiB")
    finally:
        await store.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=positive, default=1_000_000)
    parser.add_argument("--dead-letters", type=positive, default=50_000)
    parser.add_argument("--queues", type=positive, default=2_000)
    parser.add_argument("--postgres", action="store_true", help="use a throw-away PostgreSQL")
    sys.exit(run(measure, parser))
