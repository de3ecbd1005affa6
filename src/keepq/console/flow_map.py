"""The map of where messages go. A kind of resource joins it by adding its nodes and edges."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from starlette.responses import Response

from keepq.admin_api.names import queue_address
from keepq.base.address import Address, Caller
from keepq.console.dead_letters import DeadLetters, holds_dead_letters
from keepq.console.flow_layout import LINE_HEIGHT, NODE_WIDTH, Edge, Node, draw, flows_of
from keepq.console.formats import discarded_path, function_path, number, queue_path
from keepq.console.functions import Trigger, functions_seen, triggers_seen
from keepq.console.page_requests import Page, PageRequest, listing
from keepq.console.rights import Rights
from keepq.services.fanout.routes import Refusal, Route, Source, parse_target
from keepq.services.lambda_.documents import FunctionEntry
from keepq.services.lambda_.names import Reference
from keepq.services.registry import Services
from keepq.services.sqs.overview import QueueSummary
from keepq.telemetry.run_history import function_subject

_LABEL_CHARACTERS_MAX = 14
_LABELS = {"schedule": "when due", "alarm": "on a change", "function": "outcomes"}


async def show(request: PageRequest) -> Response:
    services = request.services
    queues = await DeadLetters(request).summaries()
    functions = await functions_seen(services, request.caller)
    triggers = await triggers_seen(services, request.caller)
    nodes, edges = await _routing_graph(services, request.caller)
    nodes += [
        *(_queue_node(request.rights, each) for each in queues),
        *[await _function_node(services, each) for each in functions],
    ]
    nodes = [_with_region(node, request.settings.region) for node in nodes]
    edges += [*_trigger_edges(services, triggers), *_dead_letter_edges(services, queues)]
    flows = flows_of(nodes, edges)
    unconnected = len({node.key for node in nodes}) - sum(len(flow.nodes) for flow in flows)
    wanted = request.wanted_name
    flows = [flow for flow in flows if any(wanted in node.name.casefold() for node in flow.nodes)]
    flows.sort(key=lambda flow: not any(node.tone == "red" for node in flow.nodes))
    return request.render(
        "map.html",
        flows=listing(request, flows),
        unconnected=unconnected,
        draw=draw,
        node_width=NODE_WIDTH,
        line_height=LINE_HEIGHT,
    )


def _with_region(node: Node, home_region: str) -> Node:
    """It tells namesakes apart. A node's key is an ARN."""
    region = node.key.split(":")[3]
    return node if region in ("", home_region) else node._replace(name=f"{node.name} ({region})")


def _queue_node(rights: Rights, summary: QueueSummary) -> Node:
    address, counts = summary.queue.address, summary.counts
    key, path = address.arn("sqs"), queue_path(address)
    if holds_dead_letters(summary):
        detail = f"{number(counts.total)} dead"
        if rights.on_queue(address, "ReceiveMessage"):
            path += "/dead-letters"
        return Node(key, "Dead-letter queue", address.name, detail, "red", path)
    if summary.is_dead_letter:
        return Node(key, "Dead-letter queue", address.name, "empty", "grey", path)
    return Node(key, "Queue", address.name, f"{number(counts.ready)} ready", "blue", path)


async def _function_node(services: Services, function: FunctionEntry) -> Node:
    address = function.address
    detail = f"{await services.core.history.running(function_subject(address))} running"
    path = function_path(address)
    return Node(address.arn("lambda"), "Function", address.name, detail, "violet", path)


def _trigger_edges(services: Services, triggers: Sequence[Trigger]) -> Iterator[Edge]:
    for trigger in triggers:
        mapping = trigger.entry.value
        queue, function = trigger.queue.arn("sqs"), trigger.function.arn("lambda")
        if mapping.enabled and not trigger.blocked_reason:
            yield Edge(queue, function, f"batches of {mapping.batch_size}")
        else:
            yield Edge(queue, function, "waiting" if mapping.enabled else "disabled", "stopped")
        if mapping.filtered_to_arn:
            target = queue_address(services.sqs, mapping.filtered_to_arn)
            yield Edge(queue, target.arn("sqs"), "filtered out", "aside")


