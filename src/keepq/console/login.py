"""Logging in with an access key, and out."""

from starlette.responses import PlainTextResponse, Response

from keepq.auth.wrong_secrets import Client
from keepq.console.page_requests import Page, PageRequest
from keepq.console.sessions import LIFETIME_S
from keepq.http.app import CONSOLE


async def show(request: PageRequest) -> Response:
    if request.visitor is not None:
        return request.redirect(_destination(request))
    return request.render("login.html")


async def log_in(request: PageRequest) -> Response:
    key_id, secret = (
        request.field("access_key_id").strip(),
        request.field("secret").strip(),
    )
    disconnected = request.http.scope["state"]["disconnected"]
    client = Client(request.origin.ip, disconnected, len(await request.http.body()))
    cookie = await request.sessions.log_in(key_id, secret, client)
    if cookie is None:
        return request.render("login.html", 403, error="No key has that id and secret.")
    response = request.redirect(_destination(request))
    request.set_cookie(response, request.sessions.login_cookie_name, cookie, lifetime_s=LIFETIME_S)
    return response


async def log_out(request: PageRequest) -> Response:
    await request.sessions.log_out(request.cookie)
    response = request.redirect(CONSOLE + "login")
    request.set_cookie(response, request.sessions.login_cookie_name, "", lifetime_s=0)
    return response


async def form_token(request: PageRequest) -> Response:
    """A page asks before it posts, since the login that it was loaded under may have ended."""
    return PlainTextResponse(request.csrf_token)


def _destination(request: PageRequest) -> str:
    """Only a page of the console, so that a link to the login cannot lead elsewhere."""
    wanted = request.query("next")
    path = wanted.partition("?")[0].lower().replace("%2e", ".")
    return wanted if path.startswith(CONSOLE) and ".." not in path else CONSOLE


PAGES = [
    Page("GET", "login", show, needs_login=False),
    Page("POST", "login", log_in, needs_login=False, takes_browser_token=True),
    Page("GET", "form-token", form_token),
    Page("POST", "logout", log_out, takes_browser_token=True),
]
