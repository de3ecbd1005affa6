"""Finds the writable primary among an address's hosts, and makes connections fit for use."""

import asyncio
import os
import socket
import ssl
from typing import Any

import asyncpg

from keepq.store.postgres.address import DatabaseAddress, Host
from keepq.store.postgres.schema import FENCE, fenced

_NEXT_HOST_AFTER_S = 0.2
_REACH_FIX = "Check the host and port, and that PostgreSQL is running."
_OTHER_FORMAT = "it no longer has this keepq's format. Restart the node with the keepq that fits."
_FIXES = {
    "28": "Check the user, the password, sslmode and the server's pg_hba.conf.",
    "3D": "Create the database, or correct its name.",
    "53": "Raise max_connections or the role's or database's limit, or put a pooler in front.",
}
_SESSION = """
    SELECT current_setting('transaction_read_only') = 'on' AS read_only,
           current_setting('synchronous_commit') = 'off' AS forgetful,
           current_setting('default_transaction_isolation') <> 'read committed' AS isolated
"""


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
                raise Unusable("another node has just replaced keepq's functions.") from None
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

    async def attempt(host: Host, turn: int) -> tuple[Host, Connection]:
        await asyncio.sleep(turn * _NEXT_HOST_AFTER_S)
        return host, await connect(address, host, timeout_s)

    hosts = sorted(address.hosts, key=lambda host: host != first)
    attempts = [asyncio.create_task(attempt(host, turn)) for turn, host in enumerate(hosts)]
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
        raise Unusable(f"{host}: {_explained(error)}") from None


async def _connect(address: DatabaseAddress, host: Host, *, pooled: bool) -> Connection:
    connection: Connection = await asyncpg.connect(
        address.dsn,
        host=host.name,
        port=host.port,
        timeout=None,
        connection_class=Connection,
        target_session_attrs="any",
        statement_cache_size=0 if pooled else 200,
        max_cached_statement_lifetime=0,
    )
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


def _explained(error: Exception) -> str:
    if isinstance(error, Unusable):
        return str(error)
    if isinstance(error, asyncpg.PostgresError):
        fix = _FIXES.get(error.sqlstate[:2], "Check the connection string and the server's log.")
    elif isinstance(error, ssl.SSLError) or "SSL" in str(error):
        fix = "Check sslmode and the certificates."
    elif isinstance(error, socket.gaierror):
        fix = "Check the host's name."
    elif isinstance(error, FileNotFoundError | PermissionError):
        fix = "Check the socket and the files that the connection string names."
    elif isinstance(error, OSError):
        fix = _REACH_FIX
    else:
        fix = "Check the connection string."
    return f"{cause_of(error)} {fix}"
