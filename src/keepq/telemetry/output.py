"""What functions print, on its way from their processes to the logs. It may hold bodies."""

import time
from collections.abc import Callable
from typing import NamedTuple

from keepq.base.address import Address
from keepq.base.clock import Clock
from keepq.telemetry.invocation_records import EventSource, InvocationRecord, Observer

TAIL_BYTES = 4096
_UNFINISHED_LINE_BYTES_MAX = 256 * 1024


class Stream(NamedTuple):
    """Where one handler process's output goes, and in what form."""

    function: Address
    function_id: int
    version: str
    group: str
    name: str
    memory_mb: int
    is_json: bool = False
    system_log_level: str = "INFO"


class Started(NamedTuple):
    """A handler has loaded, and is being given an event."""

    stream: Stream
    at_ms: int
    request_id: str
    sources: tuple[EventSource, ...]


class Printed(NamedTuple):
    stream: Stream
    at_ms: int
    request_id: str
    sources: tuple[EventSource, ...]
    """The queues whose messages it may quote."""
    data: bytes
    """Whole lines, without the last one's end. They are split later, so a flood costs little."""

    @property
    def lines(self) -> list[str]:
        return [text_of(line) for line in self.data.split(b"\n")]


class Report(NamedTuple):
    """One invocation has ended, and all that it printed has been passed on."""

    stream: Stream
    at_ms: int
    request_id: str
    sources: tuple[EventSource, ...]
    failure: bytes | None
    """Lambda's JSON with errorType and errorMessage."""
    duration_ms: float
    init_ms: float | None
    """Only for a process's first invocation."""
    memory_used_mb: int


Listener = Callable[[Started | Printed | Report], None]


def text_of(line: bytes) -> str:
    """Lambda's runtimes write a line break within one record as a carriage return."""
    return line.removesuffix(b"\r").replace(b"\r", b"\n").decode(errors="replace")


class Output:
    """It keeps nothing. Listeners are told on the event loop, and must not wait or raise."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.observers: list[Observer] = []
        self.listeners: list[Listener] = []
        self.to_server_log = False
        self.dropped_lines = 0

    def tell(self, record: Started | Printed | Report) -> None:
        for listener in self.listeners:
            listener(record)


class Capture:
    """Follows one handler process, or one call of a function's URL."""

    def __init__(self, output: Output, stream: Stream) -> None:
        self.stream = stream
        self.tail = b""
        self.sources: tuple[EventSource, ...] = ()
        """All that have ever fed the process, since a buffer or a thread may print much later."""
        self._output = output
        self._record: InvocationRecord | None = None
        self._unfinished = bytearray()
        self._created_s = time.monotonic()
        self._started_s: float | None = None
        self._is_cold = True

    def begin(self, record: InvocationRecord) -> None:
        """What is printed from now on belongs to this invocation."""
        self.flush()
        source = record.source
        if source is not None and source not in self.sources:
            self.sources += (source,)
        self._record = record
        self.tail = b""

    def start(self) -> None:
        self._started_s = time.monotonic()
        self._output.tell(Started(*self._heading()))

    def write(self, printed: bytes) -> None:
        self.tail = (self.tail + printed)[-TAIL_BYTES:]
        if self._record is not None and self._output.observers:
            self._record.add_output(printed)
            for observer in self._output.observers:
                observer.printed(self._record, printed)
        whole, line_end, rest = printed.rpartition(b"\n")
        if line_end:
            self._output.tell(Printed(*self._heading(), bytes(self._unfinished) + whole))
            self._unfinished.clear()
        self._unfinished += rest
        if len(self._unfinished) >= _UNFINISHED_LINE_BYTES_MAX:
            self.flush()

    def flush(self) -> None:
        if self._unfinished:
            self._output.tell(Printed(*self._heading(), bytes(self._unfinished)))
            self._unfinished.clear()

    def end(self, failure: bytes | None, *, memory_used_mb: int = 0) -> Report:
        now_s = time.monotonic()
        started_s = now_s if self._started_s is None else self._started_s
        report = Report(
            *self._heading(),
            failure=failure,
            duration_ms=(now_s - started_s) * 1000,
            init_ms=(started_s - self._created_s) * 1000 if self._is_cold else None,
            memory_used_mb=memory_used_mb,
        )
        self._is_cold = False
        if self._record is not None:
            self._record.handler_ms = round(report.duration_ms, 2)
        self._output.tell(report)
        return report

    def _heading(self) -> tuple[Stream, int, str, tuple[EventSource, ...]]:
        request_id = self._record.request_id if self._record else ""
        return self.stream, self._output.clock.now_ms(), request_id, self.sources
