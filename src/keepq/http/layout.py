"""Recognises a head that repeats an earlier one, as an SDK's calls on one connection do.

Such a head is the same, byte for byte, as one that httptools has read, but for the values of a few
headers. So it needs no parser, and what the guards made of the earlier one still holds.
"""

import re

from keepq.http.messages import Headers, Request, Scope, Verdict

# Neither a guard nor `origin_of` may depend on these, apart from the start of Authorization.
_CHANGING = {
    b"amz-sdk-invocation-id",
    b"amz-sdk-request",
    b"authorization",
    b"content-length",
    b"traceparent",
    b"x-amz-content-sha256",
    b"x-amz-date",
    b"x-amz-security-token",
    b"x-amz-target",
    b"x-amzn-trace-id",
}
# The first four change how a body is read. The last would keep a secret in memory.
_UNWANTED = {b"expect", b"proxy-connection", b"transfer-encoding", b"upgrade", b"cookie"}
_STEADY_BYTES_MAX = 1024
"""An idle connection keeps its layout, and no budget counts it."""
_REQUEST_BYTES_MAX = 64 * 1024


class Layout:
    """That of a `POST /` which keeps its connection open."""

    def __init__(self, scope: Scope, pattern: bytes, steady: dict[bytes, bytes]) -> None:
        self._scope = scope
        self._match = re.compile(b"POST / HTTP/1\\.1\r\n%b\r\n" % pattern).match
        self._steady = steady
        self._changing = [name for name in steady if name in _CHANGING]
        self._verdict = Verdict()

    def read(self, data: bytes) -> Request | None:
        """None unless `data` is exactly one request, with a head of this layout."""
        found = self._match(data) if len(data) <= _REQUEST_BYTES_MAX else None
        if found is None:
            return None
        headers, body = self._steady.copy(), data[found.end() :]
        headers.update(zip(self._changing, found.groups()))  # noqa: B905
        if headers[b"content-length"] != b"%d" % len(body):
            return None
        scope = self._scope.copy()
        scope["headers"] = headers.items()
        return Request(scope, body, headers, self._verdict)


def layout_of(scope: Scope, lines_as_sent: Headers) -> Layout | None:
    """None for a head that httptools has to read each time."""
    patterns, steady, steady_bytes = [], {}, 0
    for sent_name, value in lines_as_sent:
        name, start = sent_name.lower(), value
        if name in steady or name in _UNWANTED:
            return None
        if name in _CHANGING:
            start = b""
            if name == b"authorization":  # Its credential is steady.
                credential, comma, _ = value.partition(b",")
                if not comma:
                    return None
                start = credential + comma
            first = re.escape(start) or b"(?! )"
            patterns.append(b"%b: (%b[ -~]+)(?<! )\r\n" % (re.escape(sent_name), first))
            steady[name] = b""
        else:
            patterns.append(re.escape(b"%b: %b\r\n" % (sent_name, value)))
            steady[name] = value
        steady_bytes += len(name) + len(start)
    if b"content-length" not in steady or steady_bytes > _STEADY_BYTES_MAX:
        return None
    return Layout(scope, b"".join(patterns), steady)
