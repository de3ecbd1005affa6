"""Time in which no server ran counts for everything but retention."""

from keepq.store.records import Discard
from tests.support.store import RETENTION_MS, bodies, discarded, receipts, sweep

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
