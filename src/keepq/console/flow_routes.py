"""Topics and buses on the map."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from keepq.base.address import Caller
from keepq.console import Parts
from keepq.console.flow_layout import Edge, Node
from keepq.console.formats import discarded_path, number
from keepq.console.triggers import queue_address
from keepq.services.fanout.admissions import admitting_queue
from keepq.services.fanout.routes import Refusal, Route, Source

_LABEL_CHARACTERS_MAX = 14


async def routing_graph(parts: Parts, caller: Caller) -> tuple[list[Node], list[Edge]]:
    nodes: dict[str, Node] = {}
    edges: list[Edge] = []
    for source, drops in await parts.routing.sources_with_drops(caller):
        names = {route.name for route in source.routes}
        if not names:
            continue
        key, name = source.entry.address.arn(source.kind), source.entry.address.name
        kind = "Topic" if source.kind == "topic" else "Event bus"
        if dropped := sum(drop.kept + drop.lost for drop in drops):
            path = f"{discarded_path(source.entry.key)}/messages"
            nodes[key] = Node(key, kind, name, f"{number(dropped)} dropped", "red", path)
        else:
            detail = "1 route" if len(names) == 1 else f"{number(len(names))} routes"
            nodes[key] = Node(key, kind, name, detail, "green", "")
        for edge, missing in _edges(parts, source, key):
            edges.append(edge)
            if missing:
                queue_name = edge.target.rpartition(":")[2]
                nodes[edge.target] = Node(edge.target, "Queue", queue_name, "missing", "red", "")
    return list(nodes.values()), edges


def _edges(parts: Parts, source: Source, key: str) -> Iterator[tuple[Edge, bool]]:
    """One for each queue, however many routes lead there, and whether that queue is missing."""
    sharing: dict[tuple[bool, str], list[Route]] = defaultdict(list)
    for route in source.routes:
        sharing[False, route.queue_arn].append(route)
        if route.dead_letter_arn is not None:
            sharing[True, route.dead_letter_arn].append(route)
    for (is_dead_letter, arn), routes in sorted(sharing.items()):
        target = queue_address(parts, arn).arn("sqs")
        enabled = [route for route in routes if route.enabled]
        answers = (admitting_queue(parts.sqs.directory, route, arn) for route in enabled)
        codes = {answer.code for answer in answers if isinstance(answer, Refusal)}
        if "NO_PERMISSIONS" in codes:
            edge = Edge(key, target, "not admitted", "stopped")
        elif is_dead_letter:
            edge = Edge(key, target, "undeliverable", "aside")
        elif not enabled:
            edge = Edge(key, target, "disabled", "stopped")
        else:
            edge = Edge(key, target, _label(source, enabled), "stopped" if codes else "")
        yield edge, "NO_RESOURCE" in codes


def _label(source: Source, routes: Sequence[Route]) -> str:
    if source.kind == "topic":
        return "filtered" if all(route.filtered for route in routes) else "everything"
    rule, *others = {route.name.partition("/")[0] for route in routes}
    if others:
        return f"{1 + len(others)} rules"
    return rule if len(rule) <= _LABEL_CHARACTERS_MAX else f"{rule[: _LABEL_CHARACTERS_MAX - 1]}…"
