"""Finds the writable primary among an address's hosts, and pools the connections to it."""

import asyncio
import logging
import os
import socket
import ssl
import time
from collections import deque
from contextlib import suppress
from typing import Any

import asyncpg

from keepq.base.clock import Clock
from keepq.base.log_throttle import LogThrottle
from keepq.store.postgres.address import DEFAULT_PORT, DatabaseAddress, Host
from keepq.store.postgres.libpq import TlsFileError, tls_context
from keepq.store.postgres.schema import FENCE, fenced

_NEXT_HOST_AFTER_S = 0.2
_REACH_FIX = "Check the host and port, and that PostgreSQL is running."
_OTHER_FORMAT = "it no longer has this keepq's format. Restart the node with the keepq that fits."
_FIXES = {
    "28": "Check the user, the password, sslmode and the server's pg_hba.conf.",
    "3D": "Create the database, or correct its name.",
    "53": "Raise max_connections or the role's or database's limit, or put a pooler in front.",
}
_WORTH_THE_OTHER_WAY = (
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.ProtocolViolationError,  # How PgBouncer refuses a login.
    ssl.SSLError,
    ConnectionResetError,
)
"""With sslmode=allow or prefer, a login that fails so is tried with TLS or without it."""
_BINDING_FIX = (
    "keepq meets channel_binding=require with sslmode=verify-full. Give sslrootcert the authority"
    " that signed the server's certificate, and use the name that is in it."
)
_SESSION = """
    SELECT current_setting('transaction_read_only') = 'on' AS read_only,
           current_setting('synchronous_commit') = 'off' AS forgetful,
           current_setting('default_transaction_isolation') <> 'read committed' AS isolated
"""

_CONNECTIONS_MAX = 9
_CONNECT_TIMEOUT_S = 5
_ASK_AGAIN_AFTER_S = 1
_CLOSE_TIMEOUT_S = 1

logger = logging.getLogger(__name__)


class Unusable(Exception):
    """No connection was made. The text gives the cause and the fix."""


