"""The invocations under way, whoever asked for them, and those for which a caller waits."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import ExitStack
from typing import Any, TypeVar

from keepq.base.errors import ServiceUnavailable
from keepq.resources.core import Core
from keepq.services.lambda_.documents import Result, Runnable
from keepq.services.lambda_.errors import RecursiveInvocationException, TooManyRequestsException
from keepq.services.lambda_.registry import Registry
from keepq.services.lambda_.runtime.runner import Runner
from keepq.services.lambda_.runtime.traces import LOOP_STOPPED
from keepq.services.lambda_.shared_slots import SharedSlots
from keepq.services.lambda_.slots import Quota, Slots, function_quotas

T = TypeVar("T")

_PROCESS_WAIT_MS = 10_000
_RESERVED_EXCEEDED = "ReservedFunctionConcurrentInvocationLimitExceeded"
_CAPACITY_EXCEEDED = "ConcurrentInvocationLimitExceeded"

logger = logging.getLogger(__name__)


class Invocations:
    """With leases, limits on concurrency hold for all the nodes on the store together."""

    def __init__(self, core: Core, registry: Registry, runner: Runner) -> None:
        self.runner = runner
        self.slots = (
            Slots(core.clock) if core.leases is None else SharedSlots(core.leases, core.clock)
        )
        self.running: set[asyncio.Task[Any]] = set()
        """Those that are running or being settled."""
        self._counters = registry.counters
        self._limits = core.limits
        self._stopping = False
        registry.collection.watch(self.slots.follow_function)

    async def stop(self, grace_s: float) -> None:
        """Refuse further callers, and give what is running this long."""
        self._stopping = True
        if self.running:
            await asyncio.wait(self.running, timeout=grace_s)
        if self.running:
            logger.warning(
                "Stopping %d invocations; their messages will come back", len(self.running)
            )
            for task in self.running:
                task.cancel()
            await asyncio.wait(self.running)

    async def call(
        self,
        function: Runnable,
        payload: bytes,
        *,
        request_id: str,
        client_context: str | None = None,
        abandoned: asyncio.Future[None] | None = None,
        trace_header: str | None = None,
    ) -> Result:
        """Run the function once. If `abandoned` is done before it has a slot, it is not run."""
        if not self._stopping:
            call = self._call(
                function, payload, request_id, client_context, abandoned, trace_header
            )
            task = self.spawn(call, f"Running {function.address.name} for a caller")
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
        trace_header: str | None,
    ) -> Result:
        reserved, *processes = function_quotas(function, self._limits)
        # Reserved concurrency throttles at once, as on AWS. The cap on handler processes is ours,
        # and far lower than an account's, so a burst that AWS would take waits here.
        steps = [
            ([reserved], 0, _RESERVED_EXCEEDED),
            (
                [Quota(f"calls/{function.function_id}", None), *processes],
                _PROCESS_WAIT_MS,
                _CAPACITY_EXCEEDED,
            ),
        ]
        with ExitStack() as held:
            for quotas, wait_ms, reason in steps:
                slot = await self.slots.acquire(quotas, timeout_ms=wait_ms, abandoned=abandoned)
                if slot is None:
                    self._counters.of(function.function_id).throttles += 1
                    raise TooManyRequestsException(reason)
                held.callback(self.slots.release, slot)
            result = await self.runner.invoke(
                function,
                payload,
                request_id=request_id,
                client_context=client_context,
                has_caller=True,
                trace_headers=[trace_header],
            )
        if result.is_stopped_loop:
            raise RecursiveInvocationException(LOOP_STOPPED)
        if result.status == "throttled":
            raise TooManyRequestsException(_CAPACITY_EXCEEDED)
        return result

    def spawn(self, invocation: Coroutine[Any, Any, T], name: str) -> asyncio.Task[T]:
        task = asyncio.create_task(invocation, name=name)
        self.running.add(task)
        task.add_done_callback(self.running.discard)
        return task
