"""Syncs that fail or never happen, and then a loss of power."""

import random
import shutil
from contextlib import suppress

import pytest
from botocore.exceptions import ClientError

from tests.disks.volatile import cut_power
from tests.support.disks import create, delete, drain, health, receive, refused, send


@pytest.fixture
def killed_copy(tmp_path_factory):
    """A running server's files as a kill would leave them: all written, perhaps not synced."""

    def copy(data):
        target = tmp_path_factory.mktemp("killed") / "data"
        return shutil.copytree(data, target, ignore=shutil.ignore_patterns("reserve"))

    return copy


@pytest.mark.parametrize("seed", range(2))
def test_retries_after_a_failed_sync_survive_a_loss_of_power(
    disk, data, start_server, killed_copy, caplog, seed
):
    server = start_server(data)
    sqs = server.client("sqs")
    name = create(sqs, "q.fifo")
    send(sqs, name, "deleted", "kept")
    held = receive(sqs, name, 1)

    disk.sync_fails = lambda path: True
    for _ in range(5):
        refused(send, sqs, name, "retried" * 5000)
        refused(delete, sqs, name, held)
    assert health(server) == (503, "down")
    assert caplog.text.count("The database failed") == 1

    disk.sync_fails = lambda path: False
    assert health(server) == (200, "up")
    send(sqs, name, "retried" * 5000)
    delete(sqs, name, held)
    after = killed_copy(data)
    cut_power(after, random.Random(seed) if seed else None)
    restarted = start_server(after)
    restarted.advance(60)
    assert drain(restarted.client("sqs"), name) == ["kept", "retried" * 5000]


def test_commit_that_a_killed_server_never_synced_is_synced_before_a_reply_rests_on_it(
    disk, data, start_server, killed_copy
):
    sqs = start_server(data).client("sqs")
    name = create(sqs, "q.fifo")
    disk.sync_fails = lambda path: True
    refused(send, sqs, name, "first")
    restarted = killed_copy(data)
    disk.sync_fails = lambda path: False

    sqs = start_server(restarted).client("sqs")
    send(sqs, name, "first")  # A duplicate of the commit that was found in the log.
    send(sqs, name, "second")
    after = killed_copy(restarted)
    cut_power(after)
    assert drain(start_server(after).client("sqs"), name) == ["first", "second"]


def test_checkpoint_whose_sync_failed_is_done_again(disk, data, start_server, killed_copy):
    sqs = start_server(data).client("sqs")
    name = create(sqs, "q.fifo")
    sent = [f"{n}" * 900_000 for n in range(8)]
    disk.sync_fails = lambda path: path.name == "keepq.db"
    for body in sent[:6]:
        with suppress(ClientError):  # SQLite would hide the failure, but apsw passes it on.
            send(sqs, name, body)
    disk.sync_fails = lambda path: False
    for body in sent[6:]:
        send(sqs, name, body)
    after = killed_copy(data)
    cut_power(after)
    assert drain(start_server(after).client("sqs"), name) == sent
