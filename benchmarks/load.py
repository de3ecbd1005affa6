"""Closed-loop load generator for an SQS endpoint (JSON protocol, plain HTTP).

    python -m benchmarks.load URL BATCH CONNECTIONS SECONDS {standard,fifo} [options]

Creates a fresh queue. Each connection then repeats send -> receive -> delete
until the time is up, after which the queue is drained, checked and removed.
A message counts once it has been through all three steps, and the drain is
part of the measured time.

The run fails (exit status 1) on any error reply, or if a message was lost,
altered, delivered twice, left in the queue or, on a FIFO queue, delivered
ahead of an earlier message of its group.

Requests are signed with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, if set.

The last line printed is the number of messages per second and nothing else.
"""

from __future__ import annotations

import argparse
import asyncio
import os
import sys
import time
import uuid
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from benchmarks.connection import ANY_KEY, Connection, Json, Key, RequestFailed
from benchmarks.support import new_event_loop, positive, together

VISIBILITY_TIMEOUT = 600  # Longer than any run, so a redelivery is always a fault.
GRACE = 120  # Seconds allowed beyond the requested duration before giving up.
DRAIN_PATIENCE = 5  # Seconds without progress before missing messages count as lost.
KEY_LENGTH = 16
BODY_BYTES = 1024
GROUPS_PER_CONNECTION = 4


class Run:
    """One measurement: the workload, and the ledger that checks it."""

    def __init__(self, options: argparse.Namespace, queue_url: str) -> None:
        self.options = options
        self.queue_url = queue_url
        self.fifo = options.kind == "fifo"
        self.padding = "x" * max(0, options.size - KEY_LENGTH)
        self.sent = 0
        self.deleted = 0
        self.empty_receives = 0
        self.elapsed_s = 0.0
        self.cpu_s = 0.0
        self.last_progress = time.perf_counter()
        self.awaited: dict[str, str] = {}  # Sent but not yet received: key -> group.
        self.order: dict[str, deque[str]] = defaultdict(deque)  # FIFO: awaited keys by group.
        self.faults: Counter[str] = Counter()
        self.latencies: dict[str, list[float]] = defaultdict(list)

    @property
    def messages_per_s(self) -> float:
        return self.deleted / self.elapsed_s

    @property
    def failure(self) -> str:
        """What the ledger holds against the server. Empty if the run was sound."""
        return ", ".join(f"{count} {fault}" for fault, count in self.faults.items())

    async def work(self, connection: Connection, number: int, deadline: float) -> None:
        """Cycle until the deadline, then help to drain the queue.

        Only this connection sends to its groups, so their order is well defined.
        """
        cycle = 0
        while time.perf_counter() < deadline:
            await self.send(connection, f"{number}-{cycle % self.options.groups}")
            await self.consume(connection)
            cycle += 1
        await self.drain(connection)

    async def drain(self, connection: Connection) -> None:
        while self.awaited and time.perf_counter() - self.last_progress < DRAIN_PATIENCE:
            if not await self.consume(connection):
                await asyncio.sleep(0.01)

    async def send(self, connection: Connection, group: str) -> None:
        entries = []
        for _ in range(self.options.batch):
            key = f"{self.sent:0{KEY_LENGTH}d}"
            self.sent += 1
            self.awaited[key] = group
            entry = {"MessageBody": key + self.padding}
            if self.fifo:
                entry.update(MessageGroupId=group, MessageDeduplicationId=key)
                self.order[group].append(key)
            entries.append(entry)
        await self.write(connection, "SendMessage", entries)
        self.last_progress = time.perf_counter()

    async def consume(self, connection: Connection) -> bool:
        """Receive one batch, check it and delete it. Return whether there was one."""
        params = {"MaxNumberOfMessages": self.options.batch, "WaitTimeSeconds": 0}
        messages = (await self.timed(connection, "ReceiveMessage", params)).get("Messages")
        if not messages:
            self.empty_receives += 1
            return False
        for message in messages:
            self.check(message["Body"])
        handles = [{"ReceiptHandle": message["ReceiptHandle"]} for message in messages]
        await self.write(connection, "DeleteMessage", handles)
        self.deleted += len(messages)
        self.last_progress = time.perf_counter()
        return True

    def check(self, body: str) -> None:
        """Enter a delivery in the ledger."""
        key = body[:KEY_LENGTH]
        group = self.awaited.pop(key, None)
        if group is None:
            self.faults["delivered twice or never sent"] += 1
            return
        if body[KEY_LENGTH:] != self.padding:
            self.faults["body altered"] += 1
        if self.fifo:
            if self.order[group][0] != key:
                self.faults["out of order"] += 1
            self.order[group].remove(key)

    async def write(self, connection: Connection, action: str, entries: list[Json]) -> None:
        """Use the single-message action at batch size 1, its batch form otherwise."""
        if self.options.batch == 1:
            await self.timed(connection, action, entries[0])
            return
        numbered = [{"Id": str(index), **entry} for index, entry in enumerate(entries)]
        result = await self.timed(connection, action + "Batch", {"Entries": numbered})
        if len(result.get("Successful", ())) != len(entries):
            raise RequestFailed(f"{action}Batch: not every entry was acknowledged")

    async def timed(self, connection: Connection, action: str, params: Json) -> Json:
        started = time.perf_counter()
        result = await connection.call(action, {"QueueUrl": self.queue_url, **params})
        self.latencies[action].append(time.perf_counter() - started)
        return result

    async def audit(self, connection: Connection) -> None:
        """Compare the ledger, and the server's own counts, with an empty queue."""
        params = {"QueueUrl": self.queue_url, "AttributeNames": ["All"]}
        attributes = (await connection.call("GetQueueAttributes", params))["Attributes"]
        self.faults["never received"] += len(self.awaited)
        self.faults["still in the queue"] += sum(
            int(attributes.get(f"ApproximateNumberOfMessages{suffix}", 0))
            for suffix in ("", "NotVisible", "Delayed")
        )
        self.faults = +self.faults  # Drops the zero counts.

    def report(self) -> None:
        for action, samples in self.latencies.items():
            samples.sort()
            p50, p99 = (samples[int(len(samples) * share)] * 1000 for share in (0.5, 0.99))
            print(f"{action:<20}{len(samples):>8} calls  p50 {p50:8.2f} ms  p99 {p99:8.2f} ms")
        print(f"sent {self.sent}, deleted {self.deleted}, empty receives {self.empty_receives}")
        busy = self.cpu_s / self.elapsed_s
        print(f"{self.elapsed_s:.2f} s; the generator used {busy:.0%} of a core")
        for fault, count in self.faults.items():
            print(f"FAILED: {count} {fault}")
        print(0 if self.faults else round(self.messages_per_s, 1))


