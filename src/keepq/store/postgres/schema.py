"""Installs this keepq's SQL, with a fence that keeps it off a database of another format.

`migrations/` holds the tables. Its files are numbered by format, and run once each. `functions/`
holds today's functions and their types, which replace the database's whenever they differ. A change
that the running nodes of an earlier release could not live with needs a new format.
"""

import hashlib
import logging
import re
import time
from functools import cache
from importlib import resources

import asyncpg

from keepq.base.errors import StartupError

_QUERY_START = re.compile(r"\s*(?:(WITH)\b|(?=SELECT|INSERT|UPDATE|DELETE))")

_OLDEST_SERVER = 14
_MIGRATION_LOCK = int.from_bytes(b"keepq")
_OURS = """
    relnamespace = 'keepq'::regnamespace
    AND NOT EXISTS (SELECT FROM pg_depend WHERE objid IN (c.oid, c.reltype) AND deptype = 'e')"""
_FENCES = f"""
    SELECT string_agg('keepq.' || relname, ', ') FROM pg_class c
    WHERE relkind = 'v' AND relname ~ '^format_[0-9]+$' AND {_OURS}"""
# In the order in which calls come to them.
_TABLES = f"""
    SELECT string_agg('keepq.' || quote_ident(relname), ', '
        ORDER BY relname <> 'store', relname <> 'backlog', relname <> 'node', relname)
    FROM pg_class c WHERE relkind = 'r' AND {_OURS}"""
_FUNCTIONS = """
    SELECT string_agg(oid::regprocedure::text, ', ') FROM pg_proc p
    WHERE pronamespace = 'keepq'::regnamespace
        AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = p.oid AND deptype = 'e')"""
# A table has a column of receipts, so that type belongs to the migrations.
_TYPES = f"""
    SELECT string_agg('keepq.' || quote_ident(relname), ', ') FROM pg_class c
    WHERE relkind = 'c' AND relname <> 'receipt' AND {_OURS}"""

logger = logging.getLogger(__name__)


def _scripts(folder: str) -> dict[str, str]:
    files = (resources.files("keepq.store.postgres") / folder).iterdir()
    scripts = {file.name: file.read_text("utf-8") for file in files if file.name.endswith(".sql")}
    return dict(sorted(scripts.items()))


def _format_of(name: str) -> int:
    return int(name.partition("_")[0])


MIGRATIONS = [(_format_of(name), script) for name, script in _scripts("migrations").items()]
FORMAT = MIGRATIONS[-1][0]


_BY_NAME = _scripts("functions")
_FIRST, _LAST = _BY_NAME.pop("foundations.sql"), _BY_NAME.pop("tuning.sql")
FUNCTIONS = [_FIRST, *_BY_NAME.values(), _LAST]
FUNCTIONS_DIGEST = hashlib.sha256("".join(FUNCTIONS).encode()).hexdigest()


FENCE = f"keepq.format_{FORMAT}"
"""A view that every statement names, and so locks. An upgrade drops it, which waits for the
statements that are running, and makes all later ones fail."""


@cache
def fenced(sql: str) -> str:
    start = _QUERY_START.match(sql)
    if start is None:
        return sql
    return f"WITH fence AS (TABLE {FENCE}){',' if start[1] else ''} {sql[start.end() :]}"


async def migrate(connection: asyncpg.Connection) -> None:
    """One transaction, so that a node that dies halfway leaves the database as it was."""
    await _check_server(connection)
    while True:
        await connection.execute(connection.begin)
        try:
            await _bring_up_to_date(connection)
        except asyncpg.DeadlockDetectedError:  # With a call of a node that is still running.
            await connection.execute("ROLLBACK")
        except asyncpg.InsufficientPrivilegeError as error:
            raise StartupError(
                f"cannot set up the database: {error.message}. Grant the user CREATE on the "
                "database, or make it the owner of a schema named keepq."
            ) from None
        else:
            await connection.execute("COMMIT")
            return


