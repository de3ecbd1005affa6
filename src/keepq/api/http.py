"""A request, which is held whole, and a response."""

import time
from collections.abc import AsyncGenerator
from email.utils import formatdate
from functools import lru_cache
from typing import cast

from msgspec import Struct
from uvicorn._types import HTTPScope

Headers = list[tuple[bytes, bytes]]


class Request:
    __slots__ = ("body", "headers", "scope")

    def __init__(self, scope: HTTPScope, body: bytes) -> None:
        self.scope = scope
        self.headers = dict(scope["headers"])
        self.body = body

    @property
    def header_lines(self) -> Headers:
        """With any repeats, of which `headers` keeps only the last."""
        return cast(Headers, self.scope["headers"])

    def header(self, name: bytes) -> str:
        """By its name in lower case. Empty if it was not sent."""
        return self.headers.get(name, b"").decode("latin-1")

    @property
    def raw_path(self) -> str:
        """Still percent-encoded, so that a slash in a value is not taken for a separator."""
        return self.scope["raw_path"].decode("latin-1")

    @property
    def host(self) -> str:
        """With its port. HTTP/1.0 may leave it out, and then it is the address that was called."""
        if host := self.headers.get(b"host"):
            return host.decode("latin-1")
        address, port = self.scope["server"] or ("localhost", 80)
        return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


class Response(Struct):
    status: int
    content_type: bytes
    body: bytes
    extra_headers: Headers = []
    stream: AsyncGenerator[bytes, None] | None = None
    """Sent in place of `body`, as fast as the client reads. It is closed if the client leaves."""

    def headers(self) -> Headers:
        length = [] if self.stream else [(b"content-length", b"%d" % len(self.body))]
        return [
            (b"content-type", self.content_type),
            *length,
            (b"date", _http_date(int(time.time()))),
            # Replies hold users' text, which a browser must not take for a page.
            (b"x-content-type-options", b"nosniff"),
            *self.extra_headers,
        ]

    def head(self) -> bytes:
        """The headers as they are sent, without the last line end."""
        return b"\r\n".join(map(b": ".join, self.headers()))


@lru_cache(maxsize=1)
def _http_date(epoch_s: int) -> bytes:
    return formatdate(epoch_s, usegmt=True).encode()
