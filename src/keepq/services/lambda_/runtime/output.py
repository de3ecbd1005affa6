"""What functions have printed lately. It stays out of the log, because it may hold bodies."""

import asyncio
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from keepq.base.address import Address
from keepq.base.clock import Clock
from keepq.services.lambda_.documents import Feed

_FUNCTION_BYTES_MAX = 256 * 1024
_TOTAL_BYTES_MAX = 16 * 1024 * 1024
_LINE_BYTES_MAX = 16 * 1024
_LINE_OVERHEAD_BYTES = 200
_FUNCTION_LINES_MAX = _FUNCTION_BYTES_MAX // _LINE_OVERHEAD_BYTES
_TAIL_BYTES = 4096
_SPLIT_DELAY_S = 0.05


class Line(NamedTuple):
    number: int
    """It rises across all functions, for as long as the server runs."""
    at_ms: int
    request_id: str
    text: str
    feeds: tuple[Feed, ...]
    """The queues whose messages it may quote."""


@dataclass
class _Recent:
    lines: deque[tuple[Line, int]] = field(default_factory=deque)
    size_bytes: int = 0


class Output:
    """Past the total, lines go first from the function that has been silent longest."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._recent: OrderedDict[Address, _Recent] = OrderedDict()
        self._size_bytes = 0
        self._last_number = 0

    def lines(self, function: Address) -> list[Line]:
        return [line for line, _ in self._recent.get(function, _Recent()).lines]

    def add(
        self,
        function: Address,
        request_id: str,
        printed: bytes | bytearray,
        feeds: tuple[Feed, ...],
    ) -> None:
        recent = self._recent.setdefault(function, _Recent())
        self._recent.move_to_end(function)
        now_ms = self._clock.now_ms()
        lines = printed.removesuffix(b"\n").rsplit(b"\n", _FUNCTION_LINES_MAX)
        for raw in lines[-_FUNCTION_LINES_MAX:]:
            kept = raw[:_LINE_BYTES_MAX].removesuffix(b"\r")
            self._last_number += 1
            line = Line(self._last_number, now_ms, request_id, kept.decode(errors="replace"), feeds)
            size_bytes = len(kept) + _LINE_OVERHEAD_BYTES
            recent.lines.append((line, size_bytes))
            recent.size_bytes += size_bytes
            self._size_bytes += size_bytes
        while recent.size_bytes > _FUNCTION_BYTES_MAX:
            self._drop_oldest_line(function)
        while self._size_bytes > _TOTAL_BYTES_MAX:
            self._drop_oldest_line(next(iter(self._recent)))

    def _drop_oldest_line(self, function: Address) -> None:
        recent = self._recent[function]
        _, size_bytes = recent.lines.popleft()
        recent.size_bytes -= size_bytes
        self._size_bytes -= size_bytes
        if not recent.lines:
            del self._recent[function]


class Capture:
    """One worker's output. It is split into lines a moment later, so a flood costs little."""

    def __init__(self, output: Output, function: Address) -> None:
        self.tail = b""
        self.feeds: tuple[Feed, ...] = ()
        """All that have ever fed the worker, since a buffer or a thread may print much later."""
        self._output = output
        self._function = function
        self._request_id = ""
        self._unsplit = bytearray()
        self._timer: asyncio.TimerHandle | None = None

    def begin(self, request_id: str, feed: Feed | None) -> None:
        self.flush()
        if feed is not None and feed not in self.feeds:
            self.feeds += (feed,)
        self._request_id = request_id
        self.tail = b""

    def write(self, printed: bytes) -> None:
        self.tail = (self.tail + printed)[-_TAIL_BYTES:]
        self._unsplit += printed
        del self._unsplit[:-_FUNCTION_BYTES_MAX]
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_SPLIT_DELAY_S, self._whole_lines)

    def flush(self) -> None:
        self._pass_on(len(self._unsplit))

    def _whole_lines(self) -> None:
        self._pass_on(self._unsplit.rfind(b"\n") + 1)

    def _pass_on(self, count_bytes: int) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if count_bytes:
            printed = self._unsplit[:count_bytes]
            self._output.add(self._function, self._request_id, printed, self.feeds)
            del self._unsplit[:count_bytes]
