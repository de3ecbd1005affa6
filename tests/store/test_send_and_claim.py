import asyncio

import pytest
from msgspec.structs import replace

from keepq.store.records import DEDUPLICATION_MS, Accepted, Conflict, Payload
from tests.support.store import HIDE_MS, bodies, sweep


async def test_claim_returns_the_message_as_it_was_sent(queue, clock):
    payload = Payload(7, bytes(range(256)) * 4096)
    sent_at_ms = clock.now_ms()
    [sent] = await queue.send("", payload=payload, group_id="007", deduplication_id="1e3")
    clock.advance(5)
    [message] = await queue.take()
    assert sent == Accepted(message.receipt.message_id, message.receipt.sequence, False)
    assert message.payload == payload
    assert (message.group_id, message.deduplication_id) == ("007", "1e3")
    assert (message.sent_at_ms, message.first_received_at_ms) == (sent_at_ms, sent_at_ms + 5)
    assert (message.state, message.receive_count) == ("in-flight", 1)
    assert message.dead_letter_source_arn is None


async def test_message_returns_exactly_when_its_timeout_ends(queue, clock):
    await queue.send("a")
    [first] = await queue.take()
    clock.advance(HIDE_MS - 1)
    assert await queue.take() == []
    assert await queue.counts() == (0, 1, 0)
    clock.advance(1)
    assert await queue.counts() == (1, 0, 0)
    [second] = await queue.take()
    assert (second.receive_count, second.first_received_at_ms) == (2, first.first_received_at_ms)
    assert second.receipt.claim_number > first.receipt.claim_number > 0


async def test_claim_that_hides_nothing_returns_each_message_once(queue):
    await queue.send("a", "b")
    assert bodies(await queue.take(hide_ms=0)) == ["a", "b"]
    assert bodies(await queue.take(hide_ms=0)) == ["a", "b"]


async def test_delay_ends_exactly_on_time(standard, clock):
    await standard.send("a", delay_ms=1000)
    clock.advance(999)
    assert await standard.take() == []
    assert await standard.counts() == (0, 0, 1)
    clock.advance(1)
    assert bodies(await standard.take()) == ["a"]


async def test_standard_claim_prefers_what_has_been_visible_longest(standard, clock):
    await standard.send("last", delay_ms=300)
    await standard.send("middle", delay_ms=200)
    await standard.send("first", delay_ms=100)
    clock.advance(300)
    assert bodies(await standard.take(2)) == ["first", "middle"]


async def test_group_on_a_standard_queue_blocks_nothing(standard):
    await standard.send("a", "b", group_id="tenant")
    await standard.take(1)
    assert bodies(await standard.take()) == ["b"]


async def test_one_send_reaches_several_storages_with_rising_sequences(store, standard, fifo):
    sends = [(q.storage, q.message(str(n))) for n, q in enumerate([standard, fifo] * 2)]
    accepted = await store.send(sends)
    assert [each.message_id for each in accepted] == [each.message_id for _, each in sends]
    sequences = [each.sequence for each in accepted]
    assert sequences == sorted(set(sequences))
    assert bodies(await standard.take()) == ["0", "2"]
    assert bodies(await fifo.take()) == ["1", "3"]


async def test_send_with_one_stale_storage_leaves_no_trace(store, standard, fifo):
    sends = [(q.storage, q.message("a", deduplication_key="k")) for q in (fifo, standard)]
    await standard.configure()
    with pytest.raises(Conflict):
        await store.send(sends)
    assert await fifo.counts() == (0, 0, 0)
    assert await fifo.groups() == []
    [retried] = await fifo.send("a", deduplication_key="k")
    assert not retried.duplicate


async def test_racing_claims_never_share_a_message(queue):
    for group in range(20):
        await queue.send(f"{group}a", f"{group}b", group_id=str(group))
    claims = await asyncio.gather(*(queue.take(2) for _ in range(30)))
    taken = [body for claim in claims for body in bodies(claim)] + bodies(await queue.take(40))
    assert len(taken) == len(set(taken)) == 40


