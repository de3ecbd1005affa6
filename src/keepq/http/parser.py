"""Turns a connection's bytes into requests, within the limits on a head. It does no I/O."""

from io import BytesIO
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
from keepq.http.messages import Headers, Request, Scope
from keepq.wire.errors import MalformedHttpRequest, RequestHeaderSectionTooLarge

# httptools can parse no longer URL than this.
HEAD_BYTES_MAX = 64 * 1024
HEADERS_MAX = 128

_PLAIN_START = b"POST / HTTP/1.1\r\n"
_PLAIN_BYTES_MAX = 64 * 1024
# It changes any byte that is not printable ASCII, in a fifth of the time of a regular expression.
_MASK_UNPRINTABLE = bytes(byte if 0x20 <= byte < 0x7F else ord("?") for byte in range(256))
# These change where a request ends, or what becomes of its connection.
_NEVER_PLAIN = {b"connection", b"expect", b"proxy-connection", b"transfer-encoding", b"upgrade"}
_SECRET_OR_UNIQUE = {b"amz-sdk-invocation-id", b"authorization", b"cookie", b"x-amz-security-token"}
_KNOWN_LINES_MAX = 1024
_KNOWN_LINE_BYTES_MAX = 512


class Listener(Protocol):
    def on_head(self, head: Request, keep_alive: bool) -> None:
        """This and `on_body` may raise AwsError, which ends the parsing."""

    def on_body(self, part: bytes) -> None: ...

    def on_end(self) -> None: ...

    def on_whole(self, head: Request, body: bytes) -> None:
        """In place of the three above, for a small request that keeps its connection open."""


class _NotPlain(Exception):
    pass


class _HeaderLines(dict[bytes, tuple[bytes, bytes]]):
    """The name and value of each plain line. An SDK repeats most of its lines in every request."""

    def __missing__(self, line: bytes) -> tuple[bytes, bytes]:
        name, _, value = line.removesuffix(b"\r\n").partition(b": ")
        if not (
            name.replace(b"-", b"").isalnum()
            and value
            and value.translate(_MASK_UNPRINTABLE).strip() == value
        ):
            raise _NotPlain
        name = name.lower()
        header = name, value
        if name in _SECRET_OR_UNIQUE:
            return header
        if name in _NEVER_PLAIN and (name, value.lower()) != (b"connection", b"keep-alive"):
            raise _NotPlain
        if len(line) <= _KNOWN_LINE_BYTES_MAX:
            if len(self) >= _KNOWN_LINES_MAX:
                self.clear()
            self[line] = header
        return header


_read_line = _HeaderLines().__getitem__


class RequestParser:
    """httptools reads everything but a plain `POST /` that comes whole, as SDKs' calls mostly do.

    Splitting that here spares a callback for each header. The fuzzer holds the two to one result.
    """

    def __init__(self, listener: Listener, scope: Scope) -> None:
        """`scope` is that of a `POST /` on this connection."""
        self.in_head = False
        self.unparsed_bytes = 0
        """Read since the end of a head or the last part of a body. httptools holds them unseen."""
        self._listener = listener
        self._scope = scope
        self._between_requests = True
        self._url = b""
        self._header_lines: Headers = []
        self._httptools = self._new_httptools()

    def feed(self, data: bytes) -> None:
        """Raises AwsError, after which it must be fed no more."""
        if not (self._between_requests and self._read_plain(data)):
            self.feed_httptools(data)

    def feed_httptools(self, data: bytes) -> None:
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
        self._url, self._header_lines = b"", []
        self._httptools = HttpRequestParser(None)

    def on_message_begin(self) -> None:
        self.in_head, self._between_requests = True, False
        self._url, self._header_lines = b"", []

    def on_url(self, part: bytes) -> None:
        self._url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.in_head:  # Else it is a trailer, which no guard has seen.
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
        self.in_head, self.unparsed_bytes = False, 0
        self._url, self._header_lines = b"", []

    def on_body(self, part: bytes) -> None:
        self.unparsed_bytes = 0
        self._listener.on_body(part)

    def on_message_complete(self) -> None:
        if not self.in_head:  # Else it offered an upgrade, and will be read again.
            self.unparsed_bytes = 0
            self._between_requests = self._httptools.should_keep_alive()
            self._listener.on_end()

    def _read_plain(self, data: bytes) -> bool:
        """Whether `data` was exactly one plain request."""
        if len(data) > _PLAIN_BYTES_MAX:
            return False
        stream = BytesIO(data)
        if stream.readline() != _PLAIN_START:
            return False
        try:  # A head that is cut short ends in an empty line without its CRLF, which is not plain.
            header_lines = list(map(_read_line, iter(stream.readline, b"\r\n")))
        except _NotPlain:
            return False
        headers, body = dict(header_lines), stream.read()
        if headers.get(b"content-length") != b"%d" % len(body):
            return False
        if not len(header_lines) == len(headers) <= HEADERS_MAX:
            return False
        scope = self._scope.copy()
        scope["headers"] = header_lines
        self.unparsed_bytes = 0
        self._listener.on_whole(Request(scope, b"", headers), body)
        return True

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
