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


def publication(source, text, *queues, in_topic=None):
    return PublishedMessage(
        source.storage, [(each.storage, each.message(text)) for each in queues], in_topic
    )


async def in_topic(store, key, group="group", *, in_group=False):
    [sequence] = await store.draw_sequences(1)
    return TopicSequence(str(uuid.uuid4()), sequence, group, key, in_group)


async def test_copies_of_several_sources_reach_all_their_queues(store, topic, standard, fifo):
    bus = await Queue.create(store, "bus", fifo=True)
    published = [
        publication(topic, "a", standard, fifo),
        publication(bus, "nobody"),
        publication(bus, "b", fifo),
    ]
    assert [len(each.copies) for each in await store.publish(published)] == [2, 0, 1]
    assert (await standard.counts(), await fifo.counts()) == ((1, 0, 0), (2, 0, 0))
    assert (bodies(await standard.take()), bodies(await fifo.take())) == (["a"], ["a", "b"])


@pytest.mark.parametrize("changed", ["source", "queue"])
async def test_a_stale_view_stores_no_copy_and_no_key(store, topic, standard, fifo, changed):
    stale = publication(topic, "a", standard, fifo, in_topic=await in_topic(store, "key"))
    await (topic if changed == "source" else fifo).configure()
    with pytest.raises(Conflict):
        await store.publish([stale])
    assert await standard.contents() == await fifo.contents() == []
    await store.publish([publication(topic, "b", standard, in_topic=await in_topic(store, "key"))])
    assert bodies(await standard.take()) == ["b"]


async def test_a_source_is_checked_even_without_copies(store, topic):
    stale = publication(topic, "a")
    await topic.configure()
    with pytest.raises(Conflict):
        await store.publish([stale])


async def test_a_repeated_topic_message_makes_no_copies_for_five_minutes(
    store, topic, queue, clock
):
    first, repeat, other = [await in_topic(store, key) for key in ("key", "key", "other")]
    results = await store.publish(
        [
            publication(topic, t, queue, in_topic=each)
            for t, each in (("a", first), ("b", repeat), ("c", other))
        ]
    )
    assert results[1] == (Accepted(first.message_id, first.sequence, True), [])
    clock.advance(DEDUPLICATION_MS)
    await store.publish([publication(topic, "d", queue, in_topic=await in_topic(store, "key"))])
    assert bodies(await queue.take()) == ["a", "c", "d"]


@pytest.mark.parametrize(("in_group", "expected"), [(True, ["a", "b"]), (False, ["a"])])
async def test_the_scope_of_a_key(store, topic, standard, in_group, expected):
    for group in ("a", "b", "a"):
        own = await in_topic(store, "key", group, in_group=in_group)
        await store.publish([publication(topic, group, standard, in_topic=own)])
    assert bodies(await standard.take()) == expected


async def test_an_overtaken_topic_message_is_refused_in_its_own_group_only(store, topic, standard):
    slow, elsewhere = await in_topic(store, "slow"), await in_topic(store, "elsewhere", "other")
    await store.publish(
        [publication(topic, "quick", standard, in_topic=await in_topic(store, "quick"))]
    )
    with pytest.raises(Conflict):
        await store.publish([publication(topic, "slow", standard, in_topic=slow)])
    await store.publish([publication(topic, "elsewhere", standard, in_topic=elsewhere)])
    await store.publish(
        [publication(topic, "slow", standard, in_topic=await in_topic(store, "slow"))]
    )
    assert bodies(await standard.take()) == ["quick", "elsewhere", "slow"]


async def test_racing_repeats_agree_on_one_first(store, topic, standard, fifo):
    published = [
        publication(topic, "a", *queues, in_topic=await in_topic(store, "key"))
        for queues in ([standard], [standard, fifo]) * 4
    ]
    results = await asyncio.gather(*(store.publish([each]) for each in published))
    assert len({result.message.message_id for [result] in results}) == 1
    assert bodies(await standard.take()) == ["a"]
