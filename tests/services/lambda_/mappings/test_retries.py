"""No message is dead-lettered for another's fault, or for a handler that never ran."""

import json
import socket
from contextlib import closing
from types import SimpleNamespace

import pytest

from keepq.services.lambda_.mappings.batches import size_on_attempt
from tests.support.endpoint import Endpoint
from tests.support.mappings import Rig, waiting, write_config
from tests.support.waiting import eventually

PAUSED = "enabled = false\nmax_concurrency = 1"


def dead_letter(max_receives, queue="other"):
    return f'dead_letter = {{ queue = "{queue}", max_receives = {max_receives} }}'


def run_all(jobs, endpoint, errors):
    """Answer as a handler that raises at its first bad message. Gives the batches that ran."""
    batches = []
    while jobs.queue.counts() != (0, 0, 0):
        assert len(batches) < 100
        if endpoint.is_quiet():
            jobs.server.advance(30)
            continue
        invocation = endpoint.next()
        batches.append(invocation.bodies)
        if error := next(filter(None, map(errors.get, invocation.bodies)), None):
            invocation.reply(json.dumps({"errorType": error}).encode(), 500)
        else:
            invocation.reply()
    return batches


def dead_letters(jobs):
    return {each["Body"]: each["LastError"]["Type"] for each in jobs.peek(jobs.other)}


@pytest.mark.parametrize("max_receives", [2, 3])
def test_only_bad_messages_die_and_each_of_its_own_error(rig, endpoint, max_receives):
    jobs = rig(PAUSED, queue=dead_letter(max_receives))
    jobs.fill(15)
    jobs.update(Enabled=True)
    errors = dict.fromkeys(["0", "2", "3", "6", "8", "11", "13"], "KeyError")
    errors |= dict.fromkeys(["4", "9", "14"], "ZeroDivisionError")
    run_all(jobs, endpoint, errors)
    assert dead_letters(jobs) == errors


def test_a_fifo_group_keeps_its_order_around_a_bad_message(rig, endpoint):
    jobs = rig(PAUSED, name="jobs.fifo", queue=dead_letter(2, "other.fifo"))
    jobs.queue.fill("1", "2", "3", "4", group="g")
    jobs.update(Enabled=True)
    batches = run_all(jobs, endpoint, {"2": "KeyError"})
    assert batches == [["1", "2", "3", "4"], ["1"], ["2"], ["3"], ["4"]]
    assert dead_letters(jobs) == {"2": "KeyError"}


def test_like_aws_the_whole_batch_shares_one_fate(rig, endpoint):
    jobs = rig(queue=dead_letter(2), like_aws=True)
    jobs.queue.fill("good", "bad")
    run_all(jobs, endpoint, {"bad": "KeyError"})
    assert dead_letters(jobs) == {"good": "KeyError", "bad": "KeyError"}


def test_the_last_attempt_is_alone_after_a_restart_too(rig, endpoint, tmp_path):
    options = {"queue": dead_letter(2), "data": tmp_path / "data"}
    jobs = rig(**options)
    jobs.queue.fill("good", "bad")
    endpoint.next().fail()
    jobs.failures_noted(2)
    jobs.server.stop()
    assert sorted(run_all(rig(**options), endpoint, {})) == [["bad"], ["good"]]


def test_a_chain_of_queues_counts_attempts_from_the_start_of_each(start_server, endpoint, tmp_path):
    config = write_config(tmp_path, endpoint, "enabled = false", queue=dead_letter(2))
    config.write_text(f"{config.read_text()}\n[queues.first]\n{dead_letter(1, 'jobs')}")
    jobs = Rig(start_server(config=config, frozen=True))
    first = Rig(jobs.server, "first").queue
    first.fill("good", "bad")
    for _ in range(2):
        jobs.server.client("sqs").receive_message(QueueUrl="first", MaxNumberOfMessages=10)
        jobs.server.advance(30)
    jobs.update(Enabled=True)
    batches = run_all(jobs, endpoint, {"bad": "KeyError"})
    assert sorted(map(len, batches)) == [1, 1, 2]


def test_most_attempts_of_a_long_outage_are_in_full_batches():
    sizes = [size_on_attempt(attempt, 100, max_receives=None) for attempt in range(1, 11)]
    assert sizes == [100, 100, 10, 1, 100, 100, 10, 1, 100, 100]
    assert size_on_attempt(1, 10, max_receives=1) == 10


def test_a_refused_connection_spends_no_receive_and_pauses_longer_each_time(
    start_server, tmp_path, caplog
):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        port = unheard.getsockname()[1]
        down = SimpleNamespace(url=f"http://127.0.0.1:{port}/?token=secret")
        config = write_config(tmp_path, down, queue=dead_letter(1))
        jobs = Rig(start_server(config=config, frozen=True))
        jobs.queue.send("a")
        tries = []
        for second in range(8):
            jobs.server.wait_until_idle()
            [message] = jobs.peek()
            tries += [(second, message["LastError"]["Message"])]
            assert (message["State"], message["ReceiveCount"]) == ("ready", 0)
            jobs.server.advance(1)
        # Each try's error has a request id of its own.
        first_seen = {error: second for second, error in reversed(tries)}
        assert sorted(first_seen.values()) == [0, 1, 3, 7]
        [finding], [series] = waiting(jobs.server)
        assert "Connection refused" in finding["Cause"] and 'reason="cannot-start"' in series
        assert caplog.text.count("cannot be reached") == 1 and "secret" not in caplog.text

    with closing(Endpoint(port)) as endpoint:
        jobs.server.advance(8)
        invocation = endpoint.next()
        assert invocation.receive_counts == [1]
        invocation.reply()
        eventually(lambda: waiting(jobs.server) == ([], []))


@pytest.mark.sqlite_only
@pytest.mark.parametrize("like_aws", [False, True])
def test_a_handler_that_cannot_load(start_server, tmp_path, caplog, like_aws):
    (tmp_path / "app.py").write_text("import reqeusts")
    config = write_config(tmp_path, SimpleNamespace(url=""), queue=dead_letter(1))
    config.write_text(config.read_text().replace('url = ""', 'handler = "app.handler"'))
    jobs = Rig(start_server(config=config, frozen=True, like_aws=like_aws))
    jobs.queue.send("a")
    jobs.server.wait_until_idle()
    assert "No module named 'reqeusts'" in caplog.text
    (tmp_path / "app.py").write_text("handler = lambda event, context: None")
    jobs.server.advance(30)
    jobs.server.wait_until_idle()
    assert jobs.queue.counts() == (0, 0, 0)
    assert dead_letters(jobs) == ({"a": "Runtime.ImportModuleError"} if like_aws else {})
