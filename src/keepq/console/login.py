"""Logging in with an access key, and out."""

from starlette.responses import Response

from keepq.auth.wrong_secrets import Client
from keepq.console.page_requests import Page, Visit
from keepq.console.sessions import LIFETIME_S, stranger_cookie
from keepq.http.app import CONSOLE


async def show(visit: Visit) -> Response:
    if visit.visitor is not None:
        return visit.redirect(_destination(visit))
    return visit.render("login.html")


async def log_in(visit: Visit) -> Response:
    key_id, secret = visit.field("access_key_id").strip(), visit.field("secret").strip()
    disconnected = visit.request.scope["state"]["disconnected"]
    client = Client(visit.origin.ip, disconnected, len(await visit.request.body()))
    cookie = await visit.sessions.log_in(key_id, secret, client)
    if cookie is None:
        return visit.render("login.html", 403, error="No key has that id and secret.")
    response = visit.redirect(_destination(visit))
    visit.set_cookie(response, cookie, lifetime_s=LIFETIME_S)
    return response


async def log_out(visit: Visit) -> Response:
    await visit.sessions.log_out(visit.cookie)
    response = visit.redirect(CONSOLE + "login")
    visit.set_cookie(response, stranger_cookie())
    return response


def _destination(visit: Visit) -> str:
    """Only a page of the console, so that a link to the login cannot lead elsewhere."""
    wanted = visit.query("next")
    path = wanted.partition("?")[0].lower().replace("%2e", ".")
    return wanted if path.startswith(CONSOLE) and ".." not in path else CONSOLE


PAGES = [
    Page("GET", "login", show, needs_login=False),
    Page("POST", "login", log_in, needs_login=False),
    Page("POST", "logout", log_out),
]
