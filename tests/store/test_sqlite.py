"""What is particular to the embedded store: its commits, its lock and its file."""

import asyncio
import shutil
from contextlib import closing
from types import SimpleNamespace

import apsw
import pytest

from keepq.base.errors import ServiceUnavailable, StartupError
from keepq.store.items import DiskLow, KeyRange, PutItem
from keepq.store.records import Conflict, Discard, Outcome, Payload, Put
from keepq.store.sqlite import SqliteStore
from keepq.store.sqlite.files import FILE_NAME
from tests.support.store import (
    RETENTION_MS,
    Queue,
    bodies,
    discard_counts,
    documents,
    key,
    receipts,
    sweep,
)

MIB = 2**20


@pytest.fixture
def connections():
    """Each connection that is opened, through apsw's own hook."""
    opened = []
    apsw.connection_hooks.append(opened.append)
    yield opened
    apsw.connection_hooks.remove(opened.append)


@pytest.fixture
async def store(tmp_path, clock, connections):
    store = SqliteStore(tmp_path, clock)
    yield store
    await store.close()


async def test_commits_are_synced_to_a_log(store, connections):
    [connection] = connections
    settings = [connection.pragma(name) for name in ("journal_mode", "synchronous", "fullfsync")]
    assert settings == ["wal", 2, 1]


async def test_waiting_requests_share_a_commit_and_are_answered_after_it(standard, connections):
    events = []

    def note_commit():
        events.append("commit")
        return False

    async def send():
        await standard.send("a")
        events.append("answer")

    connections[0].set_commit_hook(note_commit)
    await asyncio.gather(*(send() for _ in range(50)))
    assert events[0] == "commit"
    assert events.count("commit") <= 10  # One, unless a slow machine cuts a transaction short.
    assert await standard.counts() == (50, 0, 0)


async def test_failing_requests_do_not_fail_their_neighbours(store, standard, fifo):
    stale = Queue(store, "ordered", fifo.storage)
    await fifo.configure()
    await fifo.send("0")
    results = await asyncio.gather(
        fifo.send("1", deduplication_key="k"),
        stale.send("refused before it writes"),
        fifo.take(),
        store.catalog_write([Put(key("half"), None, b""), Put(standard.key, None, b"")]),
        fifo.send("2"),
        standard.send("breaks the schema", payload=Payload(None, b"")),
        standard.send("3"),
        return_exceptions=True,
    )
    failures = [type(result) for result in results if isinstance(result, Exception)]
    assert failures == [Conflict, Conflict, ServiceUnavailable]
    assert not results[0][0].duplicate
    assert [message.receive_count for message in results[2]] == [1, 1]
    assert bodies(await fifo.contents() + await standard.contents()) == ["0", "1", "2", "3"]
    assert key("half") not in await documents(store)
    assert [await fifo.counts(), await standard.counts()] == [(1, 2, 0), (1, 0, 0)]


async def test_change_to_a_queue_refuses_the_next_send_of_the_same_commit(store, standard):
    before, _, after = await asyncio.gather(
        standard.send("before"),
        store.catalog_write([Put(standard.key, standard.storage.version, b"")]),
        standard.send("after"),
        return_exceptions=True,
    )
    assert not before[0].duplicate
    assert isinstance(after, Conflict)


async def test_second_cycle_compiles_no_statement_again(queue, connections):
    compiled = []

    def note_compiling(*action):
        compiled.append(action)
        return apsw.SQLITE_OK

    connections[0].authorizer = note_compiling
    for limit in (5, 10):
        compiled.clear()
        await queue.send("a", "b")
        await queue.delete(*await queue.take(limit))
    assert compiled == []


async def test_delete_of_many_costs_no_more_behind_a_long_backlog(standard, connections):
    async def steps_to_delete():
        messages, steps = await standard.take(600), []
        connections[0].set_progress_handler(lambda: steps.append(1) or False, 100)
        assert await standard.delete(*messages) == [Outcome.DONE] * 600
        connections[0].set_progress_handler(None)
        return len(steps)

    await standard.send(*["x"] * 600)
    alone = await steps_to_delete()
    await standard.send(*["x"] * 5000)
    assert await steps_to_delete() <= alone * 1.1


async def test_caller_that_gives_up_does_not_disturb_its_neighbours(standard):
    impatient = asyncio.create_task(standard.send("maybe"))
    patient = asyncio.create_task(standard.send("certain"))
    await asyncio.sleep(0)
    impatient.cancel()
    await patient
    assert "certain" in bodies(await standard.contents())


async def test_failed_commit_acknowledges_nothing_and_the_store_recovers(
    store, standard, connections
):
    connections[0].set_commit_hook(lambda: True)  # Turns each commit into a rollback.
    results = await asyncio.gather(standard.send("a"), standard.send("b"), return_exceptions=True)
    assert [type(result) for result in results] == [ServiceUnavailable] * 2
    assert not await store.healthy()
    connections[0].set_commit_hook(None)
    assert await store.healthy()
    await standard.send("c")
    assert bodies(await standard.take()) == ["c"]


