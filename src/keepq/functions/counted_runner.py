"""Counts every invocation of a function, whoever asked for it."""

import time
from collections.abc import Awaitable, Callable

from keepq.functions.workers.pool import IssueCredentials
from keepq.functions.workers.runner import ReadVariables, Runner
from keepq.model.clock import Clock
from keepq.model.functions import Result, Runnable
from keepq.model.limits import Limits
from keepq.telemetry.counters import FunctionCounters, Ledger


class CountedRunner(Runner):
    def __init__(
        self,
        counters: Ledger[FunctionCounters],
        clock: Clock,
        limits: Limits,
        *,
        read_zip: Callable[[str], Awaitable[bytes]],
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

    async def invoke(
        self,
        function: Runnable,
        payload: bytes,
        *,
        request_id: str,
        client_context: str | None = None,
    ) -> Result:
        self._counters.of(function.function_id).begin()
        status, started_s = None, time.monotonic()
        try:
            result = await super().invoke(
                function, payload, request_id=request_id, client_context=client_context
            )
            status = result.status
            return result
        finally:
            counters = self._counters.of(function.function_id)
            counters.end(status)
            if status != "throttled":
                counters.duration_ms += round((time.monotonic() - started_s) * 1000)
