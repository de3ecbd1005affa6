"""JSON paths. They cut values out of an event's text, so that each stays as it was written."""

import json
import re

from keepq.patterns import Budget

JsonPath = tuple[str | int | None, ...]
"""Keys and indexes. None is the wildcard."""

CHARACTERS_COPIED_PER_STEP = 64
_STEPS_MAX = 32
_STEP = re.compile(
    r"""\.\*|\[\*\]|\.(?P<key>[^.\[\]*\s]+)|\[(?P<index>[0-9]{1,256})\]|\['(?P<quoted>[^']+)'\]"""
)
_CHILD_STEPS = 4
_CHARACTERS_READ_PER_STEP = 8
# Numbers are only stepped over, and int() refuses very long ones.
_read_value = json.JSONDecoder(parse_int=len, parse_float=len).raw_decode


def parse_path(text: str) -> JsonPath | None:
    if not text.startswith("$"):
        return None
    steps: list[str | int | None] = []
    position = 1
    while position < len(text):
        step = _STEP.match(text, position)
        if step is None or len(steps) == _STEPS_MAX:
            return None
        steps.append(int(step["index"]) if step["index"] else step["key"] or step["quoted"])
        position = step.end()
    return tuple(steps)


class Node:
    """A value in valid JSON that has no spaces. It is split once, however many paths pass."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._children: dict[str | int, Node] | None = None

    def select(self, path: JsonPath, budget: Budget) -> str | None:
        """The JSON at the path, if there is any. With a wildcard, an array of all that is."""
        nodes = [self]
        for step in path:
            budget.spend(len(nodes) * _CHILD_STEPS)
            families = [node._split(budget) for node in nodes]
            if step is None:
                budget.spend(sum(map(len, families)))
                nodes = [child for children in families for child in children.values()]
            else:
                nodes = [children[step] for children in families if step in children]
        if None in path:
            budget.spend(sum(len(node.text) for node in nodes) // CHARACTERS_COPIED_PER_STEP)
            return f"[{','.join(node.text for node in nodes)}]"
        return nodes[0].text if nodes else None

    def _split(self, budget: Budget) -> dict[str | int, "Node"]:
        if self._children is None:
            self._children = self._read_children(budget) if self.text[0] in "[{" else {}
        return self._children

    def _read_children(self, budget: Budget) -> dict[str | int, "Node"]:
        text, position = self.text, 1
        budget.spend(len(text) // _CHARACTERS_READ_PER_STEP)
        children: dict[str | int, Node] = {}
        while position < len(text) - 1:
            budget.spend(_CHILD_STEPS)
            key: str | int = len(children)
            if text[0] == "{":
                key, colon = _read_value(text, position)
                position = colon + 1
            _, end = _read_value(text, position)
            children[key] = Node(text[position:end])
            position = end + 1
        return children
