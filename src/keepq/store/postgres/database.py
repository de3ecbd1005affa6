"""A node's connections to the primary, and what becomes of calls while it is away.

A watcher makes a small write every second on a connection of its own. Only it decides that the
database is away or back, and which host is the primary, so one bad connection fails one call.
"""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any, Self

import asyncpg

from keepq.model.errors import ServiceUnavailable, StartupError
from keepq.store.postgres.address import DatabaseAddress, Host, parse_address
from keepq.store.postgres.database_connections import (
    Connection,
    Unusable,
    cause_of,
    connect,
    find_primary,
)
from keepq.store.postgres.database_format import migrate
from keepq.store.records import Conflict

_POOL_SIZE = 8
_CALL_TIMEOUT_S = 5
_PROBE_TIMEOUT_S = 3
_PROBE_EVERY_S = 1
_RETRY_EVERY_S = 0.2
_CROWDED_RETRY_S = 0.05
_CLOSE_TIMEOUT_S = 1
_FULL_REMEMBERED_S = 5
_LOW_AFTER_FULL_S = 30
"""Long enough for a sweep to come by."""
_PROBE = "SELECT keepq.start_write() FROM keepq.format FOR NO KEY UPDATE"
"""A row lock is logged, so its commit needs a primary, its disk and its synchronous standby."""

_STALE = "KQ409"
_DISK_FULL = "53100"
_RUN_AGAIN = ("40P01", "40001")
_CANNOT_WORK_NOW = ("08", "25006", "25P03", "53", "55P03", "57", "58")
"""SQLSTATEs, or their classes: connection, read-only, timeouts, resources, shutdown and I/O."""

logger = logging.getLogger(__name__)


