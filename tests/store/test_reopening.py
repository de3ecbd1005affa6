import asyncio

from msgspec.structs import replace

from keepq.store.records import Outcome, Payload
from tests.support.store import HIDE_MS, Queue, bodies, documents, sweep


async def test_catalog_and_secret_survive(store, standard, fifo, reopen):
    await fifo.remove()
    secret, catalog = store.secret, await store.catalog_read(0)
    store = await reopen()
    assert (store.secret, await store.catalog_read(0)) == (secret, catalog)


async def test_messages_keep_their_state_and_receipts(queue, reopen, clock):
    await queue.send("deleted", "failed", "held", "ready")
    deleted, failed, held = await queue.take(3)
    await queue.delete(deleted)
    await queue.release(failed, hide_ms=HIDE_MS, failure=Payload(1, b"boom"))
    before = await queue.contents()
    await reopen(queue)
    assert await queue.contents() == before
    assert await queue.counts() == (1, 2, 0)
    assert await queue.delete(held) == [Outcome.DONE]
    clock.advance(HIDE_MS)
    assert sorted(bodies(await queue.take())) == ["failed", "ready"]


async def test_fifo_locks_keys_and_attempts_survive(fifo, reopen):
    [sent] = await fifo.send("deleted", deduplication_key="k")
    await fifo.delete(*await fifo.take())
    await fifo.send("held", "blocked")
    held = await fifo.take(1, attempt_id="try")
    await reopen(fifo)
    assert await fifo.send("again", deduplication_key="k") == [replace(sent, duplicate=True)]
    assert await fifo.take() == []
    assert await fifo.take(1, attempt_id="try") == held


async def test_sequences_and_ids_are_not_reused_by_an_emptied_store(store, queue, reopen):
    [old] = await queue.send("a")
    old_document = (await documents(store))[queue.key]
    await queue.remove()
    await sweep(store)
    store = await reopen()
    again = await Queue.create(store, "either")
    [new] = await again.send("b")
    new_document = (await documents(store))[again.key]
    assert new.sequence > old.sequence
    assert new_document.version > old_document.version
    assert new_document.id != old_document.id
    assert new_document.storage_id != old_document.storage_id


async def test_close_finishes_the_writes_that_are_waiting(queue, reopen):
    sends = [asyncio.create_task(queue.send(str(n))) for n in range(5)]
    await asyncio.sleep(0)
    await reopen(queue)
    await asyncio.gather(*sends)
    assert await queue.counts() == (5, 0, 0)
