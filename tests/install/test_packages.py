"""keepq as users install it: in a new environment, away from the checkout."""

import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

import pytest

CHECKOUT = Path(__file__).parents[2]
CONFIG = """
[functions.python]
handler = "app.handler"

[functions.node]
handler = "app.handler"
runtime = "node"
"""

pytestmark = pytest.mark.timeout(600)


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module", autouse=True)
def _no_way_to_the_checkout():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONPATH", raising=False)
        yield


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", CHECKOUT, cwd=folder)
    [wheel] = folder.glob("keepq-*.whl")
    return wheel


@pytest.fixture(scope="module", params=["wheel", "git", "wheel without uvloop"])
def environment(request, wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=folder)
    python = folder / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    source = f"git+{CHECKOUT.as_uri()}" if request.param == "git" else wheel
    run(*pip, "install", "--no-compile", "-c", CHECKOUT / "constraints.txt", source, cwd=folder)
    if request.param == "wheel without uvloop":
        run(*pip, "uninstall", "--yes", "uvloop", cwd=folder)
        assert not list(folder.glob("lib/*/site-packages/uvloop"))
    return folder


@pytest.fixture
def serve_installed(environment, serve, monkeypatch):
    monkeypatch.setattr("tests.support.processes.KEEPQ", [environment / "bin" / "keepq"])
    return serve


def test_every_module_imports_and_every_data_file_is_there(environment):
    script = """
import importlib, pkgutil, keepq
for module in pkgutil.walk_packages(keepq.__path__, "keepq."):
    if not module.name.endswith(("__main__", "plugin")):
        importlib.import_module(module.name)
print(keepq.__path__[0])
"""
    package = Path(run(environment / "bin" / "python", "-c", script, cwd=environment).strip())
    assert package.is_relative_to(environment)
    tracked = run("git", "ls-tree", "-r", "--name-only", "HEAD", cwd=CHECKOUT / "src" / "keepq")
    data_files = [name for name in tracked.splitlines() if not name.endswith(".py")]
    assert data_files
    assert [name for name in data_files if not (package / name).exists()] == []


@pytest.mark.parametrize("store_kind", ["sqlite", "postgres"])
def test_a_message_outlives_the_server(serve_installed, store_flags, tmp_path):
    flags = store_flags(tmp_path / "data")
    first = serve_installed(*flags)
    queue = first.client().create_queue(QueueName="orders")["QueueUrl"]
    first.client().send_message(QueueUrl=queue, MessageBody="two coffees")
    assert first.terminate() == 0

    [message] = serve_installed(*flags).client().receive_message(QueueUrl=queue)["Messages"]
    assert message["Body"] == "two coffees"


def test_the_console_has_its_pages_and_their_files(serve_installed):
    server = serve_installed()
    server.client().create_queue(QueueName="orders")
    console = f"{server.url}/_keepq/console/"
    with urlopen(console) as reply:
        page = reply.read().decode()
    assert "orders" in page

    files = set(re.findall(r'"([^"]*/static/[^"]+)"', page))
    assert {Path(name).suffix for name in files} == {".css", ".js", ".svg"}
    for name in files:
        with urlopen(urljoin(console, name)) as reply:
            assert reply.read()


def test_python_and_node_handlers_run(serve_installed, tmp_path):
    (tmp_path / "keepq.toml").write_text(CONFIG)
    (tmp_path / "app.py").write_text("def handler(event, context): return ['python', event]")
    (tmp_path / "app.js").write_text("exports.handler = async (event) => ['node', event]")
    functions = serve_installed().client("lambda")
    for name in ["python", "node"]:
        reply = functions.invoke(FunctionName=name, Payload="7")
        assert json.load(reply["Payload"]) == [name, 7]
