"""Measures nodes on a throw-away PostgreSQL server that has its default settings."""

import argparse
import asyncio
import statistics
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import asyncpg

from benchmarks import load
from benchmarks.backlog import SMALL, cycle
from benchmarks.fill import SHAPES, fill_database
from benchmarks.support import MIB, Report, Server, percentile, positive, run, stopwatch
from tests.support.postgres import PgBouncer, Postgres, sql

KINDS = ("standard", "fifo")
SHARE_OF_EMBEDDED = {"standard": 0.5, "fifo": 0.35}
BODY_BYTES = 1024
BACKLOG_BODY_BYTES = 256
CONNECTIONS = 32
ROUNDS = 3
SAMPLES = 200
TABLE_BYTES = """
    SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
    WHERE relnamespace = 'keepq'::regnamespace AND relkind = 'r'
"""


@contextmanager
def cluster(scratch: Path) -> Iterator[tuple[Postgres, Server]]:
    """A database server of its own, so that no figure pays for clearing up after another."""
    with (
        Postgres(parent_directory=scratch) as postgres,
        Server(scratch / "node", database=postgres.url()) as node,
    ):
        yield postgres, node


async def cycle_load(server: Server, kind: str, batch: int, seconds: float) -> tuple[int, float]:
    """Messages sent, received and deleted, and the seconds that it took."""
    workload = load.Workload(server.url, CONNECTIONS, kind, body_bytes=BODY_BYTES)
    result = await load.measure(workload, seconds, batch)
    return result.deleted, result.elapsed_s


def wal_bytes(postgres: Postgres) -> int:
    return int(sql(postgres.url(), "SELECT pg_current_wal_lsn() - '0/0'")[0][0])


