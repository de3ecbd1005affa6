"""The ASGI app: reads a request, applies the guards, and routes it."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress

from uvicorn._types import ASGIReceiveCallable, ASGISendCallable, ASGISendEvent, HTTPScope

from keepq.base.errors import AwsError
from keepq.http.budgets import UNCOUNTED_BYTES
from keepq.http.dispatch import Dispatcher
from keepq.http.messages import Request, Response
from keepq.store.protocol import Store
from keepq.telemetry.logs import RequestScope
from keepq.wire.errors import IncompleteBody

CONSOLE = "/_keepq/console/"
METRICS_PATH = "/_keepq/metrics"
_OWN_APIS = ("/_keepq/api/", "/_keepq/test/")
_SLICE_BYTES = 256 * 1024
_UNWANTED_BYTES_MAX = 16 * 1024 * 1024

Pages = Callable[[HTTPScope, ASGIReceiveCallable, ASGISendCallable], Awaitable[None]]

logger = logging.getLogger(__name__)


class App:
    def __init__(self, dispatcher: Dispatcher, store: Store, console: Pages | None) -> None:
        self._dispatcher = dispatcher
        self.use(store, console)

    def use(self, store: Store, console: Pages | None) -> None:
        self._console = console
        self._store = store

    async def __call__(
        self, scope: HTTPScope, receive: ASGIReceiveCallable, send: ASGISendCallable
    ) -> None:
        with RequestScope() as served:
            await self._serve(scope, receive, send, served)

    async def _serve(
        self,
        scope: HTTPScope,
        receive: ASGIReceiveCallable,
        send: ASGISendCallable,
        served: RequestScope,
    ) -> None:
        request = Request(scope, b"")
        if self._dispatcher.streams(request):
            request.stream = stream = _BodyStream(receive)
            response = await self._dispatcher.answer(request, served)
            if not stream.has_begun and b"expect" in request.headers and _has_body(request):
                # The client was not asked for its body, and may or may not send it.
                response.extra_headers.append((b"connection", b"close"))
            else:
                await stream.skip_rest()
            await send_response(response, scope, send)
            return
        try:
            await self._dispatcher.check_head(request)
        except AwsError as error:
            # Read but not kept: many clients see no reply until they have sent everything.
            if await _read_body(receive, keep=False) is None:
                return
            response = self._dispatcher.refusal(request, error)
        else:
            if self._console and scope["path"].startswith(CONSOLE):
                await self._console(scope, receive, _with_request_id(send, served.request_id))
                return
            body = await _read_body(receive, keep=True)
            if body is None:
                return
            served.started_s = time.monotonic()
            response = await self._route(Request(scope, body, request.headers), served)
        await send_response(response, scope, send)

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
    def __init__(self, receive: ASGIReceiveCallable) -> None:
        self.has_begun = self._has_ended = False
        self._receive = receive

    async def __anext__(self) -> bytes:
        if self._has_ended:
            raise StopAsyncIteration
        self.has_begun = True
        event = await self._receive()
        if event["type"] != "http.request":
            raise IncompleteBody("The connection ended before the body did.")
        self._has_ended = not event["more_body"]
        return event["body"]

    async def skip_rest(self) -> None:
        """Many clients see no reply until they have sent everything."""
        skipped_bytes = 0
        with suppress(IncompleteBody):
            while not self._has_ended and skipped_bytes < _UNWANTED_BYTES_MAX:
                skipped_bytes += len(await anext(self))


def _has_body(head: Request) -> bool:
    return b"transfer-encoding" in head.headers or int(head.headers.get(b"content-length", 0)) > 0


async def send_response(response: Response, scope: HTTPScope, send: ASGISendCallable) -> None:
    headers = response.headers()
    await send({"type": "http.response.start", "status": response.status, "headers": headers})
    if response.stream is not None:
        await _send_stream(response.stream, scope, send)
    elif len(response.body) > UNCOUNTED_BYTES:
        await _send_in_slices(response.body, scope, send)
    else:
        await send({"type": "http.response.body", "body": response.body})


def _with_request_id(send: ASGISendCallable, request_id: str) -> ASGISendCallable:
    async def send_with_id(event: ASGISendEvent) -> None:
        if event["type"] == "http.response.start":
            event["headers"] = [*event["headers"], (b"x-amzn-requestid", request_id.encode())]
        await send(event)

    return send_with_id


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


async def _send_in_slices(
    body: bytes, scope: HTTPScope, send: ASGISendCallable, *, is_last: bool = True
) -> None:
    """Written whole, it would be copied, and TLS would hide that the client is not reading."""
    hold_reply = scope["state"]["hold_reply"]
    hold_reply(len(body))
    try:
        for start in range(0, len(body), _SLICE_BYTES):
            end = start + _SLICE_BYTES
            more = end < len(body) or not is_last
            await send({"type": "http.response.body", "body": body[start:end], "more_body": more})
            if scope["state"]["is_closing"]() and more:
                await asyncio.shield(scope["state"]["disconnected"])
                return
    finally:
        hold_reply(0)


async def _send_stream(
    stream: AsyncGenerator[bytes, None], scope: HTTPScope, send: ASGISendCallable
) -> None:
    """A failure leaves out the last chunk, so that the client cannot take a part for the whole."""
    try:
        async with aclosing(stream):
            async for chunk in stream:
                if scope["state"]["disconnected"].done():
                    return
                await _send_in_slices(chunk, scope, send, is_last=False)
    except Exception as error:
        # The exception's own text is left out, because it may quote a message.
        logger.error("A reply was cut short by %s", type(error).__name__)
    else:
        await send({"type": "http.response.body", "body": b""})


async def _read_body(receive: ASGIReceiveCallable, *, keep: bool) -> bytes | None:
    """None if the client left or was refused part way. The connection bounds size and time."""
    chunks = []
    while True:
        event = await receive()
        if event["type"] != "http.request":
            return None
        if keep:
            chunks.append(event["body"])
        if not event["more_body"]:
            return b"".join(chunks)
