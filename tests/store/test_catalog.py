import asyncio
import random

import pytest

from keepq.base.address import Address
from keepq.base.errors import ServiceUnavailable
from keepq.store.catalog import Catalog, retried
from keepq.store.records import BLOB_KEPT_MS, Conflict, DocumentKey, Put, Release, Remove
from tests.support.store import Queue, bodies, documents, key, sweep

FUNCTION = key("resize", kind="function")
LARGE = random.Random(1).randbytes(2_500_000)


async def test_new_store_is_healthy_and_empty(store):
    update = await store.catalog_read(0)
    assert (update.changed, update.removed, update.complete) == ([], [], True)
    assert await store.healthy()
    assert await store.oldest_ages_ms() == {}
    assert len(store.secret) >= 16


async def test_update_keeps_the_id_and_takes_the_new_revision(store):
    await store.catalog_write([Put(key("a"), None, b"\x00\xff")])
    first = (await documents(store))[key("a")]
    assert (first.body, first.storage_id) == (b"\x00\xff", None)
    await store.catalog_write([Put(key("a"), first.version, b"second")])
    update = await store.catalog_read(first.version)
    [second] = update.changed
    assert (second.id, second.body, second.storage_id) == (first.id, b"second", None)
    assert first.version < second.version == update.revision


async def test_every_part_of_a_key_tells_documents_apart(store):
    keys = [
        DocumentKey("queue", Address("1", "eu-west-1", "a")),
        DocumentKey("topic", Address("1", "eu-west-1", "a")),
        DocumentKey("queue", Address("2", "eu-west-1", "a")),
        DocumentKey("queue", Address("01", "eu-west-1", "a")),
        DocumentKey("queue", Address("1", "eu-west-2", "a")),
        DocumentKey("queue", Address("1", "eu-west-1", "A")),
    ]
    await store.catalog_write([Put(each, None, b"") for each in keys])
    found = await documents(store)
    assert set(found) == set(keys)
    assert len({document.id for document in found.values()}) == len(keys)


async def test_read_since_a_revision_gives_only_what_changed(store):
    gone, _ = await Queue.create(store, "gone"), await Queue.create(store, "same")
    revision = (await store.catalog_read(0)).revision
    await gone.remove()
    await Queue.create(store, "new")
    update = await store.catalog_read(revision)
    assert not update.complete
    assert (update.removed, [each.key for each in update.changed]) == ([gone.key], [key("new")])
    quiet = await store.catalog_read(update.revision)
    assert (quiet.revision, quiet.removed, quiet.changed) == (update.revision, [], [])


async def test_reader_from_long_ago_still_learns_of_a_removal(store, standard, clock):
    revision = (await store.catalog_read(0)).revision
    await standard.remove()
    clock.advance(365 * 24 * 3_600_000)
    await sweep(store)
    update = await store.catalog_read(revision)
    assert update.changed == []
    assert update.complete or update.removed == [standard.key]


async def test_name_used_again_is_a_new_document_with_a_new_storage(store, standard):
    old = (await documents(store))[standard.key]
    await standard.send("old")
    await standard.remove()
    await sweep(store)
    again = await Queue.create(store, "standard")
    update = await store.catalog_read(old.version)
    [new] = update.changed
    assert update.removed == [standard.key]
    assert new.id != old.id
    assert new.storage_id != old.storage_id
    assert await again.contents() == []


@pytest.mark.parametrize(
    "stale",
    [
        lambda version: Put(key("standard"), None, b"created twice"),
        lambda version: Put(key("standard"), version + 100, b"wrong version"),
        lambda version: Put(key("missing"), version, b"not there"),
        lambda version: Remove(key("standard"), version + 100),
        lambda version: Remove(key("missing"), version),
    ],
)
async def test_one_stale_change_undoes_the_whole_write(store, standard, fifo, stale):
    await fifo.send("kept")
    before = await store.catalog_read(0)
    good = [Put(key("new"), None, b""), Remove(fifo.key, fifo.storage.version)]
    with pytest.raises(Conflict):
        await store.catalog_write([*good, stale(standard.storage.version)])
    await sweep(store)
    assert await store.catalog_read(0) == before
    assert bodies(await fifo.take()) == ["kept"]


