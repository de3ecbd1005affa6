"""Measure keepq beside other SQS servers: `make bench`, with options in ARGS.

Exits with status 1 if keepq misses a target or fails the check of what it delivered.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks.peers.chart import svg
from benchmarks.peers.contenders import INSTALLED, KEEPQ, PEERS, RECIPES, Contender
from benchmarks.peers.contest import contest
from benchmarks.peers.process import StartFailed
from benchmarks.peers.results import comparisons
from benchmarks.peers.tables import markdown
from benchmarks.support import ROOT, Report, positive, run


def install(peers: list[Contender]) -> None:
    targets = [f"{INSTALLED.name}/{peer.package}/.installed" for peer in peers]
    command = ["make", "--silent", "--file", RECIPES / "Makefile", *targets]
    if targets and subprocess.run(command, cwd=ROOT).returncode:
        raise StartFailed("A peer could not be installed. Name the others with --peers.")


async def measure(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    peers = [peer for name, peer in PEERS.items() if name in options.peers]
    install(peers)
    results = await contest([KEEPQ, *peers], options, scratch)
    tables = markdown(results, options.rate)
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "peers.md").write_text(tables, encoding="utf-8")
    (options.output / "peers.svg").write_text(svg(results), encoding="utf-8")
    print(f"\n{tables}\nWrote peers.md and peers.svg in {options.output}")
    keepq, *others = results
    report.misses += sum(each.ratio < each.target for each in comparisons(keepq, others))
    report.misses += bool(keepq.latency_failure)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="run these beside keepq")
    add("--rounds", type=positive, default=5, help="of each workload; slow peers get fewer")
    add("--seconds", type=float, default=1.25, help="of sending in a round")
    add("--rate", type=int, default=300, help="messages a second for latency; 0 skips that part")
    add("--output", type=Path, default=INSTALLED / "results", help="folder for tables and chart")
    options, _ = parser.parse_known_args()
    if not options.seconds > 0 or options.rate < 0:
        parser.error("--seconds must be above 0, and --rate at least 0")
    try:
        return run(measure, parser)
    except StartFailed as error:
        sys.exit(str(error))


if __name__ == "__main__":
    sys.exit(main())
