"""Lambda's Invoke: now, with the caller waiting for the result, or as a stored event."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import ExitStack
from typing import Any, TypeVar

from msgspec import structs

from keepq.base.address import Address
from keepq.base.clock import Clock
from keepq.base.errors import ServiceUnavailable
from keepq.base.limits import Limits
from keepq.services.lambda_.async_invocations import Events
from keepq.services.lambda_.documents import Code, Program, Result, Runnable
from keepq.services.lambda_.errors import TooManyRequestsException
from keepq.services.lambda_.registry import Registry
from keepq.services.lambda_.runtime.pool import IssueCredentials
from keepq.services.lambda_.runtime.runner import ReadVariables, Runner
from keepq.services.lambda_.slots import Quota, Slots, function_quotas
from keepq.services.sqs.service import Sqs
from keepq.store.protocol import Store
from keepq.telemetry.counters import CounterTable, FunctionCounters

T = TypeVar("T")

_WORKER_WAIT_MS = 10_000
_RESERVED_EXCEEDED = "ReservedFunctionConcurrentInvocationLimitExceeded"
_CAPACITY_EXCEEDED = "ConcurrentInvocationLimitExceeded"


class Invocations:
    def __init__(
        self,
        sqs: Sqs,
        store: Store,
        registry: Registry,
        runner: Runner,
        slots: Slots,
        clock: Clock,
        limits: Limits,
    ) -> None:
        self.events = Events(sqs, store, registry, runner, slots, clock, limits, self._spawn)
        self._counters = registry.counters
        self._runner = runner
        self._slots = slots
        self._limits = limits
        self._running: set[asyncio.Task[Any]] = set()
        self._stopping = False

    def start(self) -> None:
        self.events.start()

    def running(self) -> set[asyncio.Task[Any]]:
        return set(self._running)

    async def stop(self, grace_s: float) -> None:
        """Start nothing more, and give what is running this long. Events are still stored."""
        self._stopping = True
        await self.events.stop()
        if self._running:
            await asyncio.wait(self._running, timeout=grace_s)
        if self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running)

    async def call(
        self,
        function: Runnable,
        payload: bytes,
        *,
        request_id: str,
        client_context: str | None = None,
        abandoned: asyncio.Future[None] | None = None,
    ) -> Result:
        """Run the function once. If `abandoned` is done before there is a worker, it is not run."""
        if not self._stopping:
            call = self._call(function, payload, request_id, client_context, abandoned)
            task = self._spawn(call, f"Running {function.address.name} for a caller")
            await asyncio.wait([task])
            if not task.cancelled():
                return task.result()
        raise ServiceUnavailable("The server is stopping.")

    async def _call(
        self,
        function: Runnable,
        payload: bytes,
        request_id: str,
        client_context: str | None,
        abandoned: asyncio.Future[None] | None,
    ) -> Result:
        reserved, *workers = function_quotas(function, self._limits)
        # Reserved concurrency throttles at once, as on AWS. The cap on workers is ours, and far
        # lower than an account's, so a burst that AWS would take waits here for its turn.
        steps = [
            ([reserved], 0, _RESERVED_EXCEEDED),
            (
                [Quota(f"calls/{function.function_id}", None), *workers],
                _WORKER_WAIT_MS,
                _CAPACITY_EXCEEDED,
            ),
        ]
        with ExitStack() as held:
            for quotas, wait_ms, reason in steps:
                slot = await self._slots.acquire(quotas, timeout_ms=wait_ms, abandoned=abandoned)
                if slot is None:
                    self._counters.of(function.function_id).throttles += 1
                    raise TooManyRequestsException(reason)
                held.callback(self._slots.release, slot)
            result = await self._runner.invoke(
                function,
                payload,
                request_id=request_id,
                client_context=client_context,
                has_caller=True,
            )
        if result.status == "throttled":
            raise TooManyRequestsException(_CAPACITY_EXCEEDED)
        return result

    def _spawn(self, invocation: Coroutine[Any, Any, T], name: str) -> asyncio.Task[T]:
        task = asyncio.create_task(invocation, name=name)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task


class CountedRunner(Runner):
    def __init__(
        self,
        counters: CounterTable[FunctionCounters],
        clock: Clock,
        limits: Limits,
        *,
        read_zip: Callable[[str], Awaitable[bytes]],
        read_code: Callable[[Address, Program], Code],
        read_variables: ReadVariables,
        issue_credentials: IssueCredentials,
    ) -> None:
        super().__init__(
            clock,
            limits,
            read_zip=read_zip,
            read_variables=read_variables,
            issue_credentials=issue_credentials,
        )
        self._counters = counters
        self._read_code = read_code

    async def invoke(
        self,
        function: Runnable,
        payload: bytes,
        *,
        request_id: str,
        client_context: str | None = None,
        has_caller: bool = False,
    ) -> Result:
        try:
            code = self._read_code(function.address, function.program)
        except ServiceUnavailable:  # By no fault of the function or the event.
            return Result(status="throttled", payload=b"")
        function = structs.replace(function, program=structs.replace(function.program, code=code))
        self._counters.of(function.function_id).begin()
        status, started_s = None, time.monotonic()
        try:
            result = await super().invoke(
                function,
                payload,
                request_id=request_id,
                client_context=client_context,
                has_caller=has_caller,
            )
            status = result.status
            return result
        finally:
            counters = self._counters.of(function.function_id)
            counters.end(status)
            if status != "throttled":
                counters.duration_ms += round((time.monotonic() - started_s) * 1000)
