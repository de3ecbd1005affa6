"""A disk of 64 MiB. It is simulated, unless SMALL_DISK names an empty file system of that size."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from botocore.exceptions import ClientError

from tests.support.disks import bodies, create, delete, drain, health, receive, refused, send

CAPACITY_BYTES = 64 * 2**20


class SimulatedSpace:
    def __init__(self, data):
        self.data = data
        self._others_bytes = 0

    def free_bytes(self):
        ours = [self.data / name for name in ("keepq.db", "keepq.db-wal", "reserve")]
        used_bytes = sum(path.stat().st_size for path in ours if path.exists())
        return CAPACITY_BYTES - used_bytes - self._others_bytes

    def fill(self):
        self._others_bytes += self.free_bytes()

    def clear(self):
        self._others_bytes = 0


class RealSpace:
    def __init__(self, mount):
        self.data = mount / "data"
        self._filler = mount / "filler"

    def fill(self):
        with suppress(OSError), self._filler.open("ab", buffering=0) as file:
            for _ in range(CAPACITY_BYTES // 2**16):
                file.write(bytes(2**16))

    def clear(self):
        self._filler.unlink(missing_ok=True)


@pytest.fixture
def space(request, data, monkeypatch, cleanup):
    if mount := os.environ.get("SMALL_DISK"):
        space = RealSpace(Path(mount))
        space.data.mkdir()
        cleanup.callback(shutil.rmtree, space.data)
        cleanup.callback(space.clear)
        return space
    space = SimulatedSpace(data)
    request.getfixturevalue("disk").is_full = lambda path, growth: growth > space.free_bytes()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=space.free_bytes()))
    return space


def wait_for_reserve(server, space):
    deadline_s = time.monotonic() + 30
    while not (space.data / "reserve").exists():
        assert time.monotonic() < deadline_s
        server.advance(30)


def test_senders_stop_short_of_filling_the_disk_and_consumers_free_it(space, start_server, caplog):
    server = start_server(space.data)
    sqs = server.client("sqs")
    name = create(sqs, "q")
    wait_for_reserve(server, space)
    sent = []
    with pytest.raises(ClientError, match="disk is nearly full"):
        for number in range(100):
            send(sqs, name, body := f"{number:02}" * 400_000)
            sent.append(body)
    for _ in range(3):
        refused(send, sqs, name, body)
    assert caplog.text.count("nearly full") == 1
    assert drain(sqs, name) == sent
    send(sqs, name, body)
    assert health(server) == (200, "up")


@pytest.mark.parametrize(("name", "restart"), [("q", True), ("q.fifo", False)])
def test_consumers_work_on_while_another_program_takes_every_free_byte(
    space, start_server, caplog, name, restart
):
    server = start_server(space.data)
    sqs = server.client("sqs")
    create(sqs, name)
    wait_for_reserve(server, space)
    sent = [f"{number:04}" * 250 for number in range(int(os.environ.get("BACKLOG", 400)))]
    for at in range(0, len(sent), 10):
        send(sqs, name, *sent[at : at + 10], group=str(at % 70))
    if restart:
        server.stop()
        space.fill()
        sqs = server.start().client("sqs")

    space.fill()
    assert "disk is nearly full" in refused(send, sqs, name, "no room")
    assert health(server) == (200, "disk-full")
    received = []
    while messages := receive(sqs, name):
        space.fill()
        delete(sqs, name, messages)
        space.fill()
        received += bodies(messages)
    assert sorted(received) == sorted(sent)
    assert len(caplog.records) <= 2

    space.clear()
    send(sqs, name, "room again")
    assert health(server) == (200, "up")
    wait_for_reserve(server, space)


def test_a_commit_that_reports_a_full_disk_after_it_took_effect_is_not_run_again(
    disk, data, start_server
):
    sqs = start_server(data).client("sqs")
    name = create(sqs, "q")
    # The log can grow but the database cannot, so the checkpoint that ends a commit fails.
    disk.is_full = lambda path, growth: path.name == "keepq.db"
    for number in range(24):
        with suppress(ClientError):
            send(sqs, name, f"{number:02}" * 400_000)
    disk.is_full = lambda path, growth: False
    numbers = [body[:2] for body in drain(sqs, name)]
    assert numbers
    assert sorted(numbers) == sorted(set(numbers))
