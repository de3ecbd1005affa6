"""Long work reaches the page's script as lines of JSON, and stops when the browser leaves."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

import msgspec
from starlette.responses import StreamingResponse

from keepq.base.errors import AwsError

Update = dict[str, object]

_PROGRESS_INTERVAL_S = 0.1


def streamed(updates: AsyncGenerator[Update, None], first: Update) -> StreamingResponse:
    """The caller takes the first update itself, so that a refusal has its own status."""

    async def lines() -> AsyncGenerator[bytes, None]:
        async with aclosing(updates):
            yield _line(first)
            try:
                async for update in updates:
                    yield _line(update)
            except AwsError as error:
                yield _line({"error": error.message})

    # The header keeps nginx from holding the progress back.
    headers = {"x-accel-buffering": "no"}
    return StreamingResponse(lines(), media_type="application/x-ndjson", headers=headers)


class Pace:
    """Thins out reports of progress. The first is always due."""

    def __init__(self) -> None:
        self._due_at_s = 0.0

    def is_due(self) -> bool:
        now_s = time.monotonic()
        if now_s < self._due_at_s:
            return False
        self._due_at_s = now_s + _PROGRESS_INTERVAL_S
        return True


def _line(update: Update) -> bytes:
    return msgspec.json.encode(update) + b"\n"