class Connection(asyncpg.Connection):  # type: ignore[misc]
    pooled = False
    """Each transaction may run in another session, so nothing can be kept in one."""
    begin = "BEGIN"
    needs_begin = False
    """The session's defaults would break a promise, and only `begin` can set them right."""
    unreplicated = False
    """A commit was reported as done although its wait for the standby was cancelled."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._statements_met: set[str] = set()

    async def run(self, sql: str, *args: object) -> list[Any]:
        # asyncpg looks up a new statement's types with JIT switched off, which saves a second.
        # Behind a pooler, only a transaction keeps the switch and the look-up in one session.
        wrapped = self.pooled and (self.needs_begin or sql not in self._statements_met)
        if wrapped:
            await self.execute(self.begin)
        try:
            rows: list[Any] = await self.fetch(fenced(sql), *args)
        except asyncpg.PostgresError as error:
            if wrapped and not self.is_closed():
                await self.execute("ROLLBACK")
            if isinstance(error, asyncpg.UndefinedTableError) and FENCE in str(error):
                raise Unusable(_OTHER_FORMAT) from None
            if str(error).startswith("cache lookup failed for type"):
                raise Unusable(
                    "a restore or another node has replaced keepq's functions."
                ) from None
            raise
        if wrapped:
            await self.execute("COMMIT")
            self._statements_met.add(sql)
        self.check_replicated()
        return rows

    def check_replicated(self) -> None:
        if self.unreplicated:
            raise Unusable("the standby did not confirm a commit.")

    def note_warning(self, _: object, warning: asyncpg.PostgresLogMessage) -> None:
        # The routine's name, unlike the text, is the same in every language.
        if warning.server_source_function == "SyncRepWaitForLSN":
            self.unreplicated = True


async def find_primary(
    address: DatabaseAddress, first: Host, timeout_s: float
) -> tuple[Host, Connection]:
    """The tries overlap, so that a silent host does not hold up the others."""

    async def attempt(host: Host, place: int) -> tuple[Host, Connection]:
        await asyncio.sleep(place * _NEXT_HOST_AFTER_S)
        return host, await connect(address, host, timeout_s)

    hosts = sorted(address.hosts, key=lambda host: host != first)
    attempts = [asyncio.create_task(attempt(host, place)) for place, host in enumerate(hosts)]
    found, refusals = None, []
    try:
        for outcome in asyncio.as_completed(attempts):
            try:
                found = await outcome
                return found
            except Unusable as refusal:
                refusals.append(str(refusal))
        raise Unusable(" ".join(refusals))
    finally:
        for task in attempts:
            task.cancel()
        for result in await asyncio.gather(*attempts, return_exceptions=True):
            if isinstance(result, tuple) and result is not found:
                result[1].terminate()


async def connect(address: DatabaseAddress, host: Host, timeout_s: float) -> Connection:
    try:
        async with asyncio.timeout(timeout_s):
            return await _connect(address, host, pooled=False)
    except Exception as error:
        raise Unusable(f"{host}: {_explained(error, address)}") from None


async def _connect(address: DatabaseAddress, host: Host, *, pooled: bool) -> Connection:
    connection = await _log_in(address, host, pooled=pooled)
    try:
        if not pooled and await _behind_pooler(connection):
            await connection.close()
            return await _connect(address, host, pooled=True)
        connection.pooled = pooled
        await _prepare_session(connection)
    except BaseException:
        connection.terminate()
        raise
    return connection


async def _log_in(address: DatabaseAddress, host: Host, *, pooled: bool) -> Connection:
    """The driver is given every value, so that it consults no variable and no file itself."""
    given, mode = address.parameters, address.parameters["sslmode"]
    settings = {"application_name": given.get("application_name", "keepq")}
    if "options" in given:
        settings["options"] = given["options"]

    async def attempt(*, encrypted: bool) -> Connection:
        connection: Connection = await asyncpg.connect(
            host=host.name,
            port=host.port or DEFAULT_PORT,
            user=given["user"],
            password=address.password_for(host),
            database=given["dbname"],
            ssl=tls_context(given) if encrypted else False,
            direct_tls=encrypted and given.get("sslnegotiation") == "direct",
            krbsrvname=given.get("krbsrvname"),
            gsslib=given.get("gsslib"),
            server_settings=settings,
            timeout=None,
            connection_class=Connection,
            target_session_attrs="any",
            statement_cache_size=0 if pooled else 200,
            max_cached_statement_lifetime=0,
        )
        return connection

    if mode == "disable" or (host.name or "").startswith("/"):
        return await attempt(encrypted=False)
    if mode not in ("allow", "prefer"):
        return await attempt(encrypted=True)
    try:
        return await attempt(encrypted=mode == "prefer")
    except Exception as error:
        if not _lacks_tls(error) and not isinstance(error, _WORTH_THE_OTHER_WAY):
            raise
        first_error = error
    try:
        return await attempt(encrypted=mode == "allow")
    except Exception as error:
        if _lacks_tls(error) or isinstance(first_error, asyncpg.InvalidPasswordError):
            raise first_error from None
        raise


def _lacks_tls(error: Exception) -> bool:
    return isinstance(error, ConnectionError) and "rejected SSL upgrade" in str(error)


async def _behind_pooler(connection: Connection) -> bool:
    """A pooler makes up the process id that it greets with. The question prepares nothing."""
    greeted = connection.get_server_pid()
    status: str = await connection.execute(f"SELECT WHERE pg_backend_pid() = {greeted:d}")
    return status == "SELECT 0"


async def _prepare_session(connection: Connection) -> None:
    session = await connection.fetchrow(_SESSION)
    if session["read_only"]:
        raise Unusable("it is a standby, or read-only. List the primary among the hosts.")
    connection.add_log_listener(connection.note_warning)
    # The locking rules need each statement to see new commits, and a 200 needs a flushed one.
    connection.begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
    if session["forgetful"]:
        connection.begin += "; SET LOCAL synchronous_commit = on"
    if connection.pooled:
        connection.needs_begin = session["forgetful"] or session["isolated"]
        return
    if session["forgetful"]:
        await connection.execute("SET synchronous_commit = on")
    if session["isolated"]:
        await connection.execute("SET default_transaction_isolation = 'read committed'")


def cause_of(error: BaseException) -> str:
    """One line. It leaves out the server's detail, which can quote a row."""
    if isinstance(error, TimeoutError):
        return "no answer in time."
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno).lower() + "."
    return (str(error).partition("\n")[0].rstrip(".") or type(error).__name__) + "."


