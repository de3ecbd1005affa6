"""Timeouts, stopping and health, on an HTTP server whose settings and store the test can reach."""

import asyncio
import socket
from unittest.mock import Mock

import pytest

from keepq.http.rpc import QueryProtocol
from keepq.http.server import HttpServer
from keepq.http.service import Registration, Service
from keepq.http.settings import HttpSettings

HEALTH = b"GET /_keepq/health HTTP/1.1\r\nHost: localhost\r\n\r\n"
POST = b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100000\r\n\r\n"
SMALL_POST = b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n"
SHORT_S = 0.2


class SlowStore:
    """Answers a health check with whatever the test puts in `answers`, once it is there."""

    def __init__(self):
        self.asked = asyncio.Event()
        self.answers = asyncio.Queue()

    def degraded(self):
        return None

    async def healthy(self):
        self.asked.set()
        return await self.answers.get()


@pytest.fixture
def store():
    return SlowStore()


@pytest.fixture
def keep_alive_s():
    return HttpSettings().keep_alive_s


@pytest.fixture
def listener():
    return socket.create_server(("127.0.0.1", 0))


@pytest.fixture
async def http_server(store, listener, keep_alive_s):
    settings = HttpSettings(
        head_timeout_s=SHORT_S,
        body_timeout_s=SHORT_S,
        stop_timeout_s=0.5,
        keep_alive_s=keep_alive_s,
    )
    keys = Mock(required=False)
    no_actions = Registration("sqs", lambda: Service([QueryProtocol({}, xml_namespace="")]))
    http_server = HttpServer(settings, [no_actions], keys=keys, store=store)
    await http_server.start(listener)
    yield http_server
    await http_server.stop()


@pytest.fixture
async def client(http_server, listener):
    reader, writer = await asyncio.open_connection(*listener.getsockname())
    yield reader, writer
    writer.close()


async def status(reader):
    return int((await reader.readuntil(b'"}')).split()[1])


async def dropped(reader):
    try:
        return await asyncio.wait_for(reader.read(), 5) == b""
    except ConnectionError:
        return True


async def test_health_follows_the_store(client, store):
    reader, writer = client
    for healthy, expected in [(True, 200), (False, 503)]:
        store.answers.put_nowait(healthy)
        writer.write(HEALTH)
        assert await status(reader) == expected


@pytest.mark.parametrize("sent", [b"", POST[:20], POST, POST + b"Action=", SMALL_POST + b"a"])
async def test_client_that_stalls_is_dropped(client, sent):
    reader, writer = client
    writer.write(sent)
    assert await dropped(reader)


@pytest.mark.parametrize("start", [b"", b"GET /", POST], ids=["blank lines", "head", "body"])
async def test_trickle_does_not_keep_a_connection(client, start):
    reader, writer = client
    writer.write(start)
    ending = asyncio.create_task(dropped(reader))
    while not ending.done():
        writer.write(b"a" if start else b"\r\n")
        await asyncio.wait([ending], timeout=SHORT_S / 10)
    assert ending.result()


async def test_slow_reply_and_idle_time_are_not_stalls(client, store):
    reader, writer = client
    writer.write(HEALTH)
    await asyncio.sleep(SHORT_S * 1.5)
    store.answers.put_nowait(True)
    assert await status(reader) == 200
    await asyncio.sleep(SHORT_S * 1.5)
    store.answers.put_nowait(True)
    writer.write(HEALTH)
    assert await status(reader) == 200
    writer.write(HEALTH[:10])
    assert await dropped(reader)


@pytest.mark.parametrize("sent", [HEALTH, SMALL_POST + b"a="], ids=["httptools", "plain"])
@pytest.mark.parametrize("keep_alive_s", [SHORT_S])
async def test_idle_connection_is_closed_in_the_end(http_server, listener, store, sent):
    store.answers.put_nowait(True)
    reader, writer = await asyncio.open_connection(*listener.getsockname())
    writer.write(sent)
    assert (await asyncio.wait_for(reader.read(), 5)).startswith(b"HTTP/1.1 ")
    writer.close()


async def test_endless_pipeline_is_dropped(client):
    reader, writer = client
    writer.write(HEALTH * 1000)
    assert await dropped(reader)


async def test_stop_refuses_newcomers_and_finishes_the_request(
    http_server, client, store, listener
):
    reader, writer = client
    address = listener.getsockname()
    writer.write(HEALTH)
    await store.asked.wait()
    stopping = asyncio.create_task(http_server.stop())
    await asyncio.sleep(0)
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection(*address)
    store.answers.put_nowait(True)
    assert await status(reader) == 200
    await stopping
    assert await dropped(reader)


async def test_stop_gives_up_on_a_request_that_never_finishes(http_server, client, store):
    reader, writer = client
    writer.write(HEALTH)
    await store.asked.wait()
    await http_server.stop()
    assert await dropped(reader)