def _dead_letter_edges(services: Services, queues: Sequence[QueueSummary]) -> Iterator[Edge]:
    for summary in queues:
        if redrive := summary.queue.value.settings.redrive:
            target = queue_address(services.sqs, redrive.target_arn)
            tries = redrive.max_receives
            label = "after 1 try" if tries == 1 else f"after {tries} tries"
            yield Edge(summary.queue.address.arn("sqs"), target.arn("sqs"), label, "aside")


async def _routing_graph(services: Services, caller: Caller) -> tuple[list[Node], list[Edge]]:
    nodes: dict[str, Node] = {}
    edges: list[Edge] = []
    readable = {count.source for count in await services.sqs.discards.counts(caller)}
    for source, drops in await services.sources_with_drops(caller):
        names = {route.name for route in source.routes}
        key, name = _key(source.kind, source.entry.address), source.entry.address.name
        kind = _title(source.kind)
        if dropped := sum(drop.kept + drop.lost for drop in drops):
            place = source.entry.key
            path = f"{discarded_path(place)}/messages" if place in readable else ""
            nodes[key] = Node(key, kind, name, f"{number(dropped)} dropped", "red", path)
        else:
            detail = "1 route" if len(names) == 1 else f"{number(len(names))} routes"
            nodes[key] = Node(key, kind, name, detail, "green", "")
        for edge, stand_in in _edges(services, source, key):
            edges.append(edge)
            if stand_in is not None:
                nodes.setdefault(stand_in.key, stand_in)
    connected = {key for edge in edges for key in (edge.source, edge.target)}
    return [node for node in nodes.values() if node.key in connected], edges


def _key(kind: str, address: Address) -> str:
    if kind == "function":
        return Reference.of(address).address.arn("lambda")
    return address.arn("sqs" if kind == "queue" else kind)


def _title(kind: str) -> str:
    return "Event bus" if kind == "bus" else kind.capitalize()


def _edges(services: Services, source: Source, key: str) -> Iterator[tuple[Edge, Node | None]]:
    """One for each target, however many routes lead there, with a node if it may have none."""
    targets = services.fanout.targets
    sharing: dict[tuple[bool, str], list[Route]] = defaultdict(list)
    for route in source.routes:
        sharing[False, route.target_arn].append(route)
        if route.dead_letter_arn is not None:
            sharing[True, route.dead_letter_arn].append(route)
    for (is_dead_letter, arn), routes in sorted(sharing.items()):
        if (named := parse_target(arn)) is None:
            continue
        kind, address = targets.resolved(named)
        target = _key(kind, address)
        enabled = [route for route in routes if route.enabled]
        answers = (targets.find(route, arn) for route in enabled)
        codes = {answer.code for answer in answers if isinstance(answer, Refusal)}
        if "NO_PERMISSIONS" in codes:
            edge = Edge(key, target, "not admitted", "stopped")
        elif is_dead_letter:
            edge = Edge(key, target, "undeliverable", "aside")
        elif not enabled:
            edge = Edge(key, target, "disabled", "stopped")
        else:
            edge = Edge(key, target, _label(source, enabled), "stopped" if codes else "")
        if "NO_RESOURCE" in codes:
            yield edge, Node(target, _title(kind), address.name, "missing", "red", "")
        elif kind == "bus":  # A default bus without rules has no document.
            yield edge, Node(target, _title(kind), address.name, "0 routes", "green", "")
        else:
            yield edge, None


def _label(source: Source, routes: Sequence[Route]) -> str:
    if source.kind in _LABELS:
        return _LABELS[source.kind]
    if source.kind != "bus":
        return "filtered" if all(route.filtered for route in routes) else "everything"
    rule, *others = {route.name.partition("/")[0] for route in routes}
    if others:
        return f"{1 + len(others)} rules"
    return rule if len(rule) <= _LABEL_CHARACTERS_MAX else f"{rule[: _LABEL_CHARACTERS_MAX - 1]}…"


PAGES = [Page("GET", "map", show)]
