"""Prometheus's text format. Importing this is slow, so it waits for the first scrape."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.utils import floatToGoString

from keepq.base.pacing import breathe
from keepq.telemetry.families import Family, Labels
from keepq.telemetry.latency import BOUNDS_S, Histogram

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4.encode()

_SLICE_SAMPLES = 400
_UPPER_BOUNDS = [*map(floatToGoString, BOUNDS_S), "+Inf"]


class _Collected:
    def __init__(self, metric: Metric) -> None:
        self._metric = metric

    def collect(self) -> Iterable[Metric]:
        return [self._metric]


async def render(families: Sequence[Family]) -> bytes:
    """In slices, between which other requests get their turn."""
    parts = []
    for family in families:
        samples, is_first = _samples(family), True
        while some := list(islice(samples, _SLICE_SAMPLES)):
            metric = Metric(family.name.removesuffix("_total"), family.help, family.kind)
            for suffix, labels, value in some:
                metric.add_sample(family.name + suffix, labels, value)
            text = generate_latest(_Collected(metric))
            parts.append(text if is_first else text.split(b"\n", 2)[2])  # HELP and TYPE come once.
            is_first = False
            await breathe()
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
