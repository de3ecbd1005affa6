"""Runs suites or single scenarios, and exits with status 1 if any fails."""

import argparse
import asyncio
import random
import sys

from benchmarks.support import new_event_loop, positive
from torture.run import Result, Scenario, run
from torture.scenarios import SUITES


async def _run_all(scenarios: list[Scenario], seed: int, at_once: int) -> list[Result]:
    turns = asyncio.Semaphore(at_once)

    async def in_turn(scenario: Scenario) -> Result:
        async with turns:
            return await run(scenario, seed)

    return await asyncio.gather(*map(in_turn, scenarios))


def main() -> int:
    choices = SUITES | {each.name: [each] for suite in SUITES.values() for each in suite}
    parser = argparse.ArgumentParser(prog="python -m torture", description=__doc__)
    parser.add_argument("names", nargs="+", choices=choices, metavar="NAME", help="%(choices)s")
    parser.add_argument("--seed", type=int, default=random.randrange(2**32))
    parser.add_argument("--at-once", type=positive, default=4, help="scenarios side by side")
    options = parser.parse_args()
    print(f"Seed {options.seed}", flush=True)
    scenarios = [scenario for name in options.names for scenario in choices[name]]
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        results = runner.run(_run_all(scenarios, options.seed, options.at_once))
    failed = sum(not result.passed for result in results)
    messages, kills = sum(r.messages for r in results), sum(r.kills for r in results)
    print(f"{failed} of {len(results)} scenarios failed. {messages:,} messages, {kills} kills.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
