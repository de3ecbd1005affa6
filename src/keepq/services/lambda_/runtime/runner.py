"""Runs one invocation of any kind of function."""

import asyncio
import errno
import importlib
import logging
import re
import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from keepq.base.address import Address
from keepq.base.clock import Clock
from keepq.base.errors import ServiceUnavailable
from keepq.base.limits import Limits
from keepq.services.lambda_.documents import (
    Command,
    Endpoint,
    Program,
    Result,
    Runnable,
    Upload,
)
from keepq.services.lambda_.layers import missing_layers_advice
from keepq.services.lambda_.runtime import failures
from keepq.services.lambda_.runtime.debugger import Developer
from keepq.services.lambda_.runtime.handler_process import START_UP_S_MAX, HandlerProcess
from keepq.services.lambda_.runtime.pool import IssueCredentials, Pool
from keepq.services.lambda_.runtime.runtime_api import Invocation, KeepHidden
from keepq.services.lambda_.runtime.sources import read_sources
from keepq.services.lambda_.runtime.starter import Starter
from keepq.services.lambda_.runtime.traces import HOPS_MAX, LOOP_STOPPED, next_trace
from keepq.services.lambda_.variables import VariableError
from keepq.telemetry.counters import CounterTable, FunctionCounters
from keepq.telemetry.invocation_records import InvocationRecord
from keepq.telemetry.output import Capture, Output

if TYPE_CHECKING:
    from keepq.services.lambda_.runtime.endpoints import Endpoints

__all__ = ["START_UP_S_MAX", "Runner"]

_CALLER_WAIT_S_MAX = 45
"""For room to start a process. SDKs stop reading after 60 s."""
_PROMPT_S = 1
_THROTTLED = Result(status="throttled", payload=b"")

logger = logging.getLogger(__name__)


class LoadedCode(NamedTuple):
    at_ms: int
    """In the real time that files are stamped with."""
    changed_files: list[str]
    """The paths of those that have been edited or removed since."""


