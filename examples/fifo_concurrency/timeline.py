"""What the handlers' logs say about a run. Nothing here asks the server."""

import json
from collections import defaultdict
from itertools import pairwise
from pathlib import Path


class Timeline:
    """Times are in seconds since the mapping was enabled."""

    def __init__(self, logs: Path, enabled_at: float) -> None:
        lines = [line for log in logs.glob("*.jsonl") for line in log.read_text().splitlines()]
        self.numbers = defaultdict(list)
        """For each group, its messages' numbers in the order of handling."""
        self.spans = defaultdict(list)
        """For each group, the start and end of each invocation that held it."""
        changes = []
        for invocation in sorted(map(json.loads, lines), key=lambda each: each["started"]):
            start, end = invocation["started"] - enabled_at, invocation["ended"] - enabled_at
            changes += [(start, +1), (end, -1)]
            for message in invocation["messages"]:
                self.numbers[message["group"]].append(message["number"])
            for group in {message["group"] for message in invocation["messages"]}:
                self.spans[group].append((start, end))
        self.levels = [(0.0, 0)]
        """How many handlers were running from each moment on."""
        for moment, change in sorted(changes):
            self.levels.append((moment, self.levels[-1][1] + change))
        self.peak = max(level for _, level in self.levels)
        self.duration_s = self.levels[-1][0]

    def in_order(self, group: int, size: int) -> bool:
        """Each message came once and in its turn, and no two handlers held the group at once."""
        apart = all(end <= start for (_, end), (start, _) in pairwise(self.spans[group]))
        return apart and self.numbers[group] == list(range(size))
