import asyncio
import time

import pytest

from keepq.auth.keys import AccessKeys
from keepq.base.address import Caller, Origin
from keepq.base.clock import Clock
from keepq.base.errors import AccessDenied, InvalidParameterValue, ServiceUnavailable, StartupError
from keepq.encryption.master_key import MasterKey
from keepq.store.catalog import Catalog
from keepq.store.postgres.store import PostgresStore
from keepq.store.sqlite import SqliteStore
from keepq.testing.server import throwaway_master_key_file

ACCOUNT = "000000000000"
LOCAL = Caller(account=ACCOUNT, region="us-east-1", principal_id=ACCOUNT, arn="root")


class Link:
    """One node's way to the store, which carries no news from other nodes and can be cut."""

    def __init__(self, store):
        self.catalog_write = store.catalog_write
        self._store = store
        self.reads = 0
        self.cut = False

    async def catalog_read(self, revision):
        self.reads += 1
        if self.cut:
            raise ServiceUnavailable("cut off")
        return await self._store.catalog_read(revision)


@pytest.fixture
async def store(store_options):
    url = store_options(None).get("database")
    store = await PostgresStore.open(url, Clock()) if url else SqliteStore(None, Clock())
    yield store
    await store.close()


async def node(store, admin=None, **options):
    catalog = Catalog(store)
    master_key = MasterKey(catalog)
    await master_key.unlock(file=throwaway_master_key_file())
    keys = AccessKeys(catalog, master_key, Clock(), admin, account=ACCOUNT, **options)
    await keys.start()
    return keys


async def create(keys, caller=LOCAL, *, admin=True, account=None):
    made, _ = await keys.create(caller, account=account, admin=admin, policy=None)
    return (await keys.find(made.access_key_id, None)).caller("us-east-1", Origin())


async def test_the_first_key_is_an_admins_and_closes_the_server(store):
    keys = await node(store)
    with pytest.raises(InvalidParameterValue, match="first key must be an admin's"):
        await create(keys, admin=False)
    assert not keys.required

    admin = await create(keys)
    user = await create(keys, admin, admin=False, account="111111111111")

    assert keys.required
    assert user.arn == f"arn:aws:iam::111111111111:user/{user.principal_id}"
    for caller in (LOCAL, user):
        with pytest.raises(AccessDenied):
            await create(keys, caller)
        with pytest.raises(AccessDenied):
            await keys.list_keys(caller)
        with pytest.raises(AccessDenied):
            await keys.revoke(caller, admin.principal_id)


async def test_only_one_of_two_racing_callers_makes_the_first_key(store):
    nodes = [await node(store), await node(store)]
    outcomes = await asyncio.gather(*map(create, nodes), return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} == {Caller, AccessDenied}


async def test_revoking_the_last_key_does_not_reopen_the_store(store):
    keys = await node(store)
    admin = await create(keys)
    identity = await keys.find(admin.principal_id, None)

    assert await keys.revoke(admin, admin.principal_id) == 0

    assert identity.revoked.done() and keys.is_revoked(admin)
    assert await keys.find(admin.principal_id, None) is None
    assert (await node(store)).required


async def test_the_key_in_the_variables_closes_the_store_for_good(store, admin_key):
    await node(store, admin_key)
    later = await node(store)
    assert later.required
    assert await later.find(admin_key[0], None) is None
    with pytest.raises(StartupError, match="--no-auth is refused"):
        await node(store, no_auth=True)


@pytest.mark.sqlite_only
async def test_an_open_server_makes_no_keys(store):
    with pytest.raises(AccessDenied, match="--no-auth"):
        await create(await node(store, no_auth=True))


async def test_a_secret_is_stored_encrypted_and_works_at_once_on_another_node(store):
    here, there = await node(store), await node(store)
    await there.find("AKIAUNKNOWN", None)

    made, secret = await here.create(LOCAL, account=None, admin=True, policy=None)

    assert (await there.find(made.access_key_id, None)).secret == secret
    assert await there.find(made.access_key_id, "a token") is None
    (stored,) = (each for each in there.catalog.collection("access-key", dict))
    assert secret.encode() not in stored.value.wrapped_secret
    assert not any(secret.encode() in each.body for each in (await store.catalog_read(0)).changed)


async def test_floods_of_known_and_unknown_ids_cost_few_reads(store):
    link = Link(store)
    keys = await node(link)
    admin = await create(keys)
    link.reads, began_s = 0, time.monotonic()

    for _ in range(1_000):
        assert await keys.find(admin.principal_id, None)
    for _ in range(5):
        assert not any(await asyncio.gather(*(keys.find(f"AKIA{n}", None) for n in range(200))))

    assert link.reads <= min(20, 2 + 20 * (time.monotonic() - began_s))


@pytest.mark.sqlite_only
async def test_a_revoked_key_ends_within_a_second_on_nodes_that_hear_nothing(store):
    link = Link(store)
    here, deaf, cut_off = await node(store), await node(store), await node(link)
    admin = await create(here)
    key_id = admin.principal_id
    assert await deaf.find(key_id, None) and await cut_off.find(key_id, None)

    link.cut = True
    await here.revoke(admin, key_id)
    await asyncio.sleep(1)

    assert await deaf.find(key_id, None) is None
    with pytest.raises(ServiceUnavailable):
        await cut_off.find(key_id, None)
    link.cut = False
    assert await cut_off.find(key_id, None) is None
