"""Show that a standard queue's groups take turns, at a cost that does not grow with them."""

import argparse
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.fill import Shape, fill, fill_database
from benchmarks.support import (
    Queue,
    Report,
    Server,
    database_if,
    positive,
    run,
    stopwatch,
    together,
)

SMALL = 1000
BODY_BYTES = 256
MANY_GROUPS = Shape("Many groups", "many", grouped=True)
ONE_GROUP = Shape("One group", "one", grouped=True, blocked=True)
_CLIENTS = 8


@contextmanager
def _place(options: argparse.Namespace, folder: Path) -> Iterator[tuple[Path, str | None]]:
    folder.mkdir()
    folder.parent.chmod(0o711)  # When this runs as root, the database runs as somebody else.
    with database_if(options.postgres, folder) as url:
        yield folder / "data", url


async def _fill(data: Path, url: str | None, shape: Shape, messages: int) -> None:
    if url is None:
        await fill(data, shape, messages, BODY_BYTES)
    else:
        await fill_database(url, shape, messages, BODY_BYTES)


async def _cycle(queue: Queue, limit: int, times_ms: list[float]) -> None:
    """It leaves the backlog and its groups as large as they were."""
    with stopwatch(times_ms):
        messages = await queue.receive(
            MaxNumberOfMessages=limit, MessageSystemAttributeNames=["MessageGroupId"]
        )
    await _delete(queue, messages)
    await _send(queue, [each["Attributes"] for each in messages])


async def _send(queue: Queue, groups: list[dict[str, str]]) -> None:
    body = {"MessageBody": "x" * BODY_BYTES}
    entries = [{"Id": str(number), **body, **group} for number, group in enumerate(groups)]
    await queue.call("SendMessageBatch", Entries=entries)


async def _delete(queue: Queue, messages: list[dict[str, str]]) -> None:
    entries = [
        {"Id": each["MessageId"], "ReceiptHandle": each["ReceiptHandle"]} for each in messages
    ]
    if entries:
        await queue.call("DeleteMessageBatch", Entries=entries)


async def receive_cost(
    options: argparse.Namespace, small: Server, large: Server, report: Report
) -> None:
    report.heading(f"{options.messages:,} messages over {SMALL:,}, with ten in each group")
    queues = [server.queue(MANY_GROUPS.queue_name) for server in (small, large)]
    for limit in (1, 10):
        times_ms = defaultdict(list)
        for _ in range(options.samples):
            for queue in queues:
                await _cycle(queue, limit, times_ms[queue])
        few, many = (statistics.median(times_ms[queue]) for queue in queues)
        report.at_most(f"receive of {limit}", many / few, 2, "x", f"{many:.2f} / {few:.2f} ms")


async def quiet_group(server: Server, noisy_messages: int, report: Report) -> None:
    report.heading(f"Behind {noisy_messages:,} messages of one group")
    queue, most = server.queue(ONE_GROUP.queue_name), 0
    for number in range(20):
        await queue.send("quiet", MessageGroupId=f"quiet-{number}")
        receives = 1
        while (await queue.receive(VisibilityTimeout=3600))[0]["Body"] != "quiet":
            receives += 1
        most = max(most, receives)
    report.at_most("receives until another group's message", most, 2, "")


async def lone_group(options: argparse.Namespace, server: Server, report: Report) -> None:
    report.heading(f"{_CLIENTS} clients send, receive and delete batches of ten")
    kinds = {"ungrouped": {}, "lone": {"MessageGroupId": "lone"}}
    spent_s = dict.fromkeys(kinds, 0.0)

    async def work(name: str) -> None:
        queue = await server.create_queue(name)
        for _ in range(options.samples // 10):
            await _send(queue, [kinds[name]] * 10)
            await _delete(queue, await queue.receive(MaxNumberOfMessages=10))

    for name in [*kinds] * 6:
        begun_s = time.perf_counter()
        await together(work(name) for _ in range(_CLIENTS))
        spent_s[name] += time.perf_counter() - begun_s
    report.at_least("rate of one group / of none", spent_s["ungrouped"] / spent_s["lone"], 0.8, "x")


async def measure(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    with (
        _place(options, scratch / "small") as (small_data, small_url),
        _place(options, scratch / "large") as (large_data, large_url),
    ):
        await _fill(small_data, small_url, MANY_GROUPS, SMALL)
        await _fill(large_data, large_url, MANY_GROUPS, options.messages)
        await _fill(large_data, large_url, ONE_GROUP, options.messages // 10)
        with (
            Server(small_data, database=small_url) as small,
            Server(large_data, database=large_url) as large,
        ):
            await receive_cost(options, small, large, report)
            await quiet_group(large, options.messages // 10, report)
            await lone_group(options, small, report)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=positive, default=1_000_000, help="default 1,000,000")
    parser.add_argument("--samples", type=positive, default=200, help="per figure (default 200)")
    parser.add_argument("--postgres", action="store_true", help="instead of SQLite")
    sys.exit(run(measure, parser))
