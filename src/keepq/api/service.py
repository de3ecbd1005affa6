"""What an AWS service gives to the dispatcher, and what its handlers get."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, get_type_hints

from msgspec import Struct

from keepq.api.http import Request
from keepq.model.address import Caller
from keepq.model.errors import AwsError
from keepq.wire.query_requests import Form
from keepq.wire.shapes import Shape


class Call(Struct):
    caller: Caller
    request: Request
    public_url: str | None

    @property
    def base_url(self) -> str:
        """Where the caller can reach this server."""
        if self.public_url:
            return self.public_url.replace("{region}", self.caller.region).rstrip("/")
        return f"{self.request.scope['scheme']}://{self.request.host}"

    @property
    def disconnected(self) -> asyncio.Future[None]:
        """Done once the client has gone. It belongs to the connection: never cancel it."""
        future: asyncio.Future[None] = self.request.scope["state"]["disconnected"]
        return future


Handler = Callable[[Call, Any], Awaitable[Shape | None]]


class Action(NamedTuple):
    shape: type[Shape]
    handler: Handler


def actions(*handlers: Handler) -> dict[str, Action]:
    """Each handler's `request` is annotated with its shape, which is named after its action."""
    shapes = [get_type_hints(handler)["request"] for handler in handlers]
    return {
        shape.__name__: Action(shape, handler)
        for shape, handler in zip(shapes, handlers, strict=True)
    }


class JsonDialect(Struct, frozen=True, kw_only=True):
    target_prefix: str
    content_type: bytes
    error_namespace: str


class QueryDialect(Struct, frozen=True, kw_only=True):
    version: str
    xml_namespace: str
    error_texts: Mapping[type[AwsError], str] = {}
    """For errors that this protocol words in its own way."""
    parameters_in_path: Callable[[str, str], Form] = lambda action, path: {}


class Service(Struct, frozen=True, kw_only=True):
    actions: Mapping[str, Action]
    json: JsonDialect | None = None
    query: QueryDialect | None = None
