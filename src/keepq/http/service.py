"""What an AWS service gives to the dispatcher, and what its handlers get."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal, NamedTuple, Protocol

from msgspec import Struct

from keepq.base.address import Caller
from keepq.base.errors import AwsError
from keepq.http.budgets import ReceiveLimiter
from keepq.http.messages import Request, Response
from keepq.http.settings import HttpSettings
from keepq.wire.query_protocol import Form
from keepq.wire.shapes import Shape
from keepq.wire.sigv4 import Signer, presign


class Call(Struct):
    caller: Caller
    request: Request
    settings: HttpSettings
    scheme: str
    signer: Signer | None = None
    """The credentials whose signature was verified."""
    revoked: asyncio.Future[None] | None = None

    @property
    def base_url(self) -> str:
        """Where the caller can reach this server."""
        if self.settings.public_url:
            return self.settings.public_url.replace("{region}", self.caller.region).rstrip("/")
        return f"{self.scheme}://{self.request.host}"

    @property
    def disconnected(self) -> asyncio.Future[None]:
        """Done once the client has gone. It belongs to the connection: never cancel it."""
        future: asyncio.Future[None] = self.request.scope["state"]["disconnected"]
        return future

    @property
    def receive_limiter(self) -> ReceiveLimiter:
        limiter: ReceiveLimiter = self.request.scope["state"]["receive_limiter"]
        return limiter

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


Handler = Callable[[Call, Any], Awaitable[Shape | Response | None]]
BodyKind = Literal["shape", "zip", "raw", "stream"]
"""A zip comes inside the shape, and needs more room. A raw body is left to the handler.

So is a stream, of which only a little is in memory at a time.
"""


class Action(NamedTuple):
    name: str
    shape: type[Shape]
    handler: Handler
    body: BodyKind = "shape"
    takes_metrics_token: bool = False


def actions(*handlers: Handler) -> dict[str, Action]:
    """Each handler's `request` is annotated with its shape, which is named after its action."""
    shapes = [handler.__annotations__["request"] for handler in handlers]
    return {
        shape.__name__: Action(shape.__name__, shape, handler)
        for shape, handler in zip(shapes, handlers, strict=True)
    }


class WireProtocol(Protocol):
    """One of AWS's protocols, with the actions that a service offers over it.

    `speaks`, `find` and `encode_error` may be given a request whose body has not been read.
    """

    def speaks(self, request: Request) -> bool: ...

    def find(self, request: Request) -> Action | None: ...

    def parameters(self, request: Request) -> Form:
        """Those among which a presigned call has its credential."""

    async def answer(self, call: Call, action: Action, request_id: str) -> Response:
        """Decode the request, call the handler and encode its reply. Raises AwsError."""

    def answer_unknown(self, request: Request) -> Response:
        """For a request in which `find` found no action. Raises AwsError."""

    def encode_error(self, request: Request, error: AwsError, request_id: str) -> Response: ...


class Service(Struct, frozen=True):
    protocols: Sequence[WireProtocol]
    """The first that speaks a request's protocol answers it."""
    anonymous_actions: frozenset[str] = frozenset()
    """Those that a resource's policy may open to callers who do not sign."""


class Registration(NamedTuple):
    """A row of the table of services: how to recognise a service's requests without loading it."""

    name: str
    """As a signature's scope gives it."""
    load: Callable[[], Service]
    """Called once, on the service's first request."""
    target_prefix: str | None = None
    """What comes before the action in X-Amz-Target."""
    query_version: str | None = None
    path_pattern: str | None = None
    """A regular expression for the start of its paths."""
    streams: Callable[[Request], bool] | None = None
    """For S3: whether a head is of one of its requests, which are answered as their bodies come."""
