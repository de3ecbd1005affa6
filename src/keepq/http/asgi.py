"""Lets an ASGI app, which the console is, answer an exchange."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from keepq.http.exchange import Exchange

Event = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]
AsgiApp = Callable[[MutableMapping[str, Any], Receive, Send], Awaitable[None]]


async def serve_with(app: AsgiApp, exchange: Exchange, request_id: str) -> None:
    has_read_body = False

    async def receive() -> Event:
        nonlocal has_read_body
        if has_read_body:
            await exchange.wait_until_over()
        elif (part := await exchange.read()) is not None:
            has_read_body = not exchange.more_body
            return {"type": "http.request", "body": part, "more_body": exchange.more_body}
        return {"type": "http.disconnect"}

    async def send(event: Event) -> None:
        if event["type"] == "http.response.start":
            headers = [*event.get("headers", ()), (b"x-amzn-requestid", request_id.encode())]
            await exchange.start_reply(event["status"], headers)
            return
        await exchange.write(event.get("body", b""))
        if not event.get("more_body"):
            exchange.end_reply()

    # From version 2.4, an app would expect `send` to raise once the client has gone.
    versions = {"version": "3.0", "spec_version": "2.3"}
    scope = {**exchange.request.scope, "type": "http", "asgi": versions, "root_path": ""}
    scope["state"] = dict(exchange.request.scope["state"])
    await app(scope, receive, send)
