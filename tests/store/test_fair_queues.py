import asyncio

import pytest

from keepq.store.records import LONG_DELAY_MS, MessageCounts
from tests.support.store import HIDE_MS, RETENTION_MS, Queue, bodies


async def send(queue, group_id, count, **fields):
    await queue.send(*[group_id or "-"] * count, group_id=group_id, **fields)


async def one_at_a_time(queue, receives):
    return "".join(["".join(bodies(await queue.take(1))) for _ in range(receives)])


async def sizes(queue):
    return {group.group_id: group.message_count for group in await queue.groups()}


@pytest.mark.parametrize(("noisy", "quiet"), [("n", "q"), ("n", None), (None, "q")])
async def test_a_quiet_message_comes_within_two_receives(standard, clock, noisy, quiet):
    await send(standard, noisy, 100)
    assert len(await standard.take()) == 10
    clock.advance(5)
    await send(standard, quiet, 1)
    assert (quiet or "-") in await one_at_a_time(standard, 2)
    await send(standard, quiet, 1)
    assert sorted(bodies(await standard.take())) == sorted([quiet or "-", *(noisy or "-") * 9])


async def test_groups_take_turns_and_ungrouped_messages_get_every_other_place(standard, reopen):
    for group_id in ("a", "b", "c"):
        await send(standard, group_id, 20)
    assert await one_at_a_time(standard, 4) == "abca"
    await reopen(standard)
    assert "".join(bodies(await standard.take(6))) == "bcabca"
    await send(standard, None, 20)
    assert await one_at_a_time(standard, 6) == "-b-c-a"
    assert "".join(bodies(await standard.take(6))) == "-b-c-a"


async def test_new_groups_do_not_starve_an_old_one(standard):
    await send(standard, "n", 20)
    served = ""
    for group_id in "abcdefgh":
        await send(standard, group_id, 1)
        served += await one_at_a_time(standard, 1)
    assert served == "nanbcnde"


async def test_a_group_is_back_in_line_whenever_it_has_a_visible_message(store, standard, clock):
    await send(standard, "n", 60)
    await send(standard, "q", 1, delay_ms=1000)

    async def quiet_message():
        clock.advance(1)
        [found] = [each for each in await standard.take(2, hide_ms=10**6) if each.group_id == "q"]
        return found

    assert await one_at_a_time(standard, 3) == "nnn"
    clock.advance(1000)
    await standard.change_visibility(await quiet_message(), HIDE_MS)
    clock.advance(HIDE_MS)
    await standard.release(await quiet_message(), unclaim=True)
    await standard.release(await quiet_message())
    assert await sizes(standard) == {"n": 60, "q": 1}

    dead = await Queue.create(store, "dead")
    await send(dead, "n", 5)
    await standard.take(2, dead_letter=dead.route(max_receives=2))
    assert await one_at_a_time(dead, 2) == "nq"
    assert await sizes(standard) == {"n": 60}
    clock.advance(RETENTION_MS)
    await standard.expire()
    assert await sizes(standard) == {}


async def test_a_dead_message_does_not_cost_the_ungrouped_ones_their_place(store, standard):
    dead = await Queue.create(store, "dead")
    await send(standard, None, 1)
    await standard.take(1, hide_ms=0)
    await send(standard, None, 1)
    await send(standard, "n", 9)
    taken = [bodies(await standard.take(1, dead_letter=dead.route())) for _ in range(4)]
    assert ["-"] in taken and bodies(await dead.contents()) == ["-"]


async def test_sizes_stay_exact_when_calls_overlap(standard):
    async def work(group_id):
        for _ in range(10):
            await send(standard, group_id, 3)
            await standard.delete(*await standard.take(2))

    await asyncio.gather(*map(work, "aabb"))
    left = bodies(await standard.contents())
    assert await sizes(standard) == {each: left.count(each) for each in left}
    await standard.delete(*await standard.take(1000))
    assert await sizes(standard) == {} and await standard.contents() == []


async def test_noisy_groups_are_counted_apart(store, standard, clock):
    await send(standard, "n", 50)
    await send(standard, "n", 2, delay_ms=60_000)
    await standard.take(29)
    counts = await store.count(standard.storage)
    assert (counts.noisy_groups, counts.in_quiet_groups) == (0, counts)
    await standard.take(1)
    assert (await store.count(standard.storage)).in_quiet_groups == MessageCounts(0, 0, 0, None)
    clock.advance(1000)
    await send(standard, "q", 3)
    await standard.take(2)
    clock.advance(500)
    await send(standard, None, 1, delay_ms=1000)
    [counts] = (await store.counts([standard.storage])).values()
    assert (counts.noisy_groups, counts.in_quiet_groups) == (1, MessageCounts(2, 1, 1, 500))


async def test_retention_starts_when_a_long_delay_ends(store, standard, clock):
    await standard.send("short", delay_ms=LONG_DELAY_MS)
    await standard.send("long", delay_ms=2 * RETENTION_MS)
    clock.advance(2 * RETENTION_MS - 1)
    assert (await standard.expire(), await standard.counts()) == ([1], (0, 0, 1))
    assert (await store.count(standard.storage)).oldest_age_ms is None
    clock.advance(RETENTION_MS)
    assert bodies(await standard.take()) == ["long"]
    clock.advance(1)
    assert await standard.expire() == [1]
