import pytest
from msgspec.structs import replace

from keepq.store.records import MessageCounts
from tests.services.sqs.repair.support import OWNER, at, key_allowing


def names(summaries):
    return [each.queue.address.name for each in summaries]


async def test_the_overview_counts_queues_of_every_region_and_marks_dead_letter_queues(site):
    await site.create("dead")
    await site.create("q", dead="dead")
    await site.create("far", caller=replace(OWNER, region="eu-west-1"))
    await site.send("q", "a", "b", "c")
    await site.send("q", "late", delay_s=60)
    await site.take("q")
    site.clock.advance(2_000)

    dead, far, source = await site.sqs.overview.seen_by(OWNER)
    assert (dead.is_dead_letter, dead.dead_letter_sources) == (True, [at("q")])
    assert (far.queue.address.region, far.counts) == ("eu-west-1", MessageCounts(0, 0, 0, None))
    assert (source.is_dead_letter, source.counts) == (False, MessageCounts(2, 1, 1, 2_000))


@pytest.mark.sqlite_only
async def test_a_key_sees_only_its_own_queues_and_no_other_names(site):
    await site.create("dead")
    await site.create("q", dead="dead")
    await site.create("theirs", caller=key_allowing(account="111111111111"))
    overview = site.sqs.overview

    [dead] = await overview.seen_by(key_allowing("GetQueueAttributes", queue="dead"))
    assert (dead.is_dead_letter, dead.dead_letter_sources) == (True, [])
    assert names(await overview.seen_by(key_allowing())) == ["dead", "q"]
    assert names(await overview.seen_by(OWNER)) == ["dead", "q", "theirs"]


async def test_queues_that_change_while_they_are_counted_are_counted_again(site, monkeypatch):
    for name in ("deleted", "purged"):
        await site.create(name)
        await site.send(name, "a")
    counts = site.store.counts

    async def counts_after_changes(storages):
        monkeypatch.setattr(site.store, "counts", counts)
        await site.sqs.queues.purge(OWNER, at("purged"))
        await site.sqs.queues.delete(OWNER, at("deleted"))
        return await counts(storages)

    monkeypatch.setattr(site.store, "counts", counts_after_changes)
    [purged] = await site.sqs.overview.seen_by(OWNER)
    assert (purged.queue.address.name, purged.counts.ready) == ("purged", 0)


@pytest.mark.sqlite_only
async def test_an_overview_around_one_queue_has_only_it_and_its_dead_letter_queue(site):
    await site.create("dead")
    await site.create("q", dead="dead")
    await site.create("other")
    overview = site.sqs.overview

    assert names(await overview.seen_by(OWNER, around=at("q"))) == ["dead", "q"]
    [dead] = await overview.seen_by(OWNER, around=at("dead"))
    assert dead.is_dead_letter
    narrow_key = key_allowing("GetQueueAttributes", queue="q")
    assert names(await overview.seen_by(narrow_key, around=at("q"))) == ["q"]
    assert await overview.seen_by(OWNER, around=at("gone")) == []
