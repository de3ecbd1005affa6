"""An upgrade of PostgreSQL's schema, and the nodes that are running meanwhile."""

import asyncio
import logging
import re
import subprocess
import uuid
from contextlib import asynccontextmanager, suppress

import asyncpg
import pytest

from keepq.base.clock import Clock
from keepq.base.errors import ServiceUnavailable
from keepq.store.postgres import schema
from keepq.store.postgres.schema import migrate
from keepq.store.postgres.store import PostgresStore
from tests.support.postgres import find_program
from tests.support.samples import FOLDER, load_dump
from tests.support.store import Queue, bodies
from tests.support.waiting import until

CLOCK = (None, 0)
WAITING = """SELECT count(*) FROM pg_locks WHERE NOT granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


def statements_of_format_1(backlog):
    """All that its nodes run once they have started, but for NOTIFY."""
    node = uuid.uuid4()
    calls = {
        "blob_write_chunk": ("k", 1, 0, b"x", CLOCK),
        "browse": (backlog, 0, 1, 1, CLOCK),
        "catalog_read": (0,),
        "catalog_write": ([], CLOCK),
        "claim": (backlog, [], None, 1, CLOCK),
        "count": (backlog, CLOCK),
        "counts": ([], CLOCK),
        "delete": (backlog, [], CLOCK),
        "draw_sequences": (1,),
        "due_backlogs": ([], [], [], [], *CLOCK),
        "expire": (backlog, CLOCK),
        "groups": (backlog, "", 1, CLOCK),
        "hide": (backlog, [], 1, CLOCK),
        "last_sequence": (backlog,),
        "move": (backlog, [], [], [], [], False, CLOCK),
        "oldest_ages_ms": (CLOCK,),
        "peek_ready": (backlog, 1, 1, 1, CLOCK),
        "publish": ([], [], [], [], [], [], CLOCK),
        "release": (backlog, [], CLOCK),
        "renew_lease": (node, 1, 0, "[]"),
        "send": ([backlog], [], CLOCK),
        "sweep": (2**50, CLOCK),
    }
    statements = {
        "SELECT keepq.begin_write() FROM keepq.format FOR NO KEY UPDATE": (),
        "SELECT size_bytes FROM keepq.blob WHERE key = $1": ("k",),
        "SELECT data FROM keepq.blob_chunk WHERE key = $1": ("k",),
        "SELECT node_id::text, number, sealed FROM keepq.bulletin": (),
        "INSERT INTO keepq.bulletin (node_id, number, sealed) VALUES ($1, 1, '')": (node,),
    }
    for name, arguments in calls.items():
        places = ", ".join(f"${number + 1}" for number in range(len(arguments)))
        statements[f"SELECT * FROM keepq.{name}({places})"] = arguments
    return statements


def schema_of(url):
    command = [find_program("pg_dump"), "--schema-only", "--schema=keepq", "--no-owner", url]
    dump = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return re.sub(r"(?m)^\\(un)?restrict .*", "", dump)


async def open_store(url):
    return await PostgresStore.open(url, Clock(frozen=True))


@asynccontextmanager
async def running(url):
    store = await open_store(url)
    try:
        yield store
    finally:
        await store.close()


async def until_waiting(connection, sessions):
    async with asyncio.timeout(10):
        while await connection.fetchval(WAITING) < sessions:  # noqa: ASYNC110
            await asyncio.sleep(0.005)


async def test_upgrade_stops_format_1_and_ends_like_a_fresh_schema(new_database, caplog):
    caplog.set_level(logging.INFO)
    url = load_dump(FOLDER / "format-1", new_database())
    old, caller, blocker = [await asyncpg.connect(url) for _ in range(3)]
    backlog = (
        *await old.fetchrow("SELECT * FROM keepq.backlog WHERE version > 0"),
        False,
        2**50,
        0,
    )
    statements = statements_of_format_1(backlog)
    for statement, arguments in statements.items():
        await old.fetch(statement, *arguments)
    send = "SELECT * FROM keepq.send($1, $2, $3)"
    message = (backlog[0], "late", 0, b"", 0, "g", None, None, False)
    await caller.fetch(send, [backlog], [], CLOCK)

    # The upgrade gets as far as its last lock, and a send begins behind it.
    await blocker.execute("BEGIN; LOCK keepq.share IN ACCESS SHARE MODE")
    upgrading = asyncio.create_task(open_store(url))
    await until_waiting(old, 1)
    sending = asyncio.create_task(caller.fetch(send, [backlog], [message], CLOCK))
    await until_waiting(old, 2)
    await blocker.execute("COMMIT")
    await (await upgrading).close()
    with pytest.raises(asyncpg.PostgresError):
        await sending
    assert "from format 1 to" in caplog.text
    assert "migrating: done" in caplog.text

    fresh = await asyncpg.connect(url)
    for connection in (old, fresh):
        for statement, arguments in statements.items():
            with pytest.raises((asyncpg.PostgresError, asyncpg.InterfaceError)):
                await connection.fetch(statement, *arguments)
    for connection in (old, caller, blocker, fresh):
        await connection.close()

    empty = new_database()
    await (await open_store(empty)).close()
    assert schema_of(url) == schema_of(empty)


async def test_running_node_lives_with_new_functions_but_not_a_new_format(
    database_url, monkeypatch, caplog
):
    async with running(database_url) as store:
        queue = await Queue.create(store, "jobs")
        await queue.send("before")

        added = "CREATE FUNCTION keepq.added() RETURNS integer LANGUAGE sql AS 'SELECT 7'"
        monkeypatch.setattr(schema, "FUNCTIONS", [*schema.FUNCTIONS, added])
        monkeypatch.setattr(schema, "FUNCTIONS_DIGEST", "other")
        async with running(database_url) as newer:
            assert (await newer.database.fetch("SELECT keepq.added()"))[0][0] == 7
        for _ in range(20):  # Each connection that knew the old types fails one call.
            with suppress(ServiceUnavailable):
                await queue.send("after")
                break
        assert bodies(await queue.contents()) == ["before", "after"]

        later = schema.FORMAT + 1
        monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, (later, "SELECT")])
        monkeypatch.setattr(schema, "FORMAT", later)
        connection = await store.database.connect()
        with monkeypatch.context() as only_now:
            only_now.setattr(schema, "FENCE", f"keepq.format_{later}")
            await migrate(connection)
        await connection.close()
        for call in (queue.send("too late"), queue.take(), store.blob_read("k")):
            with pytest.raises(ServiceUnavailable):
                await call
        await until(lambda: "no longer has this keepq's format" in caplog.text)
