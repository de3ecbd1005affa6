"""Nodes whose files differ, and reloads that reach every node."""

import json
import signal

import psutil
import pytest

from keepq.base.errors import StartupError
from tests.declarations.test_reload import FUNCTION, visibility
from tests.support.commands import Commands
from tests.support.waiting import eventually

OLD, NEW = 40, 50


def text_of(seconds):
    return f"[queues.jobs]\nvisibility_timeout = {seconds}\ndelay_seconds = 0\n{FUNCTION}"


@pytest.fixture
def node(start_server, borrow_database, tmp_path_factory):
    """Start a node, with its file in a folder of its own."""
    database = borrow_database()

    def start(text):
        file = text and tmp_path_factory.mktemp("node") / "keepq.toml"
        if file:
            file.write_text(text)
        server = start_server(database=database, config=file)
        server.file = file
        return server

    return start


@pytest.fixture
def store_options():
    return lambda data: {}


def applied(server):
    return visibility(server.client("sqs"))


def differing(server, tmp_path):
    findings = Commands(server.url, tmp_path).rows("check", status=1)  # jobs has other risks.
    return [each["Queue"].split()[0] for each in findings if each["Rule"] == "file-differs"]


def test_a_rolling_upgrade_is_not_undone_and_a_rollback_is_applied(node, tmp_path, caplog):
    old, _fileless = node(text_of(OLD)), node(None)
    new = node(text_of(NEW))
    assert (applied(old), differing(new, tmp_path)) == (NEW, [old.url])

    respelt = (
        f"# The old one\r\n[limits]\r\nmax_workers=9\r\n{FUNCTION}\r\n"
        f"[queues]\r\njobs = {{ delay_seconds = 0, visibility_timeout = {OLD} }}"
    )
    restarted = node(respelt)
    assert "has been superseded" in caplog.text
    with pytest.raises(StartupError, match="--force"):
        restarted.reload()
    assert applied(restarted) == NEW

    new.stop()
    eventually(lambda: applied(old) == OLD)
    assert differing(old, tmp_path) == []


def test_the_newer_node_may_restart_in_the_middle_of_an_upgrade(node):
    old, new = node(text_of(OLD)), node(text_of(NEW))
    new.stop()
    node(None).reload()  # It returns once the old node has looked at the cluster again.
    assert applied(old) == NEW
    old.stop()
    assert applied(node(text_of(OLD))) == OLD


def test_a_reload_moves_the_nodes_that_have_its_file_and_goes_back_by_force(node, tmp_path):
    first, second, third = nodes = [node(text_of(OLD)) for _ in range(3)]
    for each in (first, second):
        each.file.write_text(text_of(NEW))
    assert third.url in first.reload()[-1]
    assert (applied(third), differing(second, tmp_path)) == (NEW, [third.url])

    for each in nodes:
        each.file.write_text(text_of(OLD))
    for options in ({}, {"dry_run": True}):
        with pytest.raises(StartupError, match="superseded"):
            first.reload(**options)
    assert applied(first) == NEW
    Commands(first.url, tmp_path).run("reload", "--force")
    assert (applied(second), differing(second, tmp_path)) == (OLD, [])


def test_sighup_reaches_every_worker_and_a_replacement_undoes_nothing(
    serve, borrow_database, tmp_path
):
    config, code = tmp_path / "keepq.toml", tmp_path / "app.py"
    source = "import os\nhandler = lambda *_: [os.getppid(), {}]"
    config.write_text(text_of(OLD))
    code.write_text(source.format(1))
    server = serve("--database", borrow_database(), "--workers", 2)
    functions = server.client("lambda")

    def versions():
        by_worker = {}

        def invoke():
            functions.close()  # A new connection may go to the other worker.
            worker, version = json.load(functions.invoke(FunctionName="work")["Payload"])
            by_worker.setdefault(worker, version)

        eventually(lambda: len(by_worker) == 2, invoke)
        return list(by_worker.values())

    assert versions() == [1, 1]
    code.write_text(source.format(2))
    Commands(server.url, tmp_path).run("reload")
    assert versions() == [2, 2]

    for count, seconds in enumerate((NEW, OLD, NEW), 2):  # Workers are one server: no --force.
        config.write_text(text_of(seconds))
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: server.log().count("Reloaded") == count)  # noqa: B023
        assert applied(server) == seconds

    config.write_text(text_of(60))
    psutil.Process(server.process.pid).children()[0].kill()
    eventually(lambda: "took its place" in server.log())
    assert applied(server) == NEW
    assert server.terminate() == 0
    assert "Traceback" not in server.log()
