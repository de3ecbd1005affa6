"""Copies a stopped server's SQLite database into PostgreSQL, in one verified transaction."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import apsw
import asyncpg
import msgspec

from keepq.base.errors import ServiceUnavailable, StartupError
from keepq.store.postgres.connections import Connection, Unusable, cause_of
from keepq.store.postgres.database import Database
from keepq.store.postgres.transfer_tables import LAST_SEQUENCE, TABLES, Table
from keepq.store.protocol import LEASE_S
from keepq.store.records import DamagedDocument, Document
from keepq.store.sqlite import deduplication, documents
from keepq.store.sqlite.database import open_database
from keepq.store.sqlite.disk import Failures
from keepq.store.sqlite.files import FILE_NAME, lock, require_own_log
from keepq.store.sqlite.migration import check_format

Progress = Callable[[str, int, int], None]
"""Takes the name of a step, the rows that are done, and the rows in all."""
Revise = Callable[[Sequence[Document]], Awaitable[Mapping[int, bytes]]]
"""Takes the catalog, and gives the bodies that are to replace some, by their documents' ids."""

_ROWS_AT_ONCE = 500
_LARGE_ROWS_AT_ONCE = 32
_UNCOMMITTED_KIB = 64 * 1024
_LEFTOVER_KINDS = ["applied-file", "deleted-queue", "guard", "move-task", "ownership", "root-key"]
"""Documents that stay behind in a database whose resources were all deleted."""
_DATABASE_ERRORS = (
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    OSError,
    ServiceUnavailable,
    Unusable,
)

_encode = msgspec.msgpack.Encoder(enc_hook=tuple).encode  # The hook is for asyncpg's records.

_FORMAT_1_AS_2 = """
    CREATE TEMP VIEW backlog AS
        SELECT *, 0 AS retention_before_cut_ms, 0 AS cut_sequence, NULL AS discard
        FROM main.backlog;
    CREATE TEMP VIEW message AS
        SELECT *, group_id IS NOT NULL AND backlog_id NOT IN (SELECT backlog_id FROM message_group)
            AS has_tenant
        FROM main.message;
    CREATE TEMP VIEW tenant AS
        SELECT backlog_id, group_id, count(*) AS message_count, min(visible_at) AS due_at,
            min(sequence) AS turn
        FROM message WHERE has_tenant GROUP BY backlog_id, group_id"""
_NEW_IN_FORMAT_2 = (
    "outage",
    "discard_source",
    "discard_count",
    "discarded",
    "item",
    "item_partition",
    "item_removal",
)


@dataclass
class _Checksum:
    """A sum, because the two databases give rows in different orders."""

    rows: int = 0
    total: int = 0

    def add(self, row: Sequence[object]) -> None:
        self.rows += 1
        self.total += int.from_bytes(hashlib.sha256(_encode(row)).digest())


async def transfer(directory: Path, url: str, progress: Progress, revise: Revise) -> int:
    """Returns the number of messages. Raises `StartupError`."""
    async with AsyncExitStack() as stack:
        source = stack.enter_context(opened_source(directory))
        bodies = await revise(documents.read(source, 0).changed)
        database = await Database.open(url)
        stack.push_async_callback(database.close)
        outcome = "Nothing was migrated."
        try:
            # Not from the pool, whose connections are dropped when the database is slow to answer.
            target = await database.connect()
            stack.callback(target.terminate)
            await _begin(target)
            messages = await _fill(source, target, bodies, progress)
            outcome = "Run it again: if it finds the database in use, all the data has arrived."
            await target.execute("COMMIT")
            target.check_replicated()
        except _DATABASE_ERRORS as error:
            raise StartupError(f"the migration failed: {cause_of(error)} {outcome}") from None
    return messages


async def _begin(target: Connection) -> None:
    await target.execute(target.begin)
    await target.execute(
        "SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0;"
        "SET LOCAL lock_timeout = '10s'"
    )
    # First without the locks, which would stall a cluster that was named by mistake.
    await _refuse_if_used(target)
    names = ", ".join(f"keepq.{table.name}" for table in TABLES)
    await target.execute(f"LOCK keepq.node, {names}")
    await _refuse_if_used(target)
    await target.execute(f"TRUNCATE keepq.past_revision, {names}")


async def _refuse_if_used(target: Connection) -> None:
    if await target.fetch("SELECT FROM keepq.node WHERE expires_at > clock_timestamp()"):
        raise StartupError(
            "keepq nodes are running on the database. Stop them first."
            f" One that was killed counts for {LEASE_S} seconds more."
        )
    query = "SELECT FROM keepq.document WHERE kind <> ALL($1::text[]) LIMIT 1"
    if await target.fetch(query, _LEFTOVER_KINDS):
        raise StartupError(
            "the database already holds queues or other keepq resources. Name an empty one."
        )


