import asyncio

import pytest

from keepq.base.clock import Clock
from keepq.store.sqlite import SqliteStore
from tests.services.sqs.repair.support import OWNER, Site, at
from tests.support.waiting import PATIENCE_S, until


@pytest.fixture
async def site():
    clock = Clock(frozen=True)
    store = SqliteStore(None, clock)
    yield await Site.open(store, clock, None)
    await store.close()


@pytest.mark.parametrize(("write", "counter"), [("send", "sent"), ("replace", "moved_in")])
async def test_a_write_is_counted_and_wakes_a_poll_even_if_its_caller_is_cancelled(
    site, monkeypatch, write, counter
):
    await site.create("from")
    await site.create("to")
    await site.send("from", "invoice")
    poll = asyncio.create_task(site.sqs.messages.receive(OWNER, at("to"), wait_s=20))
    await until(site.sqs.waiters.awaited_storages)
    commit = getattr(site.store, write)

    async def commit_and_cancel(*arguments, **options):
        result = await commit(*arguments, **options)
        caller.cancel()
        await asyncio.sleep(0)
        return result

    monkeypatch.setattr(site.store, write, commit_and_cancel)
    work = site.send("to", "invoice") if write == "send" else site.redrive("from", to="to")
    caller = asyncio.create_task(work)

    [message] = await asyncio.wait_for(poll, PATIENCE_S)
    assert message.content.body == "invoice"
    assert caller.cancelled()
    directory = site.sqs.directory
    assert getattr(directory.counters.read(directory.get(at("to")).id), counter) == 1


async def test_a_send_is_finished_at_whichever_step_it_is_cancelled(site):
    await site.create("q")
    senders = []
    for steps in range(1, 15):
        senders.append(asyncio.create_task(site.send("q", str(steps))))
        for _ in range(steps):
            await asyncio.sleep(0)
        senders[-1].cancel()
        await asyncio.wait(senders)

    assert senders[0].cancelled()
    assert not senders[-1].cancelled()
    directory = site.sqs.directory
    await until(lambda: directory.counters.read(directory.get(at("q")).id).sent == len(senders))
    assert await site.bodies("q") == [str(steps) for steps in range(1, 15)]
