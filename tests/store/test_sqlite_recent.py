"""The copies that spare SQLite a read never outvote the tables, and stay within their bounds."""

import pytest

from keepq.base.errors import ServiceUnavailable
from keepq.store.records import Outcome
from keepq.store.sqlite import recent
from tests.support.store import bodies, sweep

BACKENDS = ["sqlite"]


async def test_change_that_failed_to_commit_is_not_remembered(store, fifo):
    await fifo.send("held")
    [held] = await fifo.take()
    store._connection.set_commit_hook(lambda: True)
    with pytest.raises(ServiceUnavailable):
        await store.change_visibility(fifo.storage, [(held.receipt, 0)], old_may_shorten=False)
    store._connection.set_commit_hook(None)
    assert await fifo.delete(held) == [Outcome.DONE]


async def test_copies_are_bounded_and_the_sweep_drops_them(store, standard):
    copies = store._tables.recent
    texts = [f"{number:0500}" for number in range(3 * recent.ROWS_MAX)]
    for text in texts:
        await standard.send(text)
        size_bytes = sum(len(each.data) for each in copies._payloads.values())
        assert 0 < size_bytes <= recent.PAYLOAD_BYTES_MAX
    for text in texts[:-1]:
        assert bodies(await standard.take(1)) == [text]
        assert 0 < len(copies.claimed) <= recent.ROWS_MAX
    await sweep(store)
    assert (copies._payloads, copies.claimed) == ({}, {})
