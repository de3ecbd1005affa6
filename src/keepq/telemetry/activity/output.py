"""What functions have printed on all the nodes, and how a reader follows it."""

import re
import secrets
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from keepq.services.lambda_.registry import FunctionEntry
from keepq.services.lambda_.runtime.output import Line
from keepq.services.lambda_.runtime.runner import Runner

_FUNCTION_CHARACTERS_MAX = 256 * 1024
_BULLETIN_CHARACTERS_MAX = 512 * 1024
_LINE_OVERHEAD_CHARACTERS = 200
_HEARD_FUNCTIONS_MAX = 64
_CURSOR_NODES_MAX = 300
_CURSOR_PART = re.compile(r"([0-9a-f]{8})-([0-9]{1,18})")


class _Printed(NamedTuple):
    node: str
    line: Line


class ClusterOutput:
    """A line's number counts on its own node, so a cursor has a number for each node."""

    def __init__(self, runner: Runner) -> None:
        self.node = secrets.token_hex(4)
        self._runner = runner
        self._told_number: dict[int, int] = {}
        self._heard: OrderedDict[int, list[_Printed]] = OrderedDict()

    def read(self, function: FunctionEntry, cursor: str) -> tuple[list[Line], str]:
        seen = {node: int(number) for node, number in _CURSOR_PART.findall(cursor)}
        known = self._own(function) + self._heard.get(function.id, [])
        new = [each for each in known if each.line.number > seen.get(each.node, 0)]
        for node, line in new:
            seen[node] = max(line.number, seen.pop(node, 0))
        parts = [f"{node}-{number}" for node, number in seen.items()]
        lines = sorted((each.line for each in new), key=lambda line: line.at_ms)
        return lines, ".".join(parts[-_CURSOR_NODES_MAX:])

    def take_untold(self, functions: Sequence[FunctionEntry]) -> dict[int, list[Line]]:
        untold = {}
        for function in functions:
            told_number = self._told_number.get(function.id, 0)
            if new := [each for each in self._own(function) if each.line.number > told_number]:
                self._told_number[function.id] = new[-1].line.number
                untold[function.id] = new
        return {
            function_id: [
                each.line for each in _newest(new, _BULLETIN_CHARACTERS_MAX // len(untold))
            ]
            for function_id, new in untold.items()
        }

    def hear(self, node: str, function_id: int, lines: Iterable[Line]) -> None:
        """Past the bound, the function that has been silent longest is forgotten."""
        heard = self._heard.pop(function_id, []) + [_Printed(node, line) for line in lines]
        self._heard[function_id] = _newest(heard, _FUNCTION_CHARACTERS_MAX)
        if len(self._heard) > _HEARD_FUNCTIONS_MAX:
            self._heard.popitem(last=False)

    def forget(self, function_id: int) -> None:
        self._told_number.pop(function_id, None)
        self._heard.pop(function_id, None)

    def _own(self, function: FunctionEntry) -> list[_Printed]:
        return [_Printed(self.node, line) for line in self._runner.output(function.address)]


def _newest(printed: list[_Printed], characters_max: int) -> list[_Printed]:
    first = len(printed)
    while first and characters_max > 0:
        first -= 1
        characters_max -= len(printed[first].line.text) + _LINE_OVERHEAD_CHARACTERS
    return printed[first:]
