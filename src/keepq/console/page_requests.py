"""What a page's handler is given, and how it answers."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple
from urllib.parse import urlencode

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from keepq.base.address import Address, Caller, Origin
from keepq.base.errors import AccessDenied
from keepq.console import Parts
from keepq.console.sessions import COOKIE, Sessions
from keepq.console.templating import templates
from keepq.http.app import CONSOLE

NOTICE_COOKIE = "keepq_notice"
_NOTICE_CHARACTERS_MAX = 500


@dataclass
class PageRequest:
    request: Request
    parts: Parts
    sessions: Sessions
    origin: Origin
    cookie: str
    visitor: Caller | None = None
    """None until a login, on a server with keys."""
    form: FormData = field(default_factory=FormData)
    """A POST's fields. Its CSRF token has been checked."""

    @property
    def caller(self) -> Caller:
        """In the region that the path names, else the server's."""
        if self.visitor is None:
            raise AccessDenied("Log in first.")
        return self.visitor

    @property
    def address(self) -> Address:
        """For a path with {account}, {region} and {name}."""
        found = self.request.path_params
        return Address(found["account"], found["region"], found["name"])

    @cached_property
    def csrf_token(self) -> str:
        return self.sessions.form_token(self.cookie)

    @property
    def notice(self) -> str:
        sealed = self.request.cookies.get(NOTICE_COOKIE, "")
        return (self.sessions.unseal(sealed, "notice") or b"").decode()

    def field(self, name: str, default: str = "") -> str:
        return str(self.form.get(name, default))

    def query(self, name: str, default: str = "") -> str:
        return self.request.query_params.get(name, default)

    def link(self, **changes: object) -> str:
        """This page's query string with some values changed. None leaves one out."""
        values = {**self.request.query_params, **changes}
        return "?" + urlencode({name: value for name, value in values.items() if value is not None})

    def html(self, template: str, /, **values: object) -> str:
        now_ms = self.parts.clock.now_ms()
        return templates.get_template(template).render(
            {"page_request": self, "now_ms": now_ms} | values
        )

    def render(self, template: str, status: int = 200, /, **values: object) -> Response:
        response = HTMLResponse(self.html(template, **values), status)
        if NOTICE_COOKIE in self.request.cookies and "x-live" not in self.request.headers:
            response.delete_cookie(NOTICE_COOKIE, path=CONSOLE)
        return response

    def redirect(self, path: str, notice: str = "") -> Response:
        """After a POST. The next page shows the notice once."""
        response = RedirectResponse(path, 303)
        if notice:
            sealed = self.sessions.seal(notice[:_NOTICE_CHARACTERS_MAX].encode(), "notice")
            self.set_cookie(response, sealed, name=NOTICE_COOKIE, lifetime_s=60)
        return response

    def set_cookie(
        self, response: Response, value: str, *, name: str = COOKIE, lifetime_s: int | None = None
    ) -> None:
        # Lax, so that a link in an alert opens the page. No GET changes anything.
        response.set_cookie(
            name,
            value,
            max_age=lifetime_s,
            path=CONSOLE,
            secure=self.origin.secure,
            httponly=True,
            samesite="lax",
        )


class Page(NamedTuple):
    method: Literal["GET", "POST"]
    path: str
    """Below the console's own, without a first slash."""
    handler: Callable[[PageRequest], Awaitable[Response]]
    """An `AwsError` that it raises becomes an error page with that status."""
    needs_login: bool = True
