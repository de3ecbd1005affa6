"""The metrics of discarded messages."""

from collections import defaultdict
from collections.abc import Sequence

from keepq.services.sqs.drops import Drops
from keepq.store.records import DiscardCount, DiscardReason
from keepq.telemetry.families import Family, Figure

_KEPT: list[Figure[list[DiscardCount]]] = [
    Figure("messages", lambda counts: sum(c.kept for c in counts), "Those that can be replayed."),
    Figure("bytes", lambda counts: sum(c.kept_bytes for c in counts), "The room that they take."),
    Figure(
        "messages_lost",
        lambda counts: sum(c.lost for c in counts),
        "Those that were not kept or gave way, until a day after the last.",
    ),
]
_KINDS_OF_DROP: list[tuple[str, DiscardReason]] = [
    ("queue", "expired"),
    ("queue", "filtered"),
    ("topic", "undeliverable"),
    ("bus", "undeliverable"),
    ("function", "failed"),
]
_LABELS = ("kind", "source", "account", "region", "reason")


def kept_families(counts: Sequence[DiscardCount]) -> list[Family]:
    series: defaultdict[tuple[str, ...], list[DiscardCount]] = defaultdict(list)
    for count in counts:
        kind, (account, region, name) = count.source
        if kind == "bus" and count.discard.target_arn is None:
            account = region = name = ""  # Any client can make up the name of a missing bus.
        series[kind, name, account, region, count.discard.reason].append(count)
    labelled = [(dict(zip(_LABELS, key, strict=True)), own) for key, own in series.items()]
    return [figure.family("keepq_discarded", labelled) for figure in _KEPT]


def dropped_family(drops: Drops) -> Family:
    """Each series starts at 0, so that `increase` sees the first drop."""
    return Family(
        "keepq_messages_discarded_total",
        "counter",
        "Messages that keepq dropped, kept or not.",
        [
            ({"kind": kind, "reason": reason}, drops.totals[kind, reason])
            for kind, reason in _KINDS_OF_DROP
        ],
    )