async def test_directory_is_locked_until_its_store_closes(tmp_path, clock):
    for _ in ("new", "reopened"):
        first = SqliteStore(tmp_path, clock)
        with pytest.raises(StartupError, match="locked by another keepq"):
            SqliteStore(tmp_path, clock)
        assert await first.healthy()
        await first.close()


async def test_newer_format_is_refused_and_left_alone(tmp_path, clock):
    await SqliteStore(tmp_path, clock).close()
    with closing(apsw.Connection(str(tmp_path / FILE_NAME))) as connection:
        connection.pragma("user_version", 999)
    before = (tmp_path / FILE_NAME).read_bytes()
    with pytest.raises(StartupError, match="format 999, which is newer"):
        SqliteStore(tmp_path, clock)
    assert (tmp_path / FILE_NAME).read_bytes() == before


async def test_file_that_is_no_database_is_refused(tmp_path, clock):
    (tmp_path / FILE_NAME).write_text("not a database\n" * 100)
    with pytest.raises(StartupError, match="not a keepq database"):
        SqliteStore(tmp_path, clock)


async def test_stores_have_their_own_secrets(store, clock):
    other = SqliteStore(None, clock)
    assert other.secret != store.secret
    await other.close()


@pytest.mark.parametrize("ending", ["delete", "purge", "expiry"])
async def test_space_is_reused(store, queue, clock, connections, ending):
    pages = []
    for generation in range(3):
        for group in range(20):
            await queue.send(*["x" * 2000] * 20, group_id=f"{generation}-{group}")
        await queue.release(*await queue.take(100), failure=Payload(0, bytes(4000)))
        match ending:
            case "delete":
                await queue.delete(*await queue.take(400))
            case "purge":
                await queue.purge()
            case "expiry":
                clock.advance(RETENTION_MS)
                await queue.expire()
                clock.advance(RETENTION_MS)
        await sweep(store)
        pages.append(connections[0].pragma("page_count"))
    assert pages[-1] <= pages[0] * 1.1


async def test_file_shrinks_after_a_large_purge(store, standard, connections):
    await standard.send(*["x" * MIB] * 60)
    full_pages = connections[0].pragma("page_count")
    await standard.purge()
    await sweep(store)
    assert connections[0].pragma("page_count") < full_pages * 0.6


async def test_idle_store_notes_that_it_runs_once_a_minute_if_it_holds_messages(
    store, standard, clock, connections, tmp_path
):
    async def commits_in_ten_minutes():
        before = connections[0].execute("SELECT commits FROM store").get
        for _ in range(20):
            clock.advance(30_000)
            await sweep(store)
        return connections[0].execute("SELECT commits FROM store").get - before

    assert await commits_in_ten_minutes() == 0
    await standard.send("a")
    assert await commits_in_ten_minutes() == 10

    (tmp_path / "restored").mkdir()
    async with store.backup() as path:
        shutil.copy(path, tmp_path / "restored" / FILE_NAME)
    clock.advance(2 * RETENTION_MS)
    restored = SqliteStore(tmp_path / "restored", clock)
    assert await restored.oldest_ages_ms() == {standard.storage.id: 600_000}
    await restored.close()


async def test_discarded_messages_give_way_on_a_low_disk(store, standard, monkeypatch):
    async def drop(count):
        await standard.send(*["x" * MIB] * count)
        await store.discard(standard.storage, receipts(await standard.take(count)), failed)

    def leave_free(size_mib):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=size_mib * MIB))

    failed = Discard("failed")
    await drop(10)
    leave_free(30)
    await standard.send("there is room for this")
    assert await discard_counts(store) == {(standard.key, failed): (6, 4)}
    leave_free(20)
    await sweep(store)
    assert await discard_counts(store) == {(standard.key, failed): (0, 10)}
    await store.discard(standard.storage, receipts(await standard.take()), failed)
    assert await discard_counts(store) == {(standard.key, failed): (0, 11)}


async def test_uploads_and_then_logs_give_way_before_a_send_is_refused(
    store, standard, monkeypatch, caplog
):
    def leave_free(mib):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=mib * 2**20))

    def put(partition, number=0, **options):
        return [PutItem(partition, bytes([number]), Payload(0, bytes(2**20)), **options)]

    leave_free(280)
    with pytest.raises(DiskLow):
        await store.write(put("upload"), bulk=True)
    for number in reversed(range(6)):
        await store.write(put("logs", number, expendable=True))
    leave_free(60)
    with pytest.raises(DiskLow):
        await store.write(put("logs", expendable=True))
    await store.write(put("schedules"))
    leave_free(31)
    await standard.send("fits where the oldest logs were")
    kept, _ = await store.read_items(KeyRange("logs"), limit=9, max_bytes=1, values=False)
    assert [each.key[0] for each in kept] == [0, 1, 2]
    assert "oldest logs and metrics" in caplog.text
    await sweep(store)
    assert list(await store.partition_sizes("")) == ["schedules"]
