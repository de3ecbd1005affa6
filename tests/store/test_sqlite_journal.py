"""What the contract suite cannot see of the journal: what is on disk, and what a failure leaves."""

import asyncio
import shutil

import pytest

from keepq.base.errors import ServiceUnavailable
from keepq.store.postgres.transfer import opened_source
from keepq.store.records import DEDUPLICATION_MS, Outcome
from keepq.store.sqlite import SqliteStore, deduplication
from keepq.store.sqlite.backups import opened_backup
from keepq.store.sqlite.journal import queues
from tests.support.journal import close_as_if_killed, journal_at_once
from tests.support.store import Queue, bodies, sweep

BACKENDS = ["sqlite"]


@pytest.fixture(autouse=True)
def killed_at_close(monkeypatch):
    close_as_if_killed(monkeypatch)
    monkeypatch.setattr("keepq.store.sqlite.disk.Disk.keep_reserve", lambda _: None)


@pytest.fixture
def at_once(monkeypatch):
    journal_at_once(monkeypatch)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "data/keepq.db"


def rows(store, table):
    return store._connection.execute(f"SELECT count(*) FROM {table}").get


async def reopen_damaged(open_stores, open_store, file, damage, *queues):
    await open_stores.pop().close()
    content = bytearray(file.read_bytes())
    damage(content)
    file.write_bytes(content)
    open_stores.append(await open_store())
    for each in queues:
        each.store = open_stores[0]


async def test_busy_queue_enters_without_draining_and_leaves_when_idle(store, queue, clock):
    await queue.send("held", group_id="own" if queue.storage.fifo else None)
    await queue.take()
    for _ in range(10):
        await queue.send(*"abcdefghij")
        await queue.delete(*await queue.take())
    await queue.send("young")
    await queue.counts(), await queue.contents(), await queue.peek(), await queue.expire()
    await sweep(store)
    assert (rows(store, "message"), rows(store, "journal")) == (1, 1)
    clock.advance(20_000)
    await sweep(store)
    assert (rows(store, "message"), rows(store, "journal")) == (2, 0)
    assert await queue.counts() == (1, 1, 0)


@pytest.mark.parametrize(
    ("count", "size_bytes"), [(queues.QUEUE_ROWS_MAX, 1), (1, queues.QUEUE_BYTES_MAX)]
)
async def test_queue_past_a_bound_spills(at_once, store, standard, count, size_bytes):
    await standard.send("first")
    await standard.send(*["x" * size_bytes] * count)
    assert (rows(store, "message"), rows(store, "journal")) == (count + 1, 0)
    assert bodies(await standard.take(1)) == ["first"]


async def test_failed_commit_leaves_memory_as_the_disk_is(at_once, store, queue):
    await queue.send("held", "ready")
    [held] = await queue.take(1)
    store._connection.set_commit_hook(lambda: True)
    calls = queue.send("refused", deduplication_key="k"), queue.delete(held), queue.take()
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert [type(each) for each in results] == [ServiceUnavailable] * 3
    assert await queue.counts() == (1, 1, 0)
    store._connection.set_commit_hook(None)
    assert await queue.delete(held) == [Outcome.DONE]
    await queue.send("again", deduplication_key="k")
    taken = await queue.take()
    assert (bodies(taken), taken[0].receive_count) == (["ready", "again"], 1)


async def test_start_replays_into_the_tables(at_once, queue, reopen):
    await queue.send("deleted", "held", "ready")
    deleted, held = await queue.take(2)
    await queue.delete(deleted)
    store = await reopen(queue)
    assert rows(store, "message") == 0
    await sweep(store)
    assert (rows(store, "message"), rows(store, "journal")) == (2, 0)
    assert await queue.delete(held) == [Outcome.DONE]
    assert bodies(await queue.take()) == ["ready"]


@pytest.mark.parametrize(
    ("hit", "served"),
    [("changes", ["a", "d"]), ("payload", ["a", "wictim", "c", "d"])],
)
async def test_damaged_record_takes_no_other_commit(
    at_once, queue, open_stores, open_store, file, caplog, hit, served
):
    await queue.send("a")
    victim, _ = await queue.send("victim", "c")
    await queue.send("d")

    def damage(content):
        content[content.index(victim.message_id.encode() if hit == "changes" else b"victim")] ^= 1

    await reopen_damaged(open_stores, open_store, file, damage, queue)
    assert bodies(await queue.take()) == served
    assert ("damaged records of the journal: 1" in caplog.text) == (hit == "changes")


async def test_record_whose_pages_sqlite_cannot_follow_takes_no_other(
    at_once, store, queue, open_stores, open_store, file
):
    for body in ("a", "lost" * 5000, "c"):
        await queue.send(body)
    page = store._connection.execute(
        "SELECT min(pageno) FROM dbstat WHERE pagetype = 'overflow' AND name = 'journal'"
    ).get

    def damage(content):
        content[(page - 1) * 4096 : (page - 1) * 4096 + 4] = b"\x7f" * 4

    await reopen_damaged(open_stores, open_store, file, damage, queue)
    await queue.send("d")
    assert bodies(await queue.take()) == ["a", "", "c", "d"]
    assert queue.store.degraded() == "damaged"


async def test_damaged_record_of_a_dead_letter_makes_no_second_copy(
    at_once, store, standard, open_stores, open_store, file
):
    dead = await Queue.create(store, "dead")
    await standard.send("poison", "other")
    await standard.take(1, hide_ms=0)
    await standard.take(1, dead_letter=dead.route())
    last = store._connection.execute("SELECT changes FROM journal ORDER BY id DESC LIMIT 1").get

    def damage(content):
        content[content.index(last) + len(last) - 1] ^= 1

    await reopen_damaged(open_stores, open_store, file, damage, standard, dead)
    assert bodies(await standard.take() + await dead.take()) == ["other", "poison"]


async def test_backup_and_migration_include_the_journal(at_once, store, fifo, tmp_path, clock):
    await fifo.send("young", deduplication_key="k")
    copy = tmp_path / "copy/keepq.db"
    copy.parent.mkdir()
    async with store.backup() as path:
        shutil.copy(path, copy)
    with opened_backup(copy) as contents:
        assert contents.message_count() == 1
        assert [payload.data for _, payload in contents.payloads()] == [b"young"]
    before = copy.read_bytes()
    with opened_source(copy.parent) as source:
        query = """SELECT data, key, backlog.message_count, head_sequence = message.sequence
                   FROM message, payload, deduplication, backlog, message_group"""
        assert source.execute(query).fetchall() == [(b"young", "k", 1, 1)]
    assert copy.read_bytes() == before
    fifo.store = SqliteStore(copy.parent, clock)
    assert bodies(await fifo.take()) == ["young"]
    await fifo.store.close()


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
