"""The machine's wall clock is set, as by NTP or by hand."""

import sys
import time

import pytest

from keepq.base.clock import Clock
from keepq.store.sqlite import SqliteStore
from tests.disks import stepped_clock
from tests.support import processes
from tests.support.disks import bodies, create, drain, receive, send
from tests.support.samples import FOLDER, MADE_AT_MS, copy_directory
from tests.support.store import HIDE_MS, RETENTION_MS, Queue

MONTH_S = 30 * 24 * 3600


@pytest.mark.parametrize("store_kind", ["sqlite", "postgres"])
def test_steps_change_nothing_while_a_process_runs_or_is_down(
    serve, store_flags, data, tmp_path, monkeypatch, store_kind
):
    def set_clock(offset_s):
        (tmp_path / "next").write_text(str(offset_s))
        (tmp_path / "next").replace(tmp_path / "offset")

    def start():
        return serve(*store_flags(data), env={"WALL_CLOCK_FILE": str(tmp_path / "offset")})

    def check(sqs):
        assert send(sqs, "q.fifo", "held") == held_ids
        assert receive(sqs, "q.fifo") == receive(sqs, "delayed") == []
        assert bodies(receive(sqs, "ready", VisibilityTimeout=0)) == ["ready"]

    monkeypatch.setattr(processes, "KEEPQ", [sys.executable, "-P", stepped_clock.__file__])
    set_clock(0)
    server = start()
    sqs = server.client()
    send(sqs, create(sqs, "ready"), "ready")
    send(sqs, create(sqs, "delayed", DelaySeconds="900"), "delayed")
    held_ids = send(sqs, create(sqs, "q.fifo", VisibilityTimeout="900"), "held")
    assert bodies(receive(sqs, "q.fifo")) == ["held"]
    for offset_s in (MONTH_S, -MONTH_S):
        set_clock(offset_s)
        check(sqs)

    server.kill()
    set_clock(2 * MONTH_S)
    sqs = start().client()
    check(sqs)
    assert drain(sqs, "ready") == ["ready"]
    send(sqs, "ready", "new")
    [message] = receive(sqs, "ready", MessageSystemAttributeNames=["SentTimestamp"])
    shown_offset_s = int(message["Attributes"]["SentTimestamp"]) / 1000 - time.time()
    assert shown_offset_s == pytest.approx(2 * MONTH_S if store_kind == "sqlite" else 0, abs=600)


class Machine(Clock):
    """Its wall clock, uptime and boot are set by hand."""

    wall_ms, up_ms, boot = 2 * 10**12, 10**6, "first"

    def now_ms(self):
        return self.wall_ms

    def uptime_ms(self):
        return self.up_ms

    def boot_id(self):
        return self.boot


@pytest.mark.parametrize(
    ("step_before_ms", "wall_moves_ms", "ready_held_delayed"),
    [
        (0, -RETENTION_MS, (1, 1, 0)),
        (0, HIDE_MS, (2, 0, 0)),
        (0, RETENTION_MS, (2, 0, 0)),
        (RETENTION_MS, HIDE_MS - 1, (1, 1, 0)),
        (-RETENTION_MS, HIDE_MS, (2, 0, 0)),
    ],
)
async def test_reboot_lasts_as_long_as_the_wall_clock_moved_forwards(
    tmp_path, step_before_ms, wall_moves_ms, ready_held_delayed
):
    machine = Machine()
    queue = await Queue.create(SqliteStore(tmp_path, machine), "q")
    await queue.send("held", "ready")
    await queue.take(1)
    machine.wall_ms += step_before_ms
    await queue.store.close()

    machine.boot, machine.up_ms = "second", 0
    machine.wall_ms += wall_moves_ms
    queue.store = SqliteStore(tmp_path, machine)
    assert await queue.counts() == ready_held_delayed
    await queue.store.close()


async def test_neither_a_start_a_year_ahead_nor_sleep_counts_towards_retention(tmp_path):
    machine = Machine()
    queue = await Queue.create(SqliteStore(tmp_path, machine), "q")
    await queue.send("a")
    for boot, step_ms in (("ahead", 12_000 * MONTH_S), ("back", -12_000 * MONTH_S)):
        await queue.store.close()
        machine.boot = boot
        machine.wall_ms += step_ms
        queue.store = SqliteStore(tmp_path, machine)
        assert await queue.expire() == []
    await queue.take()
    machine.up_ms += RETENTION_MS  # The steady clock stands still, as it does in sleep.
    assert await queue.counts() == (1, 0, 0)
    await queue.store.close()
    queue.store = SqliteStore(tmp_path, machine)
    assert await queue.counts() == (1, 0, 0)
    await queue.store.close()


async def test_data_of_the_first_format_counts_as_idle_since_its_last_write(tmp_path):
    clock = Clock(frozen=True)
    clock.frozen_at_ms = MADE_AT_MS + 12_000 * MONTH_S
    store = SqliteStore(copy_directory(FOLDER / "format-1", tmp_path), clock)
    assert max((await store.oldest_ages_ms()).values()) < 3_600_000
    await store.close()
