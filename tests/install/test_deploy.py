"""The scripts in deploy/, which need no container engine."""

import shutil
import subprocess
import sys
from pathlib import Path

DEPLOY = Path(__file__).parents[2] / "deploy"


def check_health(server):
    command = [sys.executable, DEPLOY / "healthcheck.py"]
    variables = {"KEEPQ_PORT": str(server.port)}
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def test_a_node_with_the_made_secrets_is_healthy_until_it_stops(serve, database_url, tmp_path):
    subprocess.run([shutil.copy(DEPLOY / "make-secrets", tmp_path)], check=True)
    variables = dict(line.split("=") for line in (tmp_path / ".env").read_text().splitlines())
    variables["KEEPQ_DATABASE"] = database_url
    variables["KEEPQ_MASTER_KEY_FILE"] = "secrets/master.key"
    server = serve(env=variables)
    assert check_health(server).returncode == 0

    server.terminate()
    stopped = check_health(server)
    assert stopped.returncode == 1
    assert "does not answer" in stopped.stderr


def test_secrets_are_private_and_never_replaced(tmp_path):
    script = shutil.copy(DEPLOY / "make-secrets", tmp_path)
    subprocess.run([script], check=True)
    assert [(tmp_path / name).stat().st_mode & 0o077 for name in [".env", "secrets"]] == [0, 0]

    key = (tmp_path / "secrets" / "master.key").read_text()
    assert subprocess.run([script]).returncode == 1
    assert (tmp_path / "secrets" / "master.key").read_text() == key
