"""Turns a connection's bytes into requests, within the limits on a head. It does no I/O."""

from typing import Protocol
from urllib.parse import unquote

from httptools import (
    HttpParserCallbackError,
    HttpParserError,
    HttpParserInvalidURLError,
    HttpParserUpgrade,
    HttpRequestParser,
    parse_url,
)

from keepq.base.errors import AwsError
from keepq.http.layout import Layout, layout_of
from keepq.http.messages import Headers, Request, Scope
from keepq.wire.errors import MalformedHttpRequest, RequestHeaderSectionTooLarge

# httptools can parse no longer URL than this.
HEAD_BYTES_MAX = 64 * 1024
HEADERS_MAX = 128

HEADS_BEFORE_LAYOUT = 16
"""A layout costs as much as that many requests. So each further one waits twice as long."""


class Listener(Protocol):
    def on_head(self, head: Request, keep_alive: bool) -> None:
        """This and `on_body` may raise AwsError, which ends the parsing."""

    def on_body(self, part: bytes) -> None: ...

    def on_end(self) -> None: ...

    def on_whole(self, request: Request) -> None:
        """In place of the three above, for a small request that keeps its connection open."""


class RequestParser:
    """httptools reads every request but one that comes whole, and has the connection's layout.

    The fuzzer holds the two ways to one result.
    """

    def __init__(
        self, listener: Listener, scope: Scope, heads_before_layout: int = HEADS_BEFORE_LAYOUT
    ) -> None:
        """`scope` is that of a `POST /` on this connection."""
        self.in_head = False
        self.unparsed_bytes = 0
        """Read since the end of a head or the last part of a body. httptools holds them unseen."""
        self._listener = listener
        self._scope = scope
        self._between_requests = True
        self._url = b""
        self._header_lines: Headers = []
        self._names_as_sent: list[bytes] = []
        self._layout: Layout | None = None
        self._heads, self._next_layout_at = 0, heads_before_layout
        self._httptools = self._new_httptools()

    def feed(self, data: bytes) -> None:
        """Raises AwsError, after which it must be fed no more."""
        if self._between_requests and self._layout and (request := self._layout.read(data)):
            self.unparsed_bytes = 0
            self._listener.on_whole(request)
            return
        while data:
            self.unparsed_bytes += len(data)
            try:
                self._httptools.feed_data(data)
                break
            except HttpParserUpgrade as upgrade:
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
                self._httptools, self.unparsed_bytes = self._new_httptools(), 0
            except HttpParserCallbackError as error:
                raise error.__context__ or error from None
            except HttpParserError:
                raise _malformed() from None
        if self.unparsed_bytes > HEAD_BYTES_MAX:
            raise _head_too_large()

    def head_so_far(self) -> Request:
        """Enough to tell in which protocol to refuse it."""
        scope = self._scope.copy()
        scope["method"] = self._httptools.get_method().decode("latin-1")
        scope["raw_path"], _, scope["query_string"] = self._url.partition(b"?")
        scope["headers"] = self._header_lines
        return Request(scope, b"")

    def close(self) -> None:
        """Frees what was read at once, which the cycles of references would put off."""
        self._url, self._header_lines, self._names_as_sent = b"", [], []
        self._httptools = HttpRequestParser(None)

    def on_message_begin(self) -> None:
        self.in_head, self._between_requests = True, False
        self._url, self._header_lines, self._names_as_sent = b"", [], []

    def on_url(self, part: bytes) -> None:
        self._url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.in_head:  # Else it is a trailer, which no guard has seen.
            self._names_as_sent.append(name)
            self._header_lines.append((name.lower(), value.rstrip(b" \t")))
            if len(self._header_lines) > HEADERS_MAX:
                raise RequestHeaderSectionTooLarge(
                    f"The request has more than {HEADERS_MAX} headers."
                )

    def on_headers_complete(self) -> None:
        httptools = self._httptools
        if httptools.should_upgrade():
            return
        if self.unparsed_bytes > HEAD_BYTES_MAX and self._head_bytes() > HEAD_BYTES_MAX:
            raise _head_too_large()
        scope = self._scope.copy()
        scope["method"] = httptools.get_method().decode("latin-1")
        scope["http_version"] = version = httptools.get_http_version()
        scope["headers"] = self._header_lines
        if self._url != b"/":
            scope["path"], scope["raw_path"], scope["query_string"] = _split_url(self._url)
        keep_alive = version == "1.1" and httptools.should_keep_alive()
        self._listener.on_head(Request(scope, b""), keep_alive)
        if keep_alive and self._url == b"/" and scope["method"] == "POST":
            self._learn_layout()
        self.in_head, self.unparsed_bytes = False, 0
        self._url, self._header_lines, self._names_as_sent = b"", [], []

    def on_body(self, part: bytes) -> None:
        self.unparsed_bytes = 0
        self._listener.on_body(part)

    def on_message_complete(self) -> None:
        if not self.in_head:  # Else it offered an upgrade, and will be read again.
            self.unparsed_bytes = 0
            self._between_requests = self._httptools.should_keep_alive()
            self._listener.on_end()

    def _learn_layout(self) -> None:
        self._heads += 1
        if self._heads == self._next_layout_at:
            self._next_layout_at *= 2
            values = (value for _, value in self._header_lines)
            self._layout = layout_of(self._scope, [*zip(self._names_as_sent, values, strict=True)])

    def _new_httptools(self) -> HttpRequestParser:
        httptools = HttpRequestParser(self)
        # What follows a request that closes its connection is ignored, so that it gets its reply.
        httptools.set_dangerous_leniencies(lenient_data_after_close=True)
        return httptools

    def _head_without_upgrade(self) -> bytes:
        """The offer makes httptools skip the body. Java's HttpClient offers HTTP/2 by default."""
        method, version = self._httptools.get_method(), self._httptools.get_http_version()
        if method == b"CONNECT":
            raise MalformedHttpRequest("This server is not a proxy.")
        lines = [b"%s %s HTTP/%s" % (method, self._url, version.encode())]
        lines += [b"%s: %s" % header for header in self._header_lines if header[0] != b"upgrade"]
        return b"\r\n".join([*lines, b"", b""])

    def _head_bytes(self) -> int:
        fields = sum(len(name + b": \r\n" + value) for name, value in self._header_lines)
        return len(self._url) + fields


def _split_url(url: bytes) -> tuple[str, bytes, bytes]:
    """The path, the path as it came, and the query."""
    try:
        parts = parse_url(url)
        raw_path = parts.path or b"/"
        return unquote(raw_path.decode("ascii")), raw_path, parts.query or b""
    except (HttpParserInvalidURLError, UnicodeError):
        raise _malformed() from None


def _malformed() -> AwsError:
    return MalformedHttpRequest("The request is not valid HTTP/1.1.")


def _head_too_large() -> AwsError:
    return RequestHeaderSectionTooLarge(
        f"The request's URL and headers are longer than {HEAD_BYTES_MAX} bytes."
    )
