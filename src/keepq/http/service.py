"""What an AWS service gives to the dispatcher, and what its handlers get."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

from msgspec import Struct

from keepq.base.address import Caller
from keepq.base.errors import AwsError
from keepq.http.messages import Request
from keepq.wire.query_requests import Form
from keepq.wire.shapes import Shape
from keepq.wire.sigv4_proof import Signer, presign


class Call(Struct):
    caller: Caller
    request: Request
    public_url: str | None
    scheme: str
    signer: Signer | None = None
    """The credentials whose signature was verified."""
    revoked: asyncio.Future[None] | None = None

    @property
    def base_url(self) -> str:
        """Where the caller can reach this server."""
        if self.public_url:
            return self.public_url.replace("{region}", self.caller.region).rstrip("/")
        return f"{self.scheme}://{self.request.host}"

    @property
    def disconnected(self) -> asyncio.Future[None]:
        """Done once the client has gone. It belongs to the connection: never cancel it."""
        future: asyncio.Future[None] = self.request.scope["state"]["disconnected"]
        return future

    def abandoned(self) -> AbstractContextManager[asyncio.Future[None]]:
        """For a call that waits: done once the client has gone, or its key has been revoked."""
        if self.revoked is None:
            return nullcontext(self.disconnected)
        return _first_of(self.disconnected, self.revoked)

    def link(self, path: str, *, expires_s: int) -> str:
        """A URL on this server that anyone can GET for a while, with the caller's rights."""
        url = self.base_url + path
        if self.signer is None:
            return url
        return presign(url, self.signer, now_s=time.time(), expires_s=expires_s)


@contextmanager
def _first_of(*causes: asyncio.Future[None]) -> Iterator[asyncio.Future[None]]:
    first: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def finish(_: object) -> None:
        if not first.done():
            first.set_result(None)

    for cause in causes:
        cause.add_done_callback(finish)
        if cause.done():
            finish(cause)
    try:
        yield first
    finally:
        for cause in causes:
            cause.remove_done_callback(finish)


Handler = Callable[[Call, Any], Awaitable[Shape | None]]


class Action(NamedTuple):
    shape: type[Shape]
    handler: Handler


def actions(*handlers: Handler) -> dict[str, Action]:
    """Each handler's `request` is annotated with its shape, which is named after its action."""
    shapes = [handler.__annotations__["request"] for handler in handlers]
    return {
        shape.__name__: Action(shape, handler)
        for shape, handler in zip(shapes, handlers, strict=True)
    }


class JsonDialect(Struct, frozen=True, kw_only=True):
    target_prefix: str
    content_type: bytes
    error_namespace: str | None = None
    """Only a service that once spoke Query has one, and also gives each error's older code."""
    unknown_action_note: str = ""
    reword: Callable[[AwsError], AwsError] = lambda error: error


class QueryDialect(Struct, frozen=True, kw_only=True):
    version: str
    xml_namespace: str
    error_texts: Mapping[type[AwsError], str] = {}
    """For errors that this protocol words in its own way."""
    unknown_action_note: str = ""
    """For a service that is here only in part: says which part."""
    parameters_in_path: Callable[[str, str], Form] = lambda action, path: {}


class Service(Struct, frozen=True, kw_only=True):
    name: str
    """As a signature's scope gives it."""
    actions: Mapping[str, Action]
    anonymous_actions: frozenset[str] = frozenset()
    """Those that a resource's policy may open to callers who do not sign."""
    json: JsonDialect | None = None
    query: QueryDialect | None = None
