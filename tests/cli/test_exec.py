import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support.certificates import make_certificate
from tests.support.processes import KEEPQ

AMAZONS = {
    "AWS_ACCESS_KEY_ID": "AKIAREAL",
    "AWS_SECRET_ACCESS_KEY": "real-secret",
    "AWS_SESSION_TOKEN": "real-token",
    "AWS_PROD_PROFILE": "real-stage",
    "AWS_ENDPOINT_URL_SQS": "http://127.0.0.1:1/real",
    "AWS_WEB_IDENTITY_TOKEN_FILE": "/real",
}
KEY = ("admin", "a-long-secret-for-the-test")


@pytest.fixture
def store_kind():
    return "sqlite"


def keepq_exec(url, *command, env=None):
    arguments = [*KEEPQ, "exec", "--endpoint", url, "--", *command]
    return subprocess.run(arguments, env=os.environ | (env or {}), capture_output=True, text=True)


def variables(url, env):
    done = keepq_exec(url, "env", "-0", env=env)
    assert done.returncode == 0, done.stderr
    return dict(each.split("=", 1) for each in done.stdout.split("\0")[:-1])


def test_nothing_that_leads_to_amazon_reaches_the_command(start_server):
    server = start_server(region="eu-west-1")
    mine = {"AWS_PROFILE": "real-but-missing", "AWS_BUCKET": "mine"}
    seen = variables(f"http://localhost:{server.port}", AMAZONS | mine)
    assert "real" not in json.dumps([seen[name] for name in seen if "AWS" in name]).lower()
    assert (seen["AWS_ENDPOINT_URL"], seen["AWS_REGION"]) == (server.url, "eu-west-1")
    assert (seen["AWS_CONFIG_FILE"], seen["AWS_BUCKET"]) == (os.devnull, "mine")


def test_only_a_key_that_the_server_accepts_is_passed_on(start_server, tmp_path, monkeypatch):
    tls = make_certificate(tmp_path, "server")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tls["tls_cert"]))
    server = start_server(admin_key=KEY, **tls)
    refused = keepq_exec(server.url, "echo", "ran", env=AMAZONS)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "token" in refused.stderr
    admin = {"KEEPQ_ADMIN_ACCESS_KEY_ID": KEY[0], "KEEPQ_ADMIN_SECRET_ACCESS_KEY": KEY[1]}
    seen = variables(server.url, AMAZONS | admin)
    assert (seen["AWS_ACCESS_KEY_ID"], seen["AWS_SECRET_ACCESS_KEY"]) == KEY
    assert "AWS_SESSION_TOKEN" not in seen
    assert seen["AWS_CA_BUNDLE"] == seen["NODE_EXTRA_CA_CERTS"] == str(tls["tls_cert"])


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ([sys.executable, "-Sc", "raise SystemExit(7)"], 7),
        (["sh", "-c", "kill -PIPE $$"], -signal.SIGPIPE),
        (["no-such-program"], 127),
    ],
)
def test_it_ends_as_the_command_does(start_server, command, status):
    assert keepq_exec(start_server().url, *command).returncode == status
