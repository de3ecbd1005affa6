"""Load on a running SQS server (JSON protocol, plain HTTP), from the program in generator/.

Creates a queue. Each connection then repeats send -> receive -> delete until the time is up,
after which the queue is drained, checked and removed. A message counts once it has been through
all three steps, and the drain is part of the measured time.

The run fails (exit status 1) on any error reply, or if a message was lost, altered, delivered
twice, left in the queue or, on a FIFO queue, delivered ahead of an earlier message of its group.

Requests are signed with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, if set.

The last line printed is the number of messages per second and nothing else.
"""

import argparse
import asyncio
import functools
import os
import subprocess
import sys
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import msgspec
import psutil

from benchmarks.connection import ANY_KEY, Key, RequestFailed
from benchmarks.support import INSTALLED, install, positive

VISIBILITY_TIMEOUT_S = 600
"""Longer than any call, so that a redelivery is always a fault."""
GRACE_S = 120
BODY_BYTES = 1024
GROUPS_PER_CONNECTION = 4
SLOWEST_FILL_PER_S = 200
_REPORT_BYTES_MAX = 2**30


@dataclass(frozen=True)
class Workload:
    url: str
    connections: int
    kind: str = "standard"
    key: Key = ANY_KEY
    body_bytes: int = BODY_BYTES
    groups_per_connection: int = GROUPS_PER_CONNECTION
    waiting: int = 0
    """Messages that stay in the queue throughout, so that each one received is an old one."""
    attributes: dict[str, str] = field(default_factory=dict)
    server_cpu_s: Callable[[], float] = lambda: 0
    grace_s: float = GRACE_S
    """How long a turn may overrun."""


class Turn(msgspec.Struct):
    deleted: int
    elapsed_s: float
    times_ms: dict[str, list[float]] = {}
    """By action. At a fixed rate also "send" and "cycle", timed from when the cycle fell due."""
    faults: dict[str, int] = {}
    error: str = ""
    generator_cpu_s: float = 0
    server_cpu_s: float = 0

    @property
    def messages_per_s(self) -> float:
        return self.deleted / self.elapsed_s

    @property
    def server_us_per_message(self) -> float:
        return self.server_cpu_s / self.deleted * 1e6

    @property
    def generator_share(self) -> float:
        return self.generator_cpu_s / self.elapsed_s


class Generator:
    """Its methods raise RequestFailed on an error reply, a failed check or an overrun."""

    def __init__(self, workload: Workload, process: asyncio.subprocess.Process) -> None:
        self._workload = workload
        self._process = process

    async def take_turn(self, seconds: float, batch: int = 1, per_s: int = 0) -> Turn:
        """Cycle as fast as the server answers, or at a rate whether or not it keeps up."""
        workload, own = self._workload, psutil.Process(self._process.pid)
        own_before_s, server_before_s = _cpu_s(own), workload.server_cpu_s()
        turn = await self._ask(
            seconds, Seconds=seconds, Batch=batch, PerS=per_s, Waiting=workload.waiting
        )
        turn.generator_cpu_s = _cpu_s(own) - own_before_s
        turn.server_cpu_s = workload.server_cpu_s() - server_before_s
        return turn

    async def create_queue(self) -> None:
        workload, url = self._workload, urlsplit(self._workload.url)
        if url.scheme != "http" or not url.hostname:
            raise RequestFailed(f"expected an http:// URL, got {workload.url!r}")
        name = f"load-{uuid.uuid4().hex[:12]}"
        attributes = {"VisibilityTimeout": str(VISIBILITY_TIMEOUT_S), **workload.attributes}
        if workload.kind == "fifo":
            name += ".fifo"
            attributes["FifoQueue"] = "true"
        await self._ask(
            0,
            Address=url.netloc if url.port else f"{url.netloc}:80",
            Host=url.netloc,
            Path=url.path or "/",
            AccessKeyID=workload.key.access_key_id,
            Secret=workload.key.secret,
            QueueName=name,
            Attributes=attributes,
            Connections=workload.connections,
            GroupsPerConnection=workload.groups_per_connection,
            BodyBytes=workload.body_bytes,
        )
        await self._bring_to(workload.waiting)

    async def remove_queue(self) -> None:
        await self._bring_to(0)
        await self._ask(0, Remove=True)

    async def _bring_to(self, waiting: int) -> None:
        await self._ask(self._workload.waiting / SLOWEST_FILL_PER_S, Batch=10, Waiting=waiting)

    async def _ask(self, expected_s: float, **fields: object) -> Turn:
        self._process.stdin.write(msgspec.json.encode(fields) + b"\n")
        grace_s = self._workload.grace_s
        try:
            line = await asyncio.wait_for(self._process.stdout.readline(), expected_s + grace_s)
        except TimeoutError:
            raise RequestFailed(f"still busy {grace_s:g} s after the end of its turn") from None
        turn = msgspec.json.decode(line, type=Turn)
        faults = ", ".join(f"{count} {fault}" for fault, count in turn.faults.items())
        if turn.error or faults:
            raise RequestFailed(turn.error or faults)
        return turn


