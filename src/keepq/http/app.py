"""Reads a request's body, applies the guards, and routes it."""

import time
from collections.abc import AsyncIterator
from contextlib import suppress

from keepq.base.errors import AwsError
from keepq.http.asgi import AsgiApp, serve_with
from keepq.http.dispatch import Dispatcher
from keepq.http.exchange import Exchange
from keepq.http.messages import Request, Response
from keepq.store.protocol import Store
from keepq.telemetry.logs import RequestScope
from keepq.wire.errors import IncompleteBody

CONSOLE = "/_keepq/console/"
METRICS_PATH = "/_keepq/metrics"
_OWN_APIS = ("/_keepq/api/", "/_keepq/test/")
_UNWANTED_BYTES_MAX = 16 * 1024 * 1024


class App:
    def __init__(self, dispatcher: Dispatcher, store: Store, console: AsgiApp | None) -> None:
        self._dispatcher = dispatcher
        self.use(store, console)

    def use(self, store: Store, console: AsgiApp | None) -> None:
        self._console = console
        self._store = store

    async def serve(self, exchange: Exchange) -> None:
        dispatcher, request = self._dispatcher, exchange.request
        with RequestScope() as served:
            if dispatcher.streams(request):
                await exchange.reply(await self._answer_stream(exchange, served))
                return
            try:
                dispatcher.check_host_and_origin(request)
                if exchange.more_body:
                    await dispatcher.check_uploader(request)
            except AwsError as error:
                # Read but not kept: many clients see no reply until they have sent everything.
                while await exchange.read() is not None and exchange.more_body:
                    pass
                await exchange.reply(dispatcher.refusal(request, error))
                return
            path = request.scope["path"]
            if self._console and path.startswith(CONSOLE):
                await serve_with(self._console, exchange, served.request_id)
                return
            if exchange.more_body:
                body = await _read_body(exchange)
                if body is None:
                    return
                served.started_s = time.monotonic()
            else:
                body, exchange.unread = bytes(exchange.unread), b""
            request.set_body(body)
            if path == "/" and request.scope["method"] == "POST":
                response = await dispatcher.answer(request, served)
            else:
                response = await self._route(request, served)
                response.request_id = served.request_id
            await exchange.reply(response)

    async def _answer_stream(self, exchange: Exchange, served: RequestScope) -> Response:
        request = exchange.request
        request.stream = stream = _BodyStream(exchange)
        try:
            response = await self._dispatcher.answer(request, served)
        finally:
            request.stream = None  # It refers to the exchange, which would then outlive its reply.
        if exchange.expects_continue and _has_body(request):
            # The client was not asked for its body, and may or may not send it.
            exchange.keep_alive = False
        else:
            await stream.skip_rest()
        return response

    async def _route(self, request: Request, served: RequestScope) -> Response:
        path = request.scope["path"]
        if self._console and _looks_for_console(request):
            return Response(302, b"text/plain", b"", [(b"location", CONSOLE.encode())])
        if _is_elasticmq_health_check(request):
            path = "/_keepq/health"
        if not path.startswith("/_keepq/") or path.startswith(_OWN_APIS) or path == METRICS_PATH:
            return await self._dispatcher.answer(request, served)
        if path != "/_keepq/health":
            return Response(404, b"application/json", b'{"message":"Not found."}')
        if await self._store.healthy():
            # Still a 200, or a load balancer would cut off the consumers who can free the space.
            status = self._store.degraded() or "up"
            return Response(200, b"application/json", b'{"status":"%s"}' % status.encode())
        return Response(503, b"application/json", b'{"status":"down"}')


class _BodyStream(AsyncIterator[bytes]):
    def __init__(self, exchange: Exchange) -> None:
        self._has_ended = False
        self._exchange = exchange

    async def __anext__(self) -> bytes:
        if self._has_ended:
            raise StopAsyncIteration
        part = await self._exchange.read()
        if part is None:
            raise IncompleteBody("The connection ended before the body did.")
        self._has_ended = not self._exchange.more_body
        return part

    async def skip_rest(self) -> None:
        """Many clients see no reply until they have sent everything."""
        skipped_bytes = 0
        with suppress(IncompleteBody):
            while not self._has_ended and skipped_bytes < _UNWANTED_BYTES_MAX:
                skipped_bytes += len(await anext(self))


def _has_body(head: Request) -> bool:
    return b"transfer-encoding" in head.headers or int(head.headers.get(b"content-length", 0)) > 0


def _is_elasticmq_health_check(request: Request) -> bool:
    """A signed request for this path is for a bucket of that name."""
    scope = request.scope
    if scope["path"] != "/health" or scope["method"] not in ("GET", "HEAD"):
        return False
    return not scope["query_string"] and b"authorization" not in request.headers


def _looks_for_console(request: Request) -> bool:
    scope = request.scope
    if scope["method"] != "GET" or scope["query_string"]:
        return False
    if scope["path"] == "/":
        return "text/html" in request.header(b"accept") and b"x-amz-target" not in request.headers
    return scope["path"] in ("/_keepq", "/_keepq/", CONSOLE.rstrip("/"))


async def _read_body(exchange: Exchange) -> bytes | None:
    """None if the client left or was refused part way. The connection bounds size and time."""
    parts = []
    while (part := await exchange.read()) is not None:
        parts.append(part)
        if not exchange.more_body:
            return b"".join(parts)
    return None
