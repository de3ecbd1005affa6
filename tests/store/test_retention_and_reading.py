import pytest

from keepq.store.records import Conflict, MessageCounts, Move, Outcome
from tests.support.store import RETENTION_MS, bodies


async def test_message_is_gone_for_every_call_at_its_retention(store, queue, other, clock):
    await queue.send("held", group_id="a")
    await queue.send("ready", group_id="b")
    clock.advance(RETENTION_MS - 1)
    [held] = await queue.take(1, attempt_id="try" if queue.storage.fifo else None)
    assert await queue.counts() == (1, 1, 0)
    assert await queue.expire() == []
    clock.advance(1)
    assert await store.count(queue.storage) == MessageCounts(0, 0, 0, None)
    assert (await queue.contents(), await queue.peek()) == ([], [])
    with pytest.raises(Conflict):
        await queue.move([Move(held.receipt, other.storage, other.message(""))])
    assert await queue.change_visibility(held, 1000) == Outcome.GONE
    assert await queue.delete(held) == [Outcome.GONE]
    assert await queue.take(attempt_id="try" if queue.storage.fifo else None) == []


async def test_shorter_retention_reaches_messages_already_queued(queue, clock):
    await queue.send("old")
    clock.advance(60_000)
    await queue.send("young")
    await queue.configure(retention_ms=60_000)
    claim = await queue.claim()
    assert bodies(claim.messages) == ["young"]
    assert claim.expired + sum(await queue.expire()) == 1


async def test_delayed_message_can_expire(standard, clock):
    await standard.configure(retention_ms=60_000)
    await standard.send("a", delay_ms=900_000)
    clock.advance(60_000)
    assert await standard.counts() == (0, 0, 0)
    assert await standard.expire() == [1]


async def test_expired_head_in_flight_stops_blocking_its_group(fifo, clock):
    await fifo.send("old")
    clock.advance(RETENTION_MS - 1)
    await fifo.take()
    await fifo.send("young")
    clock.advance(1)
    assert bodies(await fifo.take()) == ["young"]


async def test_peek_passes_an_expired_head(fifo, clock):
    await fifo.send("old")
    clock.advance(RETENTION_MS)
    await fifo.send("young")
    assert bodies(await fifo.peek()) == ["young"]


async def test_group_of_expired_messages_is_not_listed(fifo, clock):
    await fifo.send("old")
    clock.advance(RETENTION_MS)
    assert await fifo.groups() == []


async def test_expired_message_is_not_dead_lettered(queue, other, clock):
    await queue.send("a")
    await queue.take()
    clock.advance(RETENTION_MS)
    assert (await queue.claim(dead_letter=other.route())).dead_lettered == 0
    assert await other.contents() == []


async def test_expiry_works_in_slices_and_spares_the_rest(queue, other, clock):
    await other.configure(retention_ms=RETENTION_MS + 1)
    await other.send("neighbour")
    await queue.send(*["old"] * 5000)
    clock.advance(1)
    await queue.send("young")
    clock.advance(RETENTION_MS - 1)
    assert await queue.counts() == (1, 0, 0)
    first = await queue.claim()
    assert first.unfinished or bodies(first.messages) == ["young"]
    slices = [first.expired, *await queue.expire()]
    assert max(slices) < sum(slices) == 5000
    assert bodies(await queue.contents()) == ["young"]
    assert bodies(await other.take()) == ["neighbour"]


async def test_counts_and_browsing_agree_on_each_state(store, standard, clock):
    await standard.send("held")
    await standard.take()
    clock.advance(250)
    await standard.send("later", delay_ms=1000)
    await standard.send("a", "b")
    assert await store.count(standard.storage) == MessageCounts(2, 1, 1, 250)
    messages = await standard.contents()
    assert [each.state for each in messages] == ["in-flight", "delayed", "ready", "ready"]
    assert [each.receipt.claim_number for each in messages[1:]] == [0, 0, 0]
    assert (messages[1].receive_count, messages[1].first_received_at_ms) == (0, None)


@pytest.mark.parametrize(
    ("bounds", "most"), [({"limit": 3}, 3), ({"max_bytes": 4}, 2), ({"max_bytes": 1}, 1)]
)
async def test_pages_are_bounded_and_cover_the_storage_in_order(queue, other, bounds, most):
    texts = [f"m{n}" for n in range(7)]
    for n, text in enumerate(texts):
        await queue.send(text, group_id=str(n % 2))
        await other.send("neighbour")
    pages = await queue.pages(**bounds)
    assert max(len(page) for page in pages) == most
    assert [body for page in pages for body in bodies(page)] == texts
    assert await queue.counts() == (7, 0, 0)


async def test_last_sequence_is_that_of_the_storages_newest_message(store, queue, other):
    assert await store.last_sequence(queue.storage) == 0
    _, newest = await queue.send("a", "b")
    await other.send("neighbour")
    assert await store.last_sequence(queue.storage) == newest.sequence
    await queue.delete(*await queue.take())
    assert await store.last_sequence(queue.storage) == 0


async def test_oldest_ages_include_expired_messages_until_they_are_removed(
    store, standard, fifo, clock
):
    await standard.send("a")
    clock.advance(RETENTION_MS)
    await fifo.send("b")
    await standard.send("c")
    clock.advance(5)
    ages = await store.oldest_ages_ms()
    assert ages == {standard.storage.id: RETENTION_MS + 5, fifo.storage.id: 5}
    await standard.expire()
    await fifo.remove()
    assert await store.oldest_ages_ms() == {standard.storage.id: 5}
