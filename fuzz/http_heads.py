"""Whatever bytes come, the server's parser must find the requests that httptools alone finds."""

from keepq.base.errors import AwsError
from keepq.http.messages import Request, Scope
from keepq.http.parser import RequestParser

NEXT_READ = b"|"
_NEVER = 2**62
_ROOT = Scope(
    http_version="1.1",
    method="POST",
    scheme="http",
    path="/",
    raw_path=b"/",
    query_string=b"",
    headers=[],
    server=None,
    client=None,
    state={},
)
_PLAIN = "POST / HTTP/1.1\r\nHost: h\r\n{}Content-Length: 2\r\n\r\n{{}}"
SEEDS = [
    "|".join(_PLAIN.format(line) for line in (first, first, ""))
    for first in (
        "X-Amz-Target: AmazonSQS.SendMessage\r\nAuthorization: a b, c=d\r\n",
        "Connection: keep-alive\r\n",
        "Connection: close\r\n",
        "Proxy-Connection: close\r\n",
        "Connection: Upgrade\r\nUpgrade: h2c\r\n",
        "Transfer-Encoding: chunked\r\n",
        "Content-Length: 2\r\n",
        "X: 1\r\nx: 2 \r\n",
        "".join(f"{n}: b\r\n" for n in range(126)),
    )
] + ["POST / HTTP/1.1\r\nContent-Length: 51\r\n\r\n|" + _PLAIN.format("") + "|\r\n|GET /?a"]


class _Transcript:
    def __init__(self) -> None:
        self.events: list[object] = []

    def on_head(self, head: Request, keep_alive: bool) -> None:
        scope = {**head.scope, "headers": list(head.header_lines)}
        self.events.append((scope, head.headers, keep_alive))

    def on_body(self, part: bytes) -> None:
        self.events.append(part)

    def on_end(self) -> None:
        self.events.append("end")

    def on_whole(self, request: Request) -> None:
        self.on_head(request, True)
        if request.body:
            self.on_body(request.body)
        self.on_end()


def compare(data: bytes) -> None:
    """`NEXT_READ` divides the bytes into the reads in which they arrive."""
    transcripts = []
    for heads_before_layout in (1, _NEVER):
        transcript = _Transcript()
        parser = RequestParser(transcript, _ROOT, heads_before_layout)
        try:
            for read in data.split(NEXT_READ):
                parser.feed(read)
                transcript.events.append((parser.in_head, parser.unparsed_bytes))
        except AwsError as error:
            transcript.events.append(error.message)
        transcripts.append(transcript.events)
    assert transcripts[0] == transcripts[1]
