"""Keeps workers warm between invocations, and their number under the cap.

It also bounds how many start at once, since starts that share a core all miss their limit together.
"""

import asyncio
import os
import sys
from collections.abc import Callable

from keepq.auth.credentials import Credentials
from keepq.base.address import Address
from keepq.base.clock import Clock, Timer
from keepq.base.limits import Limits
from keepq.services.lambda_.documents import Runnable
from keepq.services.lambda_.runtime.handler_process import Worker
from keepq.services.lambda_.runtime.output import Output

_CREDENTIALS_MARGIN_S = 300
"""Beyond the function's timeout, for nodes whose clocks disagree."""
_STARTS_PER_CORE = 2

IssueCredentials = Callable[[Address, int], Credentials]
"""Takes a function's address and id."""


class Pool:
    def __init__(
        self, clock: Clock, limits: Limits, output: Output, issue: IssueCredentials
    ) -> None:
        self._issue = issue
        self._clock = clock
        self._limits = limits
        self._output = output
        self._workers: set[Worker] = set()
        """A worker counts from before its process starts until after it has ended."""
        self._idle: dict[Worker, Timer] = {}
        """Longest idle first."""
        self._starting: set[Worker] = set()
        self._starts_max = _STARTS_PER_CORE * _usable_cores()
        self._failed_to_start: set[Address] = set()
        """The functions whose latest start failed."""
        self._changed = asyncio.Event()
        self._stopping = False

    async def take(self, function: Runnable) -> Worker:
        """A warm worker, or else one that has yet to be started. Give it back afterwards."""
        while not self._stopping:
            # The most recent one, so that those that are not needed reach their idle time.
            warm = next((each for each in reversed(self._idle) if each.can_run(function)), None)
            if warm is not None:
                if self._credentials_would_last(warm):
                    self._idle.pop(warm).cancel()
                    return warm
                self._kill(warm)
                continue
            may_start = self._may_start(function.address)
            if may_start and len(self._workers) < self._limits.max_workers:
                credentials = self._issue(function.address, function.function_id)
                return self._add(Worker(function, credentials, self._output))
            if may_start and self._idle and not any(worker.killed for worker in self._workers):
                self._kill(next(iter(self._idle)))
            self._changed.clear()
            await self._changed.wait()
        raise ChildProcessError("The server is stopping")

    def end_start(self, worker: Worker, *, failed: bool) -> None:
        if failed:
            self._failed_to_start.add(worker.function.address)
        else:
            self._failed_to_start.discard(worker.function.address)
        self._starting.discard(worker)
        self._changed.set()

    def give_back(self, worker: Worker) -> None:
        if worker.reusable:
            idle_ms = self._limits.worker_idle_seconds * 1000
            self._idle[worker] = self._clock.call_later(idle_ms, lambda: self._kill(worker))
            self._changed.set()
        else:
            worker.kill()

    def retire(self, function: Address) -> None:
        self._failed_to_start.discard(function)
        for worker in self._workers:
            if worker.function.address == function:
                worker.reusable = False
                if worker in self._idle:
                    self._kill(worker)

    async def stop(self) -> None:
        self._stopping = True
        for worker in self._workers:
            self._kill(worker)
        if self._workers:
            await asyncio.wait([worker.gone for worker in self._workers])

    def _may_start(self, function: Address) -> bool:
        has_room = len(self._starting) < self._starts_max
        is_starting = any(worker.function.address == function for worker in self._starting)
        if function in self._failed_to_start:
            return has_room and not is_starting
        return has_room or not is_starting  # Others' slow starts must not hold up its only one.

    def _credentials_would_last(self, worker: Worker) -> bool:
        needed_ms = (worker.function.program.timeout_s + _CREDENTIALS_MARGIN_S) * 1000
        return self._clock.now_ms() + needed_ms <= worker.credentials.expires_at_ms

    def _add(self, worker: Worker) -> Worker:
        self._workers.add(worker)
        self._starting.add(worker)
        worker.gone.add_done_callback(lambda _: self._remove(worker))
        return worker

    def _kill(self, worker: Worker) -> None:
        if timer := self._idle.pop(worker, None):
            timer.cancel()
        worker.kill()

    def _remove(self, worker: Worker) -> None:
        self._kill(worker)
        self._workers.discard(worker)
        self._starting.discard(worker)
        self._changed.set()


def _usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
