"""`--workers`: several nodes on one port."""

import socket
import sys
from contextlib import ExitStack

import psutil
import pytest

from tests.support.processes import run_keepq
from tests.support.waiting import eventually


@pytest.fixture
def server(serve, database_url):
    return serve("--database", database_url, "--workers", 2)


def workers_of(server):
    return psutil.Process(server.process.pid).children()


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux deals connections evenly")
def test_workers_share_the_port_and_stop_together(server, postgres, database_url, tmp_path):
    workers = workers_of(server)
    assert len(workers) == 2
    assert not any(postgres.password in " ".join(worker.cmdline()) for worker in workers)

    def has_clients(worker):
        return any(
            each.laddr.port == server.port and each.raddr for each in worker.net_connections()
        )

    with ExitStack() as stack:
        for _ in range(40):
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        eventually(lambda: all(map(has_clients, workers)))

    flags = ["--database", database_url, "--workers=2", "--port", server.port]
    assert "cannot listen" in run_keepq("serve", *flags, cwd=tmp_path).stderr

    assert server.terminate() == 0
    assert all(map(ended, workers))
    assert server.process.stdout.read() == ""
    assert postgres.password not in server.log()
    assert "Traceback" not in server.log()


def test_a_dead_worker_is_replaced_and_none_outlives_the_parent(server):
    url = server.client().create_queue(QueueName="jobs")["QueueUrl"]
    for worker in workers_of(server):
        worker.kill()
    eventually(lambda: server.log().count("took its place") == 2)
    assert server.client().list_queues()["QueueUrls"] == [url]

    workers = workers_of(server)
    assert len(workers) == 2
    server.kill()
    eventually(lambda: all(map(ended, workers)))


def test_workers_are_refused_with_sqlite(tmp_path):
    result = run_keepq("serve", "--workers=2", "--port=0", cwd=tmp_path)
    assert result.returncode == 1
    assert "SQLite store belongs to one process" in result.stderr
    assert not list(tmp_path.iterdir())
