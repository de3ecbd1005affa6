"""Checks that a database suits keepq, and brings its schema up to date."""

import logging
import time

import asyncpg

from keepq.base.errors import StartupError
from keepq.store.postgres import schema
from keepq.store.postgres.database_connections import Connection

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


async def migrate(connection: Connection) -> None:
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


async def _bring_up_to_date(connection: Connection) -> None:
    # The lock belongs to the transaction, so that it holds behind a pooler too.
    await connection.execute(
        "SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0;"
        "SET LOCAL idle_in_transaction_session_timeout = '30s';"
        f"SET LOCAL search_path = keepq; SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"
    )
    present = await _present_format(connection)
    if present > schema.FORMAT:
        raise StartupError(
            f"the database has format {present}, and this keepq knows only up to "
            f"{schema.FORMAT}. Run a newer keepq."
        )
    if present == schema.FORMAT and await _installed_digest(connection) == schema.FUNCTIONS_DIGEST:
        return
    if 0 < present < schema.FORMAT:
        await _upgrade(connection, present)
    else:
        await _drop(connection, "VIEW", _FENCES)
        for number, script in schema.MIGRATIONS:
            if number > present:
                await connection.execute(script)
        await _install_functions(connection)
    if present < schema.FORMAT:
        await connection.execute(f"UPDATE keepq.format SET version = {schema.FORMAT}")


async def _upgrade(connection: Connection, present: int) -> None:
    begun_s = time.monotonic()
    scripts = [script for number, script in schema.MIGRATIONS if number > present]
    logger.info(
        "migrating the database from format %d to %d. Nodes of an earlier keepq stop serving",
        present,
        schema.FORMAT,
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


async def _installed_digest(connection: Connection) -> str | None:
    if await connection.fetchval(f"SELECT to_regclass('{schema.FENCE}') IS NULL"):
        return None
    digest: str = await connection.fetchval(f"SELECT functions_digest FROM {schema.FENCE}")
    return digest


async def _install_functions(connection: Connection) -> None:
    await _drop_functions(connection)
    await connection.execute("SET LOCAL check_function_bodies = off")  # They call later ones.
    for script in schema.FUNCTIONS:
        await connection.execute(script)
    await connection.execute(
        f"CREATE VIEW {schema.FENCE} AS SELECT text '{schema.FUNCTIONS_DIGEST}' AS functions_digest"
    )


async def _drop_functions(connection: Connection) -> None:
    await _drop(connection, "ROUTINE", _FUNCTIONS)
    await _drop(connection, "TYPE", _TYPES)


async def _drop(connection: Connection, kind: str, names_query: str) -> None:
    if names := await connection.fetchval(names_query):
        await connection.execute(f"DROP {kind} {names}")


async def _check_server(connection: Connection) -> None:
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


async def _present_format(connection: Connection) -> int:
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
