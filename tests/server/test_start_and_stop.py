"""The life of a real process: where it listens, why it refuses to start, and how it ends."""

import http.client
import json
import signal
import socket
import subprocess
import sys
from contextlib import closing
from importlib.metadata import version

import pytest

from tests.support.processes import run_keepq


@pytest.fixture
def refusal(tmp_path):
    """The one line of a start that fails and leaves nothing behind."""

    def start(*flags, env=None):
        before = set(tmp_path.iterdir())
        run = run_keepq("serve", *flags, cwd=tmp_path, env={"KEEPQ_PORT": "0"} | (env or {}))
        assert (run.returncode, run.stdout) == (1, "")
        assert set(tmp_path.iterdir()) == before
        [line] = run.stderr.splitlines()
        return line

    return start


def connect(server):
    return closing(http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=10))


def health(server, **headers):
    with connect(server) as connection:
        connection.request("GET", "/_keepq/health", headers=headers)
        return connection.getresponse().status


def test_version(tmp_path):
    assert run_keepq("--version", cwd=tmp_path).stdout == f"keepq {version('keepq')}\n"


def test_the_command_loads_neither_the_server_nor_boto3_until_needed():
    def loaded_by(*arguments):
        code = "import atexit, sys, keepq.cli; atexit.register(lambda: print(*sys.modules))"
        command = [sys.executable, "-c", f"{code}; keepq.cli.main()", *arguments]
        return set(subprocess.check_output(command, text=True).splitlines()[-1].split())

    assert not loaded_by("--help") & {"keepq.server", "boto3", "httptools"}
    assert not loaded_by("peek", "--help") & {"keepq.config", "keepq.cli.backup", "asyncio"}


def test_a_taken_port_is_refused(refusal):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        line = refusal("--port", port)
    assert f"port {port}: Address already in use" in line
    assert "--port" in line


def test_a_second_server_cannot_take_the_data_directory(serve, refusal):
    first = serve("--data", "shared-state")
    assert "shared-state" in refusal("--data", "shared-state")
    assert first.client().create_queue(QueueName="still-works")["QueueUrl"]


def test_a_data_directory_that_cannot_be_made_is_refused(refusal, tmp_path):
    (tmp_path / "a-file").touch()
    assert "a-file" in refusal("--data", "a-file/data")


def test_a_mistake_late_in_the_file_stops_the_start_before_anything_is_made(refusal, tmp_path):
    (tmp_path / "keepq.toml").write_text("[queues.good]\n[queues.bad]\nvisibilty_timeout = 1\n")
    assert refusal() == (
        "keepq: keepq.toml: queues.bad.visibilty_timeout: unknown key. "
        "Did you mean visibility_timeout?"
    )


def test_a_missing_file_is_refused_and_its_name_cannot_drive_the_terminal(refusal):
    assert refusal("--config", "a\n\x1b[2J").startswith(r"keepq: a\n\x1b[2J: No such file")


def test_listening_beyond_loopback_needs_a_decision(refusal):
    line = refusal("--host", "0.0.0.0")
    assert "--no-auth" in line
    assert "--host 127.0.0.1" in line


def test_admin_keys_never_lead_to_an_open_server(refusal):
    line = refusal("--no-auth", env={"KEEPQ_ADMIN_SECRET_ACCESS_KEY": "hunter2"})
    assert "KEEPQ_ADMIN_SECRET_ACCESS_KEY" in line
    assert "hunter2" not in line


@pytest.mark.parametrize(("secret", "is_short"), [("hunter2", True), ("hunter2" * 3, False)])
def test_a_short_admin_secret_is_pointed_out_without_being_quoted(serve, secret, is_short):
    env = {"KEEPQ_ADMIN_ACCESS_KEY_ID": "admin", "KEEPQ_ADMIN_SECRET_ACCESS_KEY": secret}
    log = serve("--ephemeral", env=env).log()
    assert ("KEEPQ_ADMIN_SECRET_ACCESS_KEY is short" in log) == is_short
    assert secret not in log


def test_open_mode_admits_the_host_names_that_it_is_given(serve):
    server = serve("--ephemeral", "--no-auth", "--allow-host", "Queue.test")
    for host, status in {"queue.test": 200, "keepq:9324": 200, "other.test": 403}.items():
        with connect(server) as connection:
            connection.request("GET", "/?Action=ListQueues", headers={"Host": host})
            assert connection.getresponse().status == status, host


@pytest.mark.parametrize(("host", "base"), [("localhost", "127.0.0.1"), ("::1", "[::1]")])
def test_other_spellings_of_loopback(serve, host, base):
    if host == "::1":
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("this machine has no IPv6 loopback")
    server = serve("--ephemeral", "--host", host)
    url = server.client().create_queue(QueueName="q")["QueueUrl"]
    assert url == f"http://{base}:{server.port}/000000000000/q"


def test_ephemeral_writes_no_file_and_a_stray_variable_is_pointed_out(serve, tmp_path):
    server = serve("--ephemeral", env={"KEEPQ_REGOIN": "eu-west-1"})
    server.client().create_queue(QueueName="q")
    assert list(tmp_path.iterdir()) == []
    assert "The nearest is KEEPQ_REGION" in server.log()


@pytest.mark.skipif(sys.platform != "linux", reason="reads the limits of another process")
def test_the_soft_limit_of_open_files_is_raised(serve):
    import resource

    before = _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    try:
        server = serve("--ephemeral")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
    soft, _ = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
    assert soft == min(hard, 1_048_576)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_signal_answers_waiting_polls_and_exits_zero(serve, number):
    server = serve()
    sqs = server.client()
    url = sqs.create_queue(QueueName="q")["QueueUrl"]
    with connect(server) as poll:
        poll.request(
            "POST",
            "/",
            json.dumps({"QueueUrl": url, "WaitTimeSeconds": 20}),
            {
                "Content-Type": "application/x-amz-json-1.0",
                "X-Amz-Target": "AmazonSQS.ReceiveMessage",
            },
        )
        # The poll was sent first, so the server has read it by the time it answers this.
        assert health(server) == 200
        assert server.terminate(number) == 0
        reply = poll.getresponse()
        assert (reply.status, json.load(reply).get("Messages", [])) == (200, [])
    assert "Traceback" not in server.log()
    assert server.process.stdout.read() == ""
