"""What a run found, and the targets that it is held to."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks.peers.contenders import Contender

CONNECTIONS = 32


class Case(NamedTuple):
    kind: str
    batch: int

    def __str__(self) -> str:
        return f"{'FIFO' if self.kind == 'fifo' else 'Standard'}, batch {self.batch}"


CASES = [Case(kind, batch) for kind in ("standard", "fifo") for batch in (1, 10)]

# By batch size.
OVER_SYNCED = {1: 3, 10: 7}
OVER_IN_MEMORY = {1: 0.8, 10: 0.75}
FIFO_OVER_STANDARD = {1: 0.75, 10: 0.7}
AWS_FIFO_PER_S = {1: 3000, 10: 30_000}


@dataclass
class Rounds:
    """One server's rounds of one case. A single failure voids them all."""

    messages_per_s: list[float] = field(default_factory=list)
    cpu_us_per_message: list[float] = field(default_factory=list)
    failure: str = ""

    @property
    def rate(self) -> float:
        return 0 if self.failure else statistics.median(self.messages_per_s)


@dataclass
class Latencies:
    send_ms: list[float] = field(default_factory=list)
    cycle_ms: list[float] = field(default_factory=list)


@dataclass
class Result:
    contender: Contender
    cases: dict[Case, Rounds] = field(default_factory=lambda: {case: Rounds() for case in CASES})
    latencies: Latencies = field(default_factory=Latencies)
    latency_failure: str = ""
    starts_s: list[float] = field(default_factory=list)
    idle_mib: float = 0
    loaded_mib: float = 0
    generator_share: float = 0
    """The most of a core that the load generator used in a round."""


class Comparison(NamedTuple):
    case: Case
    against: str
    ratio: float
    target: float


def comparisons(keepq: Result, peers: list[Result]) -> Iterator[Comparison]:
    """keepq's median over that of the fastest peer of each sort that passed, and over its own."""
    for syncs, sort, targets in (
        (True, "Fastest peer that syncs", OVER_SYNCED),
        (False, "Fastest in-memory peer", OVER_IN_MEMORY),
    ):
        for case in CASES:
            rates = {
                peer.contender.label: peer.cases[case].rate
                for peer in peers
                if peer.contender.syncs == syncs and peer.cases[case].rate
            }
            if fastest := max(rates, key=rates.get, default=None):
                ratio = keepq.cases[case].rate / rates[fastest]
                yield Comparison(case, f"{sort}: {fastest}", ratio, targets[case.batch])
    for batch, target in FIFO_OVER_STANDARD.items():
        fifo = Case("fifo", batch)
        standard_rate = keepq.cases[Case("standard", batch)].rate
        ratio = keepq.cases[fifo].rate / standard_rate if standard_rate else 0
        yield Comparison(fifo, "Its own standard rate", ratio, target)
