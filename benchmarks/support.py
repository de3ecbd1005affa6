"""What the benchmarks share: a server process, a queue, timing and the report."""

import argparse
import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import psutil

from benchmarks.connection import ANY_KEY, Connection, Json, Key
from keepq.testing.server import throwaway_master_key_file
from tests.support.postgres import Postgres

MIB = 2**20
ACCOUNT = "000000000000"
REGION = "us-east-1"
TIME_LIMIT_S = 1800
ROOT = Path(__file__).resolve().parent.parent
INSTALLED = ROOT / ".peers"


class Server:
    """`keepq serve` with its default settings, on a free loopback port.

    Its log lies beside `data`, which is its store unless `database` is given. A `patch`,
    written MODULE:FUNCTION, is called in the server's process before it starts.
    """

    def __init__(
        self,
        data: Path,
        *flags: str,
        database: str | None = None,
        admin: Key | None = None,
        patch: str | None = None,
    ) -> None:
        self._patch = patch
        self._admin = admin
        self.data = data
        self._flags = [f"--database={database}" if database else f"--data={data}", *flags]
        if database:
            self._flags.append(f"--master-key-file={throwaway_master_key_file()}")
        self._connections: list[Connection] = []

    def __enter__(self) -> Self:
        started = time.perf_counter()
        program = ["torture.launch", self._patch] if self._patch else ["keepq"]
        command = [sys.executable, "-m", *program, "serve", "--port", "0"]
        # Neither the caller's variables nor a keepq.toml where they stand may change the server.
        env = {key: value for key, value in os.environ.items() if not key.startswith("KEEPQ_")}
        if self._patch:
            env["PYTHONPATH"] = str(ROOT)
        if self._admin is not None:
            env["KEEPQ_ADMIN_ACCESS_KEY_ID"], env["KEEPQ_ADMIN_SECRET_ACCESS_KEY"] = self._admin
        log_path = self.data.with_suffix(".log")
        with log_path.open("w") as log:
            self._process = psutil.Popen(
                [*command, *self._flags],
                cwd=self.data.parent,
                env=env,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        line = self._process.stdout.readline()
        if not line.startswith("keepq ready on "):
            self.kill()
            raise RuntimeError(f"The server did not start: {log_path.read_text()}")
        self.ready_s = time.perf_counter() - started
        self.url = line.split()[-1]
        return self

    def __exit__(self, *_: object) -> None:
        for connection in self._connections:
            connection.close()
        if self._process.poll() is None:
            self._process.terminate()
        self._process.communicate()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def connect(self, key: Key = ANY_KEY) -> Connection:
        self._connections.append(Connection(self.url, key))
        return self._connections[-1]

    def queue(self, name: str) -> "Queue":
        """An existing queue, on a connection of its own."""
        return Queue(self.connect(), f"{self.url}/{ACCOUNT}/{name}")

    async def create_queue(self, name: str, **attributes: str) -> "Queue":
        if name.endswith(".fifo"):
            attributes["FifoQueue"] = "true"
        queue = self.queue(name)
        await queue.connection.call("CreateQueue", {"QueueName": name, "Attributes": attributes})
        return queue

    def cpu_s(self) -> float:
        times = self._process.cpu_times()
        return times.user + times.system

    def peak_rss_mib(self) -> float:
        """Linux only."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    def rss_mib(self) -> float:
        return self._process.memory_info().rss / MIB


class Queue:
    def __init__(self, connection: Connection, url: str) -> None:
        self.connection = connection
        self.url = url

    async def call(self, action: str, **params: object) -> Json:
        return await self.connection.call(action, {"QueueUrl": self.url, **params})

    async def send(self, body: str, group: str = "group", **params: object) -> None:
        if self.url.endswith(".fifo"):
            params.update(MessageGroupId=group, MessageDeduplicationId=os.urandom(16).hex())
        await self.call("SendMessage", MessageBody=body, **params)

    async def receive(self, **params: object) -> list[Json]:
        return (await self.call("ReceiveMessage", **params)).get("Messages", [])

    async def delete(self, message: Json) -> None:
        await self.call("DeleteMessage", ReceiptHandle=message["ReceiptHandle"])

    async def counts(self) -> tuple[int, ...]:
        """Ready, in flight and delayed."""
        attributes = (await self.call("GetQueueAttributes", AttributeNames=["All"]))["Attributes"]
        suffixes = ("", "NotVisible", "Delayed")
        return tuple(int(attributes[f"ApproximateNumberOfMessages{each}"]) for each in suffixes)


class Report:
    """Prints each figure beside its target as soon as it is known."""

    def __init__(self) -> None:
        self.misses = 0

    def heading(self, text: str) -> None:
        print(f"\n{text}", flush=True)

    def at_most(self, label: str, value: float, target: float, unit: str, note: str = "") -> None:
        self._row(label, f"{value:.2f} {unit}", f"<= {target:g} {unit}", value <= target, note)

    def at_least(self, label: str, value: float, target: float, unit: str, note: str = "") -> None:
        self._row(label, f"{value:.2f} {unit}", f">= {target:g} {unit}", value >= target, note)

    def exactly(self, label: str, value: object, target: object) -> None:
        self._row(label, str(value), f"= {target}", value == target, "")

    def _row(self, label: str, value: str, target: str, met: bool, note: str) -> None:
        self.misses += not met
        verdict = "ok" if met else "MISSED"
        print(f"  {label:<40}{value:>17}  {target:<19} {verdict:<7}{note}".rstrip(), flush=True)


def install(target: str, *variables: str) -> None:
    """Make a file in INSTALLED, unless it is up to date."""
    recipes = "benchmarks/peers/install/Makefile"
    command = ["make", "--silent", "--file", recipes, f"{INSTALLED.name}/{target}", *variables]
    if subprocess.run(command, cwd=ROOT).returncode:
        sys.exit(f"{INSTALLED / target} could not be made.")


def postgres_in(scratch: Path) -> Postgres:
    scratch.chmod(0o711)  # When this runs as root, the database runs as somebody else.
    return Postgres(parent_directory=scratch)


@contextmanager
def database_if(wanted: bool, scratch: Path) -> Iterator[str | None]:
    """The URL of a throw-away PostgreSQL."""
    if not wanted:
        yield None
        return
    with postgres_in(scratch) as postgres:
        yield postgres.url()


@contextmanager
def stopwatch(samples_ms: list[float]) -> Iterator[None]:
    started = time.perf_counter()
    yield
    samples_ms.append((time.perf_counter() - started) * 1000)


async def together(jobs: Iterable[Awaitable[object]]) -> None:
    """Like `asyncio.gather`, but the first error also ends the other jobs."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def percentile(samples: Sequence[float], percent: int) -> float:
    return statistics.quantiles(samples, n=100, method="inclusive")[percent - 1]


def disk_mib(directory: Path) -> float:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) / MIB


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def new_event_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


def run(
    measure: Callable[[argparse.Namespace, Path, Report], Awaitable[None]],
    parser: argparse.ArgumentParser,
) -> int:
    """Give a benchmark its options and a scratch directory. Returns 1 if it missed a target."""
    parser.add_argument(
        "--directory", type=Path, help="where to keep data (default: the temporary directory)"
    )
    options, report = parser.parse_args(), Report()
    print(f"{psutil.cpu_count()} cores, load average {psutil.getloadavg()[0]:.1f}", flush=True)
    with (
        tempfile.TemporaryDirectory(prefix="keepq-benchmark-", dir=options.directory) as scratch,
        asyncio.Runner(loop_factory=new_event_loop) as runner,
    ):
        work = measure(options, Path(scratch).resolve(), report)
        runner.run(asyncio.wait_for(work, TIME_LIMIT_S))
    print(f"\nTargets missed: {report.misses}. Load average {psutil.getloadavg()[0]:.1f}")
    return 1 if report.misses else 0
