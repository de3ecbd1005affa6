"""Interleavings that random load does not find. The first three also run without their lock."""

import asyncio
from collections import defaultdict

import pytest
from msgspec.structs import replace

from keepq.store.records import Conflict, Move, Outcome, Put, Remove
from tests.store.postgres_support import Race
from tests.support.store import RETENTION_MS, Queue, bodies, documents, key

BACKENDS = ["postgres"]
GROUP_LOCK = ("keepq.open_groups", "DO UPDATE SET message_count = 0 WHERE false", "DO NOTHING")
STORAGE_LOCK = (
    "keepq.lock_storage",
    "pg_advisory_xact_lock_shared(keepq.lock_key('storage'",
    "abs(keepq.lock_key('storage'",
)

with_and_without_lock = pytest.mark.parametrize("locked", [True, False], ids=["locked", "unlocked"])


@pytest.fixture
async def race(store, clock):
    async with Race(store, clock) as race:
        yield race


async def consume(queue):
    messages = await queue.take()
    await queue.delete(*messages)
    return messages


@with_and_without_lock
async def test_group_lock_makes_sequence_order_commit_order(race, fifo, locked):
    if not locked:
        await race.rewrite(*GROUP_LOCK)
    await fifo.send("resident")
    await race.start(race.node(fifo).send("slow"))
    await race.start(race.node(fifo).send("fast"))
    early = await race.start(race.node(fifo).take())
    await race.finish()
    await fifo.delete(*early.result())
    delivered = early.result() + await consume(fifo)
    assert sorted(bodies(delivered)) == ["fast", "resident", "slow"]
    sequences = [message.receipt.sequence for message in delivered]
    assert (sequences == sorted(sequences)) == locked


@with_and_without_lock
async def test_group_lock_keeps_an_emptied_group_from_stranding_an_arrival(race, fifo, locked):
    if not locked:
        await race.rewrite(*GROUP_LOCK)
    await fifo.send("last")
    [last] = await fifo.take()
    await race.start(race.node(fifo).send("slow"))
    await race.start(race.node(fifo).delete(last))
    await race.finish()
    assert bodies(await fifo.contents()) == ["slow"]
    assert bodies(await fifo.take()) == (["slow"] if locked else [])


@with_and_without_lock
async def test_storage_lock_keeps_a_send_from_being_acknowledged_after_a_purge(race, queue, locked):
    if not locked:
        await race.rewrite(*STORAGE_LOCK)
    send = await race.start(race.node(queue).send("slow"))
    purge = await race.start(race.node(queue).purge())
    purged_first = purge.done()
    await race.finish()
    assert (len(send.result()), purge.result()) == (1, None)
    assert purged_first != locked


async def test_send_that_waited_for_a_removal_is_refused(race, queue):
    async with race.uncommitted(queue) as remover:
        await remover.remove()
        send = await race.start(queue.send("late"))
    with pytest.raises(Conflict):
        await send


async def test_catalog_revisions_follow_commit_order(race, store, standard):
    async with race.uncommitted(standard) as first:
        await first.store.catalog_write([Put(key("first"), None, b"")])
        second = await race.start(store.catalog_write([Put(key("second"), None, b"")]))
        revision = (await store.catalog_read(0)).revision
    await second
    changed = (await store.catalog_read(revision)).changed
    assert [document.key for document in changed] == [key("first"), key("second")]


async def test_key_is_deduplicated_between_groups_and_nodes(race, fifo):
    async with race.uncommitted(fifo) as sender:
        [first] = await sender.send("first", group_id="a", deduplication_key="k")
        second = await race.start(fifo.send("second", group_id="b", deduplication_key="k"))
    assert await second == [replace(first, duplicate=True)]
    assert [group.group_id for group in await fifo.groups()] == ["a"]


async def test_claim_waits_for_a_group_that_only_a_sender_holds(race, fifo):
    await fifo.send("1")
    async with race.uncommitted(fifo) as sender:
        await sender.send("2")
        claim = await race.start(fifo.take(1))
    assert bodies(await claim) == ["1"]


async def test_claim_passes_held_groups_for_a_free_one(race, fifo):
    for group_id in "abc":
        await fifo.send(group_id, group_id=group_id)
    async with race.uncommitted(fifo) as claimer:
        await claimer.take(2)
        assert bodies(await fifo.take(1)) == ["c"]


async def test_claim_that_skipped_work_says_to_come_back_soon_but_not_at_once(race, standard):
    await standard.send("a")
    async with race.uncommitted(standard) as claimer:
        await claimer.take()
        claim = await standard.claim(find_next=True)
    assert claim.messages == []
    assert 0 < claim.next_in_ms < 100


async def test_attempt_repeated_on_another_node_gets_the_first_try(race, fifo):
    await fifo.send("a", group_id="a")
    await fifo.send("b", group_id="b")
    async with race.uncommitted(fifo) as claimer:
        first = await claimer.take(1, attempt_id="try")
        repeat = await race.start(fifo.take(1, attempt_id="try"))
    assert await repeat == first


