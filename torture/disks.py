"""Faults of the disk and the clock, and the patches that put a server under them.

A run tells its servers what to suffer through files in their working directory.
"""

import asyncio
import os
import sys
from pathlib import Path

import apsw

from keepq.store.sqlite import store
from tests.disks.stepped_clock import shift_wall_clock
from tests.disks.volatile import VolatileDisk, cut_power
from torture.rig import Rig

ON_FAULTY_DISK = "torture.disks:use_faulty_disk"
ON_STEPPED_CLOCK = "torture.disks:use_stepped_clock"

_SYNCS_FAIL = Path("syncs-fail")
_DISK_FULL = Path("disk-full")
_POWER_FAILS = Path("power-fails")
_CLOCK_OFFSET = Path("clock-offset")
_OFFSETS_S = [sign * size for sign in (-1, 1) for size in (20, 3_600, 30 * 86_400)]


async def power_loss(rig: Rig) -> None:
    [node] = rig.nodes
    await node.kill()
    cut_power(rig.data, rig.chance)
    await node.start()


async def clean_power_loss(rig: Rig) -> None:
    """Nothing is torn, so that a server that does not sync loses messages but can still start."""
    [node] = rig.nodes
    await node.kill()
    cut_power(rig.data)
    await node.start()


async def power_loss_during_sync(rig: Rig) -> None:
    """When there is most to tear."""
    await _kill_during_sync(rig)
    cut_power(rig.data, rig.chance)
    await rig.start()


async def kill_during_sync_then_power_loss(rig: Rig) -> None:
    """The second server finds a commit that is only in the page cache."""
    await _kill_during_sync(rig)
    await rig.start()
    await asyncio.sleep(rig.chance.uniform(0, 0.3))
    await power_loss(rig)


async def failing_syncs(rig: Rig) -> None:
    await _suffer(rig, _SYNCS_FAIL)


async def failing_syncs_then_power_loss(rig: Rig) -> None:
    await _suffer(rig, _SYNCS_FAIL)
    await asyncio.sleep(rig.chance.uniform(0, 0.5))
    await power_loss(rig)


async def full_disk(rig: Rig) -> None:
    """No file can grow, and nothing warned of it."""
    await _suffer(rig, _DISK_FULL)


async def clock_steps(rig: Rig) -> None:
    for offset_s in rig.chance.sample(_OFFSETS_S, len(_OFFSETS_S)):
        _set_clock(rig, offset_s)
        await asyncio.sleep(rig.chance.uniform(0.1, 0.6))


async def clock_step_while_down(rig: Rig) -> None:
    node = rig.any_node()
    await node.kill()
    _set_clock(rig, rig.chance.choice(_OFFSETS_S))
    await node.start()


class _FaultyDisk(VolatileDisk):
    def sync_fails(self, path: Path) -> bool:
        if _POWER_FAILS.exists():
            _POWER_FAILS.unlink()
            os.read(os.pipe()[0], 1)  # Never returns. The run kills us here.
        return _SYNCS_FAIL.exists()

    def is_full(self, path: Path, growth_bytes: int) -> bool:
        return _DISK_FULL.exists()


def use_faulty_disk() -> None:
    global _disk  # apsw forgets a file system that nothing refers to.
    _disk = _FaultyDisk()
    sys.unraisablehook = lambda _: None  # apsw would report each planned fault.


def use_stepped_clock() -> None:
    shift_wall_clock(lambda: int(_CLOCK_OFFSET.read_text()) if _CLOCK_OFFSET.exists() else 0)


def sync_off() -> None:
    """A planted bug. It begins once the schema is safe, or there would be no database to check."""
    open_database = store.open_database

    def open_unsynced(directory: Path | None) -> apsw.Connection:
        connection = open_database(directory)
        connection.pragma("synchronous", "off")
        return connection

    store.open_database = open_unsynced


async def _suffer(rig: Rig, fault: Path) -> None:
    (rig.directory / fault).touch()
    await asyncio.sleep(rig.chance.uniform(0.3, 1.5))
    (rig.directory / fault).unlink()


async def _kill_during_sync(rig: Rig) -> None:
    [node] = rig.nodes
    (rig.directory / _POWER_FAILS).touch()
    while (rig.directory / _POWER_FAILS).exists():
        node.require_alive()
        await asyncio.sleep(0.01)
    await node.kill()


def _set_clock(rig: Rig, offset_s: int) -> None:
    draft = rig.directory / _CLOCK_OFFSET.with_suffix(".draft")
    draft.write_text(str(offset_s))
    draft.replace(rig.directory / _CLOCK_OFFSET)
