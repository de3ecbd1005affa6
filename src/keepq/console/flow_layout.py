"""Lays out a directed graph from left to right. It knows nothing of what the nodes stand for."""

import textwrap
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

NODE_WIDTH = 230
_NODE_HEIGHT = 52
LINE_HEIGHT = 16
_LINE_CHARACTERS_MAX = 26
_LABEL_WIDTH = 100
_COLUMN_STEP = NODE_WIDTH + 2 * _LABEL_WIDTH + 40
_ROW_GAP = 14


class Node(NamedTuple):
    key: str
    kind: str
    name: str
    detail: str
    tone: str
    href: str

    @property
    def lines(self) -> list[str]:
        """The whole name, since similar ones often differ only at their ends."""
        return textwrap.wrap(self.name, _LINE_CHARACTERS_MAX, drop_whitespace=False)


class Edge(NamedTuple):
    source: str
    target: str
    label: str
    style: str = ""


class Flow(NamedTuple):
    """Nodes that are joined, directly or not."""

    nodes: list[Node]
    edges: list[Edge]


class Drawing(NamedTuple):
    width: int
    height: int
    node_height: int
    boxes: list[tuple[Node, int, int]]
    arrows: list[tuple[Edge, str, int, int]]
    """Each with its path, and the place of its label."""


def flows_of(nodes: Sequence[Node], edges: Sequence[Edge]) -> list[Flow]:
    """An edge to a node that is not listed is left out, and so is a node with no edge."""
    by_key = {node.key: node for node in nodes}
    edges = [edge for edge in edges if edge.source in by_key and edge.target in by_key]
    neighbours = defaultdict(list)
    for edge in edges:
        neighbours[edge.source].append(edge.target)
        neighbours[edge.target].append(edge.source)
    flows: list[Flow] = []
    flow_of: dict[str, Flow] = {}
    for key in by_key:
        if key in flow_of or key not in neighbours:
            continue
        flows.append(Flow([], []))
        waiting = deque([key])
        while waiting:
            if (reached := waiting.popleft()) not in flow_of:
                flow_of[reached] = flows[-1]
                flows[-1].nodes.append(by_key[reached])
                waiting += neighbours[reached]
    for edge in edges:
        flow_of[edge.source].edges.append(edge)
    return flows


def draw(flow: Flow) -> Drawing:
    node_height = _NODE_HEIGHT + LINE_HEIGHT * (max(len(node.lines) for node in flow.nodes) - 1)
    row_step = node_height + _ROW_GAP
    cells = _cells(flow)
    passing_rows = _passing_rows(flow, cells)
    corners = {key: (column * _COLUMN_STEP, row * row_step) for key, (column, row) in cells.items()}
    arriving = Counter(edge.target for edge in flow.edges)
    leaving = Counter(edge.source for edge in flow.edges)
    left: Counter[str] = Counter()
    arrows = []
    labelled = set()
    for edge in flow.edges:
        (from_x, from_y), (to_x, to_y) = corners[edge.source], corners[edge.target]
        is_first = not left[edge.source]
        left[edge.source] += 1
        from_x += NODE_WIDTH
        from_y += node_height // 2 + (0 if is_first else 12)
        to_y += node_height // 2
        path, y = f"M{from_x},{from_y}", from_y
        if edge in passing_rows:
            y = passing_rows[edge] * row_step + node_height // 2
            path += f"{_bend(y - from_y)}H{to_x - _COLUMN_STEP + NODE_WIDTH}"
        path += f"{_bend(to_y - y)}H{to_x - 2}"
        if to_x < from_x:
            # Back round a cycle, through the gap below the row.
            gap_y = to_y + row_step // 2
            path = f"M{from_x},{from_y}h{_LABEL_WIDTH}V{gap_y}H{to_x - 14}V{to_y}H{to_x - 2}"
        # A label beside the source would seem to be about all the edges that share that stretch.
        is_clearer_at_target = arriving[edge.target] == 1 or leaving[edge.source] > 2
        if is_clearer_at_target and to_x > from_x and not is_first:
            label = to_x - _LABEL_WIDTH // 2, to_y - 7
        else:
            label = from_x + _LABEL_WIDTH // 2, from_y + (-7 if is_first else 14)
        if label in labelled:
            label = to_x - _LABEL_WIDTH // 2, to_y + 14
        arrows.append((edge._replace(label="") if label in labelled else edge, path, *label))
        labelled.add(label)
    last_row = max([*(row for _, row in cells.values()), *passing_rows.values()])
    return Drawing(
        width=max(x for x, _ in corners.values()) + NODE_WIDTH,
        height=last_row * row_step + node_height,
        node_height=node_height,
        boxes=[(node, *corners[node.key]) for node in flow.nodes],
        arrows=arrows,
    )


def _bend(drop: int) -> str:
    """From the right side of one column to the middle of the gap before the next."""
    return f"h{_LABEL_WIDTH}c24,0 16,{drop} 40,{drop}"


def _passing_rows(flow: Flow, cells: dict[str, tuple[int, int]]) -> dict[Edge, int]:
    """For each edge that skips columns, a row in which it meets no box and no other's line."""
    taken: dict[tuple[int, int], str | None] = dict.fromkeys(cells.values())
    rows = {}
    for edge in flow.edges:
        column, row = cells[edge.source]
        if skipped := range(column + 1, cells[edge.target][0]):
            # Lines to the same target may merge.
            while any(taken.get((each, row), edge.target) != edge.target for each in skipped):
                row += 1
            taken.update({(each, row): edge.target for each in skipped})
            rows[edge] = row
    return rows


def _cells(flow: Flow) -> dict[str, tuple[int, int]]:
    """A node goes right of all that feed it, and level with the first if there is room."""
    targets, unplaced_sources = defaultdict(list), {node.key: 0 for node in flow.nodes}
    for edge in flow.edges:
        targets[edge.source].append(edge.target)
        unplaced_sources[edge.target] += 1
    cells: dict[str, tuple[int, int]] = {}
    feeders: dict[str, list[tuple[int, int]]] = defaultdict(list)
    free_row: dict[int, int] = defaultdict(int)
    ready = [key for key, count in reversed(unplaced_sources.items()) if count == 0]
    while unplaced_sources:
        # With nothing ready there is a cycle, which is cut at any node.
        key = ready.pop() if ready else next(iter(unplaced_sources))
        del unplaced_sources[key]
        column = max((column + 1 for column, _ in feeders[key]), default=0)
        level = feeders[key][0][1] if feeders[key] else max(free_row.values(), default=0)
        cells[key] = column, max(level, free_row[column])
        free_row[column] = cells[key][1] + 1
        for target in reversed(targets[key]):
            if target in unplaced_sources:
                feeders[target].append(cells[key])
                unplaced_sources[target] -= 1
                if unplaced_sources[target] == 0:
                    ready.append(target)
    return cells
