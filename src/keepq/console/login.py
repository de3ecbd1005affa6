"""Logging in with an access key, and out."""

from starlette.responses import Response

from keepq.auth.wrong_secrets import Client
from keepq.console.page_requests import Page, PageRequest
from keepq.console.sessions import LIFETIME_S, stranger_cookie
from keepq.http.app import CONSOLE


async def show(page_request: PageRequest) -> Response:
    if page_request.visitor is not None:
        return page_request.redirect(_destination(page_request))
    return page_request.render("login.html")


async def log_in(page_request: PageRequest) -> Response:
    key_id, secret = (
        page_request.field("access_key_id").strip(),
        page_request.field("secret").strip(),
    )
    disconnected = page_request.request.scope["state"]["disconnected"]
    client = Client(page_request.origin.ip, disconnected, len(await page_request.request.body()))
    cookie = await page_request.sessions.log_in(key_id, secret, client)
    if cookie is None:
        return page_request.render("login.html", 403, error="No key has that id and secret.")
    response = page_request.redirect(_destination(page_request))
    page_request.set_cookie(response, cookie, lifetime_s=LIFETIME_S)
    return response


async def log_out(page_request: PageRequest) -> Response:
    await page_request.sessions.log_out(page_request.cookie)
    response = page_request.redirect(CONSOLE + "login")
    page_request.set_cookie(response, stranger_cookie())
    return response


def _destination(page_request: PageRequest) -> str:
    """Only a page of the console, so that a link to the login cannot lead elsewhere."""
    wanted = page_request.query("next")
    path = wanted.partition("?")[0].lower().replace("%2e", ".")
    return wanted if path.startswith(CONSOLE) and ".." not in path else CONSOLE


PAGES = [
    Page("GET", "login", show, needs_login=False),
    Page("POST", "login", log_in, needs_login=False),
    Page("POST", "logout", log_out),
]
