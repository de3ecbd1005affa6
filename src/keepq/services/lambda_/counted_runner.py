"""Runs functions as the catalog holds them, and counts every invocation, whoever asked for it."""

import time
from collections.abc import Awaitable, Callable

from msgspec import structs

from keepq.base.address import Address
from keepq.base.clock import Clock
from keepq.base.errors import ServiceUnavailable
from keepq.base.limits import Limits
from keepq.services.lambda_.documents import Code, Program, Result, Runnable
from keepq.services.lambda_.runtime.pool import IssueCredentials
from keepq.services.lambda_.runtime.runner import ReadVariables, Runner
from keepq.telemetry.counters import CounterTable, FunctionCounters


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
