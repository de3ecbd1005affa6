"""Prometheus's endpoint. Depths are the store's, and all other figures are this node's."""

import os
from contextlib import suppress
from typing import get_args

from keepq.admin_api import figures
from keepq.admin_api.prometheus import CONTENT_TYPE, Family, Labels, render
from keepq.auth.keys import AccessKeys
from keepq.base.address import Address
from keepq.base.errors import AccessDenied, ServiceUnavailable
from keepq.http.app import METRICS_PATH
from keepq.http.messages import Response
from keepq.http.rest import Route
from keepq.http.service import Call
from keepq.services.lambda_.documents import EventSourceMapping
from keepq.services.lambda_.service import Functions
from keepq.services.registry import Services
from keepq.services.sqs.directory import QueueEntry
from keepq.services.sqs.service import Sqs
from keepq.store.catalog import Entry
from keepq.store.protocol import Degraded, Store
from keepq.telemetry.counters import Requests
from keepq.telemetry.queue_history import QueueHistory
from keepq.wire.shapes import Shape


class Scrape(Shape):
    pass


class Metrics:
    def __init__(
        self,
        store: Store,
        sqs: Sqs,
        functions: Functions,
        services: Services,
        keys: AccessKeys,
        depths: QueueHistory,
        requests: Requests,
        *,
        shares_port: bool,
    ) -> None:
        self._shares_port = shares_port
        self._requests = requests
        self.route = Route("GET", METRICS_PATH, self._scrape, takes_metrics_token=True)
        self._store = store
        self._drops = sqs.drops
        self._directory = sqs.directory
        self._mappings = sqs.catalog.collection("mapping", EventSourceMapping)
        self._functions = functions
        self._services = services
        self._keys = keys
        self._depths = depths

    async def _scrape(self, call: Call, request: Scrape) -> Response:
        if self._keys.required and not call.caller.admin:
            raise AccessDenied(
                "Metrics need an admin's signature, or KEEPQ_METRICS_TOKEN as a bearer token."
            )
        queues = [(_labels("queue", each.address), each) for each in self._directory.collection]
        shared = await self._depth_families(queues)
        with suppress(ServiceUnavailable):
            shared += figures.kept_families(await self._store.discard_counts())
        own = [
            figures.dropped_family(self._drops),
            *self._counter_families(queues),
            *self._routing_families(),
            *await self._server_families(),
        ]
        headers = []
        if self._shares_port:
            # Each worker's counters are series of their own, and scrapes take turns among them.
            own = [family.labelled({"worker": str(os.getpid())}) for family in own]
            headers = [(b"connection", b"close")]
        return Response(200, CONTENT_TYPE, await render(shared + own), headers)

    async def _depth_families(self, queues: list[tuple[Labels, QueueEntry]]) -> list[Family]:
        try:
            counts = await self._depths.count(queue for _, queue in queues)
        except ServiceUnavailable:
            counts = {}  # The rest matters most while the store is away.
        depths = [(labels, counts[queue.id]) for labels, queue in queues if queue.id in counts]
        named = (self._directory.dead_letter_queue_of(queue) for _, queue in queues)
        targets = {target.id for target in named if target}
        return [
            *(figure.family("keepq_queue", depths) for figure in figures.QUEUE_DEPTH),
            Family(
                "keepq_queue_groups_in_flight",
                "gauge",
                "FIFO groups whose oldest message is in flight.",
                (
                    (labels, counts[queue.id].groups_in_flight)
                    for labels, queue in queues
                    if queue.value.settings.fifo and queue.id in counts
                ),
            ),
            Family(
                "keepq_queue_retention_seconds",
                "gauge",
                "How long the queue keeps a message.",
                ((labels, queue.value.settings.retention_s) for labels, queue in queues),
            ),
            Family(
                "keepq_queue_is_dead_letter_queue",
                "gauge",
                "1 for each queue that a redrive policy names.",
                ((labels, 1) for labels, queue in queues if queue.id in targets),
            ),
        ]

    def _counter_families(self, queues: list[tuple[Labels, QueueEntry]]) -> list[Family]:
        counters = [(labels, self._directory.counters.read(queue.id)) for labels, queue in queues]
        registry, supervisor = self._functions.registry, self._functions.supervisor
        functions = [
            (_labels("function", each.address), registry.counters.read(each.id))
            for each in registry.functions
        ]
        mappings = [
            (_mapping_labels(each), supervisor.counters.read(each.id)) for each in self._mappings
        ]
        return [
            *(figure.family("keepq_queue", counters) for figure in figures.QUEUE),
            *(figure.family("keepq_function", functions) for figure in figures.FUNCTION),
            *(figure.family("keepq_mapping", mappings) for figure in figures.MAPPING),
            Family(
                "keepq_mapping_waiting",
                "gauge",
                "1 for each enabled mapping that takes no messages, with the reason.",
                [
                    (_mapping_labels(each) | {"reason": blocked_reason.reason}, 1)
                    for each in self._mappings
                    if (blocked_reason := supervisor.blocked_reason(each.address))
                ],
            ),
        ]

    def _routing_families(self) -> list[Family]:
        sources, ledger = self._services.sources(None), self._services.fanout.counters
        families = []
        for kind, listed in (("topic", figures.TOPIC), ("bus", figures.BUS)):
            counters = [
                (_labels(kind, source.entry.address), ledger.read(source.entry.id))
                for source in sources
                if source.kind == kind
            ]
            families += [figure.family(f"keepq_{kind}", counters) for figure in listed]
        unknown = Family(
            "keepq_events_for_unknown_buses_total",
            "counter",
            "Events that were accepted, as on AWS, for a bus that does not exist.",
            [({}, self._services.events.publisher.events_for_unknown_buses)],
        )
        return [*families, unknown]

    async def _server_families(self) -> list[Family]:
        is_up = await self._store.healthy()
        degraded = self._store.degraded() if is_up else None
        return [
            Family(
                "keepq_request_duration_seconds",
                "histogram",
                "From a request's last byte to its reply, with the wait of a long poll.",
                [
                    ({"service": service, "action": action}, latency)
                    for (service, action), latency in self._requests.latency.items()
                ],
            ),
            Family(
                "keepq_request_errors_total",
                "counter",
                "Requests answered with an error, by whose fault it was.",
                [
                    ({"service": service, "action": action, "fault": fault}, count)
                    for (service, action, fault), count in self._requests.errors.items()
                ],
            ),
            Family(
                "keepq_commit_duration_seconds",
                "histogram",
                "From the start of a transaction until it is durable.",
                [({}, self._store.commit_latency)],
            ),
            Family(
                "keepq_store_up",
                "gauge",
                "1 while the database takes writes.",
                [({}, is_up)],
            ),
            Family(
                "keepq_store_trouble",
                "gauge",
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
