import pytest
from msgspec.structs import replace

from keepq.store.records import (
    DISCARDED_ROW_BYTES,
    LOSS_SHOWN_MS,
    Conflict,
    Discard,
    Discarded,
    NewDiscard,
    Payload,
    PublishedMessage,
    Remove,
    TopicSequence,
)
from tests.support.store import (
    RETENTION_MS,
    SOURCE_ARN,
    Queue,
    bodies,
    discard_counts,
    discarded,
    key,
    receipts,
    sweep,
)

KEEP_MS = 345_600_000
MIB = 2**20
EXPIRED, FILTERED, FAILED = Discard("expired"), Discard("filtered", "a mapping"), Discard("failed")
UNDELIVERABLE = Discard("undeliverable", "a route", "arn:aws:sqs:us-east-1:000000000000:gone")
BUS = key("no-such-bus", "bus")


async def drop(queue, discard, *texts):
    await queue.send(*texts)
    return await queue.store.discard(queue.storage, receipts(await queue.take(1000)), discard)


async def drop_new(queue, source, *texts):
    discards = [NewDiscard(source, queue.message(text), UNDELIVERABLE) for text in texts]
    await queue.store.publish([PublishedMessage(None, [], discards=discards)])


async def test_expired_dead_letter_is_kept_whole_and_can_go_back(store, queue, other, clock):
    await queue.send("a", deduplication_id="d")
    await queue.release(*await queue.take(), failure=Payload(1, b"boom"))
    await queue.take(dead_letter=other.route())
    [claimed] = await other.take()
    assert (claimed.receive_count, claimed.earlier_receives) == (2, 1)
    [before] = await other.contents()
    clock.advance(RETENTION_MS)
    await other.expire()

    [kept] = await discarded(store, other.key)
    how = Discarded(EXPIRED, clock.now_ms(), RETENTION_MS)
    assert kept == replace(before, state="ready", discarded=how)
    [count] = await store.discard_counts()
    assert (count.source, count.kept_bytes) == (other.key, 1 + DISCARDED_ROW_BYTES)
    assert count.last_sequence == kept.receipt.sequence

    same = replace(other.message("a"), message_id=kept.receipt.message_id)
    replacements = [(other.storage, same), (other.storage, other.message("new"))]
    await store.replace_discarded(other.key, [kept.receipt], replacements)
    await sweep(store)
    assert [(m.failure, m.dead_letter_source_arn) for m in await other.contents()] == [
        (Payload(1, b"boom"), SOURCE_ARN),
        (None, None),
    ]
    assert await discarded(store, other.key) == await store.discard_counts() == []


async def test_fifo_claim_comes_back_for_an_expiring_head_and_keeps_it(store, fifo, clock):
    await fifo.send("head")
    clock.advance(RETENTION_MS - 1000)
    await fifo.send("behind")
    assert (await fifo.claim(1, find_next=True)).next_in_ms == 1000
    clock.advance(1000)
    assert bodies(await fifo.take()) == ["behind"]
    assert bodies(await discarded(store, fifo.key)) == ["head"]


async def test_storage_says_how_its_expired_messages_are_kept(store, queue, other, clock):
    await queue.configure(retention_ms=1000, expiry=FAILED)
    await other.configure(retention_ms=1000, expiry=None)
    for each in (queue, other):
        await each.send("a")
        clock.advance(1000)
        assert await each.expire() == [1]
    [kept] = await discarded(store, queue.key)
    assert kept.discarded.kept_for_ms == KEEP_MS - 1000
    assert await discard_counts(store) == {(queue.key, FAILED): (1, 0)}


async def test_only_the_latest_receipt_discards(store, queue):
    await queue.send("a", "b", "c")
    [old] = await queue.take(1, hide_ms=0)
    held = await queue.take()
    await queue.release(held[0], hide_ms=1000, failure=Payload(0, b"earlier"))
    assert await store.discard(queue.storage, [old.receipt], FAILED) == 0
    chosen = receipts([held[0], held[0], held[1]])
    assert await store.discard(queue.storage, chosen, FAILED, Payload(0, b"last")) == 2
    kept = await discarded(store, queue.key)
    assert sorted(bodies(kept)) == sorted(bodies(held[:2]))
    assert [each.failure for each in kept] == [Payload(0, b"last")] * 2
    assert await queue.counts() == (0, 1, 0)


async def test_publish_keeps_copies_that_no_queue_took_once_for_each_topic_message(store, fifo):
    topic = await Queue.create(store, "topic", fifo=True)
    for text, sequence in zip(["first", "again"], await store.draw_sequences(2), strict=True):
        message = fifo.message(text, deduplication_id="d")
        topic_sequence = TopicSequence(message.message_id, sequence, "group", "key", False)
        discards = [NewDiscard(topic.key, message, UNDELIVERABLE)]
        await store.publish([PublishedMessage(topic.storage, [], topic_sequence, discards)])
    await drop_new(fifo, BUS, "event")
    [kept] = await discarded(store, topic.key)
    assert (kept.payload.data, kept.group_id, kept.deduplication_id) == (b"first", "group", "d")
    assert kept.discarded.discard == UNDELIVERABLE
    assert await discard_counts(store, BUS) == {(BUS, UNDELIVERABLE): (1, 0)}


async def test_a_move_keeps_its_discards_only_if_it_happens(store, standard):
    await standard.send("event")
    [event] = await standard.contents()
    discards = [NewDiscard(BUS, standard.message("copy"), UNDELIVERABLE)]
    await store.replace(standard.storage, [event.receipt], [], discards=discards)
    with pytest.raises(Conflict):
        await store.replace(standard.storage, [event.receipt], [], discards=discards)
    assert bodies(await discarded(store, BUS)) == ["copy"]


