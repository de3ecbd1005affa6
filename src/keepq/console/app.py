"""The Starlette app. Every page passes the same checks, and gets the same headers."""

import logging
import traceback
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import cast
from urllib.parse import parse_qsl, urlencode

from starlette.applications import Starlette
from starlette.datastructures import FormData, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from keepq.base.errors import (
    AccessDenied,
    AwsError,
    InternalFailure,
    InvalidParameterValue,
    ResourceNotFoundException,
)
from keepq.console import (
    alarms,
    buckets,
    discarded,
    flow_map,
    function_code,
    functions,
    login,
    overview,
    queue,
    schedules,
    stacks,
)
from keepq.console.page_requests import Page, PageRequest
from keepq.console.sessions import Sessions
from keepq.declarations.reload import Reloader
from keepq.http import messages
from keepq.http.app import CONSOLE
from keepq.http.authenticator import account_root, origin_of
from keepq.http.settings import HttpSettings
from keepq.services.registry import Services
from keepq.services.sqs.errors import QueueDoesNotExist

PAGES: list[Page] = [
    *login.PAGES,
    *queue.PAGES,
    *overview.PAGES,
    *functions.PAGES,
    *function_code.PAGES,
    *flow_map.PAGES,
    *alarms.PAGES,
    *buckets.PAGES,
    *schedules.PAGES,
    *stacks.PAGES,
    *discarded.PAGES,
]

_FORM_FIELDS_MAX = 2_000
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}

logger = logging.getLogger(__name__)


def build(services: Services, reloader: Reloader, settings: HttpSettings) -> ASGIApp:
    answer = partial(_answer, services, reloader, settings, Sessions(services.core))
    app = Starlette(
        routes=[
            Mount(CONSOLE + "static", StaticFiles(directory=Path(__file__).parent / "static")),
            *(
                Route(CONSOLE + page.path, partial(answer, page), methods=[page.method])
                for page in [*PAGES, Page("GET", "{rest:path}", _not_found)]
            ),
        ]
    )

    async def with_headers(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                is_static = scope["path"].startswith(CONSOLE + "static/")
                caching = {"cache-control": "no-cache" if is_static else "no-store"}
                MutableHeaders(scope=message).update(_HEADERS | caching)
            await send(message)

        await app(scope, receive, send_with_headers)

    return with_headers


async def _answer(
    services: Services,
    reloader: Reloader,
    settings: HttpSettings,
    sessions: Sessions,
    page: Page,
    http: Request,
) -> Response:
    head = messages.Request(cast(messages.Scope, http.scope), b"")
    origin = origin_of(head, settings.trusted_proxies)
    request = PageRequest(http, services, reloader, settings, sessions, origin)
    try:
        response = await _admit_and_handle(page, request)
    except AwsError as error:
        response = _error_page(request, error)
    except ClientDisconnect:
        return Response(status_code=400)
    except Exception as error:
        # The exception's own text is left out, because it may quote a message.
        where = "".join(traceback.format_tb(error.__traceback__))
        logger.error("A page failed with %s:\n%s", type(error).__name__, where)
        response = _error_page(request, InternalFailure("The server's log says where it failed."))
    request.name_browser(response)
    return response


async def _admit_and_handle(page: Page, request: PageRequest) -> Response:
    http, settings = request.http, request.settings
    if http.scope["state"]["for_handlers"]:
        raise AccessDenied("This port is only for the handlers of functions.")
    region = http.path_params.get("region", settings.region)
    if not request.core.keys.required:
        request.visitor = account_root(settings.account_id, region)
    elif caller := await request.sessions.caller(request.cookie, region, request.origin):
        request.visitor = caller
    elif page.needs_login:
        wanted = http.scope["raw_path"] + b"?" + http.scope["query_string"]
        query = urlencode({"next": wanted.rstrip(b"?") if page.method == "GET" else CONSOLE})
        return request.redirect(f"{CONSOLE}login?{query}")
    if page.method == "POST":
        request.form = _parse_form(await http.body())
        _check_own_form(page, request)
    return await page.handler(request)


def _parse_form(body: bytes) -> FormData:
    try:
        fields = parse_qsl(
            body.decode(), keep_blank_values=True, errors="strict", max_num_fields=_FORM_FIELDS_MAX
        )
    except ValueError:
        raise InvalidParameterValue(
            f"A form must be UTF-8, with at most {_FORM_FIELDS_MAX} fields."
        ) from None
    return FormData([*fields])


def _check_own_form(page: Page, request: PageRequest) -> None:
    headers = request.http.headers
    token = request.field("csrf") or headers.get("x-csrf-token", "")
    # A neighbouring host or port can plant a cookie, and so know a token that matches it.
    is_foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    cookies = [request.cookie, *([request.browser_cookie] if page.takes_browser_token else [])]
    if is_foreign or not any(request.sessions.is_form_token(token, each) for each in cookies):
        raise AccessDenied(
            "This form is out of date or came from another site, so nothing was done. "
            "Load the page again and repeat it."
        )


async def _not_found(request: PageRequest) -> Response:
    raise ResourceNotFoundException("The console has no such page.")


def _error_page(request: PageRequest, error: AwsError) -> Response:
    status = 404 if isinstance(error, QueueDoesNotExist) else error.status
    return request.render(
        "error.html", status, title=HTTPStatus(status).phrase, error=error.message
    )
