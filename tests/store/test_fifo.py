import pytest

from keepq.store.records import DEDUPLICATION_MS, Group, Outcome
from tests.support.store import HIDE_MS, bodies, receipts


async def send_to_groups(fifo, *texts):
    """The first letter of each text is its group."""
    return [(await fifo.send(text, group_id=text[0]))[0] for text in texts]


async def test_batch_empties_one_group_before_the_next(fifo):
    await send_to_groups(fifo, "a1", "b1", "a2", "a3")
    assert bodies(await fifo.take()) in (["a1", "a2", "a3", "b1"], ["b1", "a1", "a2", "a3"])


async def test_group_stays_blocked_until_all_it_gave_is_deleted(fifo):
    await send_to_groups(fifo, "a1", "a2")
    first, second = await fifo.take()
    await send_to_groups(fifo, "a3", "b1")
    assert bodies(await fifo.take()) == ["b1"]
    await fifo.delete(first)
    assert await fifo.take() == []
    await fifo.delete(second)
    assert bodies(await fifo.take()) == ["a3"]


async def test_walk_stops_at_an_extended_message(fifo, clock):
    await fifo.send("1", "2", "3")
    _, second, _ = await fifo.take()
    await fifo.change_visibility(second, 2 * HIDE_MS)
    clock.advance(HIDE_MS)
    assert bodies(await fifo.take()) == ["1"]


async def test_released_head_returns_although_its_successor_is_out(fifo):
    await fifo.send("1", "2", "3")
    first, _ = await fifo.take(2)
    await fifo.change_visibility(first, 0)
    assert bodies(await fifo.take()) == ["1"]


async def test_released_successor_waits_for_the_head(fifo):
    await fifo.send("1", "2")
    first, second = await fifo.take()
    await fifo.release(second)
    assert await fifo.take() == []
    await fifo.delete(first)
    assert bodies(await fifo.take()) == ["2"]


async def test_large_claim_keeps_order_and_blocks_the_group(fifo):
    texts = [str(n) for n in range(300)]
    await fifo.send(*texts)
    taken = await fifo.take(250)
    assert bodies(taken) == texts[:250]
    await fifo.delete(*taken[:-1])
    assert await fifo.take() == []
    assert await fifo.counts() == (50, 1, 0)


async def test_byte_limit_never_skips_a_message_of_a_group(fifo):
    await fifo.send("1", "too large", "3")
    assert bodies(await fifo.take(max_bytes=5)) == ["1"]


async def test_claim_spans_at_most_max_groups(fifo):
    await send_to_groups(fifo, "a1", "b1", "c1", "a2", "b2", "c2")
    taken = await fifo.take(max_groups=2)
    assert (len(taken), len({message.group_id for message in taken})) == (4, 2)


async def test_lookahead_hides_groups_behind_a_blocked_one(fifo):
    await send_to_groups(fifo, "a1", "a2", "a3", "b1")
    [head] = await fifo.take(1, lookahead=3)
    blocked = await fifo.claim(lookahead=3, find_next=True)
    assert blocked.messages == []
    assert blocked.next_in_ms > 0
    assert bodies(await fifo.take(lookahead=4)) == ["b1"]
    await fifo.delete(head)
    assert bodies(await fifo.take(lookahead=1)) == ["a2"]


async def test_change_of_delay_reaches_messages_already_queued(fifo, clock):
    await fifo.send("1")
    clock.advance(400)
    await fifo.send("2")
    await fifo.configure(fifo_delay_ms=1000)
    clock.advance(599)
    assert await fifo.take() == []
    assert await fifo.counts() == (0, 0, 2)
    clock.advance(1)
    [first] = await fifo.take()
    await fifo.delete(first)
    assert await fifo.take() == []
    await fifo.configure(fifo_delay_ms=600)
    assert bodies(await fifo.take()) == ["2"]


async def test_receipt_lapses_exactly_with_its_claim(fifo, clock):
    await fifo.send("1", "2")
    first, second = await fifo.take()
    clock.advance(HIDE_MS - 1)
    assert await fifo.delete(first) == [Outcome.DONE]
    clock.advance(1)
    assert await fifo.delete(second) == [Outcome.LAPSED]
    assert await fifo.change_visibility(second, 1000) == Outcome.LAPSED
    assert await fifo.counts() == (1, 0, 0)