def _explained(error: Exception, address: DatabaseAddress) -> str:
    if isinstance(error, Unusable | TlsFileError):
        return str(error)
    if isinstance(error, asyncpg.PostgresError):
        fix = _FIXES.get(error.sqlstate[:2], "Check the connection string and the server's log.")
    elif isinstance(error, ssl.SSLError) or "SSL" in str(error):
        is_bound = address.parameters.get("channel_binding") == "require"
        fix = _BINDING_FIX if is_bound else "Check sslmode and the certificates."
    elif isinstance(error, socket.gaierror):
        fix = "Check the host's name."
    elif isinstance(error, FileNotFoundError | PermissionError):
        fix = "Check the socket and the files that the connection string names."
    elif isinstance(error, OSError):
        fix = _REACH_FIX
    else:
        fix = "Check the connection string."
    return f"{cause_of(error)} {fix}"


class Pool:
    """When the primary grants no more connections, calls share those there are."""

    def __init__(self, address: DatabaseAddress, host: Host, first: Connection) -> None:
        self.host = host
        self._address = address
        self._idle = [first]
        self._busy: set[Connection] = set()
        self._waiting: deque[asyncio.Future[Connection]] = deque()
        self._growing: asyncio.Task[None] | None = None
        self._closing: set[asyncio.Task[None]] = set()
        self._refused_at_s = -float("inf")
        self._log_throttle = LogThrottle(Clock())

    @property
    def was_just_refused(self) -> bool:
        return time.monotonic() < self._refused_at_s + _ASK_AGAIN_AFTER_S

    async def take(self, *, urgent: bool = False) -> Connection:
        """The first to be free or made. Raises `Unusable` if there is none to wait for."""
        while self._idle:
            connection = self._idle.pop()
            if not connection.is_closed():
                self._busy.add(connection)
                return connection
        waiter: asyncio.Future[Connection] = asyncio.get_running_loop().create_future()
        self._waiting.insert(0 if urgent else len(self._waiting), waiter)
        self._grow()
        try:
            return await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled() and waiter.exception() is None:
                self.give(waiter.result())
            raise

    def give(self, connection: Connection) -> None:
        """One that was taken, or a new one."""
        if connection.is_closed():
            self.discard(connection)
        elif self._has_waiters():
            self._busy.add(connection)
            self._waiting.popleft().set_result(connection)
        else:
            self._busy.discard(connection)
            self._idle.append(connection)

    def discard(self, connection: Connection) -> None:
        self._busy.discard(connection)
        task = asyncio.create_task(_close(connection))
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
        self._grow()

    def drop(self) -> None:
        """End every connection, and so every call that has one or waits for one."""
        if self._growing is not None:
            self._growing.cancel()
            self._growing = None
        self._fail_waiters("the connections were dropped.")
        for connection in (*self._idle, *self._busy):
            connection.terminate()
        self._idle.clear()
        self._busy.clear()

    async def close(self) -> None:
        growing = [] if self._growing is None else [self._growing]
        idle, self._idle = self._idle, []
        self.drop()
        await asyncio.gather(*map(_close, idle), *self._closing, *growing, return_exceptions=True)

    def _has_waiters(self) -> bool:
        while self._waiting and self._waiting[0].done():
            self._waiting.popleft()
        return bool(self._waiting)

    def _fail_waiters(self, cause: str) -> None:
        while self._has_waiters():
            self._waiting.popleft().set_exception(Unusable(cause))

    def _grow(self) -> None:
        if self._has_waiters() and (self._growing is None or self._growing.done()):
            self._growing = asyncio.create_task(self._connect_while_needed())

    async def _connect_while_needed(self) -> None:
        while self._has_waiters() and len(self._busy) < _CONNECTIONS_MAX:
            if self._busy and self.was_just_refused:
                await asyncio.sleep(_ASK_AGAIN_AFTER_S / 10)
                continue
            try:
                self.give(await connect(self._address, self.host, _CONNECT_TIMEOUT_S))
            except Unusable as refusal:
                self._refused_at_s = time.monotonic()
                if held := len(self._busy) + len(self._idle):
                    self._warn(held, refusal)
                else:
                    self._fail_waiters(str(refusal))

    def _warn(self, held: int, refusal: Unusable) -> None:
        if self._log_throttle.take("refused"):
            logger.warning(
                "no further connection to the database, so calls share the %d that this node"
                " has. %s",
                held,
                refusal,
            )


async def _close(connection: Connection) -> None:
    """Closing waits for a cancel request to get out, which frees a session that is stuck."""
    with suppress(Exception):
        async with asyncio.timeout(_CLOSE_TIMEOUT_S):
            await connection.close()
