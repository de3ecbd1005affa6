import re
from base64 import urlsafe_b64decode

import pytest
from playwright.sync_api import expect

from keepq.testing import Server
from tests.console.proxy import tls_proxy
from tests.support.accounts import ADMIN_KEY, Key
from tests.support.certificates import make_certificate
from tests.support.console import CONSOLE, Visitor, log_in


@pytest.fixture
def server(start_server):
    return start_server(admin_key=ADMIN_KEY)


def is_in(visitor):
    return {200: True, 303: False}[visitor.get("").status]


def login_cookie(visitor):
    [found] = [each for each in visitor.cookies.items() if re.search("_[0-9a-f]{8}$", each[0])]
    return found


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
    assert ADMIN_KEY[1].encode() not in urlsafe_b64decode(login_cookie(visitor)[1] + "==")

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
    name, good = login_cookie(Visitor(server, ADMIN_KEY))
    assert is_in(Visitor(server, cookies={name: good}))
    for value in ("", "A", "AAAAAAAA", "%%%", good[:-4], good[4:]):
        assert not is_in(Visitor(server, cookies={name: value}))


def test_the_login_leads_only_into_the_console(server):
    for wanted in ("//elsewhere.invalid/", "/?Action=PurgeQueue", f"{CONSOLE}%252e%252E/../"):
        reply = Visitor(server).log_in(ADMIN_KEY, f"login?next={wanted}")
        assert reply.headers["location"] == CONSOLE


def test_servers_on_one_host_keep_their_own_logins(server, start_server, open_console, tmp_path):
    over_tls = start_server(admin_key=ADMIN_KEY, **make_certificate(tmp_path, "server"))
    page = open_console(server, key=ADMIN_KEY, ignore_https_errors=True)
    plain_names = {each["name"] for each in page.context.cookies()}
    page.goto(over_tls.url + CONSOLE)
    log_in(page, ADMIN_KEY)
    added = [each for each in page.context.cookies() if each["name"] not in plain_names]
    assert [(each["secure"], each["httpOnly"]) for each in added] == [(True, True)] * 2

    page.goto(server.url + CONSOLE)
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()
    page.goto(over_tls.url + CONSOLE)
    expect(page.get_by_role("button", name="Log out")).to_be_visible()


@pytest.mark.parametrize("has_scripts", [True, False])
def test_an_old_tab_logs_in_and_out(server, open_console, has_scripts):
    page = open_console(server, java_script_enabled=has_scripts)
    old = page.context.new_page()
    for tab in (page, old):
        tab.goto("login?next=" + CONSOLE + "queues/new")
    for tab in (page, old):
        log_in(tab, ADMIN_KEY)
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()
    old.reload()
    expect(old.get_by_role("heading", name="Log in")).to_be_visible()


def test_the_console_works_behind_a_proxy_that_ends_tls(start_server, open_console, tmp_path):
    server = start_server(admin_key=ADMIN_KEY, trusted_proxy=["127.0.0.1"])
    with tls_proxy(server, **make_certificate(tmp_path, "proxy")) as url:
        page = open_console(server, ignore_https_errors=True)
        page.goto(url)
        log_in(page, ADMIN_KEY)
        assert [each["secure"] for each in page.context.cookies()] == [True, True]
        expect(page.locator("pre").first).to_contain_text(f"--endpoint-url {url}")
        page.get_by_label("Name").fill("jobs")
        page.keyboard.press("Enter")
        expect(page.get_by_text("The queue jobs is ready.")).to_be_visible()
        assert page.url.startswith(url)
        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_role("heading", name="Log in")).to_be_visible()
