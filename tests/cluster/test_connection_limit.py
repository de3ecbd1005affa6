"""A node that PostgreSQL grants fewer connections than it would like."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from keepq.base.errors import StartupError
from tests.cluster.test_outages import until_health_is
from tests.support.postgres import USER, sql
from tests.support.sqs import Queue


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
