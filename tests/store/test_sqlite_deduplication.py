"""What the contract suite cannot see of the log of deduplication keys."""

import shutil

import pytest

from keepq.base.errors import ServiceUnavailable
from keepq.store.postgres.transfer import opened_source
from keepq.store.records import DEDUPLICATION_MS
from keepq.store.sqlite import deduplication
from tests.support.store import bodies, sweep

BACKENDS = ["sqlite"]


@pytest.fixture(autouse=True)
def no_reserve(monkeypatch):
    monkeypatch.setattr("keepq.store.sqlite.disk.Disk.keep_reserve", lambda _: None)


def rows(store, table):
    return store._connection.execute(f"SELECT count(*) FROM {table}").get


async def test_key_of_a_failed_commit_drops_no_later_message(store, fifo):
    store._connection.set_commit_hook(lambda: True)
    with pytest.raises(ServiceUnavailable):
        await fifo.send("refused", deduplication_key="k")
    store._connection.set_commit_hook(None)
    await fifo.send("again", deduplication_key="k")
    await fifo.send("repeat", deduplication_key="k")
    assert bodies(await fifo.take()) == ["again"]


async def test_keys_whose_fingerprints_are_equal_are_told_apart(fifo, monkeypatch):
    monkeypatch.setattr(deduplication, "_locate", lambda *_: (0, b"same"))
    for key in "xyxy":
        await fifo.send(key, deduplication_key=key)
    assert bodies(await fifo.take()) == ["x", "y"]


async def test_migration_includes_the_log_and_leaves_the_file_as_it_is(store, fifo, tmp_path):
    await fifo.send("a", deduplication_key="k")
    copy = tmp_path / "copy/keepq.db"
    copy.parent.mkdir()
    async with store.backup() as path:
        shutil.copy(path, copy)
    before = copy.read_bytes()
    with opened_source(copy.parent) as source:
        assert source.execute("SELECT key FROM deduplication").fetchall() == [("k",)]
    assert copy.read_bytes() == before


async def test_deduplication_keys_outlast_a_restart_and_the_bound_on_memory(
    fifo, reopen, clock, monkeypatch
):
    monkeypatch.setattr(deduplication, "FINGERPRINTS_MAX", 2)
    firsts = [await fifo.send("a", deduplication_key=key) for key in "wxyz"]
    store = await reopen(fifo)
    assert (rows(store, "deduplication_log"), rows(store, "deduplication")) == (2, 2)
    for key, [first] in zip("wxyz", firsts, strict=True):
        [again] = await fifo.send("a", deduplication_key=key)
        assert (again.duplicate, again.sequence) == (True, first.sequence)
    clock.advance(DEDUPLICATION_MS)
    await sweep(store)
    [later] = await fifo.send("a", deduplication_key="w")
    assert not later.duplicate
    assert (rows(store, "deduplication_log"), rows(store, "deduplication")) == (1, 0)
