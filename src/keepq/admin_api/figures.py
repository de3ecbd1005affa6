"""The metrics that each kind of resource has. docs/monitoring.md lists the same."""

from collections import defaultdict
from collections.abc import Sequence

from keepq.admin_api.prometheus import Family, Figure
from keepq.services.sqs.drops import Drops
from keepq.store.records import DiscardCount, DiscardReason, MessageCounts
from keepq.telemetry.counters import (
    FunctionCounters,
    MappingCounters,
    QueueCounters,
    SourceCounters,
)

QUEUE_DEPTH: list[Figure[MessageCounts]] = [
    Figure("messages_ready", lambda q: q.ready, "Messages that a receive can take."),
    Figure("messages_in_flight", lambda q: q.in_flight, "Messages received and still hidden."),
    Figure("messages_delayed", lambda q: q.delayed, "Messages that wait out a delay."),
    Figure(
        "oldest_message_age_seconds",
        lambda q: (q.oldest_age_ms or 0) / 1000,
        "Age of the oldest message, or 0 if there is none.",
    ),
]

QUEUE: list[Figure[QueueCounters]] = [
    Figure("messages_sent_total", lambda q: q.sent, "Messages accepted from senders."),
    Figure("sent_bytes_total", lambda q: q.sent_bytes, "Their bodies and attributes."),
    Figure("messages_deduplicated_total", lambda q: q.deduplicated, "Sends dropped as repeats."),
    Figure("messages_received_total", lambda q: q.received, "Deliveries, repeats included."),
    Figure("empty_receives_total", lambda q: q.empty_receives, "Receives that found nothing."),
    Figure("messages_deleted_total", lambda q: q.deleted, "Deletes, repeats included."),
    Figure("messages_expired_total", lambda q: q.expired, "Messages past the retention."),
    Figure(
        "messages_dead_lettered_total",
        lambda q: q.dead_lettered,
        "Messages that left for the dead-letter queue.",
    ),
    Figure("messages_moved_in_total", lambda q: q.moved_in, "Arrivals from another queue."),
    Figure("messages_moved_out_total", lambda q: q.moved_out, "Messages redriven or diverted."),
]

FUNCTION: list[Figure[FunctionCounters]] = [
    Figure("invocations_total", lambda f: f.invocations, "Invocations that have ended."),
    Figure("errors_total", lambda f: f.errors, "Invocations that failed or timed out."),
    Figure("throttles_total", lambda f: f.throttles, "Attempts refused for lack of capacity."),
    Figure("duration_seconds_total", lambda f: f.duration_ms / 1000, "Time in invocations."),
    Figure("concurrent_executions", lambda f: f.running, "Invocations that are running."),
    Figure("events_received_total", lambda f: f.events_received, "Asynchronous events accepted."),
    Figure("events_dropped_total", lambda f: f.events_dropped, "Asynchronous events given up."),
]

MAPPING: list[Figure[MappingCounters]] = [
    Figure("messages_polled_total", lambda m: m.polled, "Messages taken from the queue."),
    Figure("messages_filtered_total", lambda m: m.filtered, "Messages that matched no filter."),
    Figure("messages_invoked_total", lambda m: m.invoked, "Messages given to the function."),
    Figure("messages_failed_total", lambda m: m.failed, "Messages that the function failed."),
    Figure("messages_deleted_total", lambda m: m.deleted, "Messages deleted after success."),
    Figure("invocations_total", lambda m: m.invocations, "Batches that have run."),
    Figure("errors_total", lambda m: m.errors, "Batches that failed whole."),
    Figure("throttles_total", lambda m: m.throttles, "Batches that the function refused."),
    Figure("concurrent_executions", lambda m: m.running, "Batches that are running."),
]

BUS: list[Figure[SourceCounters]] = [
    Figure("messages_published_total", lambda s: s.published, "Messages or events accepted."),
    Figure("copies_filtered_total", lambda s: s.filtered, "Times that a filter did not match."),
    Figure("copies_delivered_total", lambda s: s.delivered, "Copies that their queue took."),
    Figure(
        "copies_dead_lettered_total",
        lambda s: s.dead_lettered,
        "Copies that went to their route's dead-letter queue.",
    ),
    Figure("copies_dropped_total", lambda s: s.dropped, "Copies that no queue took."),
]

TOPIC: list[Figure[SourceCounters]] = [
    *BUS,
    Figure("messages_deduplicated_total", lambda s: s.deduplicated, "Publishes that repeat."),
]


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
