"""Show that queue triggers are fast, prompt, wide, and nearly free while idle."""

import argparse
import asyncio
import json
import resource
import statistics
import sys
import time
from collections import Counter
from pathlib import Path

from benchmarks.connection import header
from benchmarks.fill import SHAPES, fill
from benchmarks.support import REGION, Queue, Report, Server, percentile, positive, run
from keepq.testing.server import make_client

BATCH_SIZE = 100
BODY_BYTES = 256
WARM_UP_SAMPLES = 20
CEILING = 1_250
SLOW_MESSAGES = 5_000
SLOW_REPLY_S = 5
SCALING_PER_MINUTE = 6_000
"""Twenty times the default, at which the climb to the ceiling would take four minutes."""
IDLE_MAPPINGS = 100
IDLE_S = 20

HANDLERS = """
import time

def nothing(event, context):
    pass

def stopwatch(event, context):
    now = time.time()
    with open(__file__ + ".seconds", "a") as log:
        for record in event["Records"]:
            print(now - float(record["body"]), file=log)
"""


def python_function(name: str) -> str:
    return f'[functions.{name}]\nhandler = "handlers.{name}"\ncode = "."\nruntime = "python"\n'


def mapped_queue(queue: str, function: str, **settings: int | bool) -> str:
    settings = {"queue": queue, "function": function, **settings}
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
    return f"[queues.{queue}]\n[[mappings]]\n{lines}"


def server_with(data: Path, *tables: str) -> Server:
    config = data.with_suffix(".toml")
    config.write_text("".join(tables))
    return Server(data, "--config", str(config))


def enable_mapping(server: Server) -> float:
    """Returns the time just before the call."""
    client = make_client("lambda", server.url, REGION)
    [mapping] = client.list_event_source_mappings()["EventSourceMappings"]
    started = time.perf_counter()
    client.update_event_source_mapping(UUID=mapping["UUID"], Enabled=True)
    return started


async def drained(queue: Queue, poll_s: float = 0.05) -> None:
    while any(await queue.counts()):  # noqa: ASYNC110 (the queue is in another process)
        await asyncio.sleep(poll_s)


async def measure_throughput(options: argparse.Namespace, data: Path, report: Report) -> None:
    messages = options.batches * BATCH_SIZE
    await fill(data, SHAPES["standard"], messages, BODY_BYTES)
    mapping = mapped_queue(
        "standard", "nothing", batch_size=BATCH_SIZE, batch_window=1, enabled=False
    )
    with server_with(data, python_function("nothing"), mapping) as server:
        report.heading(f"{messages:,} messages through a no-op Python handler")
        queue = server.queue("standard")
        report.exactly("waiting at the start", sum(await queue.counts()), messages)
        before_s, started = server.cpu_s(), enable_mapping(server)
        await drained(queue)
        rate = messages / (time.perf_counter() - started)
        cpu_us = (server.cpu_s() - before_s) / messages * 1e6
        note = f"{rate:,.0f} messages/s, {cpu_us:.0f} µs of server CPU each"
        report.at_most(f"10,000 messages in batches of {BATCH_SIZE}", 10_000 / rate, 1, "s", note)


async def measure_latency(options: argparse.Namespace, data: Path, report: Report) -> None:
    with server_with(data, python_function("stopwatch"), mapped_queue("q", "stopwatch")) as server:
        queue = server.queue("q")
        for _ in range(WARM_UP_SAMPLES + options.samples):
            await queue.send(str(time.time()))
            await asyncio.sleep(0.02)
            await drained(queue)
    logged = data.with_name("handlers.py.seconds").read_text().split()
    samples_ms = [float(seconds) * 1000 for seconds in logged[WARM_UP_SAMPLES:]]
    report.heading("From before the send to the first line of a warm handler")
    report.exactly("messages timed", len(samples_ms), options.samples)
    note = f"p99 {percentile(samples_ms, 99):.2f}, worst {max(samples_ms):.2f}"
    report.at_most("median", statistics.median(samples_ms), 10, "ms", note)


class SlowEndpoint:
    """Counts the requests that it is holding."""

    def __init__(self) -> None:
        self.holding = self.peak = 0
        self.deliveries: Counter[str] = Counter()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head = await reader.readuntil(b"\r\n\r\n")
        event = json.loads(await reader.readexactly(int(header(head.lower(), b"content-length"))))
        self.deliveries.update(record["messageId"] for record in event["Records"])
        self.holding += 1
        self.peak = max(self.peak, self.holding)
        await asyncio.sleep(SLOW_REPLY_S)
        self.holding -= 1
        writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\n{}")
        writer.close()


async def measure_concurrency(_: argparse.Namespace, data: Path, report: Report) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * CEILING), hard))
    await fill(data, SHAPES["standard"], SLOW_MESSAGES, BODY_BYTES)
    endpoint = SlowEndpoint()
    async with await asyncio.start_server(endpoint.serve, "127.0.0.1", 0, backlog=CEILING) as site:
        url = f"http://127.0.0.1:{site.sockets[0].getsockname()[1]}/"
        with server_with(
            data,
            f"[limits]\nscaling_per_minute = {SCALING_PER_MINUTE}\n",
            f'[functions.slow]\nurl = "{url}"\ntimeout = 30\n',
            mapped_queue("standard", "slow", batch_size=1),
        ) as server:
            await drained(server.queue("standard"), poll_s=0.5)
            resident_mib = server.rss_mib()
    report.heading(f"An endpoint that takes {SLOW_REPLY_S} s ({resident_mib:.0f} MiB resident)")
    report.exactly("most requests held at once", endpoint.peak, CEILING)
    once = sum(count == 1 for count in endpoint.deliveries.values())
    report.exactly("messages delivered just once", once, SLOW_MESSAGES)


async def measure_idle(_: argparse.Namespace, data: Path, report: Report) -> None:
    names = [f"idle-{number}" for number in range(IDLE_MAPPINGS)]
    mappings = [mapped_queue(name, "nothing") for name in names]
    with server_with(data, python_function("nothing"), *mappings) as server:
        # Each handles a message first, which shows that it is really polling.
        for queue in map(server.queue, names):
            await queue.send("wake up")
            await drained(queue, poll_s=0.005)
        before_s = server.cpu_s()
        await asyncio.sleep(IDLE_S)
        share = (server.cpu_s() - before_s) / IDLE_S
        report.heading(f"{IDLE_MAPPINGS} idle mappings")
        report.at_most("share of a core", share * 100, 2, "%", f"{server.rss_mib():.0f} MiB")


FIGURES = {
    "throughput": measure_throughput,
    "latency": measure_latency,
    "concurrency": measure_concurrency,
    "idle": measure_idle,
}


async def measure(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    (scratch / "handlers.py").write_text(HANDLERS)
    for name in options.only or FIGURES:
        await FIGURES[name](options, scratch / name, report)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=FIGURES, action="append", help="take just this figure")
    parser.add_argument(
        "--batches", type=positive, default=2000, help="for throughput (default 2000)"
    )
    parser.add_argument("--samples", type=positive, default=300, help="for latency (default 300)")
    sys.exit(run(measure, parser))
