"""Checks that a large object costs little memory, and holds up no send.

python -m benchmarks.objects
"""

import argparse
import asyncio
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import boto3

from benchmarks.support import MIB, REGION, Report, Server, database_if, positive, run, stopwatch


async def beside_sends(
    server: Server, report: Report, label: str, transfer: Callable[[], object], resting_mib: float
) -> None:
    queue, sends_ms, peak_mib = server.queue("jobs"), [], resting_mib
    started_s, cpu_s = time.perf_counter(), server.cpu_s()
    work = asyncio.create_task(asyncio.to_thread(transfer))
    while not work.done():
        with stopwatch(sends_ms):
            await queue.send("x")
        peak_mib = max(peak_mib, server.rss_mib())
        await asyncio.sleep(0.005)
    await work
    took = f"{time.perf_counter() - started_s:.1f} s, {server.cpu_s() - cpu_s:.1f} s of CPU"
    report.at_most(f"{label}: added memory", peak_mib - resting_mib, 50, "MiB", took)
    report.at_most(f"{label}: slowest send", max(sends_ms), 100, "ms", f"of {len(sends_ms)}")


async def measure(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    report.heading(f"An object of {options.mib} MiB, beside a client that sends")
    path = scratch / "object"
    with path.open("wb") as file:
        file.writelines(os.urandom(MIB) for _ in range(options.mib))
    with (
        database_if(options.postgres, scratch) as database,
        Server(scratch / "data", database=database) as server,
        path.open("rb") as file,
    ):
        s3 = boto3.client(
            "s3",
            endpoint_url=server.url,
            region_name=REGION,
            aws_access_key_id="test",
            aws_secret_access_key="test",
        )
        await server.create_queue("jobs")
        s3.create_bucket(Bucket="large")
        s3.put_object(Bucket="large", Key="first")

        def download() -> None:
            chunks = s3.get_object(Bucket="large", Key="whole")["Body"].iter_chunks(MIB)
            report.exactly("Bytes downloaded", sum(map(len, chunks)), options.mib * MIB)

        resting_mib = server.rss_mib()
        for label, transfer in {
            "One PUT": partial(s3.put_object, Bucket="large", Key="whole", Body=file),
            "One GET": download,
            "Ten parts at a time": partial(s3.upload_file, path, "large", "parts"),
            "Ten ranges at a time": partial(s3.download_file, "large", "parts", scratch / "copy"),
        }.items():
            await beside_sends(server, report, label, transfer, resting_mib)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=positive, default=200, help="the object's size")
    parser.add_argument("--postgres", action="store_true", help="use a throw-away PostgreSQL")
    sys.exit(run(measure, parser))
