"""What a page's handler is given, and how it answers."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, Literal, NamedTuple, TypeVar
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from keepq.admin_api.names import QUEUE_URL
from keepq.base.address import Address, Caller, Origin, parse_arn
from keepq.base.errors import AccessDenied
from keepq.console import charts, formats
from keepq.console.rights import Rights
from keepq.console.sessions import COOKIE, Sessions, anonymous_cookie
from keepq.declarations.reload import Reloader
from keepq.http.app import CONSOLE
from keepq.http.settings import HttpSettings
from keepq.resources.core import Core
from keepq.services.registry import Services
from keepq.services.sqs.drops import why_discarded
from keepq.services.sqs.service import Sqs

_NOTICE_COOKIE = "keepq_notice"
_NOTICE_CHARACTERS_MAX = 500
ROWS_PER_PAGE = 50

T = TypeVar("T")


@dataclass
class PageRequest:
    http: Request
    services: Services
    reloader: Reloader
    settings: HttpSettings
    sessions: Sessions
    origin: Origin
    visitor: Caller | None = None
    """None until a login, on a server with keys."""
    form: FormData = field(default_factory=FormData)
    """A POST's fields. Its CSRF token has been checked."""

    @property
    def core(self) -> Core:
        return self.services.core

    @property
    def sqs(self) -> Sqs:
        return self.services.sqs

    @property
    def in_cluster(self) -> bool:
        return self.core.leases is not None

    @property
    def caller(self) -> Caller:
        """In the region that the path names, else the server's."""
        if self.visitor is None:
            raise AccessDenied("Log in first.")
        return self.visitor

    @property
    def address(self) -> Address:
        """For a path with {account}, {region} and {name}."""
        found = self.http.path_params
        region = "" if found["region"] == formats.NO_REGION else found["region"]
        return Address(found["account"], region, found["name"])

    @cached_property
    def rights(self) -> Rights:
        return Rights(self.services, self.caller)

    @cached_property
    def browser_cookie(self) -> str:
        return self.http.cookies.get(self._shared_name(COOKIE)) or anonymous_cookie()

    @property
    def cookie(self) -> str:
        """The login's, if there is one."""
        return self.http.cookies.get(self.sessions.login_cookie_name) or self.browser_cookie

    @cached_property
    def csrf_token(self) -> str:
        return self.sessions.form_token(self.cookie)

    @property
    def browser_token(self) -> str:
        """For the forms that log in and out."""
        return self.sessions.form_token(self.browser_cookie)

    @property
    def notice(self) -> str:
        encrypted = self.http.cookies.get(self._shared_name(_NOTICE_COOKIE), "")
        return (self.sessions.decrypt(encrypted, "notice") or b"").decode()

    @property
    def wanted_name(self) -> str:
        """What the filter box holds, in lower case. A queue's URL or ARN stands for its name."""
        text = self.query("q").strip()
        if url := QUEUE_URL.fullmatch(text):
            text = url["name"]
        elif address := parse_arn(text, "sqs"):
            text = address.name
        return text.casefold()

    def field(self, name: str, default: str = "") -> str:
        return str(self.form.get(name, default))

    def query(self, name: str, default: str = "") -> str:
        return self.http.query_params.get(name, default)

    def link(self, **changes: object) -> str:
        """This page's query string with some values changed. None leaves one out."""
        values = {**self.http.query_params, **changes}
        return "?" + urlencode({name: value for name, value in values.items() if value is not None})

    def html(self, template: str, /, **values: object) -> str:
        now_ms = self.core.clock.now_ms()
        return templates.get_template(template).render({"request": self, "now_ms": now_ms} | values)

    def render(self, template: str, status: int = 200, /, **values: object) -> Response:
        response = HTMLResponse(self.html(template, **values), status)
        if self.notice and "x-live" not in self.http.headers:
            self.set_cookie(response, self._shared_name(_NOTICE_COOKIE), "", lifetime_s=0)
        return response

    def redirect(self, path: str, notice: str = "") -> Response:
        """After a POST. The next page shows the notice once."""
        response = RedirectResponse(path, 303)
        if notice:
            encrypted = self.sessions.encrypt(notice[:_NOTICE_CHARACTERS_MAX].encode(), "notice")
            self.set_cookie(response, self._shared_name(_NOTICE_COOKIE), encrypted, lifetime_s=60)
        return response

    def redirect_back(self, notice: str) -> Response:
        """To the page that the form's macro `back` names."""
        back = self.field("back")
        return self.redirect(back if back.startswith(CONSOLE) else CONSOLE, notice)

    def name_browser(self, response: Response) -> None:
        name = self._shared_name(COOKIE)
        if not self.http.cookies.get(name):
            self.set_cookie(response, name, self.browser_cookie)

    def set_cookie(
        self, response: Response, name: str, value: str, *, lifetime_s: int | None = None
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

    def _shared_name(self, name: str) -> str:
        """All servers of a host share these cookies, and plain HTTP cannot replace a Secure one."""
        return f"{name}_tls" if self.origin.secure else name


class Page(NamedTuple):
    method: Literal["GET", "POST"]
    path: str
    """Below the console's own, without a first slash."""
    handler: Callable[[PageRequest], Awaitable[Response]]
    """An `AwsError` that it raises becomes an error page with that status."""
    needs_login: bool = True
    takes_browser_token: bool = False
    """Its form then works in a tab that was loaded before the present login."""


@dataclass(frozen=True)
class Listing(Generic[T]):
    rows: Sequence[T]
    total: int
    number: int
    last_number: int
    parameter: str


def listing(request: PageRequest, rows: Sequence[T], parameter: str = "page") -> Listing[T]:
    """The page that the query asks for or, since lists shrink, the nearest that there is."""
    last_number = max(1, math.ceil(len(rows) / ROWS_PER_PAGE))
    try:
        number = min(max(1, int(request.query(parameter))), last_number)
    except ValueError:
        number = 1
    start = (number - 1) * ROWS_PER_PAGE
    return Listing(rows[start : start + ROWS_PER_PAGE], len(rows), number, last_number, parameter)


# They escape every value.
templates = Environment(
    loader=PackageLoader("keepq.console"),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters.update(
    number=formats.number,
    duration=formats.duration,
    exact_duration=formats.exact_duration,
    moment=formats.moment,
    without_colours=formats.without_colours,
)
templates.globals.update(
    console=CONSOLE,
    queue_path=formats.queue_path,
    function_path=formats.function_path,
    failed_function=formats.failed_function,
    output_path=formats.output_path,
    mapping_path=formats.mapping_path,
    discarded_path=formats.discarded_path,
    why_discarded=why_discarded,
    sparkline=charts.sparkline,
)
