"""A test that takes `store` runs on every backend, and may use only the Store protocol.

A module about one backend names it in a `BACKENDS` of its own.
"""

from functools import partial

import pytest

from keepq.base.clock import Clock
from keepq.base.limits import Limits
from keepq.store.postgres.store import PostgresStore
from keepq.store.sqlite import SqliteStore, recent
from tests.support.store import Queue

BACKENDS = ["sqlite", "postgres"]


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        metafunc.parametrize("backend", getattr(metafunc.module, "BACKENDS", BACKENDS))


@pytest.fixture
def clock():
    return Clock(frozen=True)


@pytest.fixture
def open_store(request, backend, tmp_path, clock, monkeypatch):
    """Opens this test's database, which is empty the first time."""
    if backend == "postgres":
        # The modules about PostgreSQL alone change its functions and statistics.
        source = "new_database" if hasattr(request.module, "BACKENDS") else "borrow_database"
        return partial(PostgresStore.open, request.getfixturevalue(source)(), clock)

    # So small that some calls find their copies, and others have to read the tables.
    monkeypatch.setattr(recent, "ROWS_MAX", 4)
    monkeypatch.setattr(recent, "PAYLOAD_BYTES_MAX", 2048)

    async def open_sqlite(**options):
        return SqliteStore(tmp_path / "data", clock, **options)

    return open_sqlite


@pytest.fixture
async def open_stores(open_store):
    stores = [await open_store()]
    yield stores
    await stores.pop().close()


@pytest.fixture
def store(open_stores):
    return open_stores[0]


@pytest.fixture
def reopen(open_stores, open_store, clock):
    """Closes the store, opens its database again, and points the given queues at the result."""

    async def reopen(*queues, down_ms=0, **limits):
        await open_stores.pop().close()
        clock.frozen_at_ms += down_ms  # On PostgreSQL, `advance` is time in which a node ran.
        open_stores.append(await open_store(limits=Limits(**limits)))
        for queue in queues:
            queue.store = open_stores[0]
        return open_stores[0]

    return reopen


@pytest.fixture
async def standard(store):
    return await Queue.create(store, "standard")


@pytest.fixture
async def fifo(store):
    return await Queue.create(store, "ordered", fifo=True)


@pytest.fixture(params=["standard", "fifo"])
async def queue(request, store):
    """For promises that both kinds of queue keep."""
    return await Queue.create(store, "either", fifo=request.param == "fifo")


@pytest.fixture
async def other(store, queue):
    """A second queue of the same kind."""
    return await Queue.create(store, "other", fifo=queue.storage.fifo)
