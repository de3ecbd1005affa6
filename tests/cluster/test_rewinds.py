"""The database goes back to an earlier state under nodes that keep running."""

import asyncio
from contextlib import AsyncExitStack, suppress

import pytest
from botocore.exceptions import ClientError

from keepq.base.clock import Clock
from keepq.base.errors import ServiceUnavailable
from keepq.encryption.master_key import MasterKey
from keepq.store.catalog import Catalog
from keepq.store.postgres.store import PostgresStore
from keepq.store.records import Conflict
from tests.cluster.pair import Pair
from tests.encryption.test_master_key import NEW, OLD
from tests.support.postgres import NOT_DURABLE
from tests.support.sqs import NO_SUCH_QUEUE, Queue, bodies, refused
from tests.support.store import Queue as StoredQueue
from tests.support.waiting import eventually


def once_served(call):
    """Only 503 may come before the answer."""

    def attempt():
        try:
            return [call()]
        except ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] != 503:
                raise

    return eventually(attempt)[0]


@pytest.fixture(params=["failover", "dump", "dump behind a pooler"])
def rewindable(request, start_postgres, cleanup):
    """A URL, and a function that marks a state and returns one that goes back to it."""
    if request.param != "failover":
        postgres, url = map(request.getfixturevalue, ("postgres", "database_url"))
        pooled = "pooler" in request.param
        used = request.getfixturevalue("pgbouncer").in_front_of(url) if pooled else url
        return used, lambda: postgres.dump(url)
    primary = start_postgres(**NOT_DURABLE)
    standby = cleanup.enter_context(primary.standby(synchronous=False))

    def fail_over():
        primary.kill()
        standby.start()
        standby.promote()

    def mark():
        primary.wait_for_standby()
        standby.stop()
        return fail_over

    return primary.url().replace("@", f"@127.0.0.1:{standby.port},"), mark


def test_nothing_that_was_given_out_comes_to_mean_something_else(start_server, rewindable, caplog):
    url, mark = rewindable
    pair = Pair(start_server(database=url), start_server(database=url))
    jobs_a, jobs_b = pair.create("jobs.fifo")
    jobs_a.send("kept", group="a")
    rewind = mark()
    _, payroll = pair.create("payroll")
    payroll.send("lost")
    [lost_claim] = jobs_b.receive(VisibilityTimeout=600)
    lost_number = jobs_b.send("lost", group="b")["SequenceNumber"]
    rewind()

    newsletter = once_served(lambda: Queue.create(pair.clients[0], "newsletter"))
    with refused(NO_SUCH_QUEUE):
        once_served(lambda: payroll.send("salary"))
    assert once_served(newsletter.counts) == (0, 0, 0)
    assert bodies(once_served(lambda: jobs_a.receive(VisibilityTimeout=600))) == ["kept"]
    with suppress(ClientError):
        once_served(lambda: jobs_b.delete(lost_claim))
    assert once_served(jobs_a.counts) == (0, 1, 0)
    assert once_served(lambda: jobs_b.send("new", group="b"))["SequenceNumber"] > lost_number
    assert caplog.text.count("was rewound, and has lost changes") == 2


@pytest.fixture
async def open_store(database_url):
    """Stores that read the catalog only when they are told to."""
    async with AsyncExitStack() as stack:

        async def opened():
            store = await PostgresStore.open(database_url, Clock())
            stack.push_async_callback(store.close)
            return store

        yield opened


async def when_served(call):
    async with asyncio.timeout(20):
        while True:
            try:
                return await call()
            except ServiceUnavailable:
                await asyncio.sleep(0.05)


async def test_a_send_that_was_prepared_before_a_rewind_is_never_stored(
    open_store, postgres, database_url
):
    """Its queue is unchanged, but the key that encrypted it may be gone."""
    store = await open_store()
    queue = await StoredQueue.create(store, "unchanged")
    rewind = await asyncio.to_thread(postgres.dump, database_url)
    lost = await StoredQueue.create(store, "lost")
    await asyncio.to_thread(rewind)
    other = await open_store()
    for name in "abc":  # More changes than were lost.
        assert (await StoredQueue.create(other, name)).storage.id > lost.storage.id

    with pytest.raises(Conflict):
        await when_served(lambda: queue.send("before it has noticed"))
    update = await when_served(lambda: store.catalog_read(lost.storage.version))
    assert (update.rewound, update.complete, len(update.changed)) == (True, True, 4)
    with pytest.raises(Conflict):
        await when_served(lambda: queue.send("after it has noticed"))


async def test_a_root_key_that_the_database_lost_encrypts_nothing_more(
    open_store, postgres, database_url, tmp_path
):
    store, file = await open_store(), tmp_path / "master.key"
    file.touch(0o600)

    async def unlocked(*keys):
        file.write_text("\n".join(keys))
        master_key = MasterKey(Catalog(store))
        await master_key.unlock(file=file)
        return master_key

    await unlocked(OLD)
    rewind = await asyncio.to_thread(postgres.dump, database_url)
    await unlocked(NEW, OLD)
    rotated = await unlocked(NEW)
    await asyncio.to_thread(rewind)
    await when_served(rotated.catalog.refresh)
    with pytest.raises(ServiceUnavailable, match="master key file of that time"):
        rotated.wrap(b"secret", "use")
