"""What calls meet while the database is away, and how a node comes back."""

import asyncio
import os
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import asyncpg
import pytest
from botocore.exceptions import ClientError

from keepq.base.errors import ServiceUnavailable, StartupError
from keepq.store.postgres.database import Database
from keepq.store.records import Conflict
from tests.support.postgres import NOT_DURABLE, USER, sql
from tests.support.sqs import Queue
from tests.support.waiting import eventually


@pytest.fixture
async def database(database_url):
    database = await Database.open(database_url)
    yield database
    await database.close()


async def until_healthy_is(wanted, database):
    async with asyncio.timeout(20):
        while await database.healthy() is not wanted:  # noqa: ASYNC110
            await asyncio.sleep(0.02)


def until_health_is(status, server):
    def health():
        with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
            connection.request("GET", "/_keepq/health")
            return connection.getresponse().status

    eventually(lambda: health() == status)


def raising(sqlstate):
    return f"DO $$ BEGIN RAISE SQLSTATE '{sqlstate}'; END $$"


@pytest.mark.parametrize(
    ("sqlstate", "error"),
    [("KQ409", Conflict), ("53100", ServiceUnavailable), ("22012", asyncpg.DivisionByZeroError)],
)
async def test_errors_are_sorted_into_conflicts_outages_and_faults(database, sqlstate, error):
    with pytest.raises(error):
        await database.fetch(raising(sqlstate))
    assert await database.healthy() is (error is not ServiceUnavailable)


async def test_a_connection_that_is_dropped_between_two_steps_of_a_call_is_an_outage(
    database, monkeypatch
):
    look_up_types = asyncpg.Connection._introspect_types

    async def drop_first(connection, *arguments):
        connection.terminate()
        return await look_up_types(connection, *arguments)

    monkeypatch.setattr(asyncpg.Connection, "_introspect_types", drop_first)
    with pytest.raises(ServiceUnavailable):
        await database.fetch("SELECT NULL::keepq.claim_request")


async def test_a_deadlocked_statement_runs_again(database):
    await database.fetch("CREATE SEQUENCE tries")
    await database.fetch(
        "DO $$ BEGIN IF nextval('tries') < 3 THEN RAISE deadlock_detected; END IF; END $$"
    )
    assert (await database.fetch("SELECT last_value FROM tries"))[0][0] == 3


async def test_a_silent_database_fails_the_call_that_waits_for_it(database):
    [[own]] = await database.fetch("SELECT pg_backend_pid()")
    sessions = await database.fetch(
        "SELECT pid FROM pg_stat_activity"
        " WHERE datname = current_database() AND application_name = 'keepq'"
    )
    assert own in [pid for [pid] in sessions]
    try:
        for [pid] in sessions:
            os.kill(pid, signal.SIGSTOP)
        with pytest.raises(ServiceUnavailable):
            await database.fetch("SELECT 1")
    finally:
        for [pid] in sessions:
            os.kill(pid, signal.SIGCONT)
    await until_healthy_is(True, database)
    assert await database.fetch("SELECT 1")


async def test_a_commit_that_the_standby_did_not_confirm_is_not_reported_as_done(start_postgres):
    postgres = await asyncio.to_thread(start_postgres)
    database = await Database.open(postgres.url())
    admin = await database.connect()
    await admin.execute("ALTER SYSTEM SET synchronous_standby_names = 'absent'")
    await admin.execute("SELECT pg_reload_conf()")
    waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    while not await admin.fetch(f"SELECT {waiting}"):  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    write = asyncio.create_task(database.fetch("CREATE TABLE unconfirmed ()"))
    while not write.done():
        await admin.execute(f"SELECT pg_cancel_backend(pid) {waiting} AND query LIKE 'CREATE%'")
    with pytest.raises(ServiceUnavailable):
        await write
    await admin.close()
    await database.close()


def test_a_node_leaves_a_primary_that_turns_read_only(start_postgres, start_server):
    postgres = start_postgres(**NOT_DURABLE)
    server = start_server(database=postgres.url())
    for read_only, status in [("on", 503), ("off", 200)]:
        sql(postgres.url(), f"ALTER SYSTEM SET default_transaction_read_only = {read_only}")
        sql(postgres.url(), "SELECT pg_reload_conf()")
        until_health_is(status, server)


def test_polls_fail_in_an_outage_and_the_node_recovers(start_postgres, start_server):
    postgres = start_postgres(**NOT_DURABLE)
    server = start_server(database=postgres.url(), frozen=True)
    sqs = server.client("sqs")
    idle, kept = (sqs.create_queue(QueueName=name)["QueueUrl"] for name in ("idle", "kept"))
    with ThreadPoolExecutor() as threads:
        polls = [
            threads.submit(sqs.receive_message, QueueUrl=idle, WaitTimeSeconds=20) for _ in range(3)
        ]
        sqs.send_message(QueueUrl=kept, MessageBody="before")
        postgres.stop()
        for poll in polls:
            assert poll.exception(20).response["ResponseMetadata"]["HTTPStatusCode"] == 503
    until_health_is(503, server)
    with pytest.raises(ClientError, match="ServiceUnavailable"):
        sqs.send_message(QueueUrl=kept, MessageBody="refused")
    postgres.start()
    until_health_is(200, server)
    messages = sqs.receive_message(QueueUrl=kept, MaxNumberOfMessages=10)["Messages"]
    assert [message["Body"] for message in messages] == ["before"]


def test_a_node_works_on_one_connection_and_says_when_it_has_none(
    start_server, postgres, database_url, caplog
):
    role, database = f"limited_{uuid.uuid4().hex}", database_url.rpartition("/")[2]
    sql(database_url, f"CREATE ROLE {role} LOGIN PASSWORD '{postgres.password}' CONNECTION LIMIT 1")
    sql(database_url, f"ALTER DATABASE {database} OWNER TO {role}")
    url = database_url.replace(USER, role, 1)
    server = start_server(database=url)
    sqs = server.client("sqs")
    queues = [Queue.create(sqs, f"jobs-{number}") for number in range(5)]
    with ThreadPoolExecutor(10) as threads:
        list(threads.map(lambda queue: queue.send("hello"), queues * 6))
    assert [queue.counts() for queue in queues] == [(6, 0, 0)] * 5
    assert caplog.text.count("calls share the 1 that this node has") == 1
    with pytest.raises(StartupError, match=r"too many connections.*Raise max_connections"):
        start_server(database=url)

    sql(database_url, f"ALTER ROLE {role} CONNECTION LIMIT 0")
    sessions = f"pg_stat_activity WHERE usename = '{role}'"
    sql(database_url, f"SELECT pg_terminate_backend(pid) FROM {sessions}")
    until_health_is(503, server)
    sql(database_url, f"ALTER ROLE {role} CONNECTION LIMIT 1")
    until_health_is(200, server)
    queues[0].send("again")
