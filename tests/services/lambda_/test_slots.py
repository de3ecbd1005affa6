import asyncio
import random
from types import SimpleNamespace

import pytest

from keepq.base.clock import Clock
from keepq.services.lambda_.documents import Handler, Program
from keepq.services.lambda_.slots import Quota, Slots


async def test_a_freed_slot_goes_to_whoever_holds_least():
    slots = Slots(Clock(frozen=True))
    busy, quiet = ([Quota(name, None), Quota("workers", 2)] for name in ("busy", "quiet"))
    held = [await slots.acquire(busy), await slots.acquire(busy)]
    waiting = [asyncio.create_task(slots.acquire(quotas)) for quotas in (busy, quiet)]
    await asyncio.sleep(0)
    slots.release(held.pop())
    slots.release(await waiting[1])
    assert await waiting[0]
    assert await slots.acquire(quiet, timeout_ms=0) is None


@pytest.mark.parametrize(("functions", "taken"), [(1, 60), (11, 54), (100, 32)])
async def test_a_busy_function_leaves_handler_processes_for_the_others(functions, taken):
    slots = Slots(Clock(frozen=True))
    version = SimpleNamespace(program=Program(code=Handler("python", "app.handler", ".")))
    value = SimpleNamespace(reserved_concurrency=None, versions={"$LATEST": version})
    for function_id in range(functions):
        slots.follow_function(None, SimpleNamespace(id=function_id, value=value))

    async def take(function_id):
        processes = Quota("workers", 64, per_node=True, function_id=function_id)
        return await slots.acquire([processes], timeout_ms=0) is not None

    assert sum([await take(0) for _ in range(64)]) == taken
    assert sum([await take(other) for other in range(1, 65)]) == 64 - taken


async def test_nobody_waits_for_a_slot_that_is_free_and_no_limit_is_passed():
    slots, chance, running = Slots(Clock(frozen=True)), random.Random(1), []

    async def work(mapping):
        function = mapping % 5
        quotas = [
            Quota(f"mapping/{mapping}", 2),
            Quota(f"function/{function}", [1, 3, None, None, None][function]),
            Quota("workers", 16, per_node=True, function_id=function),
        ]
        slot = await slots.acquire(quotas if function < 4 else quotas[:2])
        running.append(slot)
        for quota in slot:
            assert quota.limit is None or quota.limit >= sum(
                other.key == quota.key for each in running for other in each
            )

    tasks = [asyncio.create_task(work(chance.randrange(40))) for _ in range(400)]
    for _ in tasks:
        await asyncio.sleep(0)
        assert not slots.awaits_lease()
        slots.release(running.pop(chance.randrange(len(running))))
    await asyncio.gather(*tasks)
