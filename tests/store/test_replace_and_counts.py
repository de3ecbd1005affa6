import pytest

from keepq.store.records import Conflict
from tests.support.store import HIDE_MS, bodies, receipts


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
