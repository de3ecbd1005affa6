"""Measures handlers' memory, and ends those that take too much. Only Linux says what they use."""

import asyncio
import logging
import os
import re
import sys
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from io import FileIO
from typing import TYPE_CHECKING, NamedTuple

from keepq.base.limits import Limits
from keepq.services.lambda_.runtime.machine import machine_bytes

if TYPE_CHECKING:
    from keepq.services.lambda_.runtime.handler_process import HandlerProcess

MB = 1024 * 1024
_BUSY_CHECK_S = 0.1
_IDLE_CHECK_S = 2
_STATUS = re.compile(rb"VmHWM:\s*(\d+).*?RssFile:\s*(\d+)", re.DOTALL)

logger = logging.getLogger(__name__)


class Peak(NamedTuple):
    resident_mb: int = 0
    own_mb: int = 0
    """Without mapped files, which the system can take back."""


def peak_of(pid: int) -> Peak | None:
    with suppress(OSError), FileIO(f"/proc/{pid}/status") as status:
        if found := _STATUS.search(status.read(4096)):
            peak_kb, files_kb = map(int, found.groups())
            return Peak(peak_kb // 1024, (peak_kb - files_kb) // 1024)
    return None


class MemoryGuard:
    """It looks only while there are processes, and in real time, as memory grows."""

    def __init__(self, limits: Limits, processes: "Collection[HandlerProcess]") -> None:
        self.nodes_on_machine = 1
        self._limits = limits
        self._processes = processes
        self._machine_bytes = 0
        self._timer: asyncio.TimerHandle | None = None
        self._is_busy = False

    def notice_work(self) -> None:
        if not self._is_busy and sys.platform == "linux":
            self.stop()
            self._is_busy = True
            self._timer = asyncio.get_running_loop().call_later(_BUSY_CHECK_S, self._check)

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _check(self) -> None:
        living = {each.group_id: each for each in self._processes if not each.killed}
        self._is_busy = any(not each.is_idle for each in living.values())
        if living:
            delay_s = _BUSY_CHECK_S if self._is_busy else _IDLE_CHECK_S
            self._timer = asyncio.get_running_loop().call_later(delay_s, self._check)
        used = _bytes_by_group(living.keys())
        share_bytes, total_bytes = self._share_bytes(), used.total()
        for group, used_bytes in used.most_common():
            process = living[group]
            process.note_memory(used_bytes // MB)
            size_mb = process.function.program.memory_mb
            if self._limits.memory_size_enforced and used_bytes > size_mb * MB:
                cause = f"its memory size is {size_mb} MB"
            elif share_bytes and total_bytes > share_bytes:
                cause = (
                    f"all handlers together may use {share_bytes // MB} MB"
                    " (max_handler_memory_percent under [limits])"
                )
            else:
                continue
            name = process.function.address.name
            logger.warning("A process of %s was ended at %d MB: %s", name, used_bytes // MB, cause)
            process.kill_for_memory()
            total_bytes -= used_bytes

    def _share_bytes(self) -> int:
        self._machine_bytes = self._machine_bytes or machine_bytes()
        percent = self._limits.max_handler_memory_percent
        return self._machine_bytes * percent // 100 // self.nodes_on_machine


def _bytes_by_group(groups: Collection[int | None]) -> Counter[int]:
    """Of every process in these process groups, without mapped files."""
    used: Counter[int] = Counter()
    page_bytes = os.sysconf("SC_PAGE_SIZE")
    for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208 (paths cost twice as much)
        try:
            if (group := os.getpgid(int(pid))) in groups:
                with FileIO(f"/proc/{pid}/statm") as statm:
                    _, resident, shared, *_ = statm.read(256).split()
                used[group] += (int(resident) - int(shared)) * page_bytes
        except (OSError, ValueError):
            continue  # It has just ended.
    return used
