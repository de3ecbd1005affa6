"""Steps of the database's clock, damaged rows and a full disk."""

import asyncio

import pytest

from keepq.base.clock import Clock
from keepq.base.errors import ServiceUnavailable
from keepq.store.postgres.store import PostgresStore
from keepq.store.records import Discard
from tests.support.postgres import sql
from tests.support.store import (
    RETENTION_MS,
    Queue,
    bodies,
    discard_counts,
    discarded,
    receipts,
    sweep,
)

BACKENDS = ["postgres"]
YEAR_MS = 365 * 86_400_000
SET_CLOCK = """CREATE OR REPLACE FUNCTION keepq.database_ms() RETURNS bigint LANGUAGE sql AS
    $$ SELECT floor(date_part('epoch', clock_timestamp()) * 1000)::bigint + {} $$"""
TEAR = """DO $$ BEGIN
    UPDATE pg_class SET relkind = 'r' WHERE oid = '{0}'::regclass;
    EXECUTE 'DELETE FROM {0} WHERE chunk_seq = 1';
    UPDATE pg_class SET relkind = 't' WHERE oid = '{0}'::regclass;
END $$"""
"""Takes a piece out of every large value, which PostgreSQL allows only in an ordinary table."""


async def test_clock_that_is_a_year_ahead_for_a_while_loses_and_hides_nothing(database_url):
    clock = Clock()
    store = await PostgresStore.open(database_url, clock)
    try:
        queue = await Queue.create(store, "jobs")
        await queue.send("before")
        await store.database.fetch(SET_CLOCK.format(YEAR_MS))
        assert await queue.expire() == []  # Even before a node has noted the step.
        await store.close()
        store = queue.store = await PostgresStore.open(database_url, clock)
        await queue.send("ahead")
        await store.database.fetch(SET_CLOCK.format(0))
        await queue.send("after")
        await store.close()
        store = queue.store = await PostgresStore.open(database_url, clock)
        clock.advance(10_000)
        taken = {message.payload.data: message for message in await queue.take()}
        assert taken.keys() == {b"before", b"ahead", b"after"}
        for shown_ms in (taken[b"after"].sent_at_ms, taken[b"after"].first_received_at_ms):
            assert abs(shown_ms - clock.now_ms()) < 60_000
        clock.advance(RETENTION_MS)
        assert await queue.expire() == [3]
    finally:
        await store.close()


async def test_more_outages_than_are_remembered_shorten_no_retention(store, standard, clock):
    await standard.send("a")
    for _ in range(40):
        clock.frozen_at_ms += YEAR_MS
        await store.database.fetch("SELECT keepq.note_running($1)", (clock.frozen_at_ms, 0, False))
    assert bodies(await standard.take()) == ["a"]


@pytest.mark.parametrize("fifo_queue", [False, True])
async def test_damaged_rows_are_logged_and_the_rest_is_served(database_url, fifo_queue, caplog):
    store = await PostgresStore.open(database_url, Clock(frozen=True))
    try:
        queue = await Queue.create(store, "jobs", fifo=fifo_queue)
        torn, overflowing, _ = await queue.send("x" * 20_000, "b", "c")
        [(toast,)] = await store.database.fetch(
            "SELECT reltoastrelid::regclass::text FROM pg_class WHERE relname = 'payload'"
        )
        await store.database.fetch(
            "UPDATE keepq.message SET receives = 2147483647 WHERE sequence = $1",
            overflowing.sequence,
        )
        await asyncio.to_thread(sql, database_url, TEAR.format(toast))
        assert bodies(await queue.take()) == ["", "b", "c"]
        assert torn.message_id in caplog.text
        assert overflowing.message_id in caplog.text
        await queue.purge()
        await sweep(store)
        assert await store.database.fetch("SELECT FROM keepq.payload") == []
    finally:
        await store.close()


async def test_all_discarded_messages_give_way_to_a_full_disk(store, standard):
    await standard.send("a")
    await store.discard(standard.storage, receipts(await standard.take()), Discard("failed"))
    with pytest.raises(ServiceUnavailable):
        await store.database.fetch("DO $$ BEGIN RAISE disk_full; END $$")
    await sweep(store)
    assert await discarded(store, standard.key) == []
    assert await discard_counts(store) == {(standard.key, Discard("failed")): (0, 1)}