class Runner:
    """Counts every invocation. It starts and creates nothing until a function first runs.

    `read_program` gives what a function runs now, with its code decrypted, or None if it is gone.
    """

    def __init__(
        self,
        clock: Clock,
        limits: Limits,
        *,
        counters: CounterTable[FunctionCounters],
        output: Output,
        read_zip: Callable[[str], Awaitable[bytes]],
        read_program: Callable[[Runnable], Program | None],
        read_variables: Callable[[Address, Program], dict[str, str]],
        issue_credentials: IssueCredentials,
    ) -> None:
        self._clock = clock
        self._counters = counters
        self._stops_loops = limits.recursive_loops_stopped
        self._logged_loops: set[int] = set()
        self._read_program = read_program
        self.output = output
        self.developer: Developer | None = None
        """Only `keepq dev` has one, and only then may a debugger pause a handler."""
        self._preloads: dict[Address, asyncio.Event] = {}
        self._starter = Starter(clock, read_zip, read_variables)
        self.sandbox = self._starter.sandbox
        self._pool = Pool(clock, limits, self.output, issue_credentials)
        self.memory = self._pool.memory
        self._endpoints: asyncio.Task[Endpoints] | None = None
        self._instance_id = uuid.uuid4().hex

    def start(self, endpoint_url: str, *, write_bytecode: bool = True) -> None:
        """The URL is this server's, for the SDKs in its functions."""
        self._starter.endpoint_url = endpoint_url
        self._starter.write_bytecode = write_bytecode

    async def invoke(
        self,
        function: Runnable,
        payload: bytes,
        *,
        request_id: str,
        client_context: str | None = None,
        has_caller: bool = False,
        keep_hidden: KeepHidden | None = None,
        trace_headers: Sequence[str | None] = (),
    ) -> Result:
        """Return within START_UP_S_MAX and the function's timeout. The caller holds a slot.

        With `has_caller` no message is hidden meanwhile, so the wait for room to start a process
        comes on top. `client_context` is JSON text. Only cancellation raises, and it kills the
        process.
        """
        trace = next_trace(function.address, trace_headers)
        if trace.earlier_hops >= HOPS_MAX and not function.allows_recursion:
            self._log_loop(function)
            if self._stops_loops:
                self._counters.of(function.function_id).loops_stopped += 1
                stopped = failures.failed("RecursiveInvocationException", LOOP_STOPPED)
                return structs.replace(stopped, is_stopped_loop=True)
        record = InvocationRecord(
            function=function.address,
            version=function.version,
            request_id=request_id,
            source=function.source,
            event=payload,
            started_at_ms=self._clock.now_ms(),
        )
        invocation = Invocation(
            function, payload, request_id, client_context, record, keep_hidden, trace.header
        )
        for observer in self.output.observers:
            observer.began(record)
        qualifier = function.arn.partition(f":function:{function.address.name}:")[2] or None
        run = self._counters.of(function.function_id).begin(qualifier, function.version)
        status = None
        try:
            result = await self._invoke(invocation, has_caller=has_caller)
            status, record.reply, record.never_ran = result.status, result.payload, result.never_ran
            return result
        finally:
            record.status = status or "stopped"
            counters = self._counters.of(function.function_id)
            counters.end(run, status)
            record.duration_ms = run.duration_ms
            if record.handler_ms is not None:  # AWS's Duration leaves out a cold start.
                run.duration_ms = record.handler_ms
            if status != "throttled":
                counters.duration_ms += round(record.duration_ms)
            for observer in self.output.observers:
                observer.ended(record)

    async def preload(self, function: Runnable, record: InvocationRecord) -> None:
        """Start a process ahead of any event, unless there is one. `record` gets the outcome."""
        program = self._read_program(function)
        if program is None or self.code_loaded_at_ms(function.address) is not None:
            return
        function = structs.replace(function, program=program)
        ended = self._preloads[function.address] = asyncio.Event()
        try:
            async with asyncio.timeout(_PROMPT_S):
                process = await self._pool.take(function)
            if process is not None:
                await self._preload(process, Invocation(function, b"", "", None, record))
        except (TimeoutError, ChildProcessError, ServiceUnavailable):
            pass  # Its first event will start it.
        finally:
            ended.set()

    async def _preload(self, process: HandlerProcess, invocation: Invocation) -> None:
        ready_by, record = asyncio.get_running_loop().time() + START_UP_S_MAX, invocation.record
        try:
            failure = None if process.started else await self._load(process, invocation, ready_by)
        except BaseException:
            process.kill()
            raise
        self._pool.give_back(process)
        if not process.has_old_code:
            self._pool.end_start(process, failed=failure is not None)
            record.status = "failed" if failure else "succeeded"
            record.reply, record.never_ran = (failure.payload, True) if failure else (b"", False)

    def retire(self, function: Address) -> None:
        """Use none of its present processes again. Those that are busy may finish."""
        self._pool.retire(function)

    def reload_code(self) -> None:
        """From now on, every invocation of a declared function starts on the code on disk."""
        self._pool.reload_code(of_uploads=False)

    def use_endpoints(self, variables: dict[str, str]) -> None:
        """Those that `[endpoints]` gives to every handler."""
        if variables != self._starter.service_urls:
            self._starter.service_urls = variables
            self._pool.reload_code(of_uploads=True)

    def code_loaded_at_ms(self, function: Address) -> int | None:
        """When its oldest process started, in the real time that files are stamped with.

        None if it has no process, so that its next invocation loads what is on disk.
        """
        process = self._pool.oldest_process(function)
        return process.created_at_ms if process else None

    async def loaded_code(self, function: Address) -> LoadedCode | None:
        """Of its oldest process on this node. None if it has none."""
        process = self._pool.oldest_process(function)
        if process is None:
            return None
        changed = []
        if process.sources is not None:
            now = await asyncio.to_thread(read_sources, process.function.program)
            changed = process.sources.changed_in(now)
        return LoadedCode(process.created_at_ms, changed)

    async def stop(self) -> None:
        await self._pool.stop()
        await self._starter.stop()
        if self._endpoints is not None:
            await (await self._endpoints).close()

    def _log_loop(self, function: Runnable) -> None:
        if function.function_id not in self._logged_loops:
            self._logged_loops.add(function.function_id)
            logger.warning(
                "The function %s feeds itself in a recursive loop: it has run %d times in one chain"
                " of requests. %s If that is meant, set its RecursiveLoop to Allow.",
                function.address.name,
                HOPS_MAX,
                "It is stopped." if self._stops_loops else "It runs on, but AWS would stop it.",
            )

    async def _invoke(self, invocation: Invocation, *, has_caller: bool) -> Result:
        loop = asyncio.get_running_loop()
        began_at = loop.time()
        ready_by = began_at + START_UP_S_MAX
        take_by = began_at + (_CALLER_WAIT_S_MAX if has_caller else START_UP_S_MAX / 2)
        try:
            # Each try looks the function up again, since a reload may have changed it meanwhile.
            while loop.time() < take_by and (program := self._read_program(invocation.function)):
                function = structs.replace(invocation.function, program=program)
                current = structs.replace(invocation, function=function)
                if isinstance(program.code, Endpoint):
                    self._endpoints = self._endpoints or asyncio.create_task(_load_endpoints())
                    endpoints = await asyncio.shield(self._endpoints)
                    return await self._post(endpoints, program.code.url, current)
                async with asyncio.timeout_at(take_by):
                    # A second process could not open its debugger's port.
                    preload = self._preloads.get(function.address)
                    if preload is not None and not preload.is_set():
                        await preload.wait()
                        continue
                    process = await self._pool.take(function)
                if process is None:
                    continue
                if has_caller:
                    ready_by = loop.time() + START_UP_S_MAX
                is_late = not has_caller and loop.time() > began_at + _PROMPT_S
                try:
                    result = await self._run(process, current, ready_by)
                except BaseException:
                    process.kill()
                    raise
                self._pool.give_back(process)
                if is_late and process.was_too_slow:
                    break  # It did not have all of its time, so nothing shows that it is broken.
                if result is not None:
                    if result.status == "failed" and program.layers:
                        result = failures.with_advice(result, missing_layers_advice(program.layers))
                    if self.developer and failures.is_syntax_error_in_code(result):
                        result = failures.never_ran(result)  # Its messages wait for the fix.
                    report = process.report(current, result)
                    if result.status == "failed" and isinstance(program.code, Upload):
                        await self._check_unpacked(program.code)
                    return structs.replace(result, report=report) if has_caller else result
        except (TimeoutError, ChildProcessError, ServiceUnavailable):
            pass  # No room, or the code cannot be read now, by no fault of the function or event.
        except Exception as error:
            return _failure_of(error, invocation)
        return _THROTTLED

    async def _post(self, endpoints: "Endpoints", url: str, invocation: Invocation) -> Result:
        capture = Capture(self.output, invocation.function.log_stream(self._instance_id))
        capture.begin(invocation.record)
        capture.start()
        result = await endpoints.post(url, invocation)
        report = capture.end(result.payload if result.status == "failed" else None)
        return structs.replace(result, report=report)

    async def _run(
        self, process: HandlerProcess, invocation: Invocation, ready_by: float
    ) -> Result | None:
        """None if the process did not begin on the event, and another should."""
        if process.started:
            return await process.run_again(invocation, ready_by=ready_by)
        failure = await self._load(process, invocation, ready_by)
        if process.has_old_code:
            return None
        self._pool.end_start(process, failed=failure is not None)
        return await process.run(invocation) if failure is None else failures.never_ran(failure)

    async def _load(
        self, process: HandlerProcess, invocation: Invocation, ready_by: float
    ) -> Result | None:
        try:
            await self._starter.start(process, ready_by, self.developer)
            failure = await process.load(invocation, ready_by=ready_by)
        except ServiceUnavailable:
            raise
        except Exception as error:
            process.kill()
            return _failure_of(error, invocation)
        if failure is None and process.sources is not None:
            now = await asyncio.to_thread(read_sources, process.function.program)
            if not process.has_old_code:
                self._pool.follow_code(process, now)
        return failure

    async def _check_unpacked(self, code: Upload) -> None:
        if damaged := await self._starter.discard_if_damaged(code):
            self._pool.retire_users_of(str(damaged))


