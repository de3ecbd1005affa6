"""A request and a response. The body of each is held whole, or is a stream."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import Any, TypedDict

from msgspec import Struct

from keepq.base.address import Caller, Origin
from keepq.wire.errors import MalformedQueryString
from keepq.wire.query_protocol import Form, parse_form

Headers = list[tuple[bytes, bytes]]

_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}


class Scope(TypedDict):
    """A request's head and its connection, by ASGI's names."""

    http_version: str
    method: str
    scheme: str
    path: str
    raw_path: bytes
    query_string: bytes
    headers: Collection[tuple[bytes, bytes]]
    server: tuple[str, int] | None
    client: tuple[str, int] | None
    state: dict[str, Any]


class Verdict(Struct):
    """What the guards made of a head, which holds for all heads of its layout."""

    authenticator: object = None
    """The one that admitted the head. None until then."""
    keys_required: bool = False
    origin: Origin | None = None
    caller: Caller | None = None
    """Only without access keys, when there is no signature to verify."""


class Request:
    __slots__ = (
        "_form",
        "body",
        "header_lines",
        "headers",
        "s3_path",
        "scope",
        "stream",
        "verdict",
    )
    s3_path: bytes
    """Of a request that was found to be S3's: its path as in path style, still encoded."""

    def __init__(
        self,
        scope: Scope,
        body: bytes,
        headers: dict[bytes, bytes] | None = None,
        verdict: Verdict | None = None,
    ) -> None:
        self.scope = scope
        self.header_lines = scope["headers"]
        """With any repeats, of which `headers` keeps only the last."""
        self.headers = dict(self.header_lines) if headers is None else headers
        self.body = body
        self.stream: AsyncIterator[bytes] | None = None
        """In place of `body`, for a service that streams. The client sends as fast as it is read.

        It raises `IncompleteBody` if the client leaves.
        """
        self.verdict = verdict
        self._form: Form | None = None

    def set_body(self, body: bytes) -> None:
        self.body, self._form = body, None

    def header(self, name: bytes) -> str:
        """By its name in lower case. Empty if it was not sent."""
        return self.headers.get(name, b"").decode("latin-1")

    @property
    def url_parameters(self) -> Form:
        """Raises MalformedQueryString."""
        query = self.scope["query_string"]
        return parse_form(query) if query else {}

    @property
    def form(self) -> Form:
        """The parameters of the URL and of the body. Raises MalformedQueryString."""
        if self._form is None:
            self._form = self.url_parameters | parse_form(self.body)
        return self._form

    def form_value(self, name: str) -> str:
        """Empty if it was not sent, or if the request is no form."""
        try:
            return self.form.get(name, "")
        except MalformedQueryString:
            return ""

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
    request_id: str = ""
    stream: AsyncGenerator[bytes, None] | None = None
    """Sent in place of `body`, as fast as the client reads. It is closed if the client leaves."""
    length_bytes: int | None = None
    """Of the `stream`, or of the body that a reply to HEAD leaves out."""

    def headers(self) -> Headers:
        headers = [*_common_headers(self.content_type, int(time.time())), *self.extra_headers]
        if self.length_bytes is not None:
            headers.append((b"content-length", b"%d" % self.length_bytes))
        elif not self.stream:
            headers.append((b"content-length", b"%d" % len(self.body)))
        if self.request_id:
            headers.append((b"x-amzn-requestid", self.request_id.encode()))
        return headers

    def encode(self) -> bytes:
        """As it is sent, if it has no stream, no stated length and no extra headers."""
        return b"%bcontent-length: %d\r\nx-amzn-requestid: %b\r\n\r\n%b" % (
            _common_lines(self.status, self.content_type, int(time.time())),
            len(self.body),
            self.request_id.encode(),
            self.body,
        )


def head_bytes(status: int, headers: Headers) -> bytes:
    lines = b"".join(b"%b: %b\r\n" % header for header in headers)
    return b"HTTP/1.1 %d %b\r\n%b\r\n" % (status, _PHRASES.get(status, b""), lines)


@lru_cache(maxsize=8)
def _common_headers(content_type: bytes, epoch_s: int) -> Headers:
    return [
        (b"content-type", content_type),
        (b"date", formatdate(epoch_s, usegmt=True).encode()),
        # Replies hold users' text, which a browser must not take for a page.
        (b"x-content-type-options", b"nosniff"),
    ]


@lru_cache(maxsize=8)
def _common_lines(status: int, content_type: bytes, epoch_s: int) -> bytes:
    return head_bytes(status, _common_headers(content_type, epoch_s)).removesuffix(b"\r\n")