class Database:
    def __init__(self, address: DatabaseAddress, host: Host, watching: Connection) -> None:
        self.pooled = watching.pooled
        self._address = address
        self._host = host
        self._watching = watching
        self._turns = asyncio.Semaphore(_POOL_SIZE)
        self._idle: list[Connection] = []
        self._busy: set[Connection] = set()
        self._closing: set[asyncio.Task[None]] = set()
        self._away = False
        self._full_until_s = 0.0
        self._doubt = asyncio.Event()
        self._watcher = asyncio.create_task(self._watch(), name="Watching the database")

    @classmethod
    async def open(cls, url: str) -> Self:
        """Connect and migrate. Raises `StartupError`."""
        address = parse_address(url)
        try:
            host, connection = await find_primary(
                address, address.hosts[0], address.connect_timeout_s
            )
        except Unusable as error:
            raise StartupError(f"cannot use the database at {error}") from None
        try:
            await migrate(connection)
        except BaseException as error:
            is_outage = _is_outage(error, connection)
            connection.terminate()
            if is_outage or isinstance(error, asyncpg.PostgresError):
                raise StartupError(
                    f"cannot set up the database at {host}: {cause_of(error)} See its log."
                ) from None
            raise
        if address.lacks_channel_binding:
            logger.warning(
                "channel_binding=require: the connection is encrypted, but keepq cannot bind the"
                " channel. Use sslmode=verify-full to be sure of the server"
            )
        logger.info("data is in PostgreSQL at %s%s", host, ", behind a pooler" * connection.pooled)
        return cls(address, host, connection)

    async def fetch(self, sql: str, *args: object) -> list[Any]:
        """Run one statement as a transaction. After `ServiceUnavailable` it may have committed."""
        connection = None
        try:
            async with asyncio.timeout(_CALL_TIMEOUT_S):
                while True:
                    connection = await self._take()
                    try:
                        rows = await connection.run(sql, *args)
                    except BaseException as error:
                        self._give_back(connection, error)
                        if getattr(error, "sqlstate", None) not in _RUN_AGAIN:
                            raise
                    else:
                        self._give_back(connection)
                        return rows
        except Exception as error:
            self._translate(error, connection)
            raise

    async def connect(self) -> Connection:
        """A connection to the primary that is the caller's to close."""
        self._refuse_if_away()
        try:
            return await connect(self._address, self._host, _CALL_TIMEOUT_S)
        except Unusable as error:
            raise _unavailable() from error

    async def healthy(self) -> bool:
        return not self._away and time.monotonic() >= self._full_until_s

    def disk_was_full(self) -> bool:
        return self._full_until_s > 0 and time.monotonic() < self._full_until_s + _LOW_AFTER_FULL_S

    async def close(self) -> None:
        self._away = True
        self._watcher.cancel()
        await asyncio.wait([self._watcher])
        for connection in (self._watching, *self._idle):
            self._discard(connection)
        self._idle.clear()
        self._drop_pool()
        await asyncio.wait(self._closing)

    def _refuse_if_away(self) -> None:
        if self._away:
            raise _unavailable()

    async def _take(self) -> Connection:
        self._refuse_if_away()
        await self._turns.acquire()
        try:
            connection = await self._idle_or_new()
        except BaseException:
            self._turns.release()
            raise
        self._busy.add(connection)
        return connection

    async def _idle_or_new(self) -> Connection:
        while True:
            self._refuse_if_away()
            while self._idle:
                connection = self._idle.pop()
                if not connection.is_closed():
                    return connection
            host = self._host
            try:
                connection = await connect(self._address, host, _CALL_TIMEOUT_S)
            except Unusable as error:
                if not (error.crowded and (self._busy or self._idle)):
                    raise
                await asyncio.sleep(_CROWDED_RETRY_S)  # Make do with the connections there are.
                continue
            if host == self._host and not self._away:
                return connection
            connection.terminate()

    def _give_back(self, connection: Connection, error: BaseException | None = None) -> None:
        self._busy.discard(connection)
        self._turns.release()
        if error is None or (
            isinstance(error, asyncpg.PostgresError)
            and not _is_outage(error, connection)
            and not connection.is_in_transaction()
        ):
            self._idle.append(connection)
        else:
            self._discard(connection)

    def _discard(self, connection: Connection) -> None:
        """Closing waits for a cancel request to get out, which frees a session that is stuck."""

        async def close() -> None:
            with suppress(Exception):
                async with asyncio.timeout(_CLOSE_TIMEOUT_S):
                    await connection.close()

        task = asyncio.create_task(close())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)

    def _drop_pool(self) -> None:
        for connection in (*self._idle, *self._busy):
            connection.terminate()
        self._idle.clear()

    def _translate(self, error: Exception, connection: Connection | None) -> None:
        sqlstate = getattr(error, "sqlstate", None)
        if sqlstate == _STALE:
            raise Conflict from None
        if sqlstate in _RUN_AGAIN or _is_outage(error, connection):
            if sqlstate == _DISK_FULL:
                self._full_until_s = time.monotonic() + _FULL_REMEMBERED_S
            if not self._away and not self._doubt.is_set():
                logger.warning("a call to the database failed: %s", cause_of(error))
                self._doubt.set()
            raise _unavailable() from None

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_RETRY_EVERY_S)
            if not self._away:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_PROBE_EVERY_S - _RETRY_EVERY_S):
                        await self._doubt.wait()
            try:
                await self._probe()
            except Exception as error:
                if not self._away:
                    logger.error("the database is away: %s", cause_of(error))
                self._away = True
                self._drop_pool()
                self._discard(self._watching)
            else:
                if self._away:
                    logger.info("the database is back, at %s", self._host)
                self._away = False
            self._doubt.clear()

    async def _probe(self) -> None:
        if not self._away:
            try:
                return await self._write_a_little()
            except TimeoutError:
                raise
            except Exception:
                self._discard(self._watching)  # Perhaps only this connection was lost.
        host, self._watching = await find_primary(self._address, self._host, _PROBE_TIMEOUT_S)
        if host != self._host:
            logger.info("the primary is now %s", host)
            self._drop_pool()
        self._host, self.pooled = host, self._watching.pooled
        return await self._write_a_little()

    async def _write_a_little(self) -> None:
        async with asyncio.timeout(_PROBE_TIMEOUT_S):
            await self._watching.run(_PROBE)


def _is_outage(error: BaseException, connection: Connection | None) -> bool:
    if isinstance(error, asyncpg.PostgresError):
        return bool(error.sqlstate.startswith(_CANNOT_WORK_NOW))
    if isinstance(error, OSError | Unusable):
        return True
    # On a connection that closed under it, the driver may raise anything, even AttributeError. On
    # an open one, such an error is our own mistake, and must not pass for an outage.
    return isinstance(error, Exception) and connection is not None and connection.is_closed()


def _unavailable() -> ServiceUnavailable:
    return ServiceUnavailable("The database is not available. Try again.")
