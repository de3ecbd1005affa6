"""The map of where messages go. A kind of resource joins it by adding its nodes and edges."""

from collections.abc import Iterator, Sequence

from starlette.responses import Response

from keepq.console import Parts
from keepq.console.flow_layout import NODE_HEIGHT, NODE_WIDTH, Edge, Node, draw, flows_of
from keepq.console.flow_routes import routing_graph
from keepq.console.formats import function_path, number, queue_path
from keepq.console.listing import listing
from keepq.console.overview import held, holds_dead_letters
from keepq.console.page_requests import Page, PageRequest
from keepq.console.triggers import Trigger, functions_seen, queue_address, triggers_seen
from keepq.services.lambda_.registry import FunctionEntry
from keepq.services.sqs.overview import QueueSummary


async def show(page_request: PageRequest) -> Response:
    parts = page_request.parts
    queues = await parts.sqs.overview.seen_by(page_request.caller, parts.activity.depths.count)
    functions = await functions_seen(parts, page_request.caller)
    triggers = await triggers_seen(parts, page_request.caller)
    nodes, edges = await routing_graph(parts, page_request.caller)
    nodes += [*map(_queue_node, queues), *(_function_node(parts, each) for each in functions)]
    edges += [*_trigger_edges(parts, triggers), *_dead_letter_edges(parts, queues)]
    flows = flows_of(nodes, edges)
    unconnected = len(nodes) - sum(len(flow.nodes) for flow in flows)
    wanted = page_request.query("q").strip().casefold()
    flows = [flow for flow in flows if any(wanted in node.name.casefold() for node in flow.nodes)]
    flows.sort(key=lambda flow: not any(node.tone == "red" for node in flow.nodes))
    return page_request.render(
        "map.html",
        flows=listing(page_request, flows),
        unconnected=unconnected,
        draw=draw,
        node_width=NODE_WIDTH,
        node_height=NODE_HEIGHT,
    )


def _queue_node(summary: QueueSummary) -> Node:
    address, counts = summary.queue.address, summary.counts
    key, path = address.arn("sqs"), queue_path(address)
    if holds_dead_letters(summary):
        detail = f"{number(held(summary))} dead"
        return Node(key, "Dead-letter queue", address.name, detail, "red", f"{path}/dead-letters")
    if summary.is_dead_letter:
        return Node(key, "Dead-letter queue", address.name, "empty", "grey", path)
    return Node(key, "Queue", address.name, f"{number(counts.ready)} ready", "blue", path)


def _function_node(parts: Parts, function: FunctionEntry) -> Node:
    address = function.address
    detail = f"{parts.activity.function_totals(function.id).concurrency} running"
    path = function_path(address)
    return Node(address.arn("lambda"), "Function", address.name, detail, "violet", path)


def _trigger_edges(parts: Parts, triggers: Sequence[Trigger]) -> Iterator[Edge]:
    for trigger in triggers:
        mapping = trigger.entry.value
        queue, function = trigger.queue.arn("sqs"), trigger.function.arn("lambda")
        if mapping.enabled and not trigger.blocked_reason:
            yield Edge(queue, function, f"batches of {mapping.batch_size}")
        else:
            yield Edge(queue, function, "waiting" if mapping.enabled else "disabled", "stopped")
        if mapping.filtered_to_arn:
            target = queue_address(parts, mapping.filtered_to_arn)
            yield Edge(queue, target.arn("sqs"), "filtered out", "aside")


def _dead_letter_edges(parts: Parts, queues: Sequence[QueueSummary]) -> Iterator[Edge]:
    for summary in queues:
        if redrive := summary.queue.value.settings.redrive:
            target = queue_address(parts, redrive.target_arn)
            tries = redrive.max_receives
            label = "after 1 try" if tries == 1 else f"after {tries} tries"
            yield Edge(summary.queue.address.arn("sqs"), target.arn("sqs"), label, "aside")


PAGES = [Page("GET", "map", show)]
