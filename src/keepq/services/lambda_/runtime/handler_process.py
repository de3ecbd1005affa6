"""One warm process of one function, which takes one invocation at a time."""

import asyncio
import os
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from keepq.auth.credentials import Credentials
from keepq.base.errors import AwsError
from keepq.services.lambda_.documents import Result, Runnable
from keepq.services.lambda_.runtime import failures
from keepq.services.lambda_.runtime.debugger import DebuggerLink, Developer
from keepq.services.lambda_.runtime.launch import Launch, launch_of
from keepq.services.lambda_.runtime.process import ProcessGroup, Reaper
from keepq.services.lambda_.runtime.runtime_api import Invocation, RuntimeApi
from keepq.services.lambda_.runtime.sources import Sources
from keepq.telemetry.output import Capture, Output, Report

START_UP_S_MAX = 10
_RETURN_S_MAX = 2
"""For a process that has replied to ask for its next event, before it is replaced."""
_KEEP_HIDDEN_EVERY_S = 1
_SHORT_S = 0.01
"""An invocation this short cannot have taken much memory."""


class HandlerProcess:
    def __init__(
        self, function: Runnable, credentials: Credentials, output: Output, *, holds_to_size: bool
    ) -> None:
        self.function = function
        self.credentials = credentials
        self.created_at_ms = time.time_ns() // 1_000_000
        self.reusable = True
        self.has_old_code = False
        """Newer code has run or been reloaded, so it must not be given another event."""
        self.sources: Sources | None = None
        """A declared function's files, from just before it started."""
        self.needed_paths: list[str] = []
        """In the scratch folder, where a cleaner may remove them."""
        self.is_idle = False
        self.killed = False
        self.was_too_slow = False
        """It was still loading when its time to start ran out."""
        self.gone: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._capture = Capture(output, function.log_stream(uuid.uuid4().hex))
        self._changed = asyncio.Event()
        self._api = RuntimeApi(self._changed.set)
        self._group: ProcessGroup | None = None
        self._debugger: DebuggerLink | None = None
        self._exit_status = 0
        self._holds_to_size = holds_to_size
        self._is_out_of_memory = False
        self._group_memory_mb = 0
        self._sent_at_s = 0.0

    @property
    def started(self) -> bool:
        return self._group is not None

    @property
    def group_id(self) -> int | None:
        return self._group.id if self._group else None

    def has_its_files(self) -> bool:
        return all(os.access(path, os.F_OK) for path in self.needed_paths)

    def note_memory(self, used_mb: int) -> None:
        self._group_memory_mb = max(self._group_memory_mb, used_mb)

    def kill_for_memory(self) -> None:
        self._is_out_of_memory = True
        self._peak_memory_mb(exact=True)  # The last chance to read it.
        self.kill()

    def can_run(self, function: Runnable) -> bool:
        own = self.function
        return (
            self.reusable
            and (own.address, own.function_id) == (function.address, function.function_id)
            and (own.version, own.program) == (function.version, function.program)
        )

    async def start(
        self,
        directory: Path,
        variables: dict[str, str],
        reaper: Reaper,
        endpoint_url: str,
        *,
        python: str,
        write_bytecode: bool,
        server_started_at_ns: int,
        confine: Callable[[Launch], Awaitable[Launch]],
        developer: Developer | None = None,
        layers: Path | None = None,
    ) -> None:
        address = await self._api.listen()
        self._check_not_killed()
        launch = launch_of(
            self.function,
            directory,
            variables,
            self.credentials,
            runtime_api=address,
            log_stream_name=self._capture.stream.name,
            endpoint_url=endpoint_url,
            python=python,
            write_bytecode=write_bytecode,
            server_started_at_ns=server_started_at_ns,
            layers=layers,
        )
        launch = await confine(launch)
        self._check_not_killed()
        if developer is not None and launch.gives_receipts:
            self._debugger = DebuggerLink(self.function.address.name, developer, self._changed.set)
            launch = self._debugger.added_to(launch)
        self._group = ProcessGroup(
            launch, reaper, on_output=self._capture.write, on_exit=self._exited
        )

    async def load(self, invocation: Invocation, *, ready_by: float) -> Result | None:
        """Wait for it to ask for its first event, or say why it did not.

        `ready_by` is a time of the event loop. Raises OSError if its command cannot be started.
        """
        self._capture.begin(invocation.record)
        api = self._api
        if not await self._wait(
            invocation, lambda: api.is_waiting() or bool(api.init_failure), ready_by
        ):
            if self._group is not None and self._group.start_error is not None:
                raise self._group.start_error
            self.was_too_slow = not self.gone.done()
            too_slow = failures.timed_out(invocation.request_id, START_UP_S_MAX, phase="Init")
            return self._lost(invocation, too_slow)
        if api.init_failure is not None:
            self.kill()
            return self._with_output(api.init_failure)
        assert self._group is not None
        self._group.read_output()  # What it printed while loading comes before START.
        return None

    async def run_again(self, invocation: Invocation, *, ready_by: float) -> Result | None:
        """None if it proved to be dead, stuck or on old code before it began on the event."""
        ready_by = min(ready_by, asyncio.get_running_loop().time() + _RETURN_S_MAX)
        if not await self._wait(invocation, self._api.is_waiting, ready_by) or self.has_old_code:
            self.kill()
            return None
        assert self._group is not None
        self._group.read_output()  # It belongs to the last invocation.
        self._capture.begin(invocation.record)
        self._group.take_receipt()  # The one for the last event.
        result = await self.run(invocation)
        if not self.gone.done():
            return result
        began = self._group.take_receipt()
        if began is None:
            began = not await self._api.event_went_unread()
        return result if began else None

    def kill(self) -> None:
        self.reusable = False
        self.killed = True
        if self._group is not None:
            self._group.kill()
        elif not self.gone.done():
            self._exited(0)

    async def run(self, invocation: Invocation) -> Result:
        """For a process that is asking for an event."""
        timeout_s = self.function.program.timeout_s
        self._capture.start()
        self._api.send(invocation)
        self._sent_at_s = time.monotonic()
        deadline = asyncio.get_running_loop().time() + timeout_s
        await self._wait(invocation, lambda: self._api.result is not None, deadline)
        result, self._api.result = self._api.result, None
        if result is None:
            return self._lost(invocation, failures.timed_out(invocation.request_id, timeout_s))
        if self._holds_to_size and self._has_passed_its_size():  # Between two of the guard's looks.
            self.kill_for_memory()
            result = failures.out_of_memory(invocation.request_id)
        return self._with_output(result)

    def report(self, invocation: Invocation, result: Result) -> Report:
        if self._group is None:
            self._capture.begin(invocation.record)
        return self._capture.end(
            result.payload if result.status == "failed" else None,
            memory_used_mb=self._peak_memory_mb(
                exact=time.monotonic() > self._sent_at_s + _SHORT_S
            ),
        )

    def _check_not_killed(self) -> None:
        if self.killed:
            self._api.close()
            raise ChildProcessError("The server is stopping")

    def _peak_memory_mb(self, *, exact: bool) -> int:
        first_mb = self._group.peak_memory(exact=exact).resident_mb if self._group else 0
        return max(first_mb, self._group_memory_mb)

    def _has_passed_its_size(self) -> bool:
        assert self._group is not None
        return self._group.peak_memory(exact=True).own_mb > self.function.program.memory_mb

    async def _wait(
        self, invocation: Invocation, condition: Callable[[], bool], deadline: float
    ) -> bool:
        """False if the process ends or time runs out first. Time stands while it is paused."""
        debugger = self._debugger
        if debugger is None:
            return await self._until(condition, deadline)
        debugger.request_id = invocation.request_id
        loop = asyncio.get_running_loop()
        while await self._until(lambda: condition() or debugger.is_paused, deadline):
            if condition():
                return True
            left_s = deadline - loop.time()
            await _keep_hidden(invocation)
            await self._until(
                lambda: condition() or not debugger.is_paused, loop.time() + _KEEP_HIDDEN_EVERY_S
            )
            deadline = loop.time() + left_s
        return False

    async def _until(self, condition: Callable[[], bool], deadline: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                while not (condition() or self.gone.done()):
                    self._changed.clear()
                    await self._changed.wait()
        return condition()

    def _lost(self, invocation: Invocation, too_slow: Result) -> Result:
        crashed = self.gone.done()
        self.kill()
        if self._is_out_of_memory:
            return self._with_output(failures.out_of_memory(invocation.request_id))
        crash = failures.exited(invocation.request_id, self._exit_status)
        return self._with_output(crash if crashed else too_slow)

    def _with_output(self, result: Result) -> Result:
        if self._group is not None:
            self._group.read_output()
        self._capture.flush()
        return structs.replace(
            result, output_tail=self._capture.tail, output_sources=self._capture.sources
        )

    def _exited(self, status: int) -> None:
        self.reusable = False
        self._exit_status = status
        self._api.close()
        if self._debugger is not None:
            self._debugger.close()
        self._capture.flush()
        self.gone.set_result(None)
        self._changed.set()


async def _keep_hidden(invocation: Invocation) -> None:
    if invocation.keep_hidden is not None:
        with suppress(AwsError):  # The queue has gone, or the store is away until a later try.
            await invocation.keep_hidden()
