"""Dead letters, the moves that take them back, and replacements."""

import pytest

from keepq.store.records import Conflict, Move, Outcome, Payload, Put
from tests.support.store import (
    HIDE_MS,
    RETENTION_MS,
    SOURCE_ARN,
    Queue,
    bodies,
    documents,
    key,
    receipts,
)


async def test_receive_after_the_last_allowed_one_moves_the_message(queue, other, clock):
    await queue.send("poison", group_id="g")
    [first] = await queue.take(hide_ms=0, dead_letter=other.route(2))
    [second] = await queue.take(dead_letter=other.route(2))
    assert (await queue.claim(dead_letter=other.route(2))).dead_lettered == 0
    await queue.release(second, failure=Payload(3, b"boom"))
    clock.advance(10)
    claim = await queue.claim(dead_letter=other.route(2))
    assert (claim.messages, claim.dead_lettered) == ([], 1)
    assert (await queue.counts(), await other.counts()) == ((0, 0, 0), (1, 0, 0))
    assert (await other.contents())[0].failure == Payload(3, b"boom")
    [dead] = await other.take()
    assert (dead.receipt.message_id, dead.payload) == (first.receipt.message_id, first.payload)
    assert (dead.receive_count, dead.group_id) == (3, "g")
    assert dead.first_received_at_ms == first.first_received_at_ms
    assert dead.dead_letter_source_arn == SOURCE_ARN
    assert await queue.delete(second) == [Outcome.GONE]


async def test_claim_goes_on_past_a_dead_letter(queue, other):
    await queue.send("poison")
    await queue.take(hide_ms=0)
    await queue.send("good")
    claim = await queue.claim(1, dead_letter=other.route())
    assert (bodies(claim.messages), claim.dead_lettered) == (["good"], 1)


async def test_unclaimed_receive_brings_no_message_closer_to_death(queue, other):
    await queue.send("a")
    await queue.release(*await queue.take(), unclaim=True)
    assert bodies(await queue.take(dead_letter=other.route())) == ["a"]


async def test_each_link_of_a_chain_gets_its_own_receives(store, queue, other):
    last = await Queue.create(store, "last", fifo=queue.storage.fifo)
    await queue.send("a")
    for source, target in [(queue, other), (other, last)]:
        assert len(await source.take(hide_ms=0, dead_letter=target.route())) == 1
        assert (await source.claim(dead_letter=target.route())).dead_lettered == 1
    assert (await last.take())[0].receive_count == 3


@pytest.mark.parametrize("restart", [True, False])
async def test_retention_of_a_dead_letter(queue, other, clock, restart):
    sent_at_ms = clock.now_ms()
    await queue.send("a")
    await queue.take()
    clock.advance(HIDE_MS)
    await other.send("younger", group_id="another")
    await queue.claim(dead_letter=other.route(restart_retention=restart))
    lifetime_ms = RETENTION_MS + (HIDE_MS if restart or queue.storage.fifo else 0)
    clock.advance(sent_at_ms + lifetime_ms - 1 - clock.now_ms())
    assert "a" in bodies(await other.contents())
    clock.advance(1)
    left = bodies(await other.contents())
    assert "a" not in left
    assert await other.counts() == (len(left), 0, 0)
    assert sum(await other.expire()) == 2 - len(left)


async def test_fifo_dead_letter_joins_the_end_of_its_group_without_delay(store, fifo):
    target = await Queue.create(store, "dead", fifo=True)
    [sent] = await fifo.send("poison", deduplication_id="original")
    await fifo.take(hide_ms=0)
    await target.send("resident")
    await fifo.claim(dead_letter=target.route())
    resident, dead = await target.take()
    assert (bodies([resident]), dead.deduplication_id) == (["resident"], sent.message_id)
    await target.delete(resident)
    await target.release(dead)
    await target.configure(fifo_delay_ms=1000)
    assert bodies(await target.take()) == ["poison"]


@pytest.mark.parametrize("change", [Queue.purge, Queue.remove])
async def test_message_stays_when_its_route_is_stale(queue, other, change):
    await queue.send("a")
    await queue.take(hide_ms=0)
    route = other.route()
    await change(other)
    with pytest.raises(Conflict):
        await queue.claim(dead_letter=route)
    assert await queue.counts() == (1, 0, 0)


