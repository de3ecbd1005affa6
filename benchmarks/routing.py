"""What fan-out costs beside SendMessageBatch, and what rules that do not match cost.

The workloads take short turns on one server. Each request is built once, so the client is idle.
"""

import argparse
import asyncio
import json
import statistics
import sys
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from benchmarks.connection import Json, RequestFailed, ResponseReader
from benchmarks.support import ACCOUNT, REGION, Report, Server, database_if, positive, run

CONNECTIONS = 32
TURN_S = 0.3
QUEUES = 10
OTHER_RULES = 300


class Request(NamedTuple):
    headers: str
    body: str


class Workload(NamedTuple):
    request: Request
    stored: int
    """Messages that one request stores."""


def json_request(version: str, target: str, params: Json) -> Request:
    headers = f"Content-Type: application/x-amz-json-{version}\r\nX-Amz-Target: {target}\r\n"
    return Request(headers, json.dumps(params))


def events(action: str, **params: object) -> Request:
    return json_request("1.1", f"AWSEvents.{action}", params)


def sns(action: str, params: dict[str, str]) -> Request:
    form = urlencode({"Action": action, "Version": "2010-03-31", **params})
    return Request("Content-Type: application/x-www-form-urlencoded\r\n", form)


def arn(service: str, name: str) -> str:
    return f"arn:aws:{service}:{REGION}:{ACCOUNT}:{name}"


async def repeat(server: Server, request: Request, seconds: float = 0) -> int:
    """Makes the request at least once, and returns how often."""
    url = urlsplit(server.url)
    wire = (
        f"POST / HTTP/1.1\r\nHost: {url.netloc}\r\n{request.headers}"
        f"Content-Length: {len(request.body)}\r\n\r\n{request.body}"
    ).encode()
    loop = asyncio.get_running_loop()
    _, reader = await loop.create_connection(ResponseReader, "127.0.0.1", url.port or 80)
    until_s, count = time.perf_counter() + seconds, 0
    while count == 0 or time.perf_counter() < until_s:
        status, reply = await reader.exchange(wire)
        if status != 200:
            raise RequestFailed(f"HTTP {status}: {reply[:300]!r}")
        count += 1
    reader.close()
    return count


async def add_rule(server: Server, bus: str, name: str, pattern: Json, queues: list[str]) -> None:
    rule = events("PutRule", EventBusName=bus, Name=name, EventPattern=json.dumps(pattern))
    await repeat(server, rule)
    targets = [{"Id": queue, "Arn": arn("sqs", queue)} for queue in queues]
    await repeat(server, events("PutTargets", EventBusName=bus, Rule=name, Targets=targets))


def other_pattern(number: int) -> Json:
    """Three in four share the event's source, and differ only inside its detail."""
    details: list[Json] = [
        {"kind": [f"kind-{number}"]},
        {"kind": [{"prefix": f"prefix-{number}"}]},
        {"total": [{"numeric": [">", 1000 + number]}]},
    ]
    if number % 4 == 3:
        return {"source": [f"service-{number}"]}
    return {"source": ["shop"], "detail": details[number % 4]}


