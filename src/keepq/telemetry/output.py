"""What functions have printed lately, on any node. It may hold bodies, so no log gets it."""

import re
import secrets
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from keepq.base.address import Address
from keepq.base.clock import Clock
from keepq.telemetry.invocation_records import EventSource, InvocationRecord, Observer

_FUNCTION_BYTES_MAX = 256 * 1024
_TOTAL_BYTES_MAX = 16 * 1024 * 1024
_LINE_BYTES_MAX = 16 * 1024
_LINE_OVERHEAD_BYTES = 200
_FUNCTION_LINES_MAX = _FUNCTION_BYTES_MAX // _LINE_OVERHEAD_BYTES
_TAIL_BYTES = 4096
_UNFINISHED_LINE_BYTES_MAX = 256 * 1024
_SHARED_BYTES_MAX = 512 * 1024
"""What a node tells the others at once."""
_CURSOR_NODES_MAX = 300
_CURSOR_PART = re.compile(r"([0-9a-f]{8})-([0-9]{1,18})")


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


class Line(NamedTuple):
    node: str
    number: int
    """It rises across all of its node's functions."""
    at_ms: int
    request_id: str
    text: str
    sources: tuple[EventSource, ...]
    """The queues whose messages it may quote."""


@dataclass
class _Recent:
    lines: deque[Line] = field(default_factory=deque)
    size_bytes: int = 0


class Output:
    """Past the total, lines go first from the function that has been silent longest."""

    def __init__(self, clock: Clock) -> None:
        self._clock = self.clock = clock
        self.observers: list[Observer] = []
        self.listeners: list[Listener] = [self._keep_printed]
        self._node = secrets.token_hex(4)
        self._recent: OrderedDict[Address, _Recent] = OrderedDict()
        self._size_bytes = 0
        self._last_number = self._last_shared_number = 0
        self._unshared: set[Address] = set()

    def tell(self, record: Started | Printed | Report) -> None:
        for listener in self.listeners:
            listener(record)

    def _keep_printed(self, record: Started | Printed | Report) -> None:
        if isinstance(record, Printed):
            self.add(record.stream.function, record.request_id, record.data + b"\n", record.sources)

    def add(
        self,
        function: Address,
        request_id: str,
        printed: bytes | bytearray,
        sources: tuple[EventSource, ...],
    ) -> None:
        now_ms, lines = self._clock.now_ms(), []
        raw_lines = printed.removesuffix(b"\n").rsplit(b"\n", _FUNCTION_LINES_MAX)
        for raw in raw_lines[-_FUNCTION_LINES_MAX:]:
            text = raw[:_LINE_BYTES_MAX].removesuffix(b"\r").decode(errors="replace")
            self._last_number += 1
            lines.append(Line(self._node, self._last_number, now_ms, request_id, text, sources))
        self._unshared.add(function)
        self.keep(function, lines)

    def keep(self, function: Address, lines: Iterable[Line]) -> None:
        recent = self._recent.setdefault(function, _Recent())
        self._recent.move_to_end(function)
        for line in lines:
            recent.lines.append(line)
            recent.size_bytes += (size_bytes := _size_bytes(line))
            self._size_bytes += size_bytes
        while recent.size_bytes > _FUNCTION_BYTES_MAX:
            self._drop_oldest_line(function)
        while self._size_bytes > _TOTAL_BYTES_MAX:
            self._drop_oldest_line(next(iter(self._recent)))

    def lines(self, function: Address) -> list[Line]:
        """Oldest first."""
        return sorted(self._recent.get(function, _Recent()).lines, key=lambda line: line.at_ms)

    def read(self, function: Address, cursor: str) -> tuple[list[Line], str]:
        """The lines that are new to the cursor, and the next cursor, which any node will take."""
        seen = {node: int(number) for node, number in _CURSOR_PART.findall(cursor)}
        new = [line for line in self.lines(function) if line.number > seen.get(line.node, 0)]
        for line in new:
            seen[line.node] = max(line.number, seen.pop(line.node, 0))
        parts = [f"{node}-{number}" for node, number in seen.items()]
        return new, ".".join(parts[-_CURSOR_NODES_MAX:])

    def take_unshared(self) -> list[tuple[Address, list[Line]]]:
        """The newest of this node's lines since the last call, for the other nodes to `keep`."""
        unshared = []
        for function in self._unshared:
            room_bytes, newest = _SHARED_BYTES_MAX // len(self._unshared), []
            for line in reversed(self._recent[function].lines):
                if line.node != self._node:
                    continue
                if room_bytes <= 0 or line.number <= self._last_shared_number:
                    break
                newest.append(line)
                room_bytes -= _size_bytes(line)
            if newest:
                unshared.append((function, newest[::-1]))
        self._unshared.clear()
        self._last_shared_number = self._last_number
        return unshared

    def _drop_oldest_line(self, function: Address) -> None:
        recent = self._recent[function]
        size_bytes = _size_bytes(recent.lines.popleft())
        recent.size_bytes -= size_bytes
        self._size_bytes -= size_bytes
        if not recent.lines:
            del self._recent[function]
            self._unshared.discard(function)


def _size_bytes(line: Line) -> int:
    return len(line.text.encode()) + _LINE_OVERHEAD_BYTES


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
        self.tail = (self.tail + printed)[-_TAIL_BYTES:]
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

    def end(self, failure: bytes | None, *, memory_used_mb: int = 0) -> None:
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
        self._output.tell(report)

    def _heading(self) -> tuple[Stream, int, str, tuple[EventSource, ...]]:
        request_id = self._record.request_id if self._record else ""
        return self.stream, self._output.clock.now_ms(), request_id, self.sources
