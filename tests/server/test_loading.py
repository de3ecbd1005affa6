"""A quick start rests on what is not imported, so these tests look at that and not at time."""

import subprocess
import sys
from contextlib import closing

import pytest

from keepq.testing.server import make_client
from tests.support.processes import READY

LIST_AT_EXIT = "import atexit, sys; atexit.register(lambda: print(*sys.modules))"
ON_FIRST_USE = {
    *("aiohttp", "asyncpg", "boto3", "botocore", "jinja2", "prometheus_client"),
    "starlette",
    *("yaml", "samtranslator", "keepq.services.cloudformation"),
    "keepq.services.logs",
    *("aws_croniter", "keepq.services.scheduler", "keepq.services.timetable"),
    *("cbor2", "keepq.services.cloudwatch.service"),
    *("keepq.services.lambda_.api", "keepq.services.sns.service"),
    *("keepq.declarations.toml.functions",),
    *("keepq.declarations.toml.routes", "keepq.admin_api", "keepq.admin_api.metrics"),
    *("keepq.services.events.service", "keepq.services.fanout", "keepq.services.sns.publisher"),
}


@pytest.mark.parametrize(
    "code",
    [
        "import keepq.cli; keepq.cli.main()",
        "import signal, keepq.testing\n"
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit())\n"
        "with keepq.testing.Server(config='keepq.toml') as server:\n"
        f"    print({READY!r} + server.url, flush=True); sys.stdin.read()",
    ],
    ids=["command", "embedded"],
)
def test_a_server_of_queues_alone_loads_nothing_else(code, tmp_path):
    (tmp_path / "keepq.toml").write_text("[queues.jobs]")
    with subprocess.Popen(
        [sys.executable, "-c", f"{LIST_AT_EXIT}\n{code}", "serve", "--port", "0"],
        cwd=tmp_path,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            url = process.stdout.readline().removeprefix(READY).strip()
            with closing(make_client("sqs", url, "us-east-1")) as sqs:
                sqs.send_message(QueueUrl="jobs", MessageBody="hello")
                assert sqs.receive_message(QueueUrl="jobs")["Messages"]
        finally:
            process.terminate()
        loaded = set(process.stdout.read().split())
    assert "keepq.services.sqs.api" in loaded
    assert loaded & ON_FIRST_USE == set()
