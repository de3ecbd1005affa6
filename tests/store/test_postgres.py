"""What is particular to the PostgreSQL store: shared statements, plans and durability."""

import asyncio

import asyncpg
import pytest
from msgspec.structs import replace

from keepq.store.postgres.coalescer import STATEMENT_BYTES_MAX
from keepq.store.records import DEDUPLICATION_MS, Conflict, Payload, Put, Remove
from tests.store.postgres_support import Race
from tests.support.store import RETENTION_MS, Queue, bodies, key, sweep

BACKENDS = ["postgres"]
ROWS_READ = """
    SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
    WHERE relnamespace = 'keepq'::regnamespace
"""


async def commits(store):
    [[count]] = await store.database.fetch("SELECT count(DISTINCT xmin::text) FROM keepq.message")
    return count


async def test_calls_that_arrive_together_share_a_commit(store, queue):
    await asyncio.gather(*(queue.send(str(n)) for n in range(20)))
    assert await commits(store) == 1
    assert bodies(await queue.contents()) == [str(n) for n in range(20)]


async def test_statements_and_their_answers_are_bounded_in_bytes(store, standard):
    payload = Payload(0, bytes(STATEMENT_BYTES_MAX // 2))
    await asyncio.gather(*(standard.send("", payload=payload) for _ in range(4)))
    assert await commits(store) == 2
    claims = await asyncio.gather(*(standard.take(1) for _ in range(4)))
    assert [len(messages) for messages in claims] == [1] * 4
    assert await commits(store) == 2


async def test_bad_stale_and_cancelled_calls_spare_their_neighbours(store, queue):
    stale = Queue(store, "either", queue.storage)
    await queue.configure()
    sends = [queue.send("a"), queue.send("", group_id="\0"), stale.send(""), queue.send("")]
    tasks = [asyncio.create_task(send) for send in [*sends, queue.send("b")]]
    await asyncio.sleep(0)
    tasks[3].cancel()
    results = await asyncio.gather(*tasks, return_exceptions=True)
    assert isinstance(results[1], asyncpg.DataError)
    assert isinstance(results[2], Conflict)
    assert bodies(await queue.contents()) == ["a", "b"]


async def test_claims_in_one_statement_keep_their_own_options_and_groups(fifo):
    for group_id in "abc":
        await fifo.send(group_id + "1", group_id + "2", group_id=group_id)
    claims = await asyncio.gather(
        fifo.take(1, hide_ms=100), fifo.take(max_groups=1, hide_ms=200), fifo.take(max_bytes=2)
    )
    assert [bodies(messages) for messages in claims] == [["a1"], ["b1", "b2"], ["c1"]]
    assert [group.blocked_for_ms for group in await fifo.groups()] == [100, 200, 30_000]


async def test_standard_claims_in_one_statement_get_what_they_would_in_turn(store, standard):
    await standard.send(*"abcdefg")
    claims = await asyncio.gather(
        standard.claim(2),
        standard.claim(3, max_bytes=1),
        standard.claim(0),
        standard.claim(3),
        standard.claim(3),
        standard.claim(1, find_next=True),
    )
    assert ["".join(bodies(claim.messages)) for claim in claims] == ["ab", "c", "", "def", "g", ""]
    assert [claim.next_in_ms for claim in claims] == [None] * 5 + [30_000]
    assert await commits(store) == 1


async def test_standard_claims_in_one_statement_keep_their_own_timeouts(standard, clock):
    await standard.send("a", "b")
    await asyncio.gather(standard.take(1, hide_ms=200), standard.take(1, hide_ms=100))
    clock.advance(100)
    assert bodies(await standard.take()) == ["b"]


async def test_standard_claims_in_one_statement_pass_over_a_dead_message(store, standard):
    other = await Queue.create(store, "dead", fifo=False)
    await standard.send("dead")
    await standard.take(1, hide_ms=0)
    await standard.send("a", "b")
    claims = await asyncio.gather(*(standard.take(1, dead_letter=other.route()) for _ in range(2)))
    assert [bodies(messages) for messages in claims] == [["a"], ["b"]]
    assert bodies(await other.contents()) == ["dead"]


async def test_key_used_again_in_a_group_outlives_its_first_use(store, fifo, clock):
    await fifo.send("a", group_id="a", deduplication_key="k")
    clock.advance(1000)
    in_group = {"group_id": "b", "deduplication_key": "k", "deduplicate_in_group": True}
    [second] = await fifo.send("b", **in_group)
    clock.advance(DEDUPLICATION_MS - 1)
    await sweep(store)
    assert await fifo.send("b", **in_group) == [replace(second, duplicate=True)]


async def test_reader_that_is_ahead_gets_the_whole_catalog(store, standard):
    update = await store.catalog_read(standard.storage.version + 1)
    assert (update.complete, len(update.changed)) == (True, 1)


@pytest.mark.parametrize(
    ("default", "used"),
    [("off", "on"), ("local", "on"), ("remote_write", "on"), ("remote_apply", "remote_apply")],
)
async def test_commit_is_never_weaker_than_on(store, standard, clock, default, used):
    async with Race(store, clock) as race, race.connection.transaction():
        await race.connection.execute(f"SET synchronous_commit = {default}")
        await race.node(standard, race.connection).send("a")
        assert await race.connection.fetchval("SHOW synchronous_commit") == used


async def test_repeats_write_something_for_the_standby_to_confirm(store, fifo, clock):
    await fifo.send("deleted", "held")
    await fifo.send("sent", deduplication_key="k")
    [deleted] = await fifo.take(1)
    await fifo.delete(deleted)
    await fifo.take(1, attempt_id="try")
    updated = "SELECT sum(n_tup_upd) FROM pg_stat_xact_user_tables"
    async with Race(store, clock) as race, race.connection.transaction():
        node = race.node(fifo, race.connection)
        for repeat in [
            lambda: node.send("sent", deduplication_key="k"),
            lambda: node.delete(deleted),
            lambda: node.take(1, attempt_id="try"),
        ]:
            before = await race.connection.fetchval(updated)
            await repeat()
            assert await race.connection.fetchval(updated) > before


async def test_sweeping_leaves_nothing_of_a_removed_queue(store, queue, other, clock):
    await queue.send("dead", "held", deduplication_key="k")
    await queue.take(1, hide_ms=0, attempt_id="try")
    await queue.claim(dead_letter=other.route())
    await queue.remove()
    await other.remove()
    clock.advance(RETENTION_MS)
    await sweep(store)
    for table in ["attempt", "backlog", "counter", "deduplication", "message", "message_group"]:
        assert await store.database.fetch(f"SELECT FROM keepq.{table}") == [], table
    assert await store.database.fetch("SELECT FROM keepq.payload") == []


@pytest.mark.parametrize("planned_at", [None, 0, 1, 3000])
async def test_rows_read_do_not_grow_with_the_backlog(store, queue, other, clock, planned_at):
    """Plans are made at one size and kept. With None, the tables were never analysed."""

    async def fill(count, name):
        messages = [
            queue.message("filler", group_id=f"{name}{n % 2 * n}", deduplication_key=f"{name}{n}")
            for n in range(count)
        ]
        await store.send([(queue.storage, message) for message in messages])

    async def rows_by_call(node):
        rows = {}

        async def measured(name, call):
            before = await race.connection.fetchval(ROWS_READ)
            result = await call
            rows[name] = await race.connection.fetchval(ROWS_READ) - before
            return result

        async with race.connection.transaction():
            await measured("send", node.send("a", "b", "c", group_id="z", deduplication_id="d"))
            await measured("repeat", node.send("d", "d", group_id="y", deduplication_key="k"))
            options = {"find_next": True, "attempt_id": str(clock.now_ms()), "max_in_flight": 10**6}
            first, second = await measured("claim", node.take(2, **options))
            await measured("change_visibility", node.change_visibility(second, 1000))
            await measured("release", node.release(second, unclaim=True))
            await measured("delete", node.delete(first))
            await node.take(1, hide_ms=0)
            await measured("dead letter", node.claim(2, dead_letter=other.route()))
            await measured("peek", node.peek(2))
            await measured("groups", node.groups(limit=2))
            await measured("count", node.counts())
            await measured("expire", node.expire())
            await measured("ages", node.store.oldest_ages_ms())
            await measured("sweep", node.store.sweep())
        clock.advance(1)
        return rows

    async with Race(store, clock) as race:
        node = race.node(queue, race.connection)
        await fill(planned_at or 0, "early")
        if planned_at is not None:
            await race.connection.execute("VACUUM ANALYZE")
        await rows_by_call(node)
        await fill(10_000, "late")
        rows = await rows_by_call(node)
    assert {name: count for name, count in rows.items() if count > 150} == {}


async def test_a_small_change_to_the_catalog_reads_few_rows_of_a_large_one(store, standard, clock):
    await store.catalog_write([Put(key(f"q{n}"), None, b"", new_storage=True) for n in range(1000)])
    revision = (await store.catalog_read(0)).revision
    async with Race(store, clock) as race, race.connection.transaction():
        node = race.node(standard, race.connection).store
        before = await race.connection.fetchval(ROWS_READ)
        await node.catalog_write([Remove(standard.key, standard.storage.version)])
        await node.catalog_write([Put(key("new"), None, b"", new_storage=True)])
        update = await node.catalog_read(revision)
        assert await race.connection.fetchval(ROWS_READ) - before < 100
    assert (update.removed, len(update.changed)) == ([standard.key], 1)
