"""The load generator passes a sound server, and catches each way in which one can cheat."""

import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from benchmarks import load
from benchmarks.connection import Key, RequestFailed
from benchmarks.peers.results import Comparison
from benchmarks.support import Server

KEY = Key("BENCHMARKADMINKEY001", "a-secret-that-is-long-enough-for-keepq")


@asynccontextmanager
async def fake_server(store=lambda bodies: bodies, counted=0, refuses=False):
    """One queue, which keeps what `store` makes of each batch. Yields its URL and its requests."""
    bodies, requests = [], []

    async def answer(request):
        params = json.loads(await request.read())
        requests.append((request.headers, params))
        ids = [{"Id": entry["Id"]} for entry in params.get("Entries", [])]
        reply = {"Successful": ids}
        match request.headers["X-Amz-Target"].removeprefix("AmazonSQS."):
            case "CreateQueue":
                reply = {"QueueUrl": "queue"}
            case "SendMessageBatch" if refuses:
                reply = {"Successful": ids[1:], "Failed": [{**ids[0], "Code": "InternalError"}]}
            case "SendMessageBatch":
                bodies.extend(store([entry["MessageBody"] for entry in params["Entries"]]))
            case "ReceiveMessage":
                reply = {"Messages": [{"Body": body, "ReceiptHandle": "h"} for body in bodies[:10]]}
                del bodies[:10]
            case "GetQueueAttributes":
                reply = {"Attributes": {"ApproximateNumberOfMessages": str(counted)}}
        return web.json_response(reply)

    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}", requests
    finally:
        await runner.cleanup()


@pytest.mark.parametrize(
    ("cheat", "failure"),
    [
        ({"store": lambda bodies: bodies[1:]}, "never received"),
        ({"store": lambda bodies: [bodies[0], *bodies]}, "delivered twice"),
        ({"store": reversed}, "out of order"),
        ({"store": lambda bodies: [body[:-1] + "!" for body in bodies]}, "body altered"),
        ({"counted": 3}, "3 still in the queue"),
        ({"refuses": True}, "not every entry was acknowledged"),
    ],
)
async def test_a_server_that_cheats_fails(cheat, failure):
    async with fake_server(**cheat) as (url, _):
        with pytest.raises(RequestFailed, match=failure):
            await load.measure(load.Workload(url, 1, "fifo"), 0.05, batch=10)


async def test_heads_vary_and_deduplication_ids_do_not_rise():
    async with fake_server() as (url, requests):
        turn = await load.measure(load.Workload(url, 1, "fifo"), 0.05, batch=10, per_s=100)
    entries = [entry for _, params in requests for entry in params.get("Entries", [])]
    ids = [entry["MessageDeduplicationId"] for entry in entries if "MessageBody" in entry]
    assert len(set(ids)) == turn.deleted == 50
    assert ids != sorted(ids)
    assert len({headers["amz-sdk-invocation-id"] for headers, _ in requests}) == len(requests)


async def test_keepq_accepts_its_signatures_and_holds_its_backlog(tmp_path):
    with Server(tmp_path / "data", admin=KEY) as server:
        with pytest.raises(RequestFailed, match="HTTP 403"):
            await load.measure(load.Workload(server.url, 1, key=KEY._replace(secret="wrong")), 0.05)
        admin = server.connect(KEY)
        for kind in ("standard", "fifo"):
            workload = load.Workload(server.url, 4, kind, KEY, waiting=205)
            async with load.generator(workload) as generator:
                assert (await generator.take_turn(0.05)).deleted
                [url] = (await admin.call("ListQueues", {}))["QueueUrls"]
                found = await admin.call(
                    "GetQueueAttributes", {"QueueUrl": url, "AttributeNames": ["All"]}
                )
                assert 201 <= int(found["Attributes"]["ApproximateNumberOfMessages"]) <= 205


@pytest.mark.parametrize(("is_cost", "ratios"), [(False, [2, 4]), (True, [0.5, 0.25])])
def test_a_ratio_above_one_favours_keepq(is_cost, ratios):
    comparison = Comparison("", "", ours=[2, 8], theirs=[1, 2], target=1, is_cost=is_cost)
    assert (comparison.ratios, comparison.missed) == (ratios, is_cost)
