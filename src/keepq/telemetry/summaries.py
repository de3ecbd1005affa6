"""What is kept of many values: enough for CloudWatch's statistics, in a form that adds up."""

import math

from msgspec import Struct

_BUCKET_RATIO = 1.02
"""A percentile is the middle of its bucket, and so within 1% of the true one."""
_ZERO_BUCKET = -(2**20)


class Summary(Struct, array_like=True):
    """The order of its fields is a storage format."""

    count: float = 0
    total: float = 0
    minimum: float = math.inf
    maximum: float = -math.inf
    buckets: dict[int, float] = {}
    """How many of the values are of each size. Only a figure with percentiles has them."""

    @classmethod
    def of(cls, value: float, count: float = 1) -> "Summary":
        return cls(count, value * count, value, value)

    @classmethod
    def with_percentiles(cls, value: float, count: float = 1) -> "Summary":
        summary = cls.of(value, count)
        if value >= 0:
            bucket = round(math.log(value, _BUCKET_RATIO)) if value else _ZERO_BUCKET
            summary.buckets[bucket] = count
        return summary

    def add(self, other: "Summary") -> None:
        self.count += other.count
        self.total += other.total
        self.minimum = min(self.minimum, other.minimum)
        self.maximum = max(self.maximum, other.maximum)
        for bucket, count in other.buckets.items():
            self.buckets[bucket] = self.buckets.get(bucket, 0) + count

    def percentile(self, percent: float) -> float | None:
        """None unless every value is in a bucket."""
        if not math.isclose(sum(self.buckets.values()), self.count):
            return None
        rank, passed = self.count * percent / 100, 0.0
        for bucket in sorted(self.buckets) if percent < 100 else ():
            passed += self.buckets[bucket]
            if passed >= rank:
                return min(max(_BUCKET_RATIO**bucket, self.minimum), self.maximum)
        return self.maximum


Figures = dict[str, Summary]


def add_figures(figures: Figures, more: Figures) -> None:
    for name, summary in more.items():
        figures.setdefault(name, Summary()).add(summary)
