"""The order of a run: starts, a warm-up, then rounds in which the servers take turns."""

import argparse
import sys
from collections.abc import Awaitable, Iterator
from pathlib import Path

from benchmarks import load
from benchmarks.connection import RequestFailed
from benchmarks.peers.contenders import Contender
from benchmarks.peers.process import Process
from benchmarks.peers.results import CASES, CONNECTIONS, Case, Result

STARTS = 3
DRAIN_LIMIT_S = 12
LATENCY_ROUNDS = 3
LATENCY_S = 2


class Entrant:
    """A contender's process, and what has been measured of it."""

    def __init__(self, contender: Contender, scratch: Path) -> None:
        self.contender = contender
        self.process = Process(contender, scratch)
        self.result = Result(contender)

    async def start(self) -> None:
        self.result.starts_s.append(await self.process.restart())
        await self.process.settle()
        self.result.idle_mib = self.process.rss_mib()

    async def warm_up(self) -> None:
        if self.contender.warm_up_s:
            for case in CASES:
                await self.throughput(case, self.contender.warm_up_s / len(CASES), counts=False)

    async def throughput(self, case: Case, seconds: float, counts: bool = True) -> None:
        rounds = self.result.cases[case]
        if rounds.failure:
            return
        cpu_before_s = self.process.cpu_s()
        work = load.measure(self._workload(case.kind), seconds, case.batch)
        run, rounds.failure = await self._checked(work)
        if run is None:
            await self.warm_up()  # It was restarted.
        elif counts and not rounds.failure:
            rounds.messages_per_s.append(run.messages_per_s)
            cpu_s = self.process.cpu_s() - cpu_before_s
            rounds.cpu_us_per_message.append(cpu_s / run.deleted * 1e6)
            self.result.generator_share = max(self.result.generator_share, run.generator_share)

    async def latency(self, per_s: int, seconds: float) -> None:
        result, plain = self.result, self.result.cases[Case("standard", 1)]
        if plain.rate < per_s:
            result.latency_failure = "failed" if plain.failure else "slower than this rate"
        if not result.latency_failure:
            work = load.measure(self._workload("standard"), seconds, per_s=per_s)
            run, failure = await self._checked(work)
            if run is not None:
                result.latencies.send_ms += run.times_ms["send"]
                result.latencies.cycle_ms += run.times_ms["cycle"]
            result.latency_failure = failure and f"failed: {failure}"

    def _workload(self, kind: str) -> load.Workload:
        return load.Workload(
            self.process.url, CONNECTIONS, kind, self.contender.key, grace_s=DRAIN_LIMIT_S
        )

    async def _checked(self, work: Awaitable[load.Turn]) -> tuple[load.Turn | None, str]:
        """The run, and why it failed if it did."""
        try:
            run = await work
        except RequestFailed as error:
            failure = str(error)
        else:
            self.result.loaded_mib = max(self.result.loaded_mib, self.process.rss_mib())
            await self.process.settle()
            return run, ""
        await self.process.restart()  # Abandoned calls would take CPU from the others' rounds.
        return None, failure


async def contest(
    contenders: list[Contender], options: argparse.Namespace, scratch: Path
) -> list[Result]:
    entrants = [Entrant(contender, scratch) for contender in contenders]
    try:
        announce("Starting and warming up")
        for entrant in entrants * min(STARTS, options.rounds):
            await entrant.start()
        for entrant in entrants:
            await entrant.warm_up()
        for number in range(options.rounds):
            announce(f"Round {number + 1} of {options.rounds}")
            for case in CASES:
                for entrant in _in_turn(entrants, number):
                    await entrant.throughput(case, options.seconds)
        announce("Latency")
        for number in range(min(LATENCY_ROUNDS, options.rounds)):
            for entrant in _in_turn(entrants, number):
                await entrant.latency(options.rate, min(LATENCY_S, 2 * options.seconds))
    finally:
        for entrant in entrants:
            entrant.process.stop()
    return [entrant.result for entrant in entrants]


def _in_turn(entrants: list[Entrant], round_number: int) -> Iterator[Entrant]:
    """Every other round runs backwards, so that no server always follows the same one."""
    for entrant in reversed(entrants) if round_number % 2 else entrants:
        limit = entrant.contender.rounds_max
        if limit is None or round_number < limit:
            yield entrant


def announce(stage: str) -> None:
    print(stage, file=sys.stderr, flush=True)
