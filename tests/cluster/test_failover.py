"""Load through two nodes, while the database fails over, is pooled or is held back."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import asyncpg
import pytest
from botocore.exceptions import ClientError

from tests.cluster.traffic import Traffic
from tests.support.postgres import sql
from tests.support.sqs import Queue, bodies
from tests.support.waiting import eventually

WAITING_FOR_STANDBY = """
    SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query NOT LIKE '%KEY UPDATE'
"""
"""All but the node's probe, without which it would refuse every call unseen."""


@pytest.fixture
def primary(start_postgres):
    return start_postgres()


@pytest.fixture
def standby(primary, cleanup):
    return cleanup.enter_context(primary.standby())


@pytest.fixture
def both_hosts(primary, standby):
    """The standby comes first, so that a node has to pass it over."""
    return primary.url().replace("@", f"@127.0.0.1:{standby.port},")


def test_killing_the_primary_loses_nothing_and_reorders_nothing(
    serve, primary, standby, both_hosts
):
    nodes = [serve("--database", both_hosts) for _ in range(2)]
    waiting = Queue.create(nodes[0].client(), "waiting.fifo", ContentBasedDeduplication="true")
    with Traffic(nodes) as traffic:
        traffic.flow(30)
        waiting.fill("1", "2", "3", group="g")
        [held] = waiting.receive(1, VisibilityTimeout=600)
        primary.kill()
        eventually(lambda: traffic.errors)
        standby.promote()
        traffic.flow(30)
        traffic.drain_and_check()

    waiting.send("1", group="g")  # Still a duplicate.
    assert (waiting.receive(), waiting.counts()) == ([], (2, 1, 0))
    waiting.delete(held)
    assert bodies(waiting.receive()) == ["2", "3"]
    assert not any(primary.password in node.log() for node in nodes)


@pytest.mark.parametrize(
    ("action", "interrupt"),
    [
        ("send", "pg_terminate_backend"),
        ("send", "pg_cancel_backend"),
        ("delete", "pg_cancel_backend"),
        ("create", "pg_cancel_backend"),
    ],
)
def test_a_write_that_the_standby_lacks_is_not_acknowledged_even_when_repeated(
    start_server, primary, standby, action, interrupt
):
    """An interrupted commit shows on the primary, so the repeat finds nothing left to do."""
    sql(primary.url(), "ALTER DATABASE postgres SET client_min_messages = error")
    sqs = start_server(database=primary.url()).client("sqs")
    queue = Queue.create(sqs, "jobs.fifo", ContentBasedDeduplication="true")
    queue.send("first", group="g")
    [first] = queue.receive(VisibilityTimeout=600)
    calls = {
        "send": lambda: queue.send("second", group="g"),
        "delete": lambda: queue.delete(first),
        "create": lambda: Queue.create(sqs, "new"),
    }

    def interrupted(call):
        sql(primary.url(), f"SELECT {interrupt}(pid) FROM ({WAITING_FOR_STANDBY}) AS waiting")
        return call.done()

    standby.stop()
    with ThreadPoolExecutor(1) as thread:
        for _ in range(2):
            call = thread.submit(calls[action])
            eventually(lambda call=call: interrupted(call))
            with pytest.raises(ClientError) as caught:
                call.result()
            assert caught.value.response["ResponseMetadata"]["HTTPStatusCode"] == 503
    standby.start()

    def succeeds():
        with suppress(ClientError):  # The probe may have timed out meanwhile.
            calls[action]()
            return True

    eventually(succeeds)
    assert queue.counts() == {"send": (1, 1, 0), "delete": (0, 0, 0), "create": (0, 1, 0)}[action]


def test_load_passes_through_pgbouncer_in_transaction_mode(start_server, pgbouncer, database_url):
    nodes = [start_server(database=pgbouncer.in_front_of(database_url)) for _ in range(2)]
    with Traffic(nodes) as traffic:
        traffic.flow(40)
        traffic.drain_and_check()
    assert traffic.errors == 0


async def test_load_passes_an_old_snapshot_that_is_held_open(pair, database_url):
    def load():
        with Traffic(pair.nodes) as traffic:
            traffic.flow(40)
            traffic.drain_and_check()
        return traffic

    reader = await asyncpg.connect(database_url)
    try:
        await reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        await reader.execute("SELECT count(*) FROM keepq.message")
        assert (await asyncio.to_thread(load)).errors == 0
    finally:
        await reader.close()
