import os
from contextlib import ExitStack

import pytest

from tests.processes import ServerProcess


@pytest.fixture(scope="session", autouse=True)
def _harmless_environment():
    """No test can reach AWS, or pick up the settings of whoever runs it."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "KEEPQ_")):
                patch.delenv(name)
        patch.setenv("AWS_ACCESS_KEY_ID", "testing")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("no_proxy", "*")
        yield


@pytest.fixture
def start_server():
    """Start servers in threads, with the options of `keepq.testing.Server`."""
    from keepq.testing import Server

    with ExitStack() as servers:
        yield lambda **options: servers.enter_context(Server(**options))


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def sqs(server):
    return server.client("sqs")


@pytest.fixture
def serve(tmp_path):
    """Start `keepq serve` processes, which have `tmp_path` as their working directory."""
    with ExitStack() as processes:

        def start(*flags, env=None):
            process = ServerProcess(*flags, cwd=tmp_path, env=env)
            processes.callback(process.close)
            process.wait_until_ready()
            return process

        yield start
