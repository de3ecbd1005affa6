"""Long jobs: keeping them running, and letting requests through between their steps."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from keepq.base.clock import Clock
from keepq.base.errors import AwsError

_RETRY_FIRST_MS = 250
_RETRY_LONGEST_MS = 5_000
_YIELD_S = 0.002
_TIME_SLICE_S = 0.005

logger = logging.getLogger(__name__)


class Background:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, name: str, job: Callable[[], Awaitable[None]]) -> None:
        """Run the job, and run it again if it fails. The name begins a sentence in the log."""
        task = asyncio.create_task(self._persist(name, job), name=name)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def tasks(self) -> set[asyncio.Task[None]]:
        return {task for task in self._tasks if not task.done()}

    async def finish(self, timeout_s: float) -> None:
        """Wait, in real time, for jobs that have been asked to end."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout_s)

    async def stop(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    async def _persist(self, name: str, job: Callable[[], Awaitable[None]]) -> None:
        retry_ms = _RETRY_FIRST_MS
        while True:
            try:
                return await job()
            except AwsError as error:
                logger.warning("%s failed and will be tried again: %s", name, error.message)
            except Exception:
                logger.exception("%s failed and will be tried again", name)
            await self._clock.sleep(retry_ms)
            retry_ms = min(retry_ms * 2, _RETRY_LONGEST_MS)


async def yield_to_requests() -> None:
    """A request takes several turns of the loop, and should wait for one step, not one a turn."""
    # uvloop starts a timer from the beginning of the turn, so after a step it would be due at once.
    await asyncio.sleep(0)
    await asyncio.sleep(_YIELD_S)


class TimeSlice:
    """For a loop whose steps vary too much in cost to be counted."""

    def __init__(self) -> None:
        self._ends_at_s = time.monotonic() + _TIME_SLICE_S

    def is_over(self) -> bool:
        return time.monotonic() > self._ends_at_s

    async def pause(self) -> None:
        await yield_to_requests()
        self._ends_at_s = time.monotonic() + _TIME_SLICE_S
