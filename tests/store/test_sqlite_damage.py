"""Each bit of one message's row is flipped in turn, in the file."""

import os
import random
from contextlib import closing

import apsw
import pytest

from keepq.store.records import Discard
from keepq.store.sqlite import SqliteStore
from tests.support.store import RETENTION_MS, Queue, bodies, discarded, receipts, sweep

FLIPS = int(os.environ.get("FLIPS", 25))
"""Set it to 1000 to try every bit."""
HEALTHY = ["a", "b", "c", "d"]


def row_bytes(path, table, message_id):
    """Where the row's cell lies. Its first byte is its length, and no index holds an id."""
    with closing(apsw.Connection(str(path))) as connection:
        page = connection.execute("SELECT pageno FROM dbstat WHERE name = ?", (table,)).get
    start = (page - 1) * 4096
    content = path.read_bytes()[start : start + 4096]
    cells = [int.from_bytes(content[8 + 2 * n : 10 + 2 * n]) for n in range(content[4])]
    [at] = [at for at in cells if message_id.encode() in content[at : at + 1 + content[at]]]
    return range(start + at, start + at + 1 + content[at])


def flipped_files(path, table, message_id):
    whole = path.read_bytes()
    flips = [(at, bit) for at in row_bytes(path, table, message_id) for bit in range(8)]
    for at, bit in random.Random(0).sample(flips, min(FLIPS, len(flips))):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :])
        yield at - flips[0][0], bit


@pytest.fixture(autouse=True)
def no_reserve(monkeypatch):
    monkeypatch.setattr("keepq.store.sqlite.disk.Disk.keep_reserve", lambda _: None)


@pytest.mark.parametrize("is_fifo", [False, True], ids=["standard", "fifo"])
async def test_the_rest_of_the_queue_is_served(tmp_path, clock, caplog, is_fifo):
    queue = await Queue.create(SqliteStore(tmp_path, clock), "q", fifo=is_fifo)
    neighbour = await Queue.create(queue.store, "neighbour")
    victim = (await queue.send("a", "b", "victim", "c", "d"))[2]
    await neighbour.send("other")
    await queue.store.close()
    set_aside = 0
    for flip in flipped_files(tmp_path / "keepq.db", "message", victim.message_id):
        caplog.clear()
        clock.shift_ms = 0
        store = queue.store = neighbour.store = SqliteStore(tmp_path, clock)
        served = []
        for _ in range(5):
            await queue.delete(*(messages := await queue.take(2)))
            served += bodies(messages)
            clock.advance(60_000)  # A time that is off by less than this only delays its group.
        healthy = [body for body in served if body != "victim"]
        assert (healthy if is_fifo else sorted(healthy)) == HEALTHY, flip
        if "victim" not in served:
            assert bodies(await discarded(store, queue.key)) == ["victim"], flip
            assert "It was set aside" in caplog.text, flip
            set_aside += 1
        assert await queue.counts() == (0, 0, 0), flip
        await queue.send("later")
        assert bodies(await queue.take() + await neighbour.take()) == ["later", "other"], flip
        await store.close()
    assert set_aside


async def test_the_other_discarded_messages_are_shown_and_erased(tmp_path, clock):
    store = SqliteStore(tmp_path, clock)
    queue = await Queue.create(store, "q")
    victim = (await queue.send("a", "b", "victim", "c", "d"))[2]
    await store.discard(queue.storage, receipts(await queue.take()), Discard("filtered"))
    await store.close()
    for flip in flipped_files(tmp_path / "keepq.db", "discarded", victim.message_id):
        store = SqliteStore(tmp_path, clock)
        assert set(bodies(await discarded(store, queue.key))) >= set(HEALTHY), flip
        clock.advance(RETENTION_MS)
        await sweep(store)
        assert sum(count.kept for count in await store.discard_counts()) <= 1, flip
        await store.close()


async def test_payload_with_a_damaged_id_hides_no_other(tmp_path, clock):
    queue = await Queue.create(SqliteStore(tmp_path, clock), "q")
    await queue.send("a", "b", "victim", "c", "d")
    await queue.store.close()
    content = bytearray((tmp_path / "keepq.db").read_bytes())
    content[content.index(b"victim") - 5] ^= 64  # The id stands before the four bytes of header.
    (tmp_path / "keepq.db").write_bytes(content)
    queue.store = SqliteStore(tmp_path, clock)
    assert bodies(await queue.take()) == ["a", "b", "", "c", "d"]
    await queue.store.close()