async def test_flood_of_dead_letters_moves_in_slices_and_in_order(queue, other):
    texts = [str(n) for n in range(3000)]
    await queue.send(*texts)
    await queue.take(len(texts), hide_ms=0)
    await queue.send("good")
    claims = [await queue.claim(dead_letter=other.route())]
    while claims[-1].unfinished:
        claims.append(await queue.claim(dead_letter=other.route()))
    assert len(claims) > 1
    assert sum(claim.dead_lettered for claim in claims) == len(texts)
    assert [body for claim in claims for body in bodies(claim.messages)] == ["good"]
    assert bodies(await other.contents()) == texts


async def test_peek_finds_what_a_claim_would_and_changes_nothing(queue):
    await queue.send("held", group_id="held")
    await queue.take()
    _, second, _ = await queue.send("aa", "bb", "cc")
    before = await queue.contents()
    assert bodies(await queue.peek()) == ["aa", "bb", "cc"]
    assert bodies(await queue.peek(limit=1)) == ["aa"]
    assert bodies(await queue.peek(max_bytes=1)) == ["aa"]
    assert bodies(await queue.peek(max_bytes=4)) == ["aa", "bb"]
    assert bodies(await queue.peek(last_sequence=second.sequence)) == ["aa", "bb"]
    assert await queue.contents() == before


async def test_peek_does_not_pass_a_blocked_fifo_head(fifo):
    await fifo.send("1", "2")
    await fifo.take(1)
    assert await fifo.peek() == []


async def test_peek_finds_an_old_message_behind_many_later_ones(queue, clock):
    [old] = await queue.send("old")
    await queue.take()
    for group in range(30):
        await queue.send("later", group_id=str(group))
    clock.advance(HIDE_MS)
    assert bodies(await queue.peek(limit=1, last_sequence=old.sequence)) == ["old"]


async def test_move_replaces_a_message_and_writes_the_catalog(store, queue, other, clock):
    await other.send("resident", deduplication_key="k")
    await queue.send("old", "stays")
    await queue.take(1)
    clock.advance(HIDE_MS)
    [old] = await queue.peek(1)
    new = other.message("new", deduplication_key="k")
    progress = Put(key("task", "move"), None, b"1 moved")
    await queue.move([Move(old.receipt, other.storage, new)], [progress])
    assert len(await queue.take()) == 1
    _, moved = await other.take()
    assert (moved.receipt.message_id, moved.receive_count) == (new.message_id, 1)
    assert moved.sent_at_ms == clock.now_ms()
    assert (await documents(store))[progress.key].body == b"1 moved"


@pytest.mark.parametrize("fault", ["claimed", "deleted", "twice", "target", "catalog"])
async def test_move_with_any_stale_part_does_nothing(store, queue, other, fault):
    await queue.send("a", group_id="a")
    await queue.send("b", group_id="b")
    moves = [Move(each.receipt, other.storage, other.message("new")) for each in await queue.peek()]
    moves.reverse()
    progress = Put(key("task", "move"), 1 if fault == "catalog" else None, b"")
    match fault:
        case "claimed":
            await queue.take(1, hide_ms=0)
        case "deleted":
            await queue.delete(*await queue.take(1))
        case "twice":
            moves.append(moves[0])
        case "target":
            await other.purge()
    before = await queue.contents()
    with pytest.raises(Conflict):
        await queue.move(moves, [progress])
    assert (await queue.contents(), await other.contents()) == (before, [])
    assert progress.key not in await documents(store)


async def test_replace_removes_messages_and_appends_any_number(store, queue, other):
    await queue.send("a", "b", "c")
    a, b, _ = await queue.contents()

    await store.replace(queue.storage, [a.receipt], [])
    await store.replace(queue.storage, [b.receipt], [(other.storage, other.message("new"))])

    assert bodies(await queue.take()) == ["c"]
    assert bodies(await other.take()) == ["new"]


async def test_replace_changes_nothing_while_a_message_is_in_flight(store, queue, other, clock):
    await queue.send("held", "free")
    await queue.take(1)
    both = receipts(await queue.contents())

    with pytest.raises(Conflict):
        await store.replace(queue.storage, both, [(other.storage, other.message("new"))])
    assert (await queue.counts(), await other.counts()) == ((1, 1, 0), (0, 0, 0))

    clock.advance(HIDE_MS)
    await store.replace(queue.storage, both, [])
    assert await queue.counts() == (0, 0, 0)


async def test_counts_leaves_out_a_storage_that_is_out_of_date(store, queue, other):
    await queue.send("a", "b")
    await queue.take(1)
    storages = [other.storage, queue.storage]
    await other.configure()

    assert await store.counts(storages) == {queue.storage.id: await store.count(queue.storage)}
