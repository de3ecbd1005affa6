"""An asynchronous event that is given up is kept, and can run again."""

import json

from tests.support.commands import Commands
from tests.support.functions import calls, create_reaching, invoke
from tests.support.waiting import eventually


def test_a_failed_event_is_kept_with_its_error(server, client, tmp_path, caplog):
    create_reaching(client, tmp_path)
    event = {"log": str(tmp_path / "log"), "fail": True}
    invoke(client, event, InvocationType="Event")
    eventually(lambda: "failed 3 times" in caplog.text, lambda: server.advance(20))
    [row] = Commands(server.url, tmp_path).rows("peek", "f", "--discarded")
    assert (json.loads(row["Body"]), row["Reason"]) == (event, "failed")
    assert row["LastError"]["Type"] == "KeyError"


def test_events_outlast_their_age_limit_and_their_function(server, client, tmp_path, caplog):
    keepq, log = Commands(server.url, tmp_path), tmp_path / "log"
    create_reaching(client, tmp_path)
    client.put_function_concurrency(FunctionName="f", ReservedConcurrentExecutions=0)
    invoke(client, {"log": str(log)}, InvocationType="Event")
    server.advance(6 * 3600)
    eventually(lambda: "waited for 6 hours" in caplog.text, lambda: server.advance(10))
    invoke(client, {"log": str(log)}, InvocationType="Event")
    client.delete_function(FunctionName="f")
    assert [row["Cause"] for row in keepq.rows("peek", "f", "--discarded")] == [
        "the event waited for 6 hours",
        "the function was deleted",
    ]
    create_reaching(client, tmp_path)
    keepq.run("redrive", "f", "--discarded")
    eventually(lambda: len(calls(log)) == 2)


def test_events_are_kept_when_their_function_leaves_the_file(start_server, tmp_path):
    config = tmp_path / "keepq.toml"
    config.write_text('[functions.f]\ncommand = ["true"]\nreserved_concurrency = 0\n')
    server = start_server(tmp_path / "data", config=config)
    invoke(server.client("lambda"), {"n": 1}, InvocationType="Event")
    server.stop()
    config.write_text("[queues.other]\n")
    server = start_server(tmp_path / "data", config=config)
    [row] = Commands(server.url, tmp_path).rows("peek", "f", "--discarded")
    assert (json.loads(row["Body"]), row["Reason"]) == ({"n": 1}, "failed")


def test_a_function_that_cannot_start_spends_no_attempt(start_server, tmp_path, caplog):
    config = tmp_path / "keepq.toml"
    config.write_text('[functions.f]\ncommand = ["false"]\n')
    server = start_server(config=config, frozen=True)
    invoke(server.client("lambda"), {}, InvocationType="Event")
    for seconds in (300, 300, 300, 6 * 3600):
        server.wait_until_idle()
        server.advance(seconds)
    assert "events wait, because the function f cannot start" in caplog.text
    [row] = Commands(server.url, tmp_path).rows("peek", "f", "--discarded")
    assert row["Cause"] == "the event waited for 6 hours"
    assert row["LastError"]["Type"] == "Runtime.ExitError"