async def test_one_of_two_racing_deletes_counts(race, queue):
    await queue.send("a", "b")
    [message] = await queue.take(1)
    async with race.uncommitted(queue) as deleter:
        assert await deleter.delete(message) == [Outcome.DONE]
        second = await race.start(queue.delete(message))
    assert await second == [Outcome.GONE]
    assert await queue.counts() == (1, 0, 0)


async def test_nodes_that_clean_at_once_neither_wait_nor_count_twice(race, queue, other, clock):
    await queue.send("a", "b")
    await other.send("c")
    await other.purge()
    clock.advance(RETENTION_MS)
    async with race.uncommitted(queue) as cleaner:
        assert (await cleaner.expire(), await cleaner.store.sweep()) == ([2], True)
        assert (await queue.expire(), await queue.store.sweep()) == ([], False)
    assert await queue.counts() == (0, 0, 0)


async def test_busy_nodes_deliver_each_message_once_and_keep_exact_counts(race, queue, other):
    rounds, workers = 15, 12
    nodes = [race.node(queue) for _ in range(4)]
    delivered = defaultdict(list)

    async def handle(node):
        messages = await node.take(3, dead_letter=other.route())
        for message in messages:
            delivered[message.group_id].append(message.receipt.sequence)
        poison = [message for message in messages if message.payload.data == b"poison"]
        good = [message for message in messages if message not in poison]
        assert await node.delete(*good) == [Outcome.DONE] * len(good)
        await node.release(*poison)

    async def work(number):
        node = nodes[number % len(nodes)]
        for turn in range(rounds):
            await node.send("good", "good", "poison", group_id=str((number + turn) % 5))
            await handle(node)

    await asyncio.gather(*map(work, range(workers)))
    while await queue.contents():
        await asyncio.gather(*map(handle, nodes))
    sequences = [sequence for group in delivered.values() for sequence in group]
    assert len(sequences) == len(set(sequences)) == 3 * rounds * workers
    assert not queue.storage.fifo or all(group == sorted(group) for group in delivered.values())
    assert (await queue.counts(), await queue.groups()) == ((0, 0, 0), [])
    assert await other.counts() == (rounds * workers, 0, 0)


async def test_move_back_does_not_block_a_dead_letter_of_its_group(race, store, fifo):
    dead = await Queue.create(store, "dead", fifo=True)
    await dead.send("returning")
    [returning] = await dead.peek()
    await fifo.send("poison")
    async with race.uncommitted(fifo) as claimer:
        await claimer.take(hide_ms=0)
        back = Move(returning.receipt, fifo.storage, fifo.message("returning"))
        move = await race.start(dead.move([back]))
        await claimer.store.database.execute("SET LOCAL lock_timeout = 100")
        assert (await claimer.claim(dead_letter=dead.route())).dead_lettered == 1
    await move
    assert bodies(await fifo.contents() + await dead.contents()) == ["returning", "poison"]


async def poison(queue, *group_ids):
    for group_id in group_ids:
        await queue.send("poison", group_id=group_id)
    await queue.take(hide_ms=0)


async def test_queues_that_share_a_dead_letter_queue_do_not_deadlock(race, store, fifo):
    second = await Queue.create(store, "second", fifo=True)
    dead = await Queue.create(store, "dead", fifo=True)
    await poison(second, "b", "a")
    await poison(fifo, "a")
    async with race.uncommitted(fifo) as claimer:
        await claimer.claim(1, dead_letter=dead.route())
        rival = await race.start(second.claim(1, dead_letter=dead.route()))
        await claimer.store.database.execute("SET LOCAL lock_timeout = 100")
        await poison(claimer, "b")
        assert (await claimer.claim(1, dead_letter=dead.route())).dead_lettered == 1
    assert (await rival).dead_lettered == 2
    assert await dead.counts() == (4, 0, 0)


async def test_claim_that_holds_a_dead_letter_group_waits_for_no_other(race, store, fifo):
    dead = await Queue.create(store, "dead", fifo=True)
    await dead.send("earlier", group_id="a")
    await poison(fifo, "b", "a")
    await fifo.send("follower", group_id="a")
    async with race.uncommitted(dead) as consumer:
        await consumer.take()
        task = await race.start(fifo.claim(1, dead_letter=dead.route(), find_next=True))
        assert task.done()
    claim = task.result()
    assert (claim.messages, claim.dead_lettered, claim.next_in_ms) == ([], 1, 0)
    assert bodies(await fifo.take(dead_letter=dead.route())) == ["follower"]
    assert await dead.counts() == (2, 1, 0)


async def test_a_write_to_too_many_queues_to_lock_each_still_waits_for_a_send(
    race, store, standard
):
    await store.catalog_write([Put(key(f"q{n}"), None, b"", new_storage=True) for n in range(300)])
    removals = [Remove(each.key, each.version) for each in (await documents(store)).values()]
    send = await race.start(race.node(standard).send("slow"))
    write = await race.start(race.node(standard).store.catalog_write(removals))
    query = """SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'
               AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
    assert await race.connection.fetchval(query) == 2  # The gate, and the one that it waits for.
    assert not write.done()
    await race.finish()
    assert (len(send.result()), write.result(), await documents(store)) == (1, None, {})
