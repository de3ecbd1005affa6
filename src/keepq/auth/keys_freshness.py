"""Bounds how old a node's copy of the keys may be, at a bounded cost in queries."""

import asyncio
import math
import time

from keepq.store.catalog import Catalog

# These are in real time, since they are about other nodes.
_AGE_S_MAX = 0.9
_RENEW_AFTER_S = 0.45
_BETWEEN_READS_S = 0.05


class Freshness:
    """Its methods raise ServiceUnavailable if they need the store and cannot reach it."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._known_until_s = -math.inf
        """The copy holds all that was committed before this."""
        self._next_read_s = -math.inf
        self._reading: asyncio.Task[None] | None = None

    def is_recent(self) -> bool:
        """Whether `recent` would have nothing to do."""
        return time.monotonic() - self._known_until_s <= _RENEW_AFTER_S

    async def recent(self) -> None:
        """Make sure that the copy is under a second old. A busy node renews it without waiting."""
        now_s = time.monotonic()
        if now_s - self._known_until_s > _RENEW_AFTER_S:
            self._shared_read()
            await self._catch_up(now_s - _AGE_S_MAX)

    async def current(self) -> None:
        """Catch up with all that was committed before this call."""
        await self._catch_up(time.monotonic())

    async def _catch_up(self, moment_s: float) -> None:
        while self._known_until_s < moment_s:
            await asyncio.shield(self._shared_read())

    def _shared_read(self) -> asyncio.Task[None]:
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._read())
            # A failure concerns only those who wait for it, and there may be none.
            self._reading.add_done_callback(lambda read: read.cancelled() or read.exception())
        return self._reading

    async def _read(self) -> None:
        await asyncio.sleep(max(0, self._next_read_s - time.monotonic()))
        began_s = time.monotonic()
        self._next_read_s = began_s + _BETWEEN_READS_S
        await self._catalog.refresh()
        self._known_until_s = began_s
