"""The function behind the mappings: an HTTP endpoint that records what it is given."""

import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from torture.history import History
from torture.lanes import HIDDEN_S
from torture.messages import described

_FAILING_SHARE = 0.02


@asynccontextmanager
async def handler(history: History, seed: int, sent_at_s: dict[int, float]) -> AsyncIterator[str]:
    """Gives the endpoint's URL. `sent_at_s` has the start of each message's first send."""
    chance = random.Random(seed)

    async def invoke(request: web.Request) -> web.Response:
        try:
            records = (await request.json())["Records"]
        except ConnectionError:
            return web.Response(status=400)
        queue = records[0]["eventSourceARN"].rpartition(":")[2]
        messages = tuple(
            described(each["body"], each["attributes"].get("MessageGroupId"), each["messageId"])
            for each in records
        )
        receive = history.begin("receive", queue, messages=messages, hidden_s=HIDDEN_S)
        receive.outcome, receive.ended_s = "succeeded", receive.began_s
        # All that is known of the claim is that it came after the sends.
        receive.began_s = min(sent_at_s.get(message.number, 0) for message in messages)
        done = chance.randrange(len(records)) if chance.random() < _FAILING_SHARE else len(records)
        # The mapping may delete these from now on, and never says whether it did.
        history.begin("delete", queue, messages=messages[:done], receive=receive)
        failures = [{"itemIdentifier": each["messageId"]} for each in records[done:]]
        return web.json_response({"batchItemFailures": failures})

    application = web.Application(client_max_size=8 * 2**20)
    application.router.add_post("/", invoke)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/"
    finally:
        await runner.cleanup()
