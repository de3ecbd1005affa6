"""Time as the server sees it, which tests can move."""

import asyncio
import math
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

_LONG_WAIT_MS = 5_000
_TICK_S = 0.1

# Each of these goes on counting while the machine sleeps.
if sys.platform == "win32":
    _uptime_ns = time.monotonic_ns
else:
    _uptime_ns = partial(
        time.clock_gettime_ns, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
    )


def on_next_tick(time_s: float) -> float:
    """For a deadline that may be late. Waking costs more than what most timers then do."""
    return math.ceil(time_s / _TICK_S) * _TICK_S


class Clock:
    """The wall clock plus a shift. A frozen clock moves only when it is advanced."""

    def __init__(self, *, frozen: bool = False) -> None:
        self.shift_ms = 0
        self.frozen_at_ms = time.time_ns() // 1_000_000 if frozen else None
        self._timers: set[Timer] = set()

    def now_ms(self) -> int:
        """Milliseconds since the epoch. It jumps when the machine's clock is set."""
        if self.frozen_at_ms is not None:
            return self.frozen_at_ms + self.shift_ms
        return time.time_ns() // 1_000_000 + self.shift_ms

    def steady_ms(self) -> float:
        """For measuring intervals: unlike `now_ms`, it ignores steps of the wall clock."""
        if self.frozen_at_ms is not None:
            return self.shift_ms
        return time.monotonic() * 1000 + self.shift_ms

    def uptime_ms(self) -> int:
        """Like `steady_ms`, but it counts sleep, and holds for all processes with one `boot_id`."""
        if self.frozen_at_ms is not None:
            return self.shift_ms
        return _uptime_ns() // 1_000_000 + self.shift_ms

    def boot_id(self) -> str | None:
        """None where the system does not say."""
        if self.frozen_at_ms is not None:
            return None
        offsets = Path("/proc/self/timens_offsets")  # A container may have an uptime of its own.
        try:
            boot = Path("/proc/sys/kernel/random/boot_id").read_text()
            return " ".join((boot + (offsets.read_text() if offsets.exists() else "")).split())
        except OSError:
            return None

    def advance(self, ms: int) -> None:
        """Jump ahead. Call it on the event loop, because timers that fall due will fire."""
        self.shift_ms += ms
        for timer in sorted(self._timers, key=lambda timer: timer.due_ms):
            timer.arm()

    def call_later(
        self, delay_ms: float, callback: Callable[[], object], *, may_be_late: bool = False
    ) -> "Timer":
        return Timer(self, self._timers, self.steady_ms() + delay_ms, callback, may_be_late)

    async def wait(self, event: asyncio.Event, timeout_ms: float | None) -> None:
        """Return when the event is set or the time is up, and leave the event clear."""
        timer = None if timeout_ms is None else self.call_later(timeout_ms, event.set)
        try:
            await event.wait()
            event.clear()
        finally:
            if timer is not None:
                timer.cancel()

    async def answer(
        self,
        answer: asyncio.Future[bool],
        timeout_ms: float | None,
        abandoned: asyncio.Future[None] | None,
    ) -> bool:
        """Await the answer, which becomes False if time runs out or `abandoned` is done first."""

        def give_up(_: object = None) -> None:
            if not answer.done():
                answer.set_result(False)

        timer = None
        if timeout_ms is not None:
            timer = self.call_later(timeout_ms, give_up, may_be_late=timeout_ms >= _LONG_WAIT_MS)
        if abandoned is not None:
            abandoned.add_done_callback(give_up)
        try:
            return await answer
        finally:
            if timer is not None:
                timer.cancel()
            if abandoned is not None:
                abandoned.remove_done_callback(give_up)

    async def until(self, done: asyncio.Future[None]) -> None:
        """Like awaiting the future, except that a test's clock can tell that the caller waits."""
        await self.answer(asyncio.get_running_loop().create_future(), None, done)

    async def sleep(self, ms: float) -> None:
        await self.wait(asyncio.Event(), ms)


class Timer:
    """A callback that runs once, when its clock's `steady_ms` reaches `due_ms`."""

    def __init__(
        self,
        clock: Clock,
        pending: set["Timer"],
        due_ms: float,
        callback: Callable[[], object],
        may_be_late: bool,
    ) -> None:
        self.due_ms = due_ms
        self._clock = clock
        self._pending = pending
        self._callback = callback
        self._may_be_late = may_be_late
        self._handle: asyncio.Handle | None = None
        pending.add(self)
        self.arm()

    def arm(self) -> None:
        if self._handle is not None:
            self._handle.cancel()
        remaining_ms = self.due_ms - self._clock.steady_ms()
        loop = asyncio.get_running_loop()
        if remaining_ms <= 0:
            self._handle = loop.call_soon(self._fire)
        elif self._clock.frozen_at_ms is None:
            at_s = loop.time() + remaining_ms / 1000
            self._handle = loop.call_at(
                on_next_tick(at_s) if self._may_be_late else at_s, self._fire
            )

    def cancel(self) -> None:
        self._pending.discard(self)
        if self._handle is not None:
            self._handle.cancel()

    def _fire(self) -> None:
        self._pending.discard(self)
        self._callback()
