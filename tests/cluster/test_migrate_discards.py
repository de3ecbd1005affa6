"""`keepq migrate` carries discarded messages and downtime, from every format."""

from keepq.base.clock import Clock
from keepq.store.postgres.store import PostgresStore
from keepq.store.postgres.transfer import transfer
from keepq.store.records import Discard, NewDiscard, Payload, PublishedMessage, Remove
from keepq.store.sqlite import SqliteStore
from tests.support.samples import FOLDER, copy_directory
from tests.support.store import RETENTION_MS, Queue, bodies, discarded, key, receipts, sweep

HOUR_MS = 3_600_000
YEAR_MS = 365 * 24 * HOUR_MS


async def revise_nothing(documents):
    return {}


async def test_discarded_messages_and_downtime_arrive(tmp_path, database_url):
    clock = Clock(frozen=True)
    old = SqliteStore(tmp_path / "data", clock)
    jobs, purged, gone = [await Queue.create(old, name) for name in ("jobs", "purged", "gone")]
    for queue in (jobs, purged):
        await queue.send("filtered")
        taken = receipts(await queue.take())
        await old.discard(queue.storage, taken, Discard("filtered", "why"), Payload(1, b"note"))
        await queue.send("waiting")
    await purged.purge()
    bus = key("bus", "bus")
    refused = NewDiscard(bus, jobs.message("refused"), Discard("undeliverable", "", "arn"))
    await old.publish([PublishedMessage(None, [], discards=[refused])])
    await gone.send("orphan")
    await old.catalog_write([Remove(gone.key, gone.storage.version, Discard("failed"))])
    for _ in range(2):
        await old.close()
        clock.frozen_at_ms += YEAR_MS
        old = jobs.store = SqliteStore(tmp_path / "data", clock)
        clock.advance(HOUR_MS)
        await jobs.send("later")
    before = [await discarded(old, source) for source in (jobs.key, bus)]
    counts = await old.discard_counts()
    await old.close()

    await transfer(tmp_path / "data", database_url, lambda *_: None, revise_nothing)
    clock.frozen_at_ms += clock.shift_ms + YEAR_MS
    clock.shift_ms = 0
    new = jobs.store = await PostgresStore.open(database_url, clock)
    try:
        assert [await discarded(new, source) for source in (jobs.key, bus)] == before
        assert set(await new.discard_counts()) == set(counts)
        await sweep(new)
        [orphan] = await discarded(new, gone.key)
        assert orphan.discarded.discard == Discard("failed")
        clock.advance(RETENTION_MS - 2 * HOUR_MS - 1)
        assert bodies(await jobs.contents()) == ["waiting", "later", "later"]
        clock.advance(1)
        assert bodies(await jobs.contents()) == ["later", "later"]
    finally:
        await new.close()


async def test_file_of_format_1_arrives_and_stays_as_it_was(tmp_path, database_url):
    data = copy_directory(FOLDER / "format-1", tmp_path)
    before = (data / "keepq.db").read_bytes()
    assert await transfer(data, database_url, lambda *_: None, revise_nothing) > 0
    assert (data / "keepq.db").read_bytes() == before
    clock = Clock()
    store = await PostgresStore.open(database_url, clock)
    try:
        assert max((await store.oldest_ages_ms()).values()) < 24 * HOUR_MS
    finally:
        await store.close()
