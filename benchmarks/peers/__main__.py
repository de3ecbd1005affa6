"""Measure keepq beside other SQS servers and an earlier keepq: `make bench`, with options in ARGS.

Exits with status 1 if keepq misses a target or fails the check of what it delivered.
"""

import argparse
import shutil
import sys
from pathlib import Path

from benchmarks.connection import RequestFailed
from benchmarks.peers import earlier
from benchmarks.peers.chart import svg
from benchmarks.peers.contenders import PEERS, build_commit, build_keepq, with_keys
from benchmarks.peers.contest import contest
from benchmarks.peers.process import StartFailed
from benchmarks.peers.results import against_keys, against_peers
from benchmarks.peers.tables import ratios_table, servers_tables
from benchmarks.support import INSTALLED, Report, install, positive, run

EARLIER_COMMIT = "065e430"
"""Version 0.1.0."""
AGAINST_EARLIER = {"backlog": earlier.backlog, "postgres": earlier.postgres, "quiet": earlier.quiet}
ROWS = ["peers", "keys", *AGAINST_EARLIER]
QUICK = {"peers": ["fauxqs", "rustack"], "rounds": 2, "seconds": 0.3, "waiting": 10_000}


async def measure(options: argparse.Namespace, scratch: Path, report: Report) -> None:
    keepq = build_keepq(options.python)
    keyed = [with_keys(keepq)] if "keys" in options.rows else []
    peers = [PEERS[name] for name in PEERS if name in options.peers and "peers" in options.rows]
    for peer in peers:
        install(f"{peer.package}/.installed")
    later_rows = [row for name, row in AGAINST_EARLIER.items() if name in options.rows]
    if later_rows:
        builds = earlier.Builds(keepq, build_commit(options.python, options.commit))

    options.output.mkdir(parents=True, exist_ok=True)
    tables, comparisons = [], []

    def add(table: str) -> None:
        """Each is kept at once, so that a failure in a later row loses nothing."""
        print(f"\n{table}\n", flush=True)
        tables.append(table)
        (options.output / "peers.md").write_text("\n\n".join(tables) + "\n", encoding="utf-8")

    if "peers" in options.rows or keyed:
        results = await contest([keepq, *keyed, *peers], options, scratch)
        own, others = results[: 1 + len(keyed)], results[1 + len(keyed) :]
        comparisons += against_peers(own[0], others)
        if keyed:
            comparisons += against_keys(*own)
        report.misses += sum(result.failed for result in own)
        add(servers_tables(results, options.rate))
        add(ratios_table(comparisons))
        if peers:
            (options.output / "peers.svg").write_text(svg([own[0], *others]), encoding="utf-8")
    for row in later_rows:
        found = await row(builds, options, scratch)
        comparisons += found
        add(ratios_table(found))
    print(f"Wrote the results in {options.output}")
    report.misses += sum(each.missed for each in comparisons)


def program(name: str) -> Path:
    if not (found := shutil.which(name)):
        raise argparse.ArgumentTypeError(f"{name} is not a program")
    return Path(found).resolve()


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, default=ROWS, help="what to measure")
    add("--quick", action="store_true", help="a rough look, with smaller defaults")
    add("--python", type=program, default=sys.executable, help="runs both builds of keepq")
    add("--commit", default=EARLIER_COMMIT, help="the hash of the earlier keepq")
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="run these beside keepq")
    add("--rounds", type=positive, default=5, help="of each workload; slow peers get fewer")
    add("--seconds", type=float, default=1.25, help="of sending in a round")
    add("--waiting", type=positive, default=100_000, help="messages in the backlog")
    add("--rate", type=positive, default=300, help="messages a second for latency")
    add("--output", type=Path, default=INSTALLED / "results", help="folder for tables and chart")
    options, _ = parser.parse_known_args()
    if not options.seconds * options.rate >= 1:
        parser.error("--seconds must be long enough for a message at --rate")
    if options.quick:
        parser.set_defaults(**QUICK)
    try:
        return run(measure, parser)
    except (StartFailed, RequestFailed) as error:
        sys.exit(f"FAILED: {error}")


if __name__ == "__main__":
    sys.exit(main())
