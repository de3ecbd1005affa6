"""Prometheus's endpoint. Depths are the store's, and all other figures are this node's.

docs/monitoring.md lists the same metrics.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import get_args

from keepq.admin_api.prometheus import CONTENT_TYPE, Family, Figure, Labels, render
from keepq.base.address import Address
from keepq.base.errors import AccessDenied, ServiceUnavailable
from keepq.http.app import METRICS_PATH
from keepq.http.messages import Response
from keepq.http.rest import Route
from keepq.http.service import Call
from keepq.resources.core import Core
from keepq.services.lambda_.documents import EventSourceMapping
from keepq.services.registry import Services
from keepq.services.sqs.directory import QueueEntry
from keepq.services.sqs.drops import Drops
from keepq.store.catalog import Entry
from keepq.store.protocol import Degraded
from keepq.store.records import DiscardCount, DiscardReason, MessageCounts
from keepq.telemetry.counters import (
    FunctionCounters,
    MappingCounters,
    QueueCounters,
    SourceCounters,
)
from keepq.wire.shapes import Shape

_QUEUE_DEPTH: list[Figure[MessageCounts]] = [
    Figure("messages_ready", lambda q: q.ready, "Messages that a receive can take."),
    Figure("messages_in_flight", lambda q: q.in_flight, "Messages received and still hidden."),
    Figure("messages_delayed", lambda q: q.delayed, "Messages that wait out a delay."),
    Figure(
        "oldest_message_age_seconds",
        lambda q: (q.oldest_age_ms or 0) / 1000,
        "Age of the oldest message, or 0 if there is none.",
    ),
]

_QUIET_DEPTH: list[Figure[MessageCounts]] = [
    Figure(each.name, each.read, f"{each.help} Noisy groups are left out.") for each in _QUEUE_DEPTH
]

_QUEUE: list[Figure[QueueCounters]] = [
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

_FUNCTION: list[Figure[FunctionCounters]] = [
    Figure("invocations_total", lambda f: f.invocations, "Invocations that have ended."),
    Figure("errors_total", lambda f: f.errors, "Invocations that failed or timed out."),
    Figure("throttles_total", lambda f: f.throttles, "Attempts refused for lack of capacity."),
    Figure("duration_seconds_total", lambda f: f.duration_ms / 1000, "Time in invocations."),
    Figure("concurrent_executions", lambda f: f.running, "Invocations that are running."),
    Figure("events_received_total", lambda f: f.events_received, "Asynchronous events accepted."),
    Figure("events_dropped_total", lambda f: f.events_dropped, "Asynchronous events given up."),
]

_MAPPING: list[Figure[MappingCounters]] = [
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

_BUS: list[Figure[SourceCounters]] = [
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

_TOPIC: list[Figure[SourceCounters]] = [
    *_BUS,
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


class Scrape(Shape):
    pass


def routes(services: Services, *, shares_port: bool) -> list[Route]:
    core, directory = services.core, services.sqs.directory

    async def scrape(call: Call, request: Scrape) -> Response:
        if core.keys.required and not call.caller.admin:
            raise AccessDenied(
                "Metrics need an admin's signature, or KEEPQ_METRICS_TOKEN as a bearer token."
            )
        queues = [(_labels("queue", each.address), each) for each in directory.collection]
        shared = await _depth_families(services, queues)
        with suppress(ServiceUnavailable):
            shared += _kept_families(await core.store.discard_counts())
        own = [
            _dropped_family(services.sqs.drops),
            *_counter_families(services, queues),
            *_routing_families(services),
            *await _server_families(core),
        ]
        headers = []
        if shares_port:
            # Each worker's counters are series of their own, and each scrape reaches one of them.
            own = [family.labelled({"worker": str(os.getpid())}) for family in own]
            headers = [(b"connection", b"close")]
        return Response(200, CONTENT_TYPE, await render(shared + own), headers)

    return [Route("GET", METRICS_PATH, scrape, takes_metrics_token=True)]


async def _depth_families(
    services: Services, queues: list[tuple[Labels, QueueEntry]]
) -> list[Family]:
    core, directory = services.core, services.sqs.directory
    try:
        counts = await core.history.queues.count(queue for _, queue in queues)
    except ServiceUnavailable:
        counts = {}  # The rest matters most while the store is away.
    depths = [(labels, counts[queue.id]) for labels, queue in queues if queue.id in counts]
    standard = [
        (labels, counts[queue.id])
        for labels, queue in queues
        if queue.id in counts and not queue.value.settings.fifo
    ]
    quiet = [(labels, each.in_quiet_groups) for labels, each in standard]
    named = (directory.dead_letter_queue_of(queue) for _, queue in queues)
    targets = {target.id for target in named if target}
    return [
        *(figure.family("keepq_queue", depths) for figure in _QUEUE_DEPTH),
        *(figure.family("keepq_queue_quiet", quiet) for figure in _QUIET_DEPTH),
        Family(
            "keepq_queue_noisy_groups",
            "Groups of a standard queue with over a tenth of its messages in flight, and 30.",
            ((labels, each.noisy_groups) for labels, each in standard),
        ),
        Family(
            "keepq_queue_groups_in_flight",
            "FIFO groups whose oldest message is in flight.",
            (
                (labels, counts[queue.id].groups_in_flight)
                for labels, queue in queues
                if queue.value.settings.fifo and queue.id in counts
            ),
        ),
        Family(
            "keepq_queue_retention_seconds",
            "How long the queue keeps a message.",
            ((labels, queue.value.settings.retention_s) for labels, queue in queues),
        ),
        Family(
            "keepq_queue_is_dead_letter_queue",
            "1 for each queue that a redrive policy names.",
            ((labels, 1) for labels, queue in queues if queue.id in targets),
        ),
    ]


def _counter_families(services: Services, queues: list[tuple[Labels, QueueEntry]]) -> list[Family]:
    directory, entries = services.sqs.directory, services.lambda_.mappings
    counters = [(labels, directory.counters.read(queue.id)) for labels, queue in queues]
    registry, supervisor = services.lambda_.registry, services.lambda_.supervisor
    functions = [
        (_labels("function", each.address), registry.counters.read(each.id)) for each in registry
    ]
    mappings = [(_mapping_labels(each), supervisor.counters.read(each.id)) for each in entries]
    return [
        *(figure.family("keepq_queue", counters) for figure in _QUEUE),
        *(figure.family("keepq_function", functions) for figure in _FUNCTION),
        *(figure.family("keepq_mapping", mappings) for figure in _MAPPING),
        Family(
            "keepq_log_lines_dropped_total",
            "Lines that functions printed, and that were not stored.",
            [({}, services.core.output.dropped_lines)],
        ),
        Family(
            "keepq_mapping_waiting",
            "1 for each enabled mapping that takes no messages, with the reason.",
            [
                (_mapping_labels(each) | {"reason": blocked_reason.reason}, 1)
                for each in entries
                if (blocked_reason := supervisor.blocked_reason(each.address))
            ],
        ),
    ]


def _routing_families(services: Services) -> list[Family]:
    sources, table = services.sources(None), services.fanout.counters
    families = []
    for kind, listed in (("topic", _TOPIC), ("bus", _BUS)):
        counters = [
            (_labels(kind, source.entry.address), table.read(source.entry.id))
            for source in sources
            if source.kind == kind
        ]
        families += [figure.family(f"keepq_{kind}", counters) for figure in listed]
    unknown = Family(
        "keepq_events_for_unknown_buses_total",
        "Events that were accepted, as on AWS, for a bus that does not exist.",
        [({}, services.fanout.unrouted_count)],
    )
    return [*families, unknown]


async def _server_families(core: Core) -> list[Family]:
    is_up = await core.store.healthy()
    degraded = core.store.degraded() if is_up else None
    return [
        Family(
            "keepq_request_duration_seconds",
            "From a request's last byte to its reply, with the wait of a long poll.",
            [
                ({"service": service, "action": action}, latency)
                for (service, action), latency in core.requests.latency.items()
            ],
        ),
        Family(
            "keepq_request_errors_total",
            "Requests answered with an error, by whose fault it was.",
            [
                ({"service": service, "action": action, "fault": fault}, count)
                for (service, action, fault), count in core.requests.errors.items()
            ],
        ),
        Family(
            "keepq_commit_duration_seconds",
            "From the start of a transaction until it is durable.",
            [({}, core.store.commit_latency)],
        ),
        Family("keepq_store_up", "1 while the database takes writes.", [({}, is_up)]),
        Family(
            "keepq_store_trouble",
            "1 while a database that is up needs an operator.",
            [({"kind": kind}, kind == degraded) for kind in get_args(Degraded)],
        ),
    ]


def _labels(kind: str, address: Address) -> Labels:
    return {kind: address.name, "account": address.account, "region": address.region}


def _mapping_labels(mapping: Entry[EventSourceMapping]) -> Labels:
    return _labels("mapping", mapping.address) | {
        "queue": mapping.value.queue_arn.rpartition(":")[2],
        "function": mapping.value.function_arn.partition(":function:")[2].partition(":")[0],
    }


def _kept_families(counts: Sequence[DiscardCount]) -> list[Family]:
    series: defaultdict[tuple[str, ...], list[DiscardCount]] = defaultdict(list)
    for count in counts:
        kind, (account, region, name) = count.source
        if kind == "bus" and count.discard.target_arn is None:
            account = region = name = ""  # Any client can make up the name of a missing bus.
        series[kind, name, account, region, count.discard.reason].append(count)
    labelled = [(dict(zip(_LABELS, key, strict=True)), own) for key, own in series.items()]
    return [figure.family("keepq_discarded", labelled) for figure in _KEPT]


def _dropped_family(drops: Drops) -> Family:
    """Each series starts at 0, so that `increase` sees the first drop."""
    return Family(
        "keepq_messages_discarded_total",
        "Messages that keepq dropped, kept or not.",
        [
            ({"kind": kind, "reason": reason}, drops.totals[kind, reason])
            for kind, reason in _KINDS_OF_DROP
        ],
    )
