import pytest
from msgspec.structs import replace

from keepq.base.clock import Clock
from keepq.base.limits import Limits
from keepq.encryption.master_key import Unreadable
from keepq.resources.core import Core
from keepq.store.items import KeyRange, RemoveRange
from keepq.store.postgres.store import PostgresStore
from keepq.store.postgres.transfer import transfer
from keepq.store.sqlite import SqliteStore

pytestmark = pytest.mark.sqlite_only

OLD_KEY, NEW_KEY = "A" * 43 + "=", "B" * 42 + "A="


async def unlocked(store, key_file):
    core = Core(store, Clock(), Limits(), account="000000000000", region="us-east-1")
    await core.master_key.unlock(file=key_file)
    return core


async def test_items_are_bound_to_their_place_and_outlive_a_rotation_and_a_migration(
    tmp_path, database_url
):
    data, key_file = tmp_path / "data", tmp_path / "key"
    keys = [number.to_bytes(2) for number in range(300)]
    for number, masters in enumerate([OLD_KEY, f"{NEW_KEY}\n{OLD_KEY}", NEW_KEY]):
        key_file.write_text(masters)
        core = await unlocked(SqliteStore(data, Clock()), key_file)
        await core.store.write([core.items.put("p", key, b"hush-hush") for key in keys[number::3]])
        await core.store.write([RemoveRange("p", keys[-1])])
        await core.store.close()
    assert b"hush-hush" not in (data / "keepq.db").read_bytes()

    async def unrevised(_):
        return {}

    await transfer(data, database_url, lambda *_: None, unrevised)
    core = await unlocked(await PostgresStore.open(database_url, Clock()), key_file)
    try:
        found = [each async for each in core.items.scan(KeyRange("p"))]
        assert {each.key: each.data for each in found} == dict.fromkeys(keys[:-1], b"hush-hush")
        assert len([each async for each in core.items.scan(KeyRange("p"), limit=201)]) == 201
        put = core.items.put("p", b"here", b"hush-hush")
        moved = [replace(put, key=b"there"), replace(put, partition="q")]
        version, _ = await core.store.write(moved)
        assert version > max(each.version for each in found)
        for each in moved:
            with pytest.raises(Unreadable):
                await core.items.get(each.partition, each.key)
    finally:
        await core.store.close()