async def throughput(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    report.heading(f"Cycles of {BODY_BYTES} bytes on {CONNECTIONS} connections, over SQLite's")
    with cluster(scratch) as (postgres, node), Server(scratch / "embedded") as embedded:
        for kind, batch in [(kind, batch) for kind in KINDS for batch in (1, 10)]:
            rates, costs = defaultdict(list), []
            for _ in range(ROUNDS):
                messages, elapsed_s = await cycle_load(embedded, kind, batch, options.seconds)
                rates["embedded"].append(messages / elapsed_s)
                before = (node.cpu_s(), postgres.cpu_s(), wal_bytes(postgres))
                messages, elapsed_s = await cycle_load(node, kind, batch, options.seconds)
                after = (node.cpu_s(), postgres.cpu_s(), wal_bytes(postgres))
                rates["node"].append(messages / elapsed_s)
                costs.append([(a - b) / messages for a, b in zip(after, before, strict=True)])
            ours, theirs = (statistics.median(rates[each]) for each in ("node", "embedded"))
            node_s, database_s, wal = map(statistics.median, zip(*costs, strict=True))
            note = (
                f"{ours:,.0f} / {theirs:,.0f} msg/s; each costs {node_s * 1e6:.0f} µs of node, "
                f"{database_s * 1e6:.0f} µs of database, {wal:,.0f} bytes of WAL"
            )
            label = f"{kind}, batch {batch}"
            report.at_least(label, ours / theirs, SHARE_OF_EMBEDDED[kind], "x", note)


async def backlog(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    """The large node plans its statements on empty tables, and the statistics never catch up."""
    report.heading(f"Receive with {options.messages:,} messages over {SMALL:,}")
    for shape in SHAPES.values():
        with (
            Postgres({"autovacuum": "off"}, parent_directory=scratch) as postgres,
            Server(scratch / "small", database=(small_url := postgres.create_database())) as small,
            Server(scratch / "large", database=(large_url := postgres.create_database())) as large,
        ):
            sql(large_url, "ANALYZE")
            warm_up = await large.create_queue(f"warm-{shape.queue_name}")
            for _ in range(50):
                await warm_up.send("x")
                await warm_up.delete(*await warm_up.receive())
            for url, messages in ((small_url, SMALL), (large_url, options.messages)):
                await fill_database(url, shape, messages, BACKLOG_BODY_BYTES)
            each_bytes = sql(large_url, TABLE_BYTES)[0][0] / options.messages

            with Server(scratch / "late", database=large_url) as late:
                queues = [node.queue(shape.queue_name) for node in (small, large, late)]
                times_ms = [defaultdict(list) for _ in queues]
                for queue in queues:
                    await queue.receive(VisibilityTimeout=3600)
                for _ in range(SAMPLES):
                    for queue, times in zip(queues, times_ms, strict=True):
                        await cycle(queue, shape, BACKLOG_BODY_BYTES, times)
        few, *many = (statistics.median(times["receive"]) for times in times_ms)
        print(f"  {shape.title}: {each_bytes:.0f} bytes stored for {BACKLOG_BODY_BYTES} of body")
        for started, ms in zip(("empty", "full"), many, strict=True):
            report.at_most(
                f"  node started {started}", ms / few, 2, "x", f"{ms:.2f} / {few:.2f} ms"
            )


async def time_wake_ups(scratch: Path, url: str, route: str, report: Report) -> None:
    with Server(scratch / "a", database=url) as here, Server(scratch / "b", database=url) as there:
        for name in ("wake", "wake.fifo"):
            sender, receiver, times_ms = await here.create_queue(name), there.queue(name), []
            for number in range(100):
                poll = asyncio.create_task(receiver.receive(WaitTimeSeconds=20))
                # Uneven, so that sends fall at every point of any cycle of polling.
                await asyncio.sleep(0.02 + number % 10 * 0.007)
                with stopwatch(times_ms):
                    await sender.send("x")
                    [message] = await poll
                await receiver.delete(message)
            label = f"{route}, {'FIFO' if name.endswith('.fifo') else 'standard'}: p99"
            note = f"median {statistics.median(times_ms):.1f}, worst {max(times_ms):.1f} ms"
            report.at_most(label, percentile(times_ms, 99), 100, "ms", note)


async def wake_up(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    report.heading("From the start of a send on one node to the end of a poll on another")
    with Postgres(parent_directory=scratch) as postgres, PgBouncer(postgres) as pgbouncer:
        await time_wake_ups(scratch, postgres.create_database(), "direct", report)
        pooled_url = pgbouncer.in_front_of(postgres.create_database())
        await time_wake_ups(scratch, pooled_url, "PgBouncer", report)


async def pace(node: Server, name: str, rate: int, seconds: float) -> int:
    """Send, receive and delete `rate` messages a second, in tens. Returns how many."""
    queue, started, done = node.queue(name), time.monotonic(), 0
    while time.monotonic() - started < seconds:
        entries = [{"Id": str(number), "MessageBody": "x" * BODY_BYTES} for number in range(10)]
        if name.endswith(".fifo"):
            for entry in entries:
                entry.update(MessageGroupId=entry["Id"], MessageDeduplicationId=uuid.uuid4().hex)
        await queue.call("SendMessageBatch", Entries=entries)
        handles = [
            {"Id": str(number), "ReceiptHandle": message["ReceiptHandle"]}
            for number, message in enumerate(await queue.receive(MaxNumberOfMessages=10))
        ]
        await queue.call("DeleteMessageBatch", Entries=handles)
        done += len(handles)
        await asyncio.sleep(started + done / rate - time.monotonic())
    return done


async def steady(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    """Deduplication ids last five minutes, so tables fill for that long before they can level."""
    report.heading(f"{options.rate} msg/s for {options.minutes} minutes, half of them FIFO")
    names, peaks_mib, total = ("steady", "steady.fifo"), [], 0
    with cluster(scratch) as (postgres, node):
        for name in names:
            await node.create_queue(name)
        for minute in range(1, options.minutes + 1):
            work = asyncio.gather(*(pace(node, name, options.rate // 2, 60) for name in names))
            peak_bytes = 0
            while not work.done():
                await asyncio.wait([work], timeout=5)
                rows = await asyncio.to_thread(sql, postgres.url(), TABLE_BYTES)
                peak_bytes = max(peak_bytes, rows[0][0])
            total += sum(work.result())
            peaks_mib.append(peak_bytes / MIB)
            print(
                f"  minute {minute}: {total:,} messages, peak {peaks_mib[-1]:.1f} MiB", flush=True
            )
    last = max(1, options.minutes * 3 // 10)
    if earlier := peaks_mib[:-last]:
        growth = max(peaks_mib[-last:]) / max(earlier)
        report.at_most(f"peak of last {last} minutes / peak before", growth, 1.1, "x")


async def snapshot(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    report.heading("Cycles at batch 10 while another session holds a snapshot open (no target)")
    for kind in KINDS:
        with cluster(scratch) as (postgres, node):
            messages, elapsed_s = await cycle_load(node, kind, 10, options.seconds)
            free_rate = messages / elapsed_s
            reader = await asyncpg.connect(postgres.url())
            await reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            messages, elapsed_s = await cycle_load(node, kind, 10, options.seconds * 10)
            await reader.close()
        share = messages / elapsed_s / free_rate
        print(f"  {kind}: {share:.2f} x {free_rate:,.0f} msg/s, over {messages:,} messages")


FIGURES = {each.__name__: each for each in (throughput, backlog, wake_up, snapshot, steady)}


async def measure(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    # When this runs as root, the database runs as somebody else.
    await asyncio.to_thread(scratch.chmod, 0o711)
    for name in options.only or FIGURES:
        await FIGURES[name](options, scratch, report)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=FIGURES, action="append", help="default: all of them")
    parser.add_argument("--seconds", type=positive, default=2, help="per round of load (default 2)")
    parser.add_argument("--messages", type=positive, default=1_000_000, help="default 1,000,000")
    parser.add_argument(
        "--minutes", type=int, choices=range(1, 16), default=10, metavar="1-15", help="default 10"
    )
    parser.add_argument("--rate", type=positive, default=400, help="steady msg/s (default 400)")
    sys.exit(run(measure, parser))
