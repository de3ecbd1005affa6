"""The slots of several nodes, on their leases in a real database."""

import asyncio
import random
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from keepq.base.clock import Clock
from keepq.base.errors import ServiceUnavailable
from keepq.services.lambda_ import shared_slots
from keepq.services.lambda_.shared_slots import SharedSlots
from keepq.services.lambda_.slots import Quota
from keepq.store.postgres.database import Database
from keepq.store.postgres.nodes import PostgresLeases
from keepq.store.protocol import ShareRequest
from tests.support.postgres import NOT_DURABLE, sql
from tests.support.waiting import PATIENCE_S, until


@asynccontextmanager
async def cluster(url, count):
    async with asyncio.timeout(PATIENCE_S), AsyncExitStack() as stack:
        database = await Database.open(url)
        stack.push_async_callback(database.close)
        nodes = [SharedSlots(PostgresLeases(database), Clock()) for _ in range(count)]
        for node in nodes:
            await node.join()
            node.start()
            stack.push_async_callback(node.stop)
        yield nodes


@pytest.mark.parametrize("limit", [1, 2, 7])
def test_greedy_nodes_behind_a_pooler_all_get_turns_and_never_pass_a_limit(
    database_url, pgbouncer, limit
):
    quotas = [Quota("mapping", limit, ceiling=limit), Quota("function", limit)]
    running, served, peaks, pauses = [], Counter(), [], random.Random(limit)

    async def work(node):
        while len(served) < 3 or min(served.values()) < 20 or max(peaks) < limit:
            slot = await node.acquire(quotas)
            running.append(slot)
            peaks.append(len(running))
            served[node] += 1
            await asyncio.sleep(pauses.uniform(0, 0.004))
            running.pop()
            node.release(slot)

    async def story():
        async with cluster(pgbouncer.in_front_of(database_url), 3) as nodes:
            await asyncio.gather(*(work(node) for node in nodes for _ in range(limit + 1)))

    asyncio.run(story())
    assert max(peaks) == limit


def test_a_node_with_a_low_ramp_gets_a_part_of_the_highest(database_url):
    async def story():
        async with cluster(database_url, 2) as (old, new):
            high = [Quota("mapping", 8, ceiling=100)]
            slots = [await old.acquire(high) for _ in range(8)]
            wants_more = asyncio.create_task(old.acquire(high))
            newcomer = asyncio.create_task(new.acquire([Quota("mapping", 2, ceiling=100)]))
            await asyncio.sleep(1)  # The busy node hears of the other at its next renewal.
            assert not newcomer.done()
            old.release(slots.pop())
            assert await newcomer
            assert not wants_more.done()
            wants_more.cancel()

    asyncio.run(story())


def test_without_the_database_a_node_starts_nothing_until_it_is_back(start_postgres, monkeypatch):
    monkeypatch.setattr(shared_slots, "_TRUSTED_S", 0.8)
    postgres = start_postgres(**NOT_DURABLE)
    quotas = [Quota("function", 2)]

    async def story():
        async with cluster(postgres.url(), 1) as [node]:
            slot, term = await node.acquire(quotas), node.term()
            postgres.stop()
            await until(lambda: node.term() != term)
            node.release(slot)
            with pytest.raises(ServiceUnavailable):
                await node.acquire(quotas, timeout_ms=0)
            waiting = asyncio.create_task(node.acquire(quotas))
            assert not (await asyncio.wait([waiting], timeout=0.1))[0]
            postgres.start()
            assert await waiting

    asyncio.run(story())


def test_after_an_outage_the_first_node_back_leaves_the_others_their_shares(database_url):
    async def story():
        database = await Database.open(database_url)
        try:
            busy, waiting = PostgresLeases(database), PostgresLeases(database)
            await busy.renew([ShareRequest("function", 1, None, held=1, kept=1, wanted=1)])
            await waiting.renew([])
            past = "now() - interval '1 min'"
            sql(database_url, f"UPDATE keepq.node SET renewed_at = {past}, expires_at = {past}")
            return await waiting.renew(
                [ShareRequest("function", 1, None, held=0, kept=0, wanted=1)]
            )
        finally:
            await database.close()

    assert asyncio.run(story())["function"].allowed == 0
