"""Peak memory, and the wait of a well-behaved client, while others overload a server.

Run: python -m benchmarks.overload
"""

import argparse
import asyncio
import json
import resource
import socket
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.connection import ResponseReader
from benchmarks.support import MIB, Report, Server, positive, run, stopwatch

MEMORY_MIB_MAX = 500
WAIT_MS_MAX = 3000
HOLD_S = 5


def request(action: str, body: bytes) -> bytes:
    head = f"POST / HTTP/1.1\r\nHost: localhost\r\nX-Amz-Target: AmazonSQS.{action}\r\n"
    return b"%bContent-Length: %d\r\n\r\n%b" % (head.encode(), len(body), body)


def send_request(escaped_body: bytes) -> bytes:
    return request("SendMessage", b'{"QueueUrl":"large","MessageBody":"%b"}' % escaped_body)


def receive_request(queue: str, **params: int) -> bytes:
    body = {"QueueUrl": queue, "MaxNumberOfMessages": 10, **params}
    return request("ReceiveMessage", json.dumps(body).encode())


class Loads:
    """Each returns what became of its clients."""

    def __init__(self, server: Server, sockets: ExitStack, options: argparse.Namespace) -> None:
        self._sockets, self._options = sockets, options
        self._address = ("127.0.0.1", urlsplit(server.url).port)

    async def long_polls(self) -> str:
        poll = receive_request("large", WaitTimeSeconds=20)
        return await self._stall(self._options.connections, poll)

    async def unfinished_heads(self) -> str:
        return await self._stall(self._options.connections, b"GET /?" + b"a" * 60_000)

    async def stalled_senders(self) -> str:
        return await self._stall(self._options.connections // 5, send_request(b"a" * MIB)[:-1])

    async def pipelines_never_read(self) -> str:
        await self._fill(10, 6_000)
        again = receive_request("large", VisibilityTimeout=0)
        return await self._stall(self._options.clients, again * 100)

    async def full_batches_never_read(self) -> str:
        await self._fill(20, MIB)
        again = receive_request("large", VisibilityTimeout=0)
        return await self._stall(self._options.clients, again * 10)

    async def senders(self) -> str:
        return await self._all_at_once(send_request(b"a" * MIB))

    async def escaped_senders(self) -> str:
        return await self._all_at_once(send_request(rb"\u0061" * MIB))

    async def receivers(self) -> str:
        await self._fill(20, MIB)
        return await self._all_at_once(receive_request("large", VisibilityTimeout=0))

    async def _fill(self, count: int, size_bytes: int) -> None:
        sent = send_request(b"a" * size_bytes)
        for _ in range(count):
            assert await self._status_of(sent) == 200

    async def _stall(self, count: int, sent: bytes) -> str:
        loop = asyncio.get_running_loop()
        for _ in range(count):
            client = self._sockets.enter_context(socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            client.setblocking(False)
            await loop.sock_connect(client, self._address)
            with suppress(OSError):
                client.send(sent)
            await asyncio.sleep(0)
        await asyncio.sleep(HOLD_S)
        return f"{count:,} clients"

    async def _all_at_once(self, sent: bytes) -> str:
        started_s, count = time.perf_counter(), self._options.clients
        statuses = await asyncio.gather(*(self._status_of(sent) for _ in range(count)))
        retries = statuses.count(503)  # As SDKs would.
        statuses += await asyncio.gather(*(self._status_of(sent) for _ in range(retries)))
        if statuses.count(200) < count:
            raise RuntimeError(f"Only {statuses.count(200)} of {count} clients were served")
        taken_s = time.perf_counter() - started_s
        return f"all {count} served in {taken_s:.1f} s, {retries} of them after a 503"

    async def _status_of(self, sent: bytes) -> int:
        _, reader = await asyncio.get_running_loop().create_connection(
            ResponseReader, *self._address
        )
        try:
            return (await reader.exchange(sent))[0]
        finally:
            reader.close()


LOADS: list[Callable[[Loads], Awaitable[str]]] = [
    Loads.long_polls,
    Loads.unfinished_heads,
    Loads.stalled_senders,
    Loads.pipelines_never_read,
    Loads.full_batches_never_read,
    Loads.senders,
    Loads.escaped_senders,
    Loads.receivers,
]


async def measure(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    _, files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(files, options.connections + 1000), files))
    for load in LOADS:
        if options.loads and load.__name__ not in options.loads:
            continue
        with ExitStack() as sockets, Server(scratch / load.__name__) as server:
            await server.create_queue("large")
            small = await server.create_queue("small")
            loading = asyncio.ensure_future(load(Loads(server, sockets, options)))
            waits_ms: list[float] = []
            while not loading.done():
                with stopwatch(waits_ms):
                    await small.send("hello")
                    await small.delete((await small.receive())[0])
                await asyncio.sleep(0.05)
            report.heading(f"{load.__name__.replace('_', ' ')}: {loading.result()}")
            report.at_most("Peak memory", server.peak_rss_mib(), MEMORY_MIB_MAX, "MiB")
            report.at_most("Slowest send, receive and delete", max(waits_ms), WAIT_MS_MAX, "ms")
            server.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loads", nargs="*", help="default: all")
    parser.add_argument("--connections", type=positive, default=10_000)
    parser.add_argument("--clients", type=positive, default=200)
    sys.exit(run(measure, parser))