async def test_receipt_lapses_with_a_later_claim(fifo):
    await fifo.send("1")
    [old] = await fifo.take(hide_ms=0)
    await fifo.take()
    assert await fifo.delete(old) == [Outcome.LAPSED]
    assert await fifo.change_visibility(old, 0, old_may_shorten=True) == Outcome.LAPSED
    assert await fifo.counts() == (0, 1, 0)


async def test_repeated_attempt_gets_the_same_messages_and_a_fresh_timeout(fifo, clock):
    await send_to_groups(fifo, "a1", "a2", "b1")
    first = await fifo.take(attempt_id="try")
    clock.advance(HIDE_MS - 1)
    assert await fifo.take(attempt_id="try") == first
    clock.advance(HIDE_MS - 1)
    assert await fifo.take(attempt_id="another") == []
    clock.advance(1)
    assert [message.receive_count for message in await fifo.take()] == [2, 2, 2]


async def test_attempt_is_remembered_for_exactly_five_minutes(fifo, clock):
    await fifo.send("1")
    first = await fifo.take(attempt_id="try")
    clock.advance(DEDUPLICATION_MS - 1)
    assert receipts(await fifo.take(attempt_id="try")) == receipts(first)
    clock.advance(1)
    assert await fifo.take(attempt_id="try") == []


@pytest.mark.parametrize(
    "touch",
    [
        lambda fifo, message: fifo.delete(message),
        lambda fifo, message: fifo.change_visibility(message, HIDE_MS),
        lambda fifo, message: fifo.release(message, hide_ms=HIDE_MS),
        lambda fifo, message: fifo.release(message, unclaim=True),
    ],
    ids=["deleted", "hidden", "released", "unclaimed"],
)
async def test_attempt_is_a_new_receive_once_a_message_was_touched(fifo, touch):
    await fifo.send("1", "2")
    _, second = await fifo.take(attempt_id="try")
    await touch(fifo, second)
    assert await fifo.take(attempt_id="try") == []


async def test_attempt_cannot_take_messages_from_a_later_holder(fifo, clock):
    await fifo.send("1")
    await fifo.take(attempt_id="try")
    clock.advance(HIDE_MS)
    await fifo.take()
    assert await fifo.take(attempt_id="try") == []


async def test_attempt_that_found_nothing_may_find_something_later(fifo):
    assert await fifo.take(attempt_id="try") == []
    await fifo.send("1")
    assert bodies(await fifo.take(attempt_id="try")) == ["1"]


async def test_groups_are_listed_in_pages_with_what_blocks_them(fifo, clock):
    [b1] = await send_to_groups(fifo, "b1")
    await fifo.take()
    _, a1, c1 = await send_to_groups(fifo, "b2", "a1", "c1")
    clock.advance(100)
    assert await fifo.groups(limit=2) == [
        Group("a", 1, a1.sequence, 0),
        Group("b", 2, b1.sequence, HIDE_MS - 100),
    ]
    assert await fifo.groups(after="b") == [Group("c", 1, c1.sequence, 0)]
    await fifo.delete(*await fifo.take())
    assert [group.group_id for group in await fifo.groups()] == ["b"]


async def test_a_change_of_deduplication_scope_lets_no_duplicate_in(fifo):
    async def is_dropped(key, group_id, in_group):
        [accepted] = await fifo.send(
            "body", deduplication_key=key, group_id=group_id, deduplicate_in_group=in_group
        )
        return accepted.duplicate

    assert not await is_dropped("first", "a", False)
    assert await is_dropped("first", "a", True)
    assert not await is_dropped("first", "b", True)
    assert not await is_dropped("second", "a", True)
    assert await is_dropped("second", "b", False)


async def test_a_claim_counts_the_groups_that_are_still_ready(fifo):
    for group_id in "abcde":
        await fifo.send("1", "2", group_id=group_id)
    assert (await fifo.claim(3, groups_counted_max=10)).ready_groups == 3
    assert (await fifo.claim(0, groups_counted_max=2)).ready_groups == 2
