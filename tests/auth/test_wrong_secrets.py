"""Wrong secrets are logged and slowed, and nobody else is shut out."""

import asyncio
import selectors
from types import SimpleNamespace

import pytest

from keepq.auth import wrong_secrets
from keepq.auth.wrong_secrets import Client, Guesses, TooManyWrongSecrets
from keepq.base.clock import Clock
from tests.support.accounts import Key, request
from tests.support.console import Visitor

ADMIN = "the admin's key"


@pytest.fixture
def store_kind():
    return "sqlite"


class _SkippingSelector(selectors.DefaultSelector):
    """Moves its time on instead of waiting."""

    now_s = 1_000.0

    def select(self, timeout=None):
        self.now_s += timeout
        return super().select(0)


@pytest.fixture
def run(monkeypatch):
    """Runs a story about the real paces, in simulated time."""
    monkeypatch.undo()
    selector = _SkippingSelector()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now_s
    monkeypatch.setattr(wrong_secrets, "time", SimpleNamespace(monotonic=loop.time))
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        yield runner.run


class Authenticator:
    def __init__(self):
        self.guesses = Guesses(Clock())
        self.checked = 0

    def connect(self, ip="127.0.0.1", body_bytes=0):
        return Client(ip, asyncio.get_running_loop().create_future(), body_bytes)

    async def show(self, client, *, right):
        """The seconds until the answer."""
        loop = asyncio.get_running_loop()
        began_s = loop.time()
        await self.guesses.await_turn(client, ADMIN)
        self.checked += 1
        if right:
            self.guesses.accept(client, ADMIN)
        else:
            await self.guesses.refuse(client, ADMIN, "here")
        return loop.time() - began_s

    def flood(self, connections, *, patience_s=None, ip=lambda number: "127.0.0.1"):
        async def guess(number):
            while True:
                client = self.connect(ip(number))
                if patience_s:
                    asyncio.get_running_loop().call_later(
                        patience_s, client.disconnected.set_result, None
                    )
                try:
                    await self.show(client, right=False)
                except TooManyWrongSecrets:
                    await asyncio.sleep(0.001)
                await asyncio.sleep(0.001)

        return [asyncio.create_task(guess(number)) for number in range(connections)]


def test_a_slip_is_answered_at_once_and_a_series_at_a_fixed_pace(run):
    async def story():
        authenticator = Authenticator()
        client = authenticator.connect()
        first, *rest = [await authenticator.show(client, right=False) for _ in range(20)]
        assert first == 0 and rest[-10:] == pytest.approx([0.2] * 10)
        await asyncio.sleep(60)
        assert await authenticator.show(client, right=False) == 0

    run(story())


@pytest.mark.parametrize("patience_s", [None, 0.1])
@pytest.mark.parametrize("ip", [lambda _: "127.0.0.1", lambda n: f"2001:db8::{n:x}"])
def test_neither_parallel_guesses_nor_hanging_up_get_more_checked(run, patience_s, ip):
    async def story():
        authenticator = Authenticator()
        tasks = authenticator.flood(50, patience_s=patience_s, ip=ip)
        await asyncio.sleep(5)
        assert 20 < authenticator.checked <= 101 and not any(task.done() for task in tasks)

    run(story())


def test_a_flood_shuts_nobody_out_even_at_its_own_address(run):
    async def story():
        authenticator = Authenticator()
        known = authenticator.connect()
        await authenticator.show(known, right=True)
        tasks = authenticator.flood(100)
        for _ in range(20):
            await asyncio.sleep(0.77)
            assert await authenticator.show(known, right=True) == 0
            assert await authenticator.show(authenticator.connect("192.0.2.1"), right=True) == 0
            assert await authenticator.show(authenticator.connect(), right=True) < 0.5
        assert not any(task.done() for task in tasks)

    run(story())


def test_a_proxys_connection_vouches_for_no_other_client_and_for_one_guess(run):
    async def story():
        authenticator = Authenticator()
        honest = authenticator.connect("192.0.2.1")
        guesser = Client("192.0.2.2", honest.disconnected)
        await authenticator.show(authenticator.connect(guesser.ip), right=False)
        await authenticator.show(honest, right=True)
        assert await authenticator.show(guesser, right=True) > 0
        await authenticator.show(guesser, right=False)
        assert await authenticator.show(guesser, right=True) > 0

    run(story())


def test_memory_and_the_log_are_bounded(run, caplog):
    async def story():
        authenticator = Authenticator()
        for number in range(5_000):
            await authenticator.show(
                authenticator.connect(f"10.0.{number // 256}.{number % 256}"), right=False
            )
        assert len(authenticator.guesses._suspects) == 4_096 and len(caplog.records) == 100

        large = [
            authenticator.show(authenticator.connect(body_bytes=2**20), right=False)
            for _ in range(30)
        ]
        answers = await asyncio.gather(*large, return_exceptions=True)
        assert sum(isinstance(each, TooManyWrongSecrets) for each in answers) == 21

    run(story())


def test_every_door_logs_and_paces_a_wrong_secret(
    start_keyed_server, admin_key, caplog, monkeypatch
):
    server = start_keyed_server(trusted_proxy=["127.0.0.1"])
    key, admin_id = Key(server).pair, admin_key[0]
    guesser = {"X-Forwarded-For": "192.0.2.7"}

    def signed(pair, headers=guesser):
        return request(server, pair, "sqs", "GET", "/?Action=ListQueues", headers=headers)[0]

    def scraped(token):
        headers = guesser | {"Authorization": f"Bearer {token}"}
        return request(server, None, "keepq", "GET", "/_keepq/metrics", headers=headers)[0]

    visitor = Visitor(server, headers=guesser)
    for _ in range(2):
        assert signed((admin_id, "hunter2")) == signed((key[0], "hunter2")) == 403
        assert signed(("hunter2", "hunter2")) == scraped("hunter2") == 403
        assert visitor.log_in((admin_id, "hunter2")).status == 403
        assert visitor.log_in(("hunter2\n\x1b[2J", "x")).status == 403

    assert [line.partition(", from 192.0.2.7. ")[0] for line in caplog.messages] == [
        f"Refused a wrong secret for {what}"
        for what in (
            f"the access key {admin_id} in a signature",
            f"the access key {key[0]} in a signature",
            "an unknown access key in a signature",
            "the metrics token in a scrape",
            f"the access key {admin_id} at the console's login",
            "an unknown access key at the console's login",
        )
    ]

    monkeypatch.setattr(wrong_secrets, "_BETWEEN_CHECKS_S", 3_600)
    monkeypatch.setattr(wrong_secrets, "_WAIT_S_MAX", 0.01)
    assert signed((admin_id, "hunter2")) == 403
    assert signed(admin_key) == scraped("hunter2") == visitor.log_in(admin_key).status == 429
    assert signed(key) == signed(admin_key, {"X-Forwarded-For": "192.0.2.8"}) == 200
