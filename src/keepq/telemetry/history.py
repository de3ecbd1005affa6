"""What queues, functions and custom metrics have done on all the nodes. It checks no rights.

Services only add to their counters. Every two seconds, and before each read, the history collects
what has changed. With nothing to record, it wakes only as each minute begins. The console and
CloudWatch's API both read it.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from keepq.base.clock import Clock
from keepq.base.errors import ServiceUnavailable
from keepq.encryption.items import Items
from keepq.store.catalog import Collection, Entry
from keepq.store.protocol import NodeStatsTable, Store
from keepq.store.records import Conflict, QueueStorage
from keepq.telemetry.counters import CounterTable, QueueCounters
from keepq.telemetry.queue_history import QueueHistory
from keepq.telemetry.run_history import RunHistory
from keepq.telemetry.summaries import Figures, add_figures
from keepq.telemetry.time_series import (
    HOUR_MS,
    KEPT_MS,
    MINUTE_MS,
    Activities,
    Rows,
    Subject,
    floor_ms,
)

SAVE_EVERY_MS = 2_000

_ROWS_PER_WRITE = 250
_SAVES_PER_ROW_MAX = 10
"""When many rows have changed, a save takes only this part of them, and they take turns."""
_RUNNING_GOOD_FOR_MS = (_SAVES_PER_ROW_MAX + 2) * SAVE_EVERY_MS
"""A node that has not spoken of its invocations for this long has stopped."""
_STOP_S_MAX = 3
_LONG_GAP_MS = 5 * MINUTE_MS
"""Between two saves, as when a laptop has slept or a test has moved the clock."""

logger = logging.getLogger(__name__)


class History:
    def __init__(
        self, store: Store, items: Items, clock: Clock, node_stats: NodeStatsTable | None
    ) -> None:
        self._store = store
        self._clock = clock
        self.activities = Activities(items, clock)
        self.queues = QueueHistory(store, items, clock, self.activities)
        self._runs = RunHistory(self.activities, clock, node_stats)
        self._collected_at_ms = now_ms = clock.now_ms()
        self._saved_until_ms = floor_ms(now_ms, SAVE_EVERY_MS)
        self._saving = asyncio.Lock()
        self._tables: list[CounterTable[Any]] = []
        self._is_resting = False
        self._woken = asyncio.Event()

    def follow_queues(
        self,
        queues: Collection[Any],
        counters: CounterTable[QueueCounters],
        storage_of: Callable[[Entry[Any]], QueueStorage],
    ) -> None:
        self._follow(counters)
        self.queues.follow(queues, counters, storage_of)
        queues.watch(lambda before, after: self._wake())

    def follow_functions(self, functions: Collection[Any], counters: CounterTable[Any]) -> None:
        self._follow(counters)
        self._runs.follow_functions(functions, counters)

    def follow_mappings(self, mappings: Collection[Any], counters: CounterTable[Any]) -> None:
        self._follow(counters)
        self._runs.follow_mappings(mappings, counters)

    async def figures(
        self, subject: Subject, start_ms: int, end_ms: int, step_ms: int = MINUTE_MS
    ) -> dict[int, Figures]:
        """By the start of each minute, or hour, in which something happened. Oldest first."""
        self._collect()
        start_ms = max(start_ms, floor_ms(self._clock.now_ms() - KEPT_MS, step_ms))
        found: dict[int, Figures] = {}
        for at_ms, row in await self.activities.read(subject, step_ms, start_ms, end_ms):
            add_figures(found.setdefault(at_ms, {}), row.figures)
        return found

    async def running(self, subject: Subject) -> int:
        """The invocations that are running on all nodes."""
        self._collect()
        now_ms = self._clock.now_ms()
        hour_ms = floor_ms(now_ms, HOUR_MS)
        rows = await self.activities.read(subject, HOUR_MS, hour_ms, now_ms + 1)
        since_ms = now_ms - _RUNNING_GOOD_FOR_MS
        return sum(row.running for _, row in rows if row.running_at_ms > since_ms)

    async def run(self) -> None:
        while True:
            if self._has_work():
                await self._clock.sleep(SAVE_EVERY_MS - self._clock.now_ms() % SAVE_EVERY_MS)
                await self.catch_up()
            else:
                await self._rest()

    async def catch_up(self) -> None:
        """Do the regular save, if it is due."""
        async with self._saving:
            before_ms, until_ms = (
                self._saved_until_ms,
                floor_ms(self._clock.now_ms(), SAVE_EVERY_MS),
            )
            if until_ms == before_ms:
                return
            self._saved_until_ms = until_ms
            at_ms = until_ms - 1
            if until_ms - before_ms > _LONG_GAP_MS:
                # Messages may have expired in it, which alarms see only in a minute that has ended.
                self.queues.recount_all()
                at_ms = floor_ms(until_ms) - 1
            await self._save(at_ms, everything=until_ms - before_ms > MINUTE_MS)
            is_new_minute = floor_ms(until_ms) != floor_ms(before_ms)
            if is_new_minute and self.activities.forget_old() + self.queues.depths.forget_old():
                logger.warning("Metrics were dropped, because the store has not taken them")

    async def save_all(self) -> None:
        """Before a stop, or a jump of the clock."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_STOP_S_MAX), self._saving:
                await self._save(self._clock.now_ms(), everything=True)

    async def save_activities(self) -> None:
        """Before a client is answered. Callers who wait together share a write."""
        # What the store refuses waits in memory. After an error, a retry would count it twice.
        with suppress(ServiceUnavailable, Conflict):
            async with self._saving:
                await self._write(self.activities, len(self.activities.unsaved))
        if self.activities.unsaved:
            self._wake()

    def _follow(self, counters: CounterTable[Any]) -> None:
        counters.before_forgetting = self._collect
        counters.before_first_change = self._wake
        self._tables.append(counters)

    def _has_work(self) -> bool:
        return (
            any(table.has_changes() for table in self._tables)
            or bool(self.activities.unsaved or self.queues.depths.unsaved)
            or self.queues.has_work()
            or self._runs.has_work()
        )

    async def _rest(self) -> None:
        """Until there is something to record, or the minute ends."""
        began_ms = self._clock.now_ms()
        self._is_resting = True
        await self._clock.wait(self._woken, MINUTE_MS - began_ms % MINUTE_MS)
        self._is_resting = False
        # Within the minute, the request that woke it need not share the loop with a save.
        if floor_ms(self._clock.now_ms()) != floor_ms(began_ms):
            await self.catch_up()

    def _wake(self) -> None:
        if self._is_resting:
            self._is_resting = False
            self._collected_at_ms = self._clock.now_ms()  # The machine may have slept.
            self._woken.set()

    async def _save(self, at_ms: int, *, everything: bool) -> None:
        self._collect()
        # The store has logged its trouble, and what is unsaved waits for the next time.
        with suppress(ServiceUnavailable, Conflict):
            await self._runs.exchange()
            await self.queues.sample_depths(at_ms, everything=everything)
            for rows in (self.activities, self.queues.depths):
                count = len(rows.unsaved)
                if not everything:
                    count = min(count, max(_ROWS_PER_WRITE, count // _SAVES_PER_ROW_MAX))
                await self._write(rows, count)

    async def _write(self, rows: Rows[Any], count: int) -> None:
        for _ in range(0, count, _ROWS_PER_WRITE):
            with rows.saving(_ROWS_PER_WRITE) as puts:
                await self._store.write(puts)

    def _collect(self) -> None:
        # One comes as each minute begins, so all that has happened is in the last one's minute.
        at_ms, self._collected_at_ms = self._collected_at_ms, self._clock.now_ms()
        self.queues.collect(at_ms)
        self._runs.collect(at_ms)
