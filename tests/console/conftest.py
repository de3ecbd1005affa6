"""A real Chromium, which fails a test whose page logs an error or loads from elsewhere."""

import asyncio
import shutil
from urllib.parse import urlsplit

import pytest

from tests.support.console import CONSOLE, log_in

_PATIENCE_MS = 15_000
_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="session")
def _chromium():
    # The whole browser draws a window for each test, which triples its cost.
    path = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    if path is None:
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_QUIET)
        # Playwright leaves its loop marked as running, which would fail later async tests.
        loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)
        yield browser, loop
        asyncio._set_running_loop(loop)
        browser.close()


@pytest.fixture
def browser(_chromium):
    browser, loop = _chromium
    asyncio._set_running_loop(loop)
    yield browser
    asyncio._set_running_loop(None)


@pytest.fixture
def open_console(browser):
    """Open a server's console in a new profile. Then `goto` takes paths below the console's."""
    contexts, faults = [], []

    def note_error(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    def note_request(request):
        if urlsplit(request.url).hostname != "127.0.0.1":
            faults.append(request.url)

    def open_(server, key=None, **options):
        context = browser.new_context(base_url=server.url + CONSOLE, **options)
        contexts.append(context)
        context.set_default_timeout(_PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", note_error)
        page.on("request", note_request)
        if key:
            page.goto("login")
            log_in(page, key)
        return page

    yield open_
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def page(server, open_console):
    return open_console(server)
