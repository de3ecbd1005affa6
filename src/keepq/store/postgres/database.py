"""A node's connections to the primary, and what becomes of calls while it is away.

A watcher makes a small write every second, on the connections that calls use. Only it decides that
the database is away or back, and which host is the primary, so one bad connection fails one call.
"""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any, Self

import asyncpg

from keepq.base.errors import ServiceUnavailable, StartupError
from keepq.store.postgres.address import DatabaseAddress, Host, parse_address
from keepq.store.postgres.connections import (
    Connection,
    Pool,
    Unusable,
    cause_of,
    connect,
    find_primary,
)
from keepq.store.postgres.schema import migrate
from keepq.store.records import Conflict

_CALL_TIMEOUT_S = 5
_PROBE_TIMEOUT_S = 3
_PROBE_EVERY_S = 1
_RETRY_EVERY_S = 0.2
_FULL_REMEMBERED_S = 5
_LOW_AFTER_FULL_S = 30
"""Long enough for a sweep to come by."""
_SCHEMA_OID = "'keepq.store'::regclass::oid"
"""It changes when a dump is restored."""
_PROBE = f"SELECT keepq.count_probe(), {_SCHEMA_OID} FROM keepq.format FOR NO KEY UPDATE"
"""Its commit needs a primary, its disk and its synchronous standby."""

_STALE = "KQ409"
_DISK_FULL = "53100"
_RUN_AGAIN = ("40P01", "40001")
_CANNOT_WORK_NOW = ("08", "25006", "25P03", "53", "55P03", "57", "58")
"""SQLSTATEs, or their classes: connection, read-only, timeouts, resources, shutdown and I/O."""
_SCHEMA_REPLACED = (
    asyncpg.InvalidSchemaNameError,
    asyncpg.InvalidCachedStatementError,
    asyncpg.OutdatedSchemaCacheError,
)
"""What a connection meets when a dump is restored under it."""

logger = logging.getLogger(__name__)


class Database:
    def __init__(
        self, address: DatabaseAddress, host: Host, first: Connection, schema_oid: int
    ) -> None:
        self.pooled = first.pooled
        self.revision = 0
        """Of this node's copy of the catalog."""
        self._address = address
        self._pool = Pool(address, host, first)
        self._probe_count = 0
        self._schema_oid = schema_oid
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
            schema_oid = await connection.fetchval(f"SELECT {_SCHEMA_OID}")
        except BaseException as error:
            is_outage = _is_outage(error, connection)
            connection.terminate()
            if is_outage or isinstance(error, asyncpg.PostgresError):
                raise StartupError(
                    f"cannot set up the database at {host}: {cause_of(error)} See its log."
                ) from None
            raise
        logger.info("data is in PostgreSQL at %s%s", host, ", behind a pooler" * connection.pooled)
        return cls(address, host, connection, schema_oid)

    async def fetch(self, sql: str, *args: object, extra_s: float = 0) -> list[Any]:
        """Run one statement as a transaction. After `ServiceUnavailable` it may have committed.

        `extra_s` lengthens the timeout, for a statement whose work has no bound.
        """
        try:
            async with asyncio.timeout(_CALL_TIMEOUT_S + extra_s):
                while True:
                    self._refuse_if_away()
                    try:
                        return await self._run(await self._pool.take(), sql, *args)
                    except asyncpg.PostgresError as error:
                        if error.sqlstate not in _RUN_AGAIN:
                            raise
        except Exception as error:
            self._translate(error)
            raise

    async def fetch_guarded(
        self, call: str, *args: object, extra_s: float = 0, revision: int = 0
    ) -> list[Any]:
        """Select from a function, or raise `Conflict` if the database has lost `revision`.

        That is the node's present one, unless the call was prepared under an earlier one.
        """
        guard = f"WHERE keepq.check_revision(${len(args) + 1})"
        return await self.fetch(
            f"{call} {guard}", *args, revision or self.revision, extra_s=extra_s
        )

    async def connect(self) -> Connection:
        """A connection to the primary that is the caller's to close."""
        self._refuse_if_away()
        if self._pool.was_just_refused:
            raise _unavailable()
        try:
            return await connect(self._address, self._pool.host, _CALL_TIMEOUT_S)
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
        await self._pool.close()

    def _refuse_if_away(self) -> None:
        if self._away:
            raise _unavailable()

    async def _run(self, connection: Connection, sql: str, *args: object) -> list[Any]:
        """Gives the connection back, and raises `Unusable` if it was lost."""
        try:
            rows = await connection.run(sql, *args)
        except BaseException as error:
            is_outage = _is_outage(error, connection)
            is_refusal = isinstance(error, asyncpg.PostgresError)
            if is_refusal and not is_outage and not connection.is_in_transaction():
                self._pool.give(connection)
                raise
            self._pool.discard(connection)
            if is_outage and not is_refusal:
                raise Unusable(cause_of(error)) from None
            raise
        self._pool.give(connection)
        return rows

    def _translate(self, error: Exception) -> None:
        sqlstate = getattr(error, "sqlstate", None)
        if sqlstate == _STALE:
            raise Conflict from None
        if sqlstate in _RUN_AGAIN or _is_outage(error, None):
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
                self._pool.drop()
            else:
                if self._away:
                    logger.info("the database is back, at %s", self._pool.host)
                self._away = False
            self._doubt.clear()

    async def _probe(self) -> None:
        # Perhaps only one connection was lost, and at the server's limit no other can be made.
        for _ in range(0 if self._away else 2):
            try:
                return await self._write_a_little()
            except TimeoutError:
                raise
            except Exception as error:
                logger.debug("a probe failed: %s", cause_of(error))
        self._pool.drop()
        host, connection = await find_primary(self._address, self._pool.host, _PROBE_TIMEOUT_S)
        if host != self._pool.host:
            logger.info("the primary is now %s", host)
            self._pool.drop()
        self._pool.host, self.pooled = host, connection.pooled
        self._pool.give(connection)
        return await self._write_a_little()

    async def _write_a_little(self) -> None:
        async with asyncio.timeout(_PROBE_TIMEOUT_S):
            [(count, schema_oid)] = await self._run(await self._pool.take(urgent=True), _PROBE)
        is_restored = schema_oid != self._schema_oid
        if is_restored or count <= self._probe_count:
            logger.error(
                "the database was rewound, by a restore or a failover to a standby that lagged."
                " Its latest commits are lost: sent messages may be gone, and deleted ones back"
            )
        if is_restored:
            self._pool.drop()  # They know each type by a number, which may now be another's.
        self._probe_count, self._schema_oid = count, schema_oid


def _is_outage(error: BaseException, connection: Connection | None) -> bool:
    if isinstance(error, _SCHEMA_REPLACED):
        return True
    if isinstance(error, asyncpg.PostgresError):
        return bool(error.sqlstate.startswith(_CANNOT_WORK_NOW))
    if isinstance(error, OSError | Unusable):
        return True
    # On a connection that closed under it, the driver may raise anything, even AttributeError. On
    # an open one, such an error is our own mistake, and must not pass for an outage.
    return isinstance(error, Exception) and connection is not None and connection.is_closed()


def _unavailable() -> ServiceUnavailable:
    return ServiceUnavailable("The database is not available. Try again.")
