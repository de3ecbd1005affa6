"""The database's files are removed, replaced or mixed up, as happens on a bad day."""

import shutil
from contextlib import closing

import apsw
import pytest

from keepq.base.clock import Clock
from keepq.base.errors import StartupError
from keepq.cli.client import Client
from keepq.store.records import Put
from keepq.store.sqlite import SqliteStore
from tests.support.disks import create, drain, health, refused, send
from tests.support.samples import FOLDER
from tests.support.store import documents, key

BOTH = ("keepq.db", "keepq.db-wal")


def contents(data):
    return [(data / name).read_bytes() for name in BOTH]


def as_after_a_crash(data, target):
    return shutil.copytree(data, target, ignore=shutil.ignore_patterns("reserve"))


def assert_refused_unharmed(data):
    before = contents(data)
    with pytest.raises(StartupError, match=r"does not belong with keepq\.db-wal.*keepq restore"):
        SqliteStore(data, Clock())
    assert contents(data) == before


async def write(store, *names):
    for name in names:
        await store.catalog_write([Put(key(name), None, bytes(3000))])


@pytest.mark.parametrize("copy", ["backup", "stopped server's file", "another store's file"])
async def test_a_copy_beside_the_log_of_a_crash_is_refused(data, tmp_path, copy):
    for directory in (data, tmp_path / "other"):
        store = SqliteStore(directory, Clock())
        await write(store, "first")
        await store.close()
    saved = ((data if "stopped" in copy else tmp_path / "other") / "keepq.db").read_bytes()
    store = SqliteStore(data, Clock())
    await write(store, "second")
    await store.close()
    store = SqliteStore(data, Clock())
    await write(store, "third")
    if copy == "backup":
        async with store.backup() as path:
            saved = path.read_bytes()
    await write(store, "last")
    crashed = as_after_a_crash(data, tmp_path / "crashed")
    await store.close()

    own, log = contents(crashed)
    (crashed / "keepq.db").write_bytes(saved)
    assert_refused_unharmed(crashed)

    # Both ways on that the error names, and a crash of the restored server is an honest one.
    (crashed / "keepq.db-wal").unlink()
    store = SqliteStore(crashed, Clock())
    await write(store, "last")
    again = as_after_a_crash(crashed, tmp_path / "again")
    await store.close()
    (crashed / "keepq.db").write_bytes(own)
    (crashed / "keepq.db-wal").write_bytes(log)
    for directory in (crashed, again):
        store = SqliteStore(directory, Clock())
        assert {key("first"), key("last")} <= set(await documents(store))
        await store.close()


@pytest.mark.parametrize("restored_before", [False, True])
async def test_the_files_of_format_1_are_told_apart_too(data, tmp_path, restored_before):
    def back_up(connection, path):
        copy = apsw.Connection(str(path))
        with closing(copy), copy.backup("main", connection, "main") as backup:
            backup.step()

    def grow(connection, rows):
        for _ in range(rows):
            connection.execute("INSERT INTO payload (key_id, data) VALUES (0, randomblob(900))")

    shutil.copytree(FOLDER / "format-1/data", data)
    if restored_before:
        with closing(apsw.Connection(str(FOLDER / "format-1/data/keepq.db"), 1)) as sample:
            (data / "keepq.db").unlink()
            back_up(sample, data / "keepq.db")
    with closing(apsw.Connection(str(data / "keepq.db"))) as old:
        old.execute("PRAGMA locking_mode=exclusive; PRAGMA journal_mode=wal").fetchall()
        back_up(old, tmp_path / "backup.db")
        grow(old, 50)
        old.wal_checkpoint()
        grow(old, 20)
        honest, mixed = (as_after_a_crash(data, tmp_path / name) for name in ("honest", "mixed"))
    await SqliteStore(honest, Clock()).close()
    shutil.copy(tmp_path / "backup.db", mixed / "keepq.db")
    assert_refused_unharmed(mixed)


async def test_commits_behind_damage_in_the_log_are_reported(data, tmp_path, caplog):
    store = SqliteStore(data, Clock())
    await write(store, "first", "second", "third")
    crashed = as_after_a_crash(data, tmp_path / "crashed")
    await store.close()
    await SqliteStore(as_after_a_crash(crashed, tmp_path / "whole"), Clock()).close()
    assert "damaged" not in caplog.text
    log = crashed / "keepq.db-wal"
    log.write_bytes(log.read_bytes().replace(b"second", b"Second", 1))
    store = SqliteStore(crashed, Clock())
    assert list(await documents(store)) == [key("first")]
    await store.close()
    assert "its last 2 commits cannot be read" in caplog.text


async def test_a_log_without_its_database_is_kept(data, tmp_path):
    store = SqliteStore(data, Clock())
    await write(store, "only in the log")
    crashed = as_after_a_crash(data, tmp_path / "crashed")
    await store.close()
    (crashed / "keepq.db").unlink()
    with pytest.raises(StartupError, match="is missing or empty, but its log"):
        SqliteStore(crashed, Clock())
    assert [each.name for each in crashed.iterdir()] == ["keepq.db-wal"]


@pytest.mark.parametrize("fate", ["removed", "replaced", "log removed", "overwritten"])
def test_nothing_is_acknowledged_into_a_file_that_has_gone(start_server, data, caplog, fate):
    server = start_server(data)
    sqs = server.client("sqs")
    send(sqs, create(sqs, "q"), "a")

    def back_up():
        with Client(server.url).download("POST", "backup") as reply:
            return reply.read()

    backup = back_up()
    for name in {"removed": BOTH, "replaced": BOTH[:1], "log removed": BOTH[1:]}.get(fate, ()):
        (data / name).unlink()
    if fate in ("replaced", "overwritten"):
        (data / "keepq.db").write_bytes(backup)
    said = f"was {fate.split()[-1]}"
    assert said in refused(send, sqs, "q", "b")
    assert said in refused(create, sqs, "other")
    assert health(server) == (503, "down")
    assert f"{said} under the running server" in caplog.text

    rescued = back_up() if fate == "removed" else backup
    server.stop()
    if fate == "removed":
        (data / "keepq.db").write_bytes(rescued)
    if fate == "replaced":
        assert (data / "keepq.db").read_bytes() == backup
    if fate in ("replaced", "overwritten"):
        (data / "keepq.db-wal").unlink()
    assert drain(start_server(data).client("sqs"), "q") == ["a"]