async def test_one_of_several_racing_writers_wins(store):
    writes = [store.catalog_write([Put(key("a"), None, bytes([n]))]) for n in range(5)]
    results = await asyncio.gather(*writes, return_exceptions=True)
    assert sum(isinstance(result, Conflict) for result in results) == 4
    assert (await documents(store))[key("a")].body == bytes([results.index(None)])


async def test_change_of_settings_keeps_the_messages(queue):
    await queue.send("kept")
    await queue.configure()
    assert bodies(await queue.take()) == ["kept"]


async def test_purge_empties_one_queue_and_sweeping_spares_the_rest(store, queue, other):
    await queue.send("in flight", "ready")
    await queue.take(1)
    await other.send("neighbour")
    await queue.purge()
    assert await queue.counts() == (0, 0, 0)
    assert not (await store.oldest_ages_ms()).keys() - {queue.storage.id, other.storage.id}
    await queue.send("later")
    await sweep(store)
    assert bodies(await queue.take()) == ["later"]
    assert bodies(await other.take()) == ["neighbour"]


@pytest.mark.parametrize("change", [Queue.configure, Queue.purge, Queue.remove])
async def test_every_call_refuses_a_stale_storage(store, queue, change):
    await queue.send("a")
    [message] = await queue.take()
    stale = Queue(store, "either", queue.storage)
    await change(queue)
    calls = [
        lambda: stale.send("b"),
        stale.claim,
        lambda: stale.delete(message),
        lambda: stale.change_visibility(message, 0),
        lambda: store.release(stale.storage, [Release(receipt=message.receipt)]),
        stale.peek,
        lambda: stale.move([]),
        stale.contents,
        stale.groups,
        stale.counts,
        lambda: store.last_sequence(stale.storage),
        stale.expire,
    ]
    for call in calls:
        with pytest.raises(Conflict):
            await call()


async def test_blobs_of_any_size_read_back_after_reopening(store, reopen):
    await store.blob_write("large", LARGE)
    await store.blob_write("large", LARGE)
    await store.blob_write("empty", b"")
    store = await reopen()
    assert await store.blob_read("large") == LARGE
    assert await store.blob_read("empty") == b""
    assert await store.blob_read("other") is None


async def test_a_blob_goes_an_hour_after_its_last_need(store, clock):
    await store.blob_write("needed", LARGE)
    await store.blob_write("stray", b"x")
    await store.catalog_write([Put(FUNCTION, None, b"", blobs=("needed",))])
    await store.catalog_write([Put(FUNCTION, (await documents(store))[FUNCTION].version, b"2")])
    clock.advance(BLOB_KEPT_MS)
    await sweep(store)
    assert await store.blob_read("stray") is None

    await store.catalog_write([Remove(FUNCTION, (await documents(store))[FUNCTION].version)])
    clock.advance(BLOB_KEPT_MS - 1)
    await sweep(store)
    assert await store.blob_read("needed") == LARGE
    clock.advance(1)
    await sweep(store)
    assert await store.blob_read("needed") is None


class StaleWriter:
    def __init__(self, store):
        self.catalog, self.tries = Catalog(store), 0

    @retried
    async def write(self, *, outrun_times=0):
        self.tries += 1
        if self.tries <= outrun_times:
            await self.catalog.write(Put(key(f"other-{self.tries}"), None, b""))
        await self.catalog.write(Put(key("missing"), 7, b""))


async def test_a_conflict_that_no_refresh_cures_ends_and_lets_others_run(store, monkeypatch):
    monkeypatch.setattr("keepq.store.catalog._FRUITLESS_TRIES_MAX", 3)
    writer = StaleWriter(store)
    await writer.catalog.refresh()
    writing = asyncio.create_task(writer.write(outrun_times=5))
    await asyncio.sleep(0)
    assert not writing.done()
    with pytest.raises(ServiceUnavailable):
        await writing
    assert writer.tries == 5 + 4
