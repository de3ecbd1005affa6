"""Metrics as the parts of the server describe them, before they have a format."""

from collections.abc import Callable, Iterable, Sequence
from typing import Generic, Literal, NamedTuple, TypeVar

from keepq.telemetry.latency import Histogram

T = TypeVar("T")

Labels = dict[str, str]


class Family(NamedTuple):
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    help: str
    values: Iterable[tuple[Labels, float | Histogram]]

    def labelled(self, more: Labels) -> "Family":
        return self._replace(values=((labels | more, value) for labels, value in self.values))


class Figure(NamedTuple, Generic[T]):
    """One number that every resource of a kind has. A name that ends in _total is a counter."""

    name: str
    read: Callable[[T], float]
    help: str

    def family(self, prefix: str, resources: Sequence[tuple[Labels, T]]) -> Family:
        return Family(
            f"{prefix}_{self.name}",
            "counter" if self.name.endswith("_total") else "gauge",
            self.help,
            ((labels, self.read(record)) for labels, record in resources),
        )