async def set_up(server: Server, names: list[str], size: int) -> dict[str, Workload]:
    body = json.dumps({"kind": "placed", "total": 5, "padding": "x" * size})
    await repeat(server, sns("CreateTopic", {"Name": "news"}))
    topic = {"TopicArn": arn("sns", "news")}
    for name in names:
        endpoint = {"Protocol": "sqs", "Endpoint": arn("sqs", name)}
        await repeat(server, sns("Subscribe", topic | endpoint))
    for bus in ("wide", "plain", "crowded"):
        await repeat(server, events("CreateEventBus", Name=bus))
    shop = {"source": ["shop"]}
    await add_rule(server, "wide", "first", shop, names[:5])
    await add_rule(server, "wide", "second", shop, names[5:])
    await add_rule(server, "plain", "match", shop, names[:1])
    await add_rule(server, "crowded", "match", shop, names[:1])
    for number in range(OTHER_RULES):
        await add_rule(server, "crowded", f"other-{number}", other_pattern(number), names[1:2])

    def put_events(bus: str, count: int) -> Request:
        entry = {"EventBusName": bus, "Source": "shop", "DetailType": "Order", "Detail": body}
        return events("PutEvents", Entries=[entry] * count)

    entries = [{"Id": str(number), "MessageBody": body} for number in range(10)]
    batch = {"QueueUrl": f"{server.url}/{ACCOUNT}/{names[0]}", "Entries": entries}
    members = {
        f"PublishBatchRequestEntries.member.{number}.{field}": value
        for number in range(1, 11)
        for field, value in (("Id", str(number)), ("Message", body))
    }
    return {
        "SendMessageBatch": Workload(json_request("1.0", "AmazonSQS.SendMessageBatch", batch), 10),
        "Publish": Workload(sns("Publish", topic | {"Message": body}), QUEUES),
        "PublishBatch": Workload(sns("PublishBatch", topic | members), 10 * QUEUES),
        "PutEvents of 1": Workload(put_events("wide", 1), QUEUES),
        "PutEvents of 10": Workload(put_events("wide", 10), 10 * QUEUES),
        "1 event, plain": Workload(put_events("plain", 1), 1),
        "1 event, crowded": Workload(put_events("crowded", 1), 1),
        "10 events, plain": Workload(put_events("plain", 10), 10),
        "10 events, crowded": Workload(put_events("crowded", 10), 10),
    }


async def take_turn(server: Server, workload: Workload) -> tuple[int, float]:
    """The messages stored, and their rate."""
    started_s = time.perf_counter()
    counts = await asyncio.gather(
        *(repeat(server, workload.request, TURN_S) for _ in range(CONNECTIONS))
    )
    stored = sum(counts) * workload.stored
    return stored, stored / (time.perf_counter() - started_s)


async def compare(server: Server, options: argparse.Namespace, report: Report) -> None:
    names = [f"queue-{number}" for number in range(QUEUES)]
    queues = [await server.create_queue(name) for name in names]
    workloads = await set_up(server, names, options.size)
    rates: dict[str, list[float]] = {name: [] for name in workloads}
    acknowledged = 0
    for number in range(options.rounds):
        for name in reversed(workloads) if number % 2 else workloads:
            stored, rate = await take_turn(server, workloads[name])
            acknowledged += stored
            rates[name].append(rate)

    def ratio(of: str, to: str) -> tuple[float, str]:
        ratios = [a / b for a, b in zip(rates[of], rates[to], strict=True)]
        medians = (f"{statistics.median(rates[name]):,.0f}/s" for name in (of, to))
        return statistics.median(ratios), " against ".join(medians)

    report.heading(f"Copies to {QUEUES} queues, against SendMessageBatch's messages")
    for name in ("Publish", "PublishBatch", "PutEvents of 1", "PutEvents of 10"):
        value, note = ratio(name, "SendMessageBatch")
        report.at_least(name, value, 1, "x", note)
    report.heading(f"The cost of {OTHER_RULES} rules that do not match")
    for name in ("1 event", "10 events"):
        value, note = ratio(f"{name}, plain", f"{name}, crowded")
        report.at_most(f"{name} a call", value, 2, "x", note)
    held = [sum(await queue.counts()) for queue in queues]
    report.exactly("Messages in the queues", sum(held), acknowledged)


async def measure(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    with (
        database_if(options.postgres, scratch) as database,
        Server(scratch / "data", database=database) as server,
    ):
        await compare(server, options, report)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=positive, default=7, help="turns each (default 7)")
    parser.add_argument("--size", type=positive, default=1024, help="body bytes (default 1024)")
    parser.add_argument("--postgres", action="store_true", help="use a throw-away PostgreSQL")
    return run(measure, parser)


if __name__ == "__main__":
    sys.exit(main())
