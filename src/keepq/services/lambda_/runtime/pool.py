"""Keeps handler processes warm between invocations, and their number under the cap.

It also bounds how many start at once, since starts that share a core all miss their limit together.
"""

import asyncio
from collections.abc import Callable

from keepq.auth.credentials import Credentials
from keepq.base.address import Address
from keepq.base.clock import Clock, Timer
from keepq.base.limits import Limits
from keepq.services.lambda_.documents import Runnable, Upload
from keepq.services.lambda_.runtime.handler_process import HandlerProcess
from keepq.services.lambda_.runtime.machine import usable_cores
from keepq.services.lambda_.runtime.memory import MemoryGuard
from keepq.services.lambda_.runtime.sources import Sources
from keepq.telemetry.output import Output

_CREDENTIALS_MARGIN_S = 300
"""Beyond the function's timeout, for nodes whose clocks disagree."""
_STARTS_PER_CORE = 2

IssueCredentials = Callable[[Runnable], Credentials]


class Pool:
    def __init__(
        self, clock: Clock, limits: Limits, output: Output, issue: IssueCredentials
    ) -> None:
        self._issue = issue
        self._clock = clock
        self._limits = limits
        self._output = output
        self._processes: set[HandlerProcess] = set()
        """A process counts from before its process starts until after it has ended."""
        self._idle: dict[HandlerProcess, Timer] = {}
        """Longest idle first."""
        self._starting: set[HandlerProcess] = set()
        self._starts_max = _STARTS_PER_CORE * usable_cores()
        self._failed_to_start: set[Address] = set()
        """The functions whose latest start failed."""
        self._changed = asyncio.Event()
        self._code_generation = 0
        self._stopping = False
        self.memory = MemoryGuard(limits, self._processes)

    async def take(self, function: Runnable) -> HandlerProcess | None:
        """A warm process, or else one that has yet to be started. Give it back afterwards.

        None if a reload came during the wait, which may have changed the function.
        """
        code_generation = self._code_generation
        while not self._stopping:
            if code_generation != self._code_generation:
                return None
            # The most recent one, so that those that are not needed reach their idle time.
            warm = next((each for each in reversed(self._idle) if each.can_run(function)), None)
            if warm is not None:
                if self._credentials_would_last(warm) and warm.has_its_files():
                    self._idle.pop(warm).cancel()
                    warm.is_idle = False
                    self.memory.notice_work()
                    return warm
                self._kill(warm)
                continue
            may_start = self._may_start(function.address)
            if may_start and len(self._processes) < self._limits.max_workers:
                credentials = self._issue(function)
                holds = self._limits.memory_size_enforced
                self.memory.notice_work()
                return self._add(
                    HandlerProcess(function, credentials, self._output, holds_to_size=holds)
                )
            if may_start and self._idle and not any(process.killed for process in self._processes):
                self._kill(next(iter(self._idle)))
            self._changed.clear()
            await self._changed.wait()
        raise ChildProcessError("The server is stopping")

    def end_start(self, process: HandlerProcess, *, failed: bool) -> None:
        if failed:
            self._failed_to_start.add(process.function.address)
        else:
            self._failed_to_start.discard(process.function.address)
        self._starting.discard(process)
        self._changed.set()

    def give_back(self, process: HandlerProcess) -> None:
        if process.reusable:
            process.is_idle = True
            idle_ms = self._limits.worker_idle_seconds * 1000
            self._idle[process] = self._clock.call_later(idle_ms, lambda: self._kill(process))
            self._changed.set()
        else:
            process.kill()

    def retire(self, function: Address) -> None:
        self._failed_to_start.discard(function)
        for process in self._processes:
            if process.function.address == function:
                process.reusable = False
                if process in self._idle:
                    self._kill(process)

    def retire_users_of(self, folder: str) -> None:
        for process in self._processes:
            if folder in process.needed_paths:
                process.reusable = False
                if process in self._idle:
                    self._kill(process)

    def reload_code(self, *, of_uploads: bool) -> None:
        """Only the processes that are running an invocation live on, until that ends."""
        self._code_generation += 1
        self._failed_to_start.clear()
        for process in self._processes:
            if of_uploads or not isinstance(process.function.program.code, Upload):
                self._outdate(process)
        self._changed.set()

    def follow_code(self, loaded: HandlerProcess, now: Sources) -> None:
        """Before a new process gets its first event, those on older files have had their last."""
        for process in self._processes:
            sources = process.sources
            if sources and sources.folder == now.folder and sources.changed_in(now):
                if process is loaded:  # The edit came while it loaded, so it may have either.
                    process.reusable = False
                else:
                    self._outdate(process)

    def oldest_process(self, function: Address) -> HandlerProcess | None:
        own = (each for each in self._processes if each.function.address == function)
        reusable = (each for each in own if each.reusable)
        return min(reusable, key=lambda each: each.created_at_ms, default=None)

    async def stop(self) -> None:
        self._stopping = True
        self.memory.stop()
        for process in self._processes:
            self._kill(process)
        if self._processes:
            await asyncio.wait([process.gone for process in self._processes])

    def _outdate(self, process: HandlerProcess) -> None:
        process.has_old_code, process.reusable = True, False
        if process in self._idle or process in self._starting:
            self._kill(process)

    def _may_start(self, function: Address) -> bool:
        has_room = len(self._starting) < self._starts_max
        is_starting = any(process.function.address == function for process in self._starting)
        if function in self._failed_to_start:
            return has_room and not is_starting
        return has_room or not is_starting  # Others' slow starts must not hold up its only one.

    def _credentials_would_last(self, process: HandlerProcess) -> bool:
        needed_ms = (process.function.program.timeout_s + _CREDENTIALS_MARGIN_S) * 1000
        return self._clock.now_ms() + needed_ms <= process.credentials.expires_at_ms

    def _add(self, process: HandlerProcess) -> HandlerProcess:
        self._processes.add(process)
        self._starting.add(process)
        process.gone.add_done_callback(lambda _: self._remove(process))
        return process

    def _kill(self, process: HandlerProcess) -> None:
        if timer := self._idle.pop(process, None):
            timer.cancel()
        process.kill()

    def _remove(self, process: HandlerProcess) -> None:
        self._kill(process)
        self._processes.discard(process)
        self._starting.discard(process)
        self._changed.set()
