import uuid

from msgspec.structs import replace

from keepq.store.records import Outcome, Payload
from tests.support.store import HIDE_MS, TWELVE_HOURS_MS, bodies


async def test_deleted_message_is_gone_for_good(queue, clock):
    await queue.send("a", "b")
    first, _ = await queue.take()
    assert await queue.delete(first, first) == [Outcome.DONE, Outcome.GONE]
    assert await queue.change_visibility(first, 0) == Outcome.GONE
    await queue.release(first, unclaim=True)
    clock.advance(HIDE_MS)
    assert await queue.counts() == (1, 0, 0)
    assert bodies(await queue.take()) == ["b"]


async def test_receipt_works_only_in_its_storage_and_for_its_message(store, queue, other):
    await queue.send("a")
    [message] = await queue.take()
    assert await other.delete(message) == [Outcome.GONE]
    assert await other.change_visibility(message, 0) == Outcome.GONE
    await other.release(message)
    mistaken = replace(message.receipt, message_id=str(uuid.uuid4()))
    assert await store.delete(queue.storage, [mistaken]) == [Outcome.GONE]
    assert await queue.counts() == (0, 1, 0)


async def test_receipt_from_before_a_purge_touches_nothing(queue):
    await queue.send("old")
    [old] = await queue.take()
    await queue.purge()
    await queue.send("new")
    assert await queue.delete(old) == [Outcome.GONE]
    assert bodies(await queue.take()) == ["new"]


async def test_hide_counts_from_now(queue, clock):
    await queue.send("a")
    [message] = await queue.take()
    clock.advance(100)
    assert await queue.change_visibility(message, 500) == Outcome.DONE
    clock.advance(499)
    assert await queue.take() == []
    clock.advance(1)
    assert bodies(await queue.take()) == ["a"]


async def test_twelve_hour_cap_counts_from_the_latest_claim(queue, clock):
    await queue.send("a")
    await queue.take()
    clock.advance(HIDE_MS)
    [message] = await queue.take()
    clock.advance(1000)
    assert await queue.change_visibility(message, TWELVE_HOURS_MS - 1001) == Outcome.DONE
    assert await queue.change_visibility(message, TWELVE_HOURS_MS - 1000) == Outcome.TOO_LONG
    assert (await queue.claim(find_next=True)).next_in_ms == TWELVE_HOURS_MS - 1001


async def test_standard_receipt_works_after_its_timeout(standard, clock):
    await standard.send("a", "b")
    first, second = await standard.take()
    clock.advance(HIDE_MS)
    assert await standard.delete(first) == [Outcome.DONE]
    assert await standard.change_visibility(second, 1) == Outcome.DONE
    assert await standard.counts() == (0, 1, 0)


async def test_old_standard_receipt_extends_and_deletes_but_does_not_shorten(standard):
    await standard.send("a")
    [old] = await standard.take(hide_ms=0)
    await standard.take()
    assert await standard.change_visibility(old, 0) == Outcome.DONE
    assert (await standard.claim(find_next=True)).next_in_ms == HIDE_MS
    assert await standard.change_visibility(old, HIDE_MS + 1) == Outcome.DONE
    assert (await standard.claim(find_next=True)).next_in_ms == HIDE_MS + 1
    assert await standard.delete(old) == [Outcome.DONE]
    assert await standard.counts() == (0, 0, 0)


async def test_old_standard_receipt_shortens_when_allowed(standard):
    await standard.send("a")
    [old] = await standard.take(hide_ms=0)
    await standard.take()
    assert await standard.change_visibility(old, 0, old_may_shorten=True) == Outcome.DONE
    assert bodies(await standard.take()) == ["a"]


async def test_release_counts_from_now(queue, clock):
    await queue.send("a")
    [message] = await queue.take()
    clock.advance(400)
    await queue.release(message, hide_ms=1000)
    clock.advance(999)
    assert await queue.take() == []
    clock.advance(1)
    [again] = await queue.take()
    assert again.receive_count == 2


async def test_release_keeps_a_deadline_that_the_holder_chose(queue):
    await queue.send("a")
    [message] = await queue.take()
    await queue.change_visibility(message, 5000)
    await queue.release(message, failure=Payload(0, b"boom"))
    assert (await queue.claim(find_next=True)).next_in_ms == 5000
    assert (await queue.contents())[0].failure == Payload(0, b"boom")


async def test_unclaimed_receive_does_not_count_but_its_receipt_is_not_reused(queue, clock):
    await queue.send("a")
    [first] = await queue.take()
    await queue.change_visibility(first, 5000)
    await queue.release(first, unclaim=True)
    clock.advance(7)
    [second] = await queue.take()
    assert (second.receive_count, second.first_received_at_ms) == (1, clock.now_ms())
    assert second.receipt.claim_number > first.receipt.claim_number


async def test_unclaiming_twice_gives_back_one_receive(queue):
    await queue.send("a")
    await queue.take(hide_ms=0)
    [message] = await queue.take()
    await queue.release(message, unclaim=True)
    await queue.release(message, unclaim=True)
    assert (await queue.take())[0].receive_count == 2


async def test_release_with_an_old_receipt_is_ignored(queue):
    await queue.send("a")
    [old] = await queue.take(hide_ms=0)
    await queue.take()
    await queue.release(old, unclaim=True, failure=Payload(0, b"late"))
    [message] = await queue.contents()
    assert (message.state, message.receive_count, message.failure) == ("in-flight", 2, None)


async def test_latest_failure_note_shows_when_browsing_only(queue):
    await queue.send("a")
    for failure in (Payload(1, b"first"), Payload(2, b"second"), None):
        [message] = await queue.take()
        assert message.failure is None
        await queue.release(message, failure=failure)
    assert (await queue.contents())[0].failure == Payload(2, b"second")
