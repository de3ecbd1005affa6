"""The main story in a second browser engine."""

import shutil

import pytest

from tests.console.firefox import start_firefox
from tests.console.queues import fill, orders, ready, stop_mapping, take_all, write_shop
from tests.support.accounts import ADMIN_KEY
from tests.support.console import CONSOLE
from tests.support.waiting import eventually


@pytest.fixture
def firefox(tmp_path):
    program = shutil.which("firefox-esr")
    if program is None:
        pytest.skip("Firefox is not installed")
    with start_firefox(program, tmp_path / "profile") as firefox:
        yield firefox


def test_dead_letters_are_found_searched_and_redriven(start_server, firefox, tmp_path):
    (shop := tmp_path / "shop").mkdir()
    server = start_server(config=write_shop(shop), admin_key=ADMIN_KEY)
    sqs, in_francs = server.client("sqs"), orders(2, currency="CHF")
    fill(sqs, "orders", in_francs + orders(1, first=9, currency="SEK"))
    eventually(lambda: ready(sqs, "orders-dead") == 3, lambda: server.advance(1))
    stop_mapping(server)

    firefox.goto(server.url + CONSOLE)
    firefox.type("[name=access_key_id]", ADMIN_KEY[0])
    firefox.type("[name=secret]", ADMIN_KEY[1])
    firefox.click(".login button")
    firefox.click("#alarms a.alarm")
    assert "in charge" in firefox.text(".failure-group .trace")
    firefox.click(".failure-group a[href*='failure=']")
    firefox.type(".search:has([name=failure]) [type=search]", "CHF")  # Not the last page's.
    firefox.click(".search button")
    firefox.click("#chosen[data-count='2'] [data-repair=redrive]")
    assert "Redrive 2 messages from orders-dead" in firefox.text("#confirm[open]")
    firefox.click("#confirm-yes")
    assert "Redrove 2 messages" in firefox.text("#repair:has(#repair-stop[hidden])")
    assert sorted(each["Body"] for each in take_all(sqs, "orders")) == in_francs

    firefox.goto(server.url + CONSOLE)
    sqs.purge_queue(QueueUrl="orders-dead")
    assert "Dead letters" in firefox.text("#summary:not(:has(#alarms))")  # Without a reload.
    firefox.click(".who button")
    assert firefox.text(".login h1") == "Log in"
