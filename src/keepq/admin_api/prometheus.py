"""Metric families, and Prometheus's text format for them."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import import_module
from itertools import accumulate, islice
from types import SimpleNamespace
from typing import Generic, NamedTuple, TypeVar

from keepq.base.latency import BOUNDS_S, Histogram
from keepq.base.tasks import yield_to_requests

CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"

_SLICE_SAMPLES = 400
_UPPER_BOUNDS = [*(str(float(bound)) for bound in BOUNDS_S), "+Inf"]

T = TypeVar("T")

Labels = dict[str, str]


class Family(NamedTuple):
    name: str
    help: str
    values: Iterable[tuple[Labels, float | Histogram]]

    @property
    def kind(self) -> str:
        """By Prometheus's conventions for names."""
        if self.name.endswith("_total"):
            return "counter"
        return "histogram" if self.name.endswith("_duration_seconds") else "gauge"

    def labelled(self, more: Labels) -> "Family":
        return self._replace(values=((labels | more, value) for labels, value in self.values))


class Figure(NamedTuple, Generic[T]):
    """One number that every resource of a kind has."""

    name: str
    read: Callable[[T], float]
    help: str

    def family(self, prefix: str, resources: Sequence[tuple[Labels, T]]) -> Family:
        values = ((labels, self.read(record)) for labels, record in resources)
        return Family(f"{prefix}_{self.name}", self.help, values)


async def render(families: Sequence[Family]) -> bytes:
    """In slices, between which other requests are served."""
    client = await asyncio.to_thread(import_module, "prometheus_client")  # It is slow to import.
    parts = []
    for family in families:
        samples, is_first = _samples(family), True
        while some := list(islice(samples, _SLICE_SAMPLES)):
            metric = client.Metric(family.name.removesuffix("_total"), family.help, family.kind)
            for suffix, labels, value in some:
                metric.add_sample(family.name + suffix, labels, value)
            text = client.generate_latest(SimpleNamespace(collect=lambda metric=metric: [metric]))
            parts.append(text if is_first else text.split(b"\n", 2)[2])  # HELP and TYPE come once.
            is_first = False
            await yield_to_requests()
    return b"".join(parts)


def _samples(family: Family) -> Iterator[tuple[str, Labels, float]]:
    for labels, value in family.values:
        if not isinstance(value, Histogram):
            yield "", labels, value
            continue
        counts, sum_s = list(accumulate(value.counts)), value.sum_s
        for bound, count in zip(_UPPER_BOUNDS, counts, strict=True):
            yield "_bucket", labels | {"le": bound}, count
        yield "_count", labels, counts[-1]
        yield "_sum", labels, sum_s
