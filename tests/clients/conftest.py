"""Third-party clients against `keepq serve` with keys on. `make test-clients` installs them."""

import os
import socket
import subprocess

import pytest

from tests.clients.support import KEY_ID, SECRET


@pytest.fixture
def config_file():
    """The text of keepq.toml."""
    return ""


@pytest.fixture
def server(serve, tmp_path, config_file):
    (tmp_path / "keepq.toml").write_text(config_file)
    return serve(env={"KEEPQ_ADMIN_ACCESS_KEY_ID": KEY_ID, "KEEPQ_ADMIN_SECRET_ACCESS_KEY": SECRET})


@pytest.fixture
def sqs(server):
    return server.client(aws_access_key_id=KEY_ID, aws_secret_access_key=SECRET)


@pytest.fixture(scope="session")
def dead_proxy():
    """Variables that send a call to any host but loopback to a port where nothing listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        proxies = {"http_proxy": url, "https_proxy": url, "no_proxy": "127.0.0.1,localhost"}
        yield proxies | {name.upper(): value for name, value in proxies.items()}


@pytest.fixture
def client_env(server, dead_proxy, tmp_path):
    """All that a client inherits."""
    return dead_proxy | {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "LC_ALL": "C.UTF-8",
        "ENDPOINT": server.url,
        "AWS_ENDPOINT_URL": server.url,
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@pytest.fixture
def run(client_env, tmp_path):
    """Run a client to its end, and check its exit status."""

    def run(*command, status=0):
        done = subprocess.run(
            command, cwd=tmp_path, env=client_env, capture_output=True, text=True, timeout=90
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run
