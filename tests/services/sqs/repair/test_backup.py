import asyncio
import shutil
from contextlib import closing
from types import SimpleNamespace

import apsw
import pytest

from keepq.base.clock import Clock
from keepq.base.errors import AccessDenied
from keepq.store.records import BackupRefused
from keepq.store.sqlite import SqliteStore
from tests.services.sqs.repair.support import OWNER, Site, key_allowing

on_sqlite = pytest.mark.parametrize("store_kind", ["sqlite"])


async def back_up(site, caller=OWNER):
    async with site.sqs.backup(caller) as path:
        return path.read_bytes()


@on_sqlite
async def test_a_backup_under_steady_writes_restores_to_one_moment(site, tmp_path, monkeypatch):
    monkeypatch.setattr("keepq.store.sqlite.backups._STEP_PAGES", 4)
    bodies = [f"{n:05}" * 2_000 for n in range(2_000)]
    await site.create("left")
    await site.create("right")
    await site.send("left", *bodies[:40])

    backup, sent = asyncio.create_task(back_up(site)), 40
    while not backup.done():
        await site.redrive("left", to="right")
        await site.send("left", *bodies[sent : sent + 5])
        sent += 5
        assert sent < len(bodies), "the writes outran the backup"

    restored = tmp_path / "restored"
    restored.mkdir()
    (restored / "keepq.db").write_bytes(await backup)
    shutil.copy(site.data / "master.key", restored)
    with closing(apsw.Connection(str(restored / "keepq.db"))) as database:
        assert database.pragma("integrity_check") == "ok"
    copy = await Site.open(SqliteStore(restored, site.clock), site.clock, restored)
    found = await copy.bodies("right") + await copy.bodies("left")
    await copy.store.close()
    assert len(found) > 40
    assert found == bodies[: len(found)]
    assert not list(site.data.glob("backup*"))


@on_sqlite
async def test_a_cancelled_backup_leaves_nothing_and_only_one_runs_at_a_time(site, monkeypatch):
    monkeypatch.setattr("keepq.store.sqlite.backups._STEP_PAGES", 1)
    first = asyncio.create_task(back_up(site))
    await asyncio.sleep(0)
    with pytest.raises(BackupRefused, match="under way"):
        await back_up(site)

    first.cancel()
    await asyncio.wait([first])
    assert first.cancelled()
    assert not list(site.data.glob("backup*"))
    assert (await back_up(site)).startswith(b"SQLite")


async def test_a_start_removes_the_backup_that_a_crash_left(tmp_path):
    (tmp_path / "backup.partial").write_bytes(b"half")
    await SqliteStore(tmp_path, Clock()).close()
    assert not (tmp_path / "backup.partial").exists()


@on_sqlite
async def test_a_backup_does_not_fill_the_disk(site, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=50 * 2**20))
    with pytest.raises(BackupRefused, match="15 MiB more free space"):
        await back_up(site)


@on_sqlite
async def test_only_an_admin_may_take_a_backup(site):
    with pytest.raises(AccessDenied):
        await back_up(site, key_allowing())
    assert await back_up(site, key_allowing(admin=True))


@pytest.mark.parametrize("store_kind", ["postgres"])
async def test_postgresql_points_to_pg_dump(site):
    with pytest.raises(BackupRefused, match="pg_dump"):
        await back_up(site)


async def test_an_ephemeral_store_points_to_export():
    store = SqliteStore(None, Clock())
    with pytest.raises(BackupRefused, match="keepq export"):
        store.backup()
    await store.close()