async def _fill(
    source: apsw.Connection, target: Connection, bodies: Mapping[int, bytes], progress: Progress
) -> int:
    counts = {table.name: table.count(source) for table in TABLES}
    for table in TABLES:
        if count := counts[table.name]:
            copied = await _copy(_rows(source, table, bodies), target, table, count, progress)
            if copied.rows != count or await _read_back(target, table, count, progress) != copied:
                raise StartupError(
                    f"the table {table.name} did not read back as it was written."
                    " Nothing was migrated."
                )
    next_sequence = source.execute(LAST_SEQUENCE).get + 1
    await target.execute(f"ALTER SEQUENCE keepq.message_sequence RESTART {next_sequence:d}")
    return counts["message"]


def _rows(
    source: apsw.Connection, table: Table, bodies: Mapping[int, bytes]
) -> Iterator[list[Any]]:
    if table.name != "document":
        yield from table.rows(source)
        return
    for row in table.rows(source):
        named = dict(zip(table.columns, row, strict=True))
        named["body"] = bodies.get(named["id"], named["body"])
        yield list(named.values())


async def _copy(
    source_rows: Iterator[list[Any]],
    target: Connection,
    table: Table,
    count: int,
    progress: Progress,
) -> _Checksum:
    checksum = _Checksum()

    async def rows() -> AsyncIterator[list[Any]]:
        for row in source_rows:
            checksum.add(row)
            yield row
            if checksum.rows % _LARGE_ROWS_AT_ONCE == 0 or checksum.rows == count:
                progress(f"copying {table.name}", checksum.rows, count)
                await asyncio.sleep(0)  # Lets an interrupt in.

    await target.copy_records_to_table(
        table.name, schema_name="keepq", columns=list(table.columns), records=rows()
    )
    return checksum


async def _read_back(target: Connection, table: Table, count: int, progress: Progress) -> _Checksum:
    checksum = _Checksum()
    # The driver's own cursors leave a prepared statement behind in a pooler's session.
    cursor, columns = f"all_of_{table.name}", ", ".join(table.columns)
    await target.execute(f"DECLARE {cursor} CURSOR FOR SELECT {columns} FROM keepq.{table.name}")
    at_once = _LARGE_ROWS_AT_ONCE if table.large_rows else _ROWS_AT_ONCE
    while rows := await target.fetch(f"FETCH {at_once} FROM {cursor}"):
        for row in rows:
            checksum.add(row)
        progress(f"verifying {table.name}", checksum.rows, count)
    return checksum


@contextmanager
def opened_source(directory: Path) -> Iterator[apsw.Connection]:
    """It holds the server's lock, so that none starts meanwhile. Raises `StartupError`."""
    path = directory / FILE_NAME
    try:
        if not path.is_file() or not path.stat().st_size:
            raise StartupError(f"there is no {FILE_NAME} in {directory}. Name a data directory.")
        has_log = path.with_name(f"{FILE_NAME}-wal").exists()
        # Only a connection that could write can take the lock.
        with closing(apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READWRITE)) as connection:
            # A server that was killed leaves a log, which is read but stays as it is.
            lock(connection, keep_log=has_log)
            require_own_log(connection, path)
            check_format(connection, str(path))
            if connection.pragma("user_version") == 1:
                _show_as_format_2(connection)
            else:
                _show_key_log_in_table(connection)
            connection.pragma("query_only", True)
            documents.read(connection, 0)  # Their checksums stay behind, so check them now.
            yield connection
    except DamagedDocument as error:
        raise StartupError(f"{path} is damaged. {error.message}") from None
    except apsw.BusyError:
        raise StartupError(f"a keepq server is using {directory}. Stop it first.") from None
    except (apsw.NotADBError, apsw.CorruptError) as error:
        raise StartupError(f"{path} is damaged or is not a keepq database ({error}).") from None
    except apsw.Error as error:
        raise StartupError(
            f"cannot read and lock {path} ({error}). Run as the user who owns it."
        ) from None
    except PermissionError:
        raise StartupError(f"cannot read {path}. Run as the user who owns it.") from None


def _show_key_log_in_table(connection: apsw.Connection) -> None:
    """In a transaction that is never committed, so that the file stays as it is."""
    connection.pragma("cache_size", -_UNCOMMITTED_KIB)
    connection.execute("BEGIN")
    deduplication.copy_log_to_table(connection, Failures())


def _show_as_format_2(connection: apsw.Connection) -> None:
    """With temporary tables, so that the earlier keepq can still open the file."""
    connection.execute(_FORMAT_1_AS_2)
    with closing(open_database(None)) as empty:
        for table in _NEW_IN_FORMAT_2:
            definition = empty.execute("SELECT sql FROM sqlite_schema WHERE name = ?", (table,)).get
            connection.execute(definition.replace("CREATE TABLE", "CREATE TEMP TABLE"))
