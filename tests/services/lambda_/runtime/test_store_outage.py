"""A store that cannot give a zip throttles the function, so that no receive is spent."""

import asyncio

import pytest

from keepq.base.errors import ServiceUnavailable
from keepq.base.limits import Limits
from keepq.services.lambda_.runtime import runner as runner_module
from tests.services.lambda_.runtime.support import SERVER_URL, invoke, reply, runner_of


@pytest.mark.parametrize("outage", ["refuses", "hangs"])
async def test_a_function_is_throttled_until_the_store_is_back(
    clock, zips, uploaded, monkeypatch, outage
):
    back = asyncio.Event()

    async def read_zip(sha256):
        if outage == "refuses" and not back.is_set():
            raise ServiceUnavailable("The database is away.")
        await back.wait()
        return zips[sha256]

    function = uploaded("python3.12", {"app.py": "def handler(event, context): return 'ran'"})
    runner = runner_of(clock, Limits(), read_zip)
    runner.start(SERVER_URL)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(runner_module, "START_UP_S_MAX", 0.2)
            assert (await invoke(runner, function)).status == "throttled"
        back.set()
        assert await reply(runner, function) == "ran"
    finally:
        back.set()
        await runner.stop()
