import asyncio
import socket

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from keepq.services.lambda_.documents import Endpoint
from tests.services.lambda_.runtime.support import error, function_of, invoke, reply


@pytest.fixture
async def endpoint():
    servers = []

    async def start(handle, **settings):
        servers.append(server := RawTestServer(handle))
        await server.start_server()
        return function_of(Endpoint(str(server.make_url("/"))), **settings)

    yield start
    for server in servers:
        await server.close()


@pytest.mark.parametrize(
    ("code", "status"), [(200, "succeeded"), (429, "throttled"), (500, "failed"), (307, "failed")]
)
async def test_the_status_decides_the_outcome(runner, endpoint, monkeypatch, code, status):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:9")
    monkeypatch.delenv("no_proxy")
    events = []

    async def handle(request):
        events.append(await request.json())
        return web.Response(status=code, text="said", headers={"Location": "/elsewhere"})

    result = await invoke(runner, await endpoint(handle), {"n": 1})
    assert (result.status, events) == (status, [{"n": 1}])
    assert b"said" in result.payload


async def test_calls_run_at_once_and_keep_their_connections(runner, endpoint):
    together = asyncio.Barrier(120)

    async def handle(request):
        await together.wait()
        return web.json_response(request.transport.get_extra_info("peername")[1])

    function = await endpoint(handle)
    first = await asyncio.gather(*(reply(runner, function) for _ in range(120)))
    second = await asyncio.gather(*(reply(runner, function) for _ in range(120)))
    assert set(first) & set(second)


async def test_a_huge_or_late_reply_fails(runner, endpoint):
    async def huge(_):
        return web.Response(body=bytes(7_000_000))

    async def late(_):
        await asyncio.sleep(60)

    failure = await error(runner, await endpoint(huge))
    assert failure["errorType"] == "Function.ResponseSizeTooLarge"
    failure = await error(runner, await endpoint(late, timeout_s=0.1))
    assert failure["errorType"] == "Sandbox.Timedout"


async def test_an_error_names_its_cause_and_not_the_urls_secrets(runner, caplog):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        url = f"http://me:hush@127.0.0.1:{closed.getsockname()[1]}/?token=hush"
    failure = await error(runner, function_of(Endpoint(url)))
    assert failure["errorMessage"].endswith("Connection refused")
    assert "hush" not in f"{failure}{caplog.text}"


async def test_an_error_page_is_quoted_without_the_urls_secrets(runner, endpoint):
    async def echo(request):
        return web.Response(status=404, text=f"Cannot POST {request.raw_path}")

    url = (await endpoint(echo)).program.code.url + "in/T0kenInPath?v=2&key=hunter%202"
    failure = await error(runner, function_of(Endpoint(url)))
    assert failure["errorMessage"].endswith("404: Cannot POST /in/***?v=2&key=***")
