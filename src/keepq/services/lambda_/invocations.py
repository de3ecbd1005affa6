"""Lambda's Invoke: now, with the caller waiting for the result, or as a stored event."""

import asyncio
from collections.abc import Coroutine
from contextlib import ExitStack
from typing import Any, TypeVar

from keepq.base.clock import Clock
from keepq.base.errors import ServiceUnavailable
from keepq.base.limits import Limits
from keepq.services.lambda_.async_invocations import Events
from keepq.services.lambda_.documents import Result, Runnable
from keepq.services.lambda_.errors import TooManyRequestsException
from keepq.services.lambda_.registry import Registry
from keepq.services.lambda_.runtime.runner import Runner
from keepq.services.lambda_.slots import Quota, Slots, function_quotas
from keepq.services.sqs.service import Sqs
from keepq.store.protocol import Store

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
