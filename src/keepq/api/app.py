"""The ASGI app: reads a request, applies the guards, and routes it."""

from uvicorn._types import ASGIReceiveCallable, ASGISendCallable, HTTPScope

from keepq.api.dispatch import OWN_API, Dispatcher
from keepq.api.http import Request, Response
from keepq.model.errors import AwsError
from keepq.store.protocol import Store


class App:
    def __init__(self, dispatcher: Dispatcher, store: Store) -> None:
        self._dispatcher = dispatcher
        self._store = store

    async def __call__(
        self, scope: HTTPScope, receive: ASGIReceiveCallable, send: ASGISendCallable
    ) -> None:
        request = Request(scope, b"")
        try:
            await self._dispatcher.check_head(request)
        except AwsError as error:
            # Read but not kept: many clients see no reply until they have sent everything.
            if await _read_body(receive, keep=False) is None:
                return
            response = self._dispatcher.refusal(request, error)
        else:
            body = await _read_body(receive, keep=True)
            if body is None:
                return
            request.body = body
            response = await self._route(request)
        headers = response.headers()
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        await send({"type": "http.response.body", "body": response.body})

    async def _route(self, request: Request) -> Response:
        path = request.scope["path"]
        if not path.startswith("/_keepq/") or path.startswith(OWN_API):
            return await self._dispatcher.answer(request)
        if path != "/_keepq/health":
            return Response(404, b"application/json", b'{"message":"Not found."}')
        if await self._store.healthy():
            return Response(200, b"application/json", b'{"status":"up"}')
        return Response(503, b"application/json", b'{"status":"down"}')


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
