"""The results as Markdown tables."""

from collections.abc import Iterable
from statistics import median

from benchmarks.peers.results import AWS_FIFO_PER_S, CASES, Case, Comparison, Result, Rounds
from benchmarks.support import percentile


def servers_tables(results: list[Result], latency_per_s: int) -> str:
    keepq = results[0]
    sections = [
        "Messages a second: the median round, with the slowest and the fastest.",
        _table(
            ["Server", "Rounds", *map(str, CASES)],
            (
                [
                    each.contender.label,
                    str(max(len(rounds.messages_per_s) for rounds in each.cases.values())),
                    *map(_rate, each.cases.values()),
                ]
                for each in results
            ),
        ),
        "\n".join(
            f"- {each.contender.label} failed ({case}): {rounds.failure}."
            for each in results
            for case, rounds in each.cases.items()
            if rounds.failure
        ),
        _table(["High-throughput FIFO, a second", "keepq", "AWS's quota"], _quotas(keepq)),
        "Server CPU for each message, in µs, then resident memory and time to the first reply.",
        _table(
            ["Server", *map(str, CASES), "Idle, MiB", "Loaded, MiB", "Start, s"],
            map(_costs, results),
        ),
        f"Latency in ms at {latency_per_s} messages a second (standard, batch 1, open loop).",
        _table(
            ["Server", "Send p50", "Send p99", "Cycle p50", "Cycle p99"], map(_latency, results)
        ),
    ]
    shares = "; ".join(f"{each.generator_share:.0%} for {each.contender.label}" for each in results)
    sections.append(f"The most of a core that the load generator used: {shares}.")
    return "\n\n".join(filter(None, sections))


def ratios_table(comparisons: list[Comparison]) -> str:
    head = ["Measured", "Workload", "keepq", "The other", "Ratio (rounds)", "Target"]
    return _table(head, map(_ratio, comparisons), words=2)


def _table(head: list[str], rows: Iterable[list[str]], words: int = 1) -> str:
    """The first `words` columns are text, and the rest figures."""
    first, *lines = (f"| {' | '.join(row)} |" for row in (head, *rows))
    return "\n".join([first, "|" + "---|" * words + "--:|" * (len(head) - words), *lines])


def _rate(rounds: Rounds) -> str:
    if rounds.failure:
        return "failed"
    rates = rounds.messages_per_s
    spread = f" ({min(rates):,.0f} to {max(rates):,.0f})" if len(rates) > 1 else ""
    return f"{rounds.rate:,.0f}{spread}"


def _ratio(comparison: Comparison) -> list[str]:
    ratios = comparison.ratios
    ratio = f"**{median(ratios):.2f}**" if comparison.missed else f"{median(ratios):.2f}"
    figures = median(comparison.ours), median(comparison.theirs)
    return [
        comparison.what,
        comparison.workload,
        *(f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}" for figure in figures),
        f"{ratio} ({min(ratios):.2f} to {max(ratios):.2f})",
        "" if comparison.target is None else f"{comparison.target:g}",
    ]


def _quotas(keepq: Result) -> Iterable[list[str]]:
    for batch, label in ((1, "Calls of each action, all three at once"), (10, "Batched messages")):
        yield [label, f"{keepq.cases[Case('fifo', batch)].rate:,.0f}", f"{AWS_FIFO_PER_S[batch]:,}"]


def _costs(result: Result) -> list[str]:
    return [
        result.contender.label,
        *(
            "failed" if rounds.failure else f"{median(rounds.cpu_us_per_message):,.0f}"
            for rounds in result.cases.values()
        ),
        f"{result.idle_mib:.0f}",
        f"{result.loaded_mib:.0f}",
        f"{median(result.starts_s):.2f}",
    ]


def _latency(result: Result) -> list[str]:
    if result.latency_failure:
        return [result.contender.label, result.latency_failure, "", "", ""]
    samples = result.latencies.send_ms, result.latencies.cycle_ms
    figures = (f"{percentile(each, percent):.1f}" for each in samples for percent in (50, 99))
    return [result.contender.label, *figures]
