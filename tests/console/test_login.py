from base64 import urlsafe_b64decode

import pytest
from playwright.sync_api import expect

from keepq.testing import Server
from tests.support.accounts import ADMIN_KEY, Key
from tests.support.console import CONSOLE, Visitor


@pytest.fixture
def server(start_server):
    return start_server(admin_key=ADMIN_KEY)


def is_in(visitor):
    return {200: True, 303: False}[visitor.get("").status]


def test_a_link_leads_through_the_login_to_its_page_and_out_again(page):
    page.goto("map?q=orders")
    page.get_by_label("Access key id").fill(ADMIN_KEY[0])
    page.get_by_label("Secret access key").fill("not the secret")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("No key has that id and secret.")
    assert "not the secret" not in page.content()

    page.get_by_label("Secret access key").fill(ADMIN_KEY[1])
    page.keyboard.press("Enter")
    expect(page.get_by_label("Filter by name")).to_have_value("orders")
    assert page.evaluate("document.cookie") == ""

    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()


def test_the_cookie_is_guarded_and_holds_no_secret(start_server):
    server = start_server(admin_key=ADMIN_KEY, trusted_proxy=["127.0.0.1"])
    visitor = Visitor(server)
    plain = visitor.log_in(ADMIN_KEY).headers["set-cookie"]
    assert "HttpOnly" in plain and "SameSite=lax" in plain and "Secure" not in plain
    assert ADMIN_KEY[1].encode() not in urlsafe_b64decode(visitor.cookies["keepq_console"] + "==")

    over_tls = Visitor(server, headers={"X-Forwarded-Proto": "https"})
    assert "Secure" in over_tls.log_in(ADMIN_KEY).headers["set-cookie"]


def test_a_login_ends_after_twelve_hours(server):
    visitor = Visitor(server, ADMIN_KEY)
    server.advance(12 * 3600 - 60)
    assert is_in(visitor)
    server.advance(60)
    assert not is_in(visitor)


def test_a_login_works_on_any_node_until_a_logout_or_revocation(borrow_database):
    database = borrow_database()
    with (
        Server(database=database, admin_key=ADMIN_KEY) as one,
        Server(database=database, admin_key=ADMIN_KEY) as other,
    ):
        key = Key(one)
        leaving, staying = Visitor(one, key.pair), Visitor(one, key.pair)
        left, stayed = (Visitor(other, cookies=each.cookies) for each in (leaving, staying))
        assert is_in(left) and is_in(stayed)
        leaving.post("logout")
        assert not is_in(left) and is_in(stayed)
        key.revoke()
        assert not is_in(stayed)


def test_a_new_secret_in_the_admin_variables_ends_its_logins(tmp_path):
    with Server(data=tmp_path, admin_key=ADMIN_KEY) as server:
        cookies = Visitor(server, ADMIN_KEY).cookies
    with Server(data=tmp_path, admin_key=ADMIN_KEY) as server:
        assert is_in(Visitor(server, cookies=cookies))
    with Server(data=tmp_path, admin_key=(ADMIN_KEY[0], ADMIN_KEY[1] + "2")) as server:
        assert not is_in(Visitor(server, cookies=cookies))


def test_a_damaged_cookie_is_no_login(server):
    good = Visitor(server, ADMIN_KEY).cookies["keepq_console"]
    for value in ("", "A", "AAAAAAAA", "%%%", good[:-4], good[4:]):
        assert not is_in(Visitor(server, cookies={"keepq_console": value}))


def test_the_login_leads_only_into_the_console(server):
    for wanted in ("//elsewhere.invalid/", "/?Action=PurgeQueue", f"{CONSOLE}%252e%252E/../"):
        reply = Visitor(server).log_in(ADMIN_KEY, f"login?next={wanted}")
        assert reply.headers["location"] == CONSOLE
