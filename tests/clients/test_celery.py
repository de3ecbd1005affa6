import os
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.clients.support import PYTHON, SOURCES, depth, lines, wait_until


@pytest.fixture
def send(run):
    return lambda *arguments: run(PYTHON, SOURCES / "python/celery_tasks.py", *arguments)


@pytest.fixture
def worker(client_env, tmp_path):
    """A worker with the default pool, which signs its own polls. It ends by `kill -9`."""

    @contextmanager
    def start(queue):
        command = [PYTHON, "-m", "celery", "-A", "celery_tasks", "worker", "-c", "1", "-Q", queue]
        env = client_env | {"PYTHONPATH": str(SOURCES / "python")}
        with subprocess.Popen(command, cwd=tmp_path, env=env, start_new_session=True) as process:
            try:
                yield
            finally:
                os.killpg(process.pid, signal.SIGKILL)

    return start


@pytest.fixture
def done(tmp_path):
    return lambda: lines(tmp_path / "done.txt")


def test_a_task_is_retried_until_it_succeeds(send, worker, done, sqs):
    send("jobs", "flaky", "ü+&")
    with worker("jobs"):
        wait_until(lambda: depth(sqs, "jobs") == 0)
    assert done() == ["ü+& 0", "ü+& 1", "ü+& 2"]


def test_a_task_that_is_acknowledged_late_outlives_its_worker(send, worker, done, sqs, client_env):
    client_env["VISIBILITY_TIMEOUT"] = "4"
    send("jobs", "hang_once", "started")
    with worker("jobs"):
        wait_until(done)
    assert depth(sqs, "jobs") == 1
    with worker("jobs"):
        wait_until(lambda: depth(sqs, "jobs") == 0)
    assert done() == ["started", "started"]


def test_tasks_on_a_fifo_queue_run_in_order(send, worker, done, sqs):
    numbers = [str(n) for n in range(12)]
    send("jobs.fifo", "note", *numbers)
    with worker("jobs.fifo"):
        wait_until(lambda: depth(sqs, "jobs.fifo") == 0)
    assert done() == numbers
