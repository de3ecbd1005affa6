import asyncio
import uuid

import pytest

from keepq.store.records import (
    DEDUPLICATION_MS,
    Accepted,
    Conflict,
    PublishedMessage,
    TopicSequence,
)
from tests.support.store import Queue, bodies


@pytest.fixture
async def topic(store):
    return await Queue.create(store, "topic", fifo=True)


def fan(source, text, *queues, turn=None):
    return PublishedMessage(
        source.backlog, [(each.backlog, each.message(text)) for each in queues], turn
    )


async def turn(store, key, group="group", *, in_group=False):
    [sequence] = await store.draw_sequences(1)
    return TopicSequence(str(uuid.uuid4()), sequence, group, key, in_group)


async def test_copies_of_several_sources_reach_all_their_queues(store, topic, standard, fifo):
    bus = await Queue.create(store, "bus", fifo=True)
    fans = [fan(topic, "a", standard, fifo), fan(bus, "nobody"), fan(bus, "b", fifo)]
    assert [len(each.copies) for each in await store.publish(fans)] == [2, 0, 1]
    assert (await standard.counts(), await fifo.counts()) == ((1, 0, 0), (2, 0, 0))
    assert (bodies(await standard.take()), bodies(await fifo.take())) == (["a"], ["a", "b"])


@pytest.mark.parametrize("changed", ["source", "queue"])
async def test_a_stale_view_stores_no_copy_and_no_key(store, topic, standard, fifo, changed):
    stale = fan(topic, "a", standard, fifo, turn=await turn(store, "key"))
    await (topic if changed == "source" else fifo).configure()
    with pytest.raises(Conflict):
        await store.publish([stale])
    assert await standard.contents() == await fifo.contents() == []
    await store.publish([fan(topic, "b", standard, turn=await turn(store, "key"))])
    assert bodies(await standard.take()) == ["b"]


async def test_a_source_is_checked_even_without_copies(store, topic):
    stale = fan(topic, "a")
    await topic.configure()
    with pytest.raises(Conflict):
        await store.publish([stale])


async def test_a_repeated_turn_makes_no_copies_for_five_minutes(store, topic, queue, clock):
    first, repeat, other = [await turn(store, key) for key in ("key", "key", "other")]
    results = await store.publish(
        [fan(topic, t, queue, turn=each) for t, each in (("a", first), ("b", repeat), ("c", other))]
    )
    assert results[1] == (Accepted(first.message_id, first.sequence, True), [])
    clock.advance(DEDUPLICATION_MS)
    await store.publish([fan(topic, "d", queue, turn=await turn(store, "key"))])
    assert bodies(await queue.take()) == ["a", "c", "d"]


@pytest.mark.parametrize(("in_group", "expected"), [(True, ["a", "b"]), (False, ["a"])])
async def test_the_scope_of_a_key(store, topic, standard, in_group, expected):
    for group in ("a", "b", "a"):
        own = await turn(store, "key", group, in_group=in_group)
        await store.publish([fan(topic, group, standard, turn=own)])
    assert bodies(await standard.take()) == expected


async def test_an_overtaken_turn_is_refused_in_its_own_group_only(store, topic, standard):
    slow, elsewhere = await turn(store, "slow"), await turn(store, "elsewhere", "other")
    await store.publish([fan(topic, "quick", standard, turn=await turn(store, "quick"))])
    with pytest.raises(Conflict):
        await store.publish([fan(topic, "slow", standard, turn=slow)])
    await store.publish([fan(topic, "elsewhere", standard, turn=elsewhere)])
    await store.publish([fan(topic, "slow", standard, turn=await turn(store, "slow"))])
    assert bodies(await standard.take()) == ["quick", "elsewhere", "slow"]


async def test_racing_repeats_agree_on_one_first(store, topic, standard, fifo):
    fans = [
        fan(topic, "a", *queues, turn=await turn(store, "key"))
        for queues in ([standard], [standard, fifo]) * 4
    ]
    results = await asyncio.gather(*(store.publish([each]) for each in fans))
    assert len({result.message.message_id for [result] in results}) == 1
    assert bodies(await standard.take()) == ["a"]
