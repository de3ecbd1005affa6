"""Replies that are sent while their work goes on. The work stops when the client leaves."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any, TypeVar

import msgspec

from keepq.base.errors import AwsError, ServiceUnavailable
from keepq.http.messages import Response
from keepq.http.service import Call
from keepq.wire.shapes import Shape

Step = TypeVar("Step")

NO_STORE = (b"cache-control", b"no-store")


async def first_step(call: Call, steps: AsyncGenerator[Step, None]) -> Step:
    """Taken before the reply begins, so that a refusal still gets its own status."""
    first = asyncio.ensure_future(anext(steps))
    try:
        with call.abandoned() as abandoned:
            either: list[asyncio.Future[Any]] = [first, abandoned]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    finally:
        unfinished = first.cancel()
    if unfinished:
        await asyncio.wait([first])
        raise ServiceUnavailable("The call was given up: its client left, or its key was revoked.")
    return first.result()


async def json_lines(
    call: Call, steps: AsyncGenerator[Step, None], shown: Callable[[Step], Shape]
) -> Response:
    """A line for each step, and then either `{"Done": true}` or `{"Error": text}`."""
    first = await first_step(call, steps)

    async def lines() -> AsyncGenerator[bytes, None]:
        try:
            async with aclosing(steps):
                yield _line(shown(first))
                async for step in steps:
                    yield _line(shown(step))
        except AwsError as error:
            yield _line({"Error": error.message})
        else:
            yield _line({"Done": True})

    return Response(200, b"application/x-ndjson", b"", [NO_STORE], stream=lines())


def _line(value: object) -> bytes:
    return msgspec.json.encode(value) + b"\n"
