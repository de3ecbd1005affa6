"""Checks that a large object costs little memory, and holds up no send.

python -m benchmarks.objects
"""

import argparse
import asyncio
import filecmp
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import boto3

from benchmarks.support import MIB, REGION, Report, Server, database_if, positive, run, stopwatch

STEPS = ("One PUT", "One GET", "Ten parts at a time", "Ten ranges at a time")


def transfer(step: str, url: str, path: Path) -> None:
    """In a process of its own, so that its threads do not delay the sender's."""
    key = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    s3 = boto3.client("s3", endpoint_url=url, region_name=REGION, **key)
    match step:
        case "One PUT":
            with path.open("rb") as file:
                s3.put_object(Bucket="large", Key="whole", Body=file)
        case "One GET":  # boto3 checks its length and its checksum.
            for _ in s3.get_object(Bucket="large", Key="whole")["Body"].iter_chunks(MIB):
                pass
        case "Ten parts at a time":
            s3.upload_file(path, "large", "parts")
        case "Ten ranges at a time":
            s3.download_file("large", "parts", path.with_name("copy"))
        case _:
            s3.create_bucket(Bucket="large")


async def measure(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    report.heading(f"An object of {options.mib} MiB, beside a client that sends")
    path, loop = scratch / "object", asyncio.get_running_loop()
    with path.open("wb") as file:
        file.writelines(os.urandom(MIB) for _ in range(options.mib))
        os.fsync(file)  # Or the server's first syncs would wait for this file.
    with (
        database_if(options.postgres, scratch) as database,
        Server(scratch / "data", database=database) as server,
        ProcessPoolExecutor(1, get_context("spawn")) as client,
    ):
        queue = await server.create_queue("jobs")
        await loop.run_in_executor(client, transfer, "Create", server.url, path)
        resting_mib = server.rss_mib()
        for step in STEPS:
            sends_ms, peak_mib = [], resting_mib
            started_s, cpu_s = time.perf_counter(), server.cpu_s()
            work = loop.run_in_executor(client, transfer, step, server.url, path)
            while not work.done():
                with stopwatch(sends_ms):
                    await queue.send("x")
                peak_mib = max(peak_mib, server.rss_mib())
                await asyncio.sleep(0.005)
            await work
            took = f"{time.perf_counter() - started_s:.1f} s, {server.cpu_s() - cpu_s:.1f} s of CPU"
            report.at_most(f"{step}: added memory", peak_mib - resting_mib, 50, "MiB", took)
            usual = f"median {statistics.median(sends_ms):.0f} ms"
            report.at_most(f"{step}: slowest send", max(sends_ms), 100, "ms", usual)
        report.exactly("The copy is the same", filecmp.cmp(path, scratch / "copy", False), True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=positive, default=200, help="the object's size")
    parser.add_argument("--postgres", action="store_true", help="use a throw-away PostgreSQL")
    sys.exit(run(measure, parser))
