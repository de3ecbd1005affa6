"""The machine's memory and cores, or as much as a container or a service manager allows."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS_ROOT = Path("/sys/fs/cgroup")


def machine_bytes() -> int:
    limits = [*_numbers("", "memory.max"), *_numbers("memory", "memory.limit_in_bytes")]
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical_bytes, *(size_bytes for (size_bytes,) in limits)])


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quotas = [*_numbers("", "cpu.max"), *_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([cores, *(math.ceil(quota / period) for quota, period in quotas if quota > 0)])


def _numbers(controller: str, *names: str) -> Iterator[list[int]]:
    """What these files hold, for this process's cgroup and each above it.

    Version 2 has the controller "". No limit is spelled "max" there, and -1 in version 1.
    """
    with suppress(OSError):
        for line in _OWN_GROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller not in controllers.split(","):
                continue
            group = Path(path.lstrip("/"))
            for each in (group, *group.parents):
                folder = _GROUPS_ROOT / controller / each
                with suppress(OSError, ValueError):
                    texts = [(folder / name).read_text() for name in names]
                    yield [int(word) for text in texts for word in text.split()]