@asynccontextmanager
async def generator(workload: Workload) -> AsyncIterator[Generator]:
    """A generator with a queue of its own, which is drained and audited after the block."""
    process = await asyncio.create_subprocess_exec(
        _program(), stdin=subprocess.PIPE, stdout=subprocess.PIPE, limit=_REPORT_BYTES_MAX
    )
    try:
        started = Generator(workload, process)
        await started.create_queue()
        yield started
        await started.remove_queue()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def measure(workload: Workload, seconds: float, batch: int = 1, per_s: int = 0) -> Turn:
    async with generator(workload) as started:
        return await started.take_turn(seconds, batch, per_s)


@functools.cache
def _program() -> str:
    install("generator/load")
    return str(INSTALLED / "generator/load")


def _cpu_s(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def _print(turn: Turn) -> None:
    for action, samples in turn.times_ms.items():
        samples.sort()
        p50, p99 = (samples[int(len(samples) * share)] for share in (0.5, 0.99))
        print(f"{action:<20}{len(samples):>8} calls  p50 {p50:8.2f} ms  p99 {p99:8.2f} ms")
    print(f"{turn.deleted} messages in {turn.elapsed_s:.2f} s")
    print(f"The generator used {turn.generator_share:.0%} of a core.")
    if turn.server_cpu_s:
        print(f"The server used {turn.server_us_per_message:.1f} µs of CPU time a message.")
    print(round(turn.messages_per_s, 1))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("url", help="endpoint, for example http://127.0.0.1:9324")
    add("batch", type=int, choices=range(1, 11), metavar="batch", help="1 to 10")
    add("connections", type=positive)
    add("seconds", type=positive)
    add("kind", choices=("standard", "fifo"))
    add("--pid", type=positive, help="the server's process, to report its CPU time for a message")
    add("--size", type=positive, default=BODY_BYTES, help="body bytes (default %(default)s)")
    add("--groups", type=positive, default=GROUPS_PER_CONNECTION, help="for each FIFO connection")
    add("--waiting", type=positive, default=0, help="messages to keep in the queue throughout")
    add("--rate", type=positive, default=0, help="cycles a second (default: as many as it can)")
    options = parser.parse_args()
    if options.pid and not psutil.pid_exists(options.pid):
        parser.error(f"no process has the id {options.pid}")
    workload = Workload(
        options.url,
        options.connections,
        options.kind,
        Key(os.getenv("AWS_ACCESS_KEY_ID", "test"), os.getenv("AWS_SECRET_ACCESS_KEY", "test")),
        options.size,
        options.groups,
        options.waiting,
        server_cpu_s=lambda: _cpu_s(psutil.Process(options.pid)) if options.pid else 0,
    )
    try:
        _print(asyncio.run(measure(workload, options.seconds, options.batch, options.rate)))
    except RequestFailed as error:
        print(f"FAILED: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
