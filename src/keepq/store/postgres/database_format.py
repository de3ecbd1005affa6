"""Checks that a database suits keepq, and brings its schema up to date."""

from collections import defaultdict
from importlib import resources

import asyncpg

from keepq.model.errors import StartupError
from keepq.store.postgres.database_connections import Connection

_OLDEST_SERVER = 14
_MIGRATION_LOCK = int.from_bytes(b"keepq")


async def migrate(connection: Connection) -> None:
    await _check_server(connection)
    scripts = _scripts()
    newest = max(scripts, default=0)
    await connection.execute(connection.begin)
    # The lock belongs to the transaction, so that it holds behind a pooler too.
    await connection.execute(
        "SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0;"
        "SET LOCAL idle_in_transaction_session_timeout = '30s';"
        f"SET LOCAL search_path = keepq; SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"
    )
    try:
        present = await _present_format(connection)
        if present > newest:
            raise StartupError(
                f"the database has format {present}, and this keepq knows only up to {newest}. "
                "Run a newer keepq."
            )
        for number in sorted(number for number in scripts if number > present):
            for script in scripts[number]:
                await connection.execute(script)
            await connection.execute(f"UPDATE keepq.format SET version = {number}")
    except asyncpg.InsufficientPrivilegeError as error:
        raise StartupError(
            f"cannot set up the database: {error.message}. Grant the user CREATE on the database, "
            "or make it the owner of a schema named keepq."
        ) from None
    await connection.execute("COMMIT")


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


def _scripts() -> dict[int, list[str]]:
    scripts = defaultdict(list)
    directory = resources.files("keepq.store.postgres") / "migrations"
    for file in sorted(directory.iterdir(), key=lambda file: file.name):
        if file.name.endswith(".sql"):
            scripts[int(file.name.partition("_")[0])].append(file.read_text("utf-8"))
    return scripts
