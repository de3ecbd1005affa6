"""Tells the other nodes what happened here, and this node what happened there.

A NOTIFY is lost when a node dies after its commit or a connection drops, and it does not come
through a pooler. Polling is the guarantee, and speeds up whenever none has been heard for a while.
A transaction that notifies cannot share its flush with others, so notifications go out afterwards,
one statement at a time. All the times here are real, whatever the clock says.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from keepq.base.errors import ServiceUnavailable
from keepq.store.postgres.database import Database
from keepq.store.postgres.store_clock import StoreClock
from keepq.store.protocol import Listener
from keepq.store.records import QueueStorage

_CHANNEL = "keepq"
_CATALOG = "catalog"
_WORDS_PER_NOTIFICATION = 350
"""Of up to 20 bytes each, in a payload that must stay under 8,000."""
_DEBOUNCE_S = 0.02
_POLL_FAST_S = 0.04
_POLL_SLOW_S = 0.5
_CATALOG_POLL_S = 0.5
_BEACON_AFTER_S = 1
"""After this much silence a node notifies of nothing, to find out whether it still hears."""
_TRUSTED_FOR_S = 2
_RECONNECT_AFTER_S = 5
_RETRY_S = 0.25

logger = logging.getLogger(__name__)


class Notifications:
    def __init__(self, database: Database, store_clock: StoreClock) -> None:
        self._database = database
        self._store_clock = store_clock
        self._node = secrets.token_hex(8)
        self._listener: Listener | None = None
        self._unsent: set[str] = set()
        self._to_send = asyncio.Event()
        self._catalog_stale = asyncio.Event()
        self._deaf = asyncio.Event()
        self._heard_at_s = -float("inf")
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        steps = (self._send, self._hear, self._poll_storages, self._poll_catalog)
        self._tasks = [asyncio.create_task(_repeat(step)) for step in steps]

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def listen(self, listener: Listener) -> None:
        self._listener = listener

    def storage_changed(self, storage_id: int) -> None:
        self._unsent.add(str(storage_id))
        self._to_send.set()

    def catalog_changed(self) -> None:
        self._unsent.add(_CATALOG)
        self._to_send.set()

    def _silence_s(self) -> float:
        return time.monotonic() - self._heard_at_s

    async def _send(self) -> None:
        await self._to_send.wait()
        words = [self._unsent.pop() for _ in range(min(len(self._unsent), _WORDS_PER_NOTIFICATION))]
        if not self._unsent:
            self._to_send.clear()
        payload = " ".join([self._node, *words])
        await self._database.fetch("SELECT pg_notify($1, $2)", _CHANNEL, payload)
        await asyncio.sleep(_DEBOUNCE_S)

    async def _hear(self) -> None:
        if self._database.pooled:
            # LISTEN would stay behind in a session that the pooler lends to others.
            await asyncio.sleep(_RECONNECT_AFTER_S)
            return
        connection = await self._database.connect()
        lost = asyncio.Event()
        try:
            connection.add_termination_listener(lambda _: lost.set())
            async with asyncio.timeout(_RECONNECT_AFTER_S):
                await connection.add_listener(_CHANNEL, self._take_notification)
            listening_since_s = time.monotonic()
            while not lost.is_set():
                if (
                    min(self._silence_s(), time.monotonic() - listening_since_s)
                    > _RECONNECT_AFTER_S
                ):
                    break
                if self._silence_s() > _BEACON_AFTER_S:
                    self._to_send.set()
                await _wait(lost, _BEACON_AFTER_S / 2)
        except Exception as error:
            logger.warning("cannot listen for other nodes, so polling: %s", type(error).__name__)
            await asyncio.sleep(_RECONNECT_AFTER_S)
        finally:
            connection.terminate()
            self._heard_at_s = -float("inf")
            self._deaf.set()
        await asyncio.sleep(_RETRY_S)

    def _take_notification(self, connection: object, pid: int, channel: str, payload: str) -> None:
        self._heard_at_s = time.monotonic()
        node, *words = payload.split(" ")
        if node == self._node or self._listener is None:
            return
        for word in words:
            if word == _CATALOG:
                self._catalog_stale.set()
            elif word.isdecimal():
                self._listener.storage_due(int(word))

    async def _poll_storages(self) -> None:
        await _wait(
            self._deaf, _POLL_SLOW_S if self._silence_s() < _TRUSTED_FOR_S else _POLL_FAST_S
        )
        self._deaf.clear()
        if self._listener is None or not (awaited := self._listener.awaited_storages()):
            return
        try:
            due = await self._due_storages(awaited)
        except ServiceUnavailable:
            # Each poll that meets the error wakes the next, so none sleeps through an outage.
            due = [storage.id for storage in self._listener.awaited_storages()]
        for storage_id in due:
            self._listener.storage_due(storage_id)

    async def _due_storages(self, storages: list[QueueStorage]) -> list[int]:
        statement = self._store_clock.statement(
            "storages_due",
            [storage.id for storage in storages],
            [storage.fifo for storage in storages],
            [storage.retention_ms for storage in storages],
            [storage.fifo_delay_ms for storage in storages],
        )
        return [storage_id for [storage_id] in await self._database.fetch(*statement)]

    async def _poll_catalog(self) -> None:
        await _wait(self._catalog_stale, _CATALOG_POLL_S)
        self._catalog_stale.clear()
        if self._listener is not None:
            await self._listener.catalog_changed()


async def _repeat(step: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await step()
        except ServiceUnavailable:
            await asyncio.sleep(_RETRY_S)
        except Exception:
            logger.exception(
                "Exchanging notifications with other nodes failed and will be tried again"
            )
            await asyncio.sleep(_RECONNECT_AFTER_S)


async def _wait(event: asyncio.Event, timeout_s: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