@pytest.mark.parametrize(("max_bytes", "expected"), [(1, 1), (7, 1), (8, 2), (11, 2), (12, 3)])
async def test_claim_takes_what_fits_and_always_the_first(queue, max_bytes, expected):
    await queue.send("aaaa", "bbbb", "cccc")
    assert len(await queue.take(max_bytes=max_bytes)) == expected
    assert await queue.counts() == (3 - expected, expected, 0)


async def test_in_flight_cap_holds_until_a_message_is_deleted(queue):
    for group in "abcd":
        await queue.send(group, group_id=group)
    first = await queue.claim(max_in_flight=2)
    assert (len(first.messages), first.over_limit) == (2, False)
    refused = await queue.claim(max_in_flight=2)
    assert (refused.messages, refused.over_limit) == ([], True)
    await queue.delete(first.messages[0])
    assert len(await queue.take(max_in_flight=2)) == 1


async def test_delayed_messages_do_not_count_towards_the_cap(standard):
    await standard.send("later", delay_ms=1000)
    await standard.send("now")
    assert bodies(await standard.take(max_in_flight=1)) == ["now"]


async def test_claim_says_when_to_come_back(queue, clock):
    assert (await queue.claim(find_next=True)).next_in_ms is None
    await queue.send("a", group_id="a")
    await queue.send("b", group_id="b")
    assert (await queue.claim(1, find_next=True)).next_in_ms == 0
    clock.advance(100)
    assert (await queue.claim(1, find_next=True)).next_in_ms == HIDE_MS - 100


async def test_claim_says_when_a_delay_ends(standard, fifo, clock):
    await standard.send("a", delay_ms=700)
    await fifo.configure(fifo_delay_ms=700)
    await fifo.send("a")
    clock.advance(200)
    assert (await standard.claim(find_next=True)).next_in_ms == 500
    assert (await fifo.claim(find_next=True)).next_in_ms == 500


async def test_duplicate_is_dropped_for_exactly_five_minutes(store, fifo, clock):
    [first] = await fifo.send("first", deduplication_key="k")
    await fifo.delete(*await fifo.take())
    clock.advance(DEDUPLICATION_MS - 1)
    await sweep(store)
    [second] = await fifo.send("second", deduplication_key="k", group_id="another")
    assert second == replace(first, duplicate=True)
    clock.advance(1)
    [third] = await fifo.send("third", deduplication_key="k")
    await sweep(store)
    [fourth] = await fifo.send("fourth", deduplication_key="k")
    assert fourth == replace(third, duplicate=True)
    assert bodies(await fifo.take()) == ["third"]


async def test_duplicates_within_a_call_and_between_racing_calls_are_dropped(fifo):
    calls = await asyncio.gather(*(fifo.send("a", "a", deduplication_key="k") for _ in range(3)))
    assert sum(not each.duplicate for call in calls for each in call) == 1
    assert await fifo.counts() == (1, 0, 0)


async def test_deduplication_goes_by_key_and_storage_alone(queue, other):
    await queue.send("a", "b", deduplication_id="shown")
    await queue.send("c", deduplication_key="k")
    await other.send("d", deduplication_key="k")
    assert bodies(await queue.take()) == ["a", "b", "c"]
    assert bodies(await other.take()) == ["d"]


async def test_a_claim_of_nothing_says_what_is_ready_and_takes_none(queue):
    assert (await queue.claim(0, find_next=True)).next_in_ms is None
    await queue.send("a")
    claim = await queue.claim(0, find_next=True)
    assert (claim.messages, claim.next_in_ms, claim.over_limit) == ([], 0, False)
    assert await queue.counts() == (1, 0, 0)


async def test_an_unclaimed_message_keeps_its_place(standard, clock):
    await standard.send("first")
    clock.advance(1)
    await standard.send("second")
    clock.advance(1)
    await standard.release(*await standard.take(1), unclaim=True)
    assert bodies(await standard.take()) == ["first", "second"]
