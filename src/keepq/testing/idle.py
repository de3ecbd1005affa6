"""Tells when the server has done all that it can do without a request or more time.

Background jobs only ever wait for work through the clock. So a job is idle exactly while it is
in one of the clock's waits and nothing has yet ended that wait. Whatever makes work wakes its job
before the request is answered, which leaves no gap in which work is pending and all seems idle.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from keepq.base.clock import Clock
from keepq.server import Running

_CATCH_UP_S_MAX = 5
"""A job may be stuck on a database that a test has taken away."""
_QUICK_CHECKS = 50
_CHECK_INTERVAL_S = 0.001

Task = asyncio.Task[Any]


class WatchedClock(Clock):
    """Knows which tasks are waiting on it."""

    def __init__(self, *, frozen: bool) -> None:
        super().__init__(frozen=frozen)
        self._is_woken: dict[Task, Callable[[], bool]] = {}

    async def wait(self, event: asyncio.Event, timeout_ms: float | None) -> None:
        with self._waiting(event.is_set):
            await super().wait(event, timeout_ms)

    async def answer(
        self,
        answer: asyncio.Future[bool],
        timeout_ms: float | None,
        abandoned: asyncio.Future[None] | None,
    ) -> bool:
        with self._waiting(lambda: answer.done() or (abandoned is not None and abandoned.done())):
            return await super().answer(answer, timeout_ms, abandoned)

    def waiting_tasks(self) -> set[Task]:
        return set(self._is_woken)

    def is_idle(self, task: Task) -> bool:
        return task.done() or (task in self._is_woken and not self._is_woken[task]())

    def has_timer_due(self) -> bool:
        now_ms = self.steady_ms()
        return any(timer.due_ms <= now_ms for timer in self._timers)

    @contextmanager
    def _waiting(self, is_woken: Callable[[], bool]) -> Iterator[None]:
        task = asyncio.current_task()
        assert task is not None
        self._is_woken[task] = is_woken
        try:
            yield
        finally:
            del self._is_woken[task]


class IdleWatcher:
    def __init__(self, server: Running, clock: WatchedClock) -> None:
        self._core = server.core
        self._moves = server.services.sqs.move_tasks.running
        self._functions = server.services.lambda_
        self._clock = clock

    async def advance(self, ms: int) -> None:
        """Invocations that this starts are not waited for, since they may wait for the test."""
        # First, so that a message that was just sent opens its batching window before the jump.
        await _until_none(lambda: self._awake(set()), _CATCH_UP_S_MAX)
        await self._core.history.save_all()
        waiting = self._clock.waiting_tasks() - self._functions.invocations.running
        self._clock.advance(ms)
        await _until_none(lambda: self._awake(waiting), _CATCH_UP_S_MAX)

    async def wait_until_idle(self, timeout_s: float) -> list[str]:
        """Returns what is still busy if time runs out."""
        return await _until_none(self._busy, timeout_s)

    def _awake(self, others: set[Task]) -> list[str]:
        tasks = others | self._core.tasks.tasks() | self._moves.tasks() | self._functions.jobs()
        awake = [task.get_name() for task in tasks if not self._clock.is_idle(task)]
        if self._clock.has_timer_due():
            awake.append("A timer that has fallen due")
        if self._functions.invocations.slots.awaits_lease():
            awake.append("Waiting for a share of the cluster's concurrency")
        return awake

    def _busy(self) -> list[str]:
        busy = [
            task.get_name() for task in self._functions.invocations.running | self._moves.tasks()
        ]
        return busy or self._awake(set())


async def _until_none(check: Callable[[], list[str]], timeout_s: float) -> list[str]:
    until_s = time.monotonic() + timeout_s
    checks = 0
    while (found := check()) and time.monotonic() < until_s:
        checks += 1
        await asyncio.sleep(0 if checks < _QUICK_CHECKS else _CHECK_INTERVAL_S)
    return found