async def _bring_up_to_date(connection: asyncpg.Connection) -> None:
    # The lock belongs to the transaction, so that it holds behind a pooler too.
    await connection.execute(
        "SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0;"
        "SET LOCAL idle_in_transaction_session_timeout = '30s';"
        f"SET LOCAL search_path = keepq; SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"
    )
    present = await _present_format(connection)
    if present > FORMAT:
        raise StartupError(
            f"the database has format {present}, and this keepq knows only up to "
            f"{FORMAT}. Run a newer keepq."
        )
    if present == FORMAT and await _installed_digest(connection) == FUNCTIONS_DIGEST:
        return
    if 0 < present < FORMAT:
        await _upgrade(connection, present)
    else:
        await _drop(connection, "VIEW", _FENCES)
        for number, script in MIGRATIONS:
            if number > present:
                await connection.execute(script)
        await _install_functions(connection)
    if present < FORMAT:
        await connection.execute(f"UPDATE keepq.format SET version = {FORMAT}")


async def _upgrade(connection: asyncpg.Connection, present: int) -> None:
    begun_s = time.monotonic()
    scripts = [script for number, script in MIGRATIONS if number > present]
    logger.info(
        "migrating the database from format %d to %d. Nodes of an earlier keepq stop serving",
        present,
        FORMAT,
    )
    logger.info("migrating: waiting for running calls, and for any dump, to end")
    await _drop(connection, "VIEW", _FENCES)
    await connection.execute(f"LOCK {await connection.fetchval(_TABLES)}")
    await _drop_functions(connection)
    for step, script in enumerate(scripts, 1):
        logger.info("migrating: step %d of %d", step, len(scripts))
        await connection.execute(script)
    await _install_functions(connection)
    logger.info("migrating: done in %.1f s", time.monotonic() - begun_s)


async def _installed_digest(connection: asyncpg.Connection) -> str | None:
    if await connection.fetchval(f"SELECT to_regclass('{FENCE}') IS NULL"):
        return None
    digest: str = await connection.fetchval(f"SELECT functions_digest FROM {FENCE}")
    return digest


async def _install_functions(connection: asyncpg.Connection) -> None:
    await _drop_functions(connection)
    await connection.execute("SET LOCAL check_function_bodies = off")  # They call later ones.
    for script in FUNCTIONS:
        await connection.execute(script)
    await connection.execute(
        f"CREATE VIEW {FENCE} AS SELECT text '{FUNCTIONS_DIGEST}' AS functions_digest"
    )


async def _drop_functions(connection: asyncpg.Connection) -> None:
    await _drop(connection, "ROUTINE", _FUNCTIONS)
    await _drop(connection, "TYPE", _TYPES)


async def _drop(connection: asyncpg.Connection, kind: str, names_query: str) -> None:
    if names := await connection.fetchval(names_query):
        await connection.execute(f"DROP {kind} {names}")


async def _check_server(connection: asyncpg.Connection) -> None:
    major, encoding = await connection.fetchrow(
        "SELECT current_setting('server_version_num')::int / 10000,"
        " current_setting('server_encoding')"
    )
    if major < _OLDEST_SERVER:
        raise StartupError(f"the database is PostgreSQL {major}. Use {_OLDEST_SERVER} or newer.")
    if encoding != "UTF8":
        raise StartupError(
            f"the database's encoding is {encoding}, which cannot hold every name. "
            "Use one made with CREATE DATABASE ... ENCODING 'UTF8' TEMPLATE template0."
        )


async def _present_format(connection: asyncpg.Connection) -> int:
    # IF NOT EXISTS would ask for the right to create even when there is nothing to create.
    if not await connection.fetch("SELECT FROM pg_namespace WHERE nspname = 'keepq'"):
        await connection.execute("CREATE SCHEMA keepq")
    if not await connection.fetch(
        "SELECT FROM pg_tables WHERE schemaname = 'keepq' AND tablename = 'format'"
    ):
        await connection.execute(
            "CREATE TABLE keepq.format (version integer PRIMARY KEY);"
            "INSERT INTO keepq.format VALUES (0)"
        )
    version: int = await connection.fetchval("SELECT version FROM keepq.format")
    return version
