"""The request that SDKs send all day is answered without ASGI's events, and in one write."""

import asyncio
from functools import partial

from uvicorn._types import ASGIReceiveCallable, ASGISendCallable, HTTPScope
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from keepq.base.errors import AwsError
from keepq.http.app import send_response
from keepq.http.dispatch import Dispatcher
from keepq.http.messages import Headers, Request, Response
from keepq.telemetry.logs import RequestScope

FAST_BODY_BYTES_MAX = 64 * 1024
"""Of a request and of its reply."""
_OK = STATUS_LINE[200]
# uvicorn sets a cycle's event to wake an app that waits for the body, as no fast cycle does.
_UNHEARD = asyncio.Event()


def fits_fast_path(
    connection: HttpToolsProtocol, headers: dict[bytes, bytes], length_bytes: int
) -> bool:
    """Only the services' JSON and Query protocols answer a POST to the root."""
    parser = connection.parser
    return (
        connection.url == b"/"
        and length_bytes <= FAST_BODY_BYTES_MAX
        and parser.get_method() == b"POST"
        and parser.get_http_version() == "1.1"
        and parser.should_keep_alive()
        and b"expect" not in headers
        and b"transfer-encoding" not in headers
    )


class FastCycle(RequestResponseCycle):
    """To its connection it is a cycle like any other, so the same limits and budgets bind it.

    One serves request after request, until a reply has had to go through ASGI.
    """

    def __init__(
        self, connection: HttpToolsProtocol, scope: HTTPScope, dispatcher: Dispatcher
    ) -> None:
        scope["method"] = "POST"
        scope["path"], scope["raw_path"], scope["query_string"] = "/", b"/", b""
        super().__init__(
            scope=scope,
            transport=connection.transport,
            flow=connection.flow,
            logger=connection.logger,
            access_logger=connection.access_logger,
            access_log=False,
            default_headers=[],
            message_event=_UNHEARD,
            expect_100_continue=False,
            keep_alive=True,
            on_response=connection.on_response_complete,
        )
        self.is_spent = False
        self._connection = connection
        self._dispatcher = dispatcher
        self._task: asyncio.Task[None] | None = None

    def begin(self, header_lines: Headers) -> None:
        self.scope["headers"] = header_lines
        self.response_started = self.response_complete = False

    def start(self, request: Request) -> asyncio.Task[None]:
        """Once the whole body is here."""
        connection = self._connection
        self._task = connection.loop.create_task(self._answer(request))
        connection.tasks.add(self._task)
        return self._task

    async def _answer(self, request: Request) -> None:
        dispatcher, task = self._dispatcher, self._task
        try:
            if self.disconnected:
                return
            with RequestScope() as served:
                try:
                    dispatcher.check_host_and_origin(request)
                except AwsError as error:
                    response = dispatcher.refusal(request, error)
                else:
                    response = await dispatcher.answer(request, served)
                # A success has only headers of the server's own making, which need no checking.
                if (
                    response.status == 200
                    and len(response.body) <= FAST_BODY_BYTES_MAX
                    and self.keep_alive
                    and not (self.disconnected or self.flow.write_paused)
                ):
                    self.response_started = self.response_complete = True
                    self.transport.write(_OK + response.head() + response.body)
                    self.on_response()
                else:
                    self.is_spent = True
                    await self.run_asgi(partial(_replay, response))
        finally:
            self._connection.tasks.discard(task)  # A done callback costs a loop iteration.
            if not (self.response_complete or self.disconnected):
                self.transport.abort()


async def _replay(
    response: Response, scope: HTTPScope, _: ASGIReceiveCallable, send: ASGISendCallable
) -> None:
    await send_response(response, scope, send)
