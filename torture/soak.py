"""Watches memory and disk under a steady load."""

import asyncio
import statistics

import psutil

from benchmarks.support import MIB, disk_mib
from tests.support.postgres import sql
from torture.rig import Broken, Rig

SOAK_S = 20 * 60
_SAMPLE_EVERY_S = 5
_GROWTH_MAX = 1.1
_NOISE_MIB = 2


def thirds(samples: list[float]) -> list[float]:
    size = len(samples) // 3
    return [statistics.median(samples[n * size : (n + 1) * size]) for n in range(3)]


def is_flat(samples_mib: list[float]) -> bool:
    """The first third does not count: caches and five minutes of deduplication ids fill in it."""
    _, middle, last = thirds(samples_mib)
    return last <= middle * _GROWTH_MAX + _NOISE_MIB


async def soak(rig: Rig) -> None:
    samples: dict[str, list[float]] = {"memory": [], "disk": []}
    for _ in range(SOAK_S // _SAMPLE_EVERY_S):
        await asyncio.sleep(_SAMPLE_EVERY_S)
        sizes = [psutil.Process(node.process.pid).memory_info().rss for node in rig.nodes]
        samples["memory"].append(max(sizes) / MIB)
        samples["disk"].append(await asyncio.to_thread(_stored_mib, rig))
    store = "PostgreSQL" if rig.database_url else "SQLite"
    for name, values in samples.items():
        figures = ", ".join(f"{each:.1f}" for each in thirds(values))
        print(f"{store}: median {name} in each third of the soak: {figures} MiB", flush=True)
    if growing := [name for name, values in samples.items() if not is_flat(values)]:
        raise Broken(f"{' and '.join(growing)} kept growing")


def _stored_mib(rig: Rig) -> float:
    if rig.database_url is None:
        return disk_mib(rig.data)
    return sql(rig.primary.url(), "SELECT pg_database_size(current_database())")[0][0] / MIB
