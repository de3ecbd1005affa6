"""What a test may do to a running server, from Python or, with `--test-controls`, over HTTP."""

import asyncio
from collections import Counter
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from keepq.base.errors import AccessDenied, AwsError, InvalidParameterValue
from keepq.http.rest import Route
from keepq.http.service import Call
from keepq.server import Running
from keepq.testing.idle import IdleWatcher, WatchedClock
from keepq.wire.shapes import Shape

T = TypeVar("T")

_ADVANCE_S_MAX = 100 * 365 * 86_400
_TIMEOUT_S = 30


class StillBusy(AwsError):
    status = 408


class Controls:
    def __init__(self, server: Running, clock: WatchedClock) -> None:
        self._server = server
        self._clock = clock

    async def advance(self, seconds: float) -> None:
        if not 0 <= seconds <= _ADVANCE_S_MAX - self._clock.shift_ms / 1000:
            raise ValueError("The clock only moves forwards, and by 100 years at most.")
        await IdleWatcher(self._server, self._clock).advance(round(seconds * 1000))

    async def wait_until_idle(self, timeout_s: float) -> None:
        if busy := Counter(await IdleWatcher(self._server, self._clock).wait_until_idle(timeout_s)):
            lines = [f"\n  {name} ({count})" for name, count in sorted(busy.items())]
            raise TimeoutError(f"keepq is still busy after {timeout_s:g} s:{''.join(lines)}")

    async def reset(self) -> None:
        await asyncio.shield(self._server.reset())  # A caller who leaves must not stop it halfway.


class _Advance(Struct, forbid_unknown_fields=True):
    seconds: float


class _WaitUntilIdle(Struct, forbid_unknown_fields=True):
    timeout: Annotated[float, Meta(ge=0)] = _TIMEOUT_S


class _Reset(Struct, forbid_unknown_fields=True):
    pass


class _Empty(Shape):
    """These bodies have names in lower case, unlike AWS's shapes, so each route reads its own."""


def routes(server: Running) -> list[Route]:
    assert isinstance(server.core.clock, WatchedClock)
    controls = Controls(server, server.core.clock)

    def read(call: Call, body: type[T]) -> T:
        if not server.core.authorizer.administers(call.caller):
            raise AccessDenied("Only an admin key may use the test controls.")
        try:
            return msgspec.json.decode(call.request.body.strip() or b"{}", type=body)
        except (ValueError, RecursionError) as error:
            raise InvalidParameterValue(f"The body is not valid: {error}.") from None

    async def advance(call: Call, request: _Empty) -> _Empty:
        try:
            await controls.advance(read(call, _Advance).seconds)
        except ValueError as error:
            raise InvalidParameterValue(str(error)) from None
        return _Empty()

    async def wait_until_idle(call: Call, request: _Empty) -> _Empty:
        try:
            await controls.wait_until_idle(read(call, _WaitUntilIdle).timeout)
        except TimeoutError as error:
            raise StillBusy(str(error)) from None
        return _Empty()

    async def reset(call: Call, request: _Empty) -> _Empty:
        read(call, _Reset)
        await controls.reset()
        return _Empty()

    return [
        Route("POST", "/_keepq/test/advance", advance, body="raw"),
        Route("POST", "/_keepq/test/wait-until-idle", wait_until_idle, body="raw"),
        Route("POST", "/_keepq/test/reset", reset, body="raw"),
    ]