async def test_pages_are_in_order_across_reasons(store, standard):
    for number, discard in enumerate([FILTERED, FAILED, FILTERED]):
        await drop(standard, discard, f"{number}a", f"{number}b")
    everything = ["0a", "0b", "1a", "1b", "2a", "2b"]
    assert bodies(await discarded(store, standard.key, limit=4)) == everything
    assert bodies(await discarded(store, standard.key, max_bytes=1)) == everything
    page = await store.browse_discarded(standard.key, after=0, limit=4, max_bytes=6)
    assert bodies(page.messages) == everything[:3]


async def test_replacing_is_all_or_nothing(store, standard):
    await drop(standard, FILTERED, "a", "b")
    first, second = receipts(await discarded(store, standard.key))
    await store.replace_discarded(standard.key, [first], [])
    for source, chosen in [(standard.key, [second, first]), (BUS, [second])]:
        with pytest.raises(Conflict):
            await store.replace_discarded(
                source, chosen, [(standard.storage, standard.message("x"))]
            )
    assert bodies(await discarded(store, standard.key)) == ["b"]
    assert await standard.contents() == []


@pytest.mark.parametrize("ending", [Queue.purge, Queue.remove])
async def test_purge_and_deletion_erase_the_queues_own_at_once(
    store, standard, fifo, clock, ending
):
    await standard.configure(retention_ms=1000)
    await standard.send("expired")
    clock.advance(1000)
    await standard.expire()
    await drop(standard, FILTERED, "filtered")
    await drop(standard, FAILED, "failed")
    await drop(fifo, FILTERED, "another queue's")
    erased = (await discarded(store, standard.key))[0]
    await standard.send("purged")
    await ending(standard)
    with pytest.raises(Conflict):
        await store.replace_discarded(standard.key, [erased.receipt], [])
    if ending is Queue.remove:
        standard = await Queue.create(store, "standard")
    await drop(standard, FILTERED, "later")
    for _ in ("before a sweep", "after"):
        assert bodies(await discarded(store, standard.key)) == ["failed", "later"]
        assert await discard_counts(store) == {
            (standard.key, FAILED): (1, 0),
            (standard.key, FILTERED): (1, 0),
            (fifo.key, FILTERED): (1, 0),
        }
        await sweep(store)


async def test_removal_can_keep_the_storage(store, queue):
    await queue.send("held", "ready")
    await queue.take(1)
    await store.catalog_write([Remove(queue.key, queue.storage.version, FAILED)])
    await sweep(store)
    assert bodies(await discarded(store, queue.key)) == ["held", "ready"]
    assert await discard_counts(store) == {(queue.key, FAILED): (2, 0)}


async def test_time_is_bounded_by_the_setting_and_the_retention(store, standard, clock):
    await standard.configure(retention_ms=60_000)
    await standard.send("expired")
    clock.advance(60_000)
    await standard.expire()
    await drop(standard, FILTERED, "filtered")
    for step_ms, left in [
        (59_999, ["expired", "filtered"]),
        (1, ["filtered"]),
        (KEEP_MS - 60_001, ["filtered"]),
        (1, []),
    ]:
        clock.advance(step_ms)
        assert bodies(await discarded(store, standard.key)) == left
        await sweep(store)
        assert [*(await discard_counts(store)).values()] == [(1, 0)] * len(left)


async def test_the_retention_once_more_counts_from_expiry_not_from_removal(store, standard, clock):
    await standard.configure(retention_ms=60_000)
    await standard.send("too late")
    clock.advance(30_000)
    await standard.send("late")
    clock.advance(100_000)
    await standard.expire()
    kept = await discarded(store, standard.key)
    assert (bodies(kept), kept[0].discarded.kept_for_ms) == (["late"], 20_000)


async def test_after_a_cut_older_messages_are_kept_for_the_longest_retention(
    store, standard, clock
):
    await standard.send("before")
    await standard.configure(retention_ms=5000, retention_before_cut_ms=900_000)
    await standard.configure(retention_ms=1000, retention_before_cut_ms=5000)
    await standard.send("after")
    clock.advance(1000)
    await standard.expire()
    kept = await discarded(store, standard.key)
    assert [each.discarded.kept_for_ms for each in kept] == [900_000, 1000]


async def test_zero_keeps_none_and_counts_them_for_a_day(standard, reopen, clock):
    await drop(standard, FAILED, "from before")
    store = await reopen(standard, keep_discarded_seconds=0)
    assert await drop(standard, FILTERED, "a", "b") == 2
    await sweep(store)
    store = await reopen(standard)
    assert await discarded(store, standard.key) == []
    assert await discard_counts(store) == {(standard.key, FILTERED): (0, 2)}
    clock.advance(LOSS_SHOWN_MS)
    assert await store.discard_counts() == []


async def test_oldest_of_the_largest_source_give_way(standard, reopen):
    store = await reopen(standard, max_discarded_bytes=MIB)
    await drop(standard, FILTERED, "old", "small")
    for number in range(15):
        await drop_new(standard, BUS, f"{number:02}" * 50_000)
    await sweep(store)
    assert bodies(await discarded(store, standard.key)) == ["old", "small"]
    assert [int(body[:2]) for body in bodies(await discarded(store, BUS))] == [*range(5, 15)]
    assert await discard_counts(store, BUS) == {(BUS, UNDELIVERABLE): (10, 5)}
