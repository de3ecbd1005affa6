"""Tells the database that a node runs. The rules are in `functions/store_clock.sql`."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from keepq.base.clock import Clock
from keepq.base.errors import ServiceUnavailable
from keepq.store.postgres.database import Database

_NOTE_EVERY_S = 2
_OUTAGE_LOGGED_MS = 60_000

logger = logging.getLogger(__name__)


class StoreClock:
    def __init__(self, database: Database, clock: Clock, *, downtime_counts: bool) -> None:
        self._database = database
        self._clock = clock
        self._downtime_counts = downtime_counts
        self._noting: asyncio.Task[None] | None = None

    def node_clock(self) -> tuple[object, ...]:
        return (self._clock.frozen_at_ms, self._clock.shift_ms, self._downtime_counts)

    def statement(self, function: str, *arguments: object) -> tuple[Any, ...]:
        """A call of one of our functions whose last parameter is the clock, for `fetch`."""
        places = "".join(f"${number}, " for number in range(1, len(arguments) + 1))
        sql = f"SELECT * FROM keepq.{function}({places}keepq.read_clock(${len(arguments) + 1}))"
        return (sql, *arguments, self.node_clock())

    async def start(self) -> None:
        await self._note_running()
        if self._clock.frozen_at_ms is None:
            self._noting = asyncio.create_task(self._keep_noting(), name="Noting the running time")

    async def close(self) -> None:
        if self._noting is not None:
            self._noting.cancel()
            await asyncio.wait([self._noting])

    async def _keep_noting(self) -> None:
        while True:
            await asyncio.sleep(_NOTE_EVERY_S)
            try:
                with suppress(ServiceUnavailable):
                    await self._note_running()
            except Exception:
                logger.exception("Noting the running time failed and will be tried again")

    async def _note_running(self) -> None:
        query = "SELECT keepq.note_running($1)"
        [(outage_ms,)] = await self._database.fetch(query, self.node_clock())
        if outage_ms >= _OUTAGE_LOGGED_MS and not self._downtime_counts:
            logger.info(
                "no node ran for %d s, by the database's clock. Retention does not count that time",
                outage_ms // 1000,
            )
