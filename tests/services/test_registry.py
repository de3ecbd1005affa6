import pytest

from keepq.base.clock import Clock
from keepq.base.limits import Limits
from keepq.http.service import Service
from keepq.resources.core import Core
from keepq.services.registry import TABLE, Services, load_module
from keepq.store.sqlite import SqliteStore


@pytest.mark.parametrize("name", TABLE)
async def test_every_module_that_the_table_names_loads(name):
    store = SqliteStore(None, Clock())
    core = Core(store, Clock(), Limits(), account="000000000000", region="us-east-1")

    assert isinstance(Services(core).load_api(name), Service)
    assert all(callable(load_module(module).plan) for module in TABLE[name].plans)
    await core.tasks.stop()
    await store.close()
