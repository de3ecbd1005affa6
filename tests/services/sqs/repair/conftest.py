"""These tests call SQS on a real store, as the console and our own API do."""

import pytest

from keepq.base.clock import Clock
from keepq.store.postgres.store import PostgresStore
from keepq.store.sqlite import SqliteStore
from tests.services.sqs.repair.support import Site


@pytest.fixture(params=["sqlite", "postgres"])
def store_kind(request):
    return request.param


@pytest.fixture
async def site(store_options, tmp_path):
    clock, options = Clock(frozen=True), store_options(tmp_path / "data")
    if "database" in options:
        store = await PostgresStore.open(options["database"], clock)
    else:
        store = SqliteStore(options["data"], clock)
    yield await Site.open(store, clock, options.get("data"))
    await store.close()
