"""What holds after a restart. Time in which no server ran counts for everything but retention."""

import asyncio

from msgspec.structs import replace

from keepq.store.records import Discard, Outcome, Payload
from tests.support.store import (
    HIDE_MS,
    RETENTION_MS,
    Queue,
    bodies,
    discarded,
    documents,
    receipts,
    sweep,
)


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


YEAR_MS = 365 * 86_400_000
HOUR_MS = 3_600_000


async def test_each_message_expires_after_its_retention_of_running_time(queue, reopen, clock):
    for text in ("first", "second", "third"):
        await queue.send(text)
        clock.advance(HOUR_MS)
        store = await reopen(queue, down_ms=YEAR_MS)
    assert await store.oldest_ages_ms() == {queue.storage.id: 3 * HOUR_MS}
    assert (await store.count(queue.storage)).oldest_age_ms == 3 * HOUR_MS
    clock.advance(RETENTION_MS - 3 * HOUR_MS - 1)
    for left in (["first", "second", "third"], ["second", "third"], ["third"]):
        await queue.expire()
        assert bodies(await queue.peek()) == left
        clock.advance(1)
        assert bodies(await queue.contents()) == left[1:]
        assert await queue.counts() == (len(left) - 1, 0, 0)
        clock.advance(HOUR_MS - 1)


async def test_delays_visibility_and_deduplication_run_on(standard, fifo, reopen):
    await standard.send("held")
    await standard.take()
    await standard.send("delayed", delay_ms=900_000)
    await fifo.configure(fifo_delay_ms=900_000)
    await fifo.send("delayed", deduplication_key="k")
    await reopen(standard, fifo, down_ms=YEAR_MS)
    assert sorted(bodies(await standard.take())) == ["delayed", "held"]
    [again] = await fifo.send("again", deduplication_key="k")
    assert not again.duplicate
    assert bodies(await fifo.take()) == ["delayed"]


async def test_discarded_messages_outlast_it(store, standard, reopen):
    await standard.send("a")
    await store.discard(standard.storage, receipts(await standard.take()), Discard("failed"))
    before = await discarded(store, standard.key)
    store = await reopen(down_ms=YEAR_MS)
    await sweep(store)
    assert await discarded(store, standard.key) == before


async def test_it_counts_where_the_limits_say_so(queue, reopen):
    await queue.send("a")
    store = await reopen(queue, down_ms=RETENTION_MS, downtime_counts_towards_retention=True)
    assert await queue.expire() == [1]
    assert bodies(await discarded(store, queue.key)) == ["a"]