@asynccontextmanager
async def audited_run(
    options: argparse.Namespace, key: Key, grace_s: float, **attributes: str
) -> AsyncIterator[tuple[Run, list[Connection]]]:
    """A fresh queue for the block to work on. The block is timed, and the queue then audited."""
    name = f"load-{uuid.uuid4().hex[:12]}"
    attributes["VisibilityTimeout"] = str(VISIBILITY_TIMEOUT)
    if options.kind == "fifo":
        name += ".fifo"
        attributes["FifoQueue"] = "true"
    connections = [Connection(options.url, key) for _ in range(options.connections)]
    admin = connections[0]
    try:
        async with asyncio.timeout(options.seconds + grace_s):
            queue = await admin.call("CreateQueue", {"QueueName": name, "Attributes": attributes})
            run = Run(options, queue["QueueUrl"])
            started, cpu_started = time.perf_counter(), time.process_time()
            yield run, connections
            run.elapsed_s = time.perf_counter() - started
            run.cpu_s = time.process_time() - cpu_started
            await run.audit(admin)
            await admin.call("DeleteQueue", {"QueueUrl": run.queue_url})
    finally:
        for connection in connections:
            connection.close()


async def measure(
    options: argparse.Namespace, key: Key = ANY_KEY, grace_s: float = GRACE, **attributes: str
) -> Run:
    async with audited_run(options, key, grace_s, **attributes) as (run, connections):
        deadline = time.perf_counter() + options.seconds
        await together(run.work(c, n, deadline) for n, c in enumerate(connections))
    return run


def workload(
    url: str, seconds: float, connections: int, batch: int = 1, kind: str = "standard"
) -> argparse.Namespace:
    """The options for `measure`, with the default body size and groups."""
    return argparse.Namespace(
        url=url,
        seconds=seconds,
        connections=connections,
        batch=batch,
        kind=kind,
        size=BODY_BYTES,
        groups=GROUPS_PER_CONNECTION,
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("url", help="endpoint, for example http://127.0.0.1:9324")
    parser.add_argument("batch", type=int, choices=range(1, 11), metavar="batch", help="1 to 10")
    parser.add_argument("connections", type=positive)
    parser.add_argument("seconds", type=positive)
    parser.add_argument("kind", choices=("standard", "fifo"))
    parser.add_argument(
        "--size", type=positive, default=BODY_BYTES, help="body bytes (default %(default)s)"
    )
    parser.add_argument(
        "--groups",
        type=positive,
        default=GROUPS_PER_CONNECTION,
        help="FIFO groups per connection (default %(default)s)",
    )
    options = parser.parse_args()
    key = Key(os.getenv("AWS_ACCESS_KEY_ID", "test"), os.getenv("AWS_SECRET_ACCESS_KEY", "test"))
    try:
        with asyncio.Runner(loop_factory=new_event_loop) as runner:
            run = runner.run(measure(options, key))
    except (RequestFailed, OSError) as error:
        print(f"FAILED: {str(error) or 'timed out'}", file=sys.stderr)
        return 1
    run.report()
    return 1 if run.faults else 0


if __name__ == "__main__":
    sys.exit(main())