def _failure_of(error: Exception, invocation: Invocation) -> Result:
    request_id = invocation.request_id
    if isinstance(error, TimeoutError):
        return failures.timed_out(request_id, START_UP_S_MAX, phase="Init")
    if isinstance(error, VariableError):
        return failures.aborted("Runtime.InvalidEnvironment", request_id, str(error))
    if isinstance(error, FileNotFoundError | PermissionError | NotADirectoryError):
        path = str(error.filename)
        code = invocation.function.program.code
        if isinstance(code, Command) and path == code.arguments[0]:
            path = re.split("[ =]", path)[0]  # A whole command line there may hold a password.
        cause = f"Couldn't start {path}: {error.strerror}"
        return failures.aborted("Runtime.InvalidEntrypoint", request_id, cause)
    if isinstance(error, OSError):
        kind = "InvalidEntrypoint" if error.errno == errno.ENOEXEC else "Unknown"
        return failures.aborted(f"Runtime.{kind}", request_id, str(error))
    name = invocation.function.address.name
    logger.error("The function %s could not be run", name, exc_info=error)
    cause = "The function could not be run. The server's log has the cause."
    return failures.aborted("Runtime.Unknown", request_id, cause)


async def _load_endpoints() -> "Endpoints":
    module = await asyncio.to_thread(
        importlib.import_module, "keepq.services.lambda_.runtime.endpoints"
    )
    endpoints: Endpoints = module.Endpoints()
    return endpoints
