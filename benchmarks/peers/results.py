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


KINDS = ("standard", "fifo")
BATCHES = (1, 10)
CASES = [Case(kind, batch) for kind in KINDS for batch in BATCHES]

# By batch size.
OVER_PEER = {"fauxqs": {1: 1.0, 10: 0.7}, "fauxqs-disk": {1: 3, 10: 7}, "rustack": {}}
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

    @property
    def failed(self) -> bool:
        return bool(self.latency_failure) or any(each.failure for each in self.cases.values())


@dataclass(frozen=True)
class Comparison:
    """Two servers' figures from the same rounds. A ratio above 1 is in keepq's favour."""

    what: str
    workload: str
    ours: list[float]
    theirs: list[float]
    target: float | None = None
    is_cost: bool = False

    @property
    def ratios(self) -> list[float]:
        pairs = zip(self.ours, self.theirs, strict=True)
        return [theirs / ours if self.is_cost else ours / theirs for ours, theirs in pairs]

    @property
    def missed(self) -> bool:
        return self.target is not None and statistics.median(self.ratios) < self.target


def against_peers(keepq: Result, peers: list[Result]) -> Iterator[Comparison]:
    for peer in peers:
        if (targets := OVER_PEER.get(peer.contender.name)) is not None:
            what = f"Messages/s, against {peer.contender.label}"
            for case in CASES:
                yield from _rates(what, case, keepq, peer.cases[case], targets.get(case.batch))
    for batch, target in FIFO_OVER_STANDARD.items():
        what, standard = "Messages/s, against its own standard queue", Case("standard", batch)
        yield from _rates(what, Case("fifo", batch), keepq, keepq.cases[standard], target)


def against_keys(plain: Result, keyed: Result) -> Iterator[Comparison]:
    for case in CASES:
        yield from _rates("Messages/s with keys, against none", case, keyed, plain.cases[case])


def _rates(
    what: str, case: Case, result: Result, theirs: Rounds, target: float | None = None
) -> Iterator[Comparison]:
    """Nothing if either side failed, which the table of servers says."""
    ours = result.cases[case]
    if not ours.failure and not theirs.failure:
        yield Comparison(what, str(case), ours.messages_per_s, theirs.messages_per_s, target)
