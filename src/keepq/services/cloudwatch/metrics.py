"""AWS's metrics as views of the history, and the statistics of any metric."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from keepq.base.address import Address
from keepq.base.errors import InvalidParameterValue
from keepq.base.text import excerpt
from keepq.resources.core import Core
from keepq.services.cloudwatch import shapes
from keepq.services.cloudwatch.errors import Unsupported
from keepq.services.lambda_.service import Functions
from keepq.services.sqs.directory import QueueEntry
from keepq.services.sqs.service import Sqs
from keepq.telemetry.queue_history import SQS, queue_subject
from keepq.telemetry.run_history import LAMBDA, function_subject, mapping_subject
from keepq.telemetry.summaries import Summary
from keepq.telemetry.time_series import HOUR_MS, MINUTE_MS, Dimensions, Subject

_PERCENTILE = re.compile(r"[pP](100|[0-9]{1,2}(?:\.[0-9]{1,10})?)")
_HIGH_RESOLUTION_PERIODS_S = (1, 5, 10, 20, 30)


class AwsMetric(NamedTuple):
    figure: str
    """A field of the resource's counters, or for a level a figure of a queue's `Depth`."""
    kind: Literal["count", "level", "peak", "values"] = "count"
    """A count is zero in a minute in which its resource did something else. A level is read at the
    end of each minute. A peak is the highest in each minute."""
    unit: str = "Count"
    has_percentiles: bool = False


_QUEUE = {
    "ApproximateNumberOfMessagesVisible": AwsMetric("ready", "level"),
    "ApproximateNumberOfMessagesNotVisible": AwsMetric("in_flight", "level"),
    "ApproximateNumberOfMessagesDelayed": AwsMetric("delayed", "level"),
    "ApproximateAgeOfOldestMessage": AwsMetric("oldest_age_s", "level", "Seconds"),
    "NumberOfMessagesSent": AwsMetric("sent"),
    "NumberOfMessagesReceived": AwsMetric("received"),
    "NumberOfMessagesDeleted": AwsMetric("deleted"),
    "NumberOfEmptyReceives": AwsMetric("empty_receives"),
    "SentMessageSize": AwsMetric("sent_bytes", "values", "Bytes"),
}
_STANDARD_QUEUE = _QUEUE | {
    "ApproximateNumberOfNoisyGroups": AwsMetric("noisy_groups", "level"),
    "ApproximateNumberOfMessagesVisibleInQuietGroups": AwsMetric("quiet_ready", "level"),
    "ApproximateNumberOfMessagesNotVisibleInQuietGroups": AwsMetric("quiet_in_flight", "level"),
    "ApproximateNumberOfMessagesDelayedInQuietGroups": AwsMetric("quiet_delayed", "level"),
    "ApproximateAgeOfOldestMessageInQuietGroups": AwsMetric(
        "quiet_oldest_age_s", "level", "Seconds"
    ),
}
_FIFO_QUEUE = _QUEUE | {
    "ApproximateNumberOfGroupsWithInflightMessages": AwsMetric("groups_in_flight", "level"),
    "NumberOfDeduplicatedSentMessages": AwsMetric("deduplicated"),
}
_FUNCTION = {
    "Invocations": AwsMetric("invocations", "values"),
    "Errors": AwsMetric("errors", "values"),
    "Throttles": AwsMetric("throttles"),
    "Duration": AwsMetric("duration_ms", "values", "Milliseconds", has_percentiles=True),
    "ConcurrentExecutions": AwsMetric("concurrency", "peak"),
    "AsyncEventsReceived": AwsMetric("events_received"),
    "AsyncEventsDropped": AwsMetric("events_dropped"),
    "AsyncEventAge": AwsMetric("event_age_ms", "values", "Milliseconds", has_percentiles=True),
    "RecursiveInvocationsDropped": AwsMetric("loops_stopped"),
    "DeadLetterErrors": AwsMetric("dead_letter_errors"),
    "DestinationDeliveryFailures": AwsMetric("destination_failures"),
}
_MAPPING = {
    "PolledEventCount": AwsMetric("polled"),
    "FilteredOutEventCount": AwsMetric("filtered"),
    "InvokedEventCount": AwsMetric("invoked"),
    "FailedInvokeEventCount": AwsMetric("failed"),
    "DeletedEventCount": AwsMetric("deleted"),
}


class MetricId(NamedTuple):
    account: str
    region: str
    namespace: str
    name: str
    dimensions: Dimensions

    @property
    def subject(self) -> Subject:
        custom_name = "" if self.namespace in (SQS, LAMBDA) else self.name
        return Subject(self.account, self.region, self.namespace, self.dimensions, custom_name)


Minutes = dict[int, Summary]
"""By the start of each minute that has data."""


def dimensions_of(given: Iterable[shapes.Dimension]) -> Dimensions:
    return tuple(sorted((each.name, each.value) for each in given))


def metric_id(home: Address, metric: shapes.Metric) -> MetricId:
    namespace, name = metric.namespace or "", metric.metric_name or ""
    return MetricId(home.account, home.region, namespace, name, dimensions_of(metric.dimensions))


class Metrics:
    """It checks no rights."""

    def __init__(self, core: Core, sqs: Sqs, functions: Functions) -> None:
        self._history = core.history
        self._clock = core.clock
        self._queues = sqs.directory
        self._functions = functions.registry
        self._mappings = functions.mappings

    async def read(
        self, metric: MetricId, start_ms: int, end_ms: int, *, idle_as_zero: bool = False
    ) -> dict[str, Minutes]:
        """By unit. With `idle_as_zero`, a queue's counts have a value for each of its minutes."""
        subject, found = self._resolved(metric.subject), dict[str, Minutes]()
        if subject.metric_name:
            for at_ms, by_unit in (await self._history.figures(subject, start_ms, end_ms)).items():
                for unit, summary in by_unit.items():
                    found.setdefault(unit, {})[at_ms] = summary
            return found
        aws = self._table_of(subject).get(metric.name)
        if aws is None:
            return found
        minutes = found[aws.unit] = {}
        queue = self._queue_of(subject)
        if aws.kind == "level":
            levels = await self._history.queues.levels(subject, queue, start_ms, end_ms)
            minutes |= {at: Summary.of(each.get(aws.figure, 0)) for at, each in levels.items()}
            return found
        if idle_as_zero and queue and aws.kind == "count":
            for at_ms in range(start_ms, end_ms, MINUTE_MS):
                if at_ms + MINUTE_MS > queue.value.created_at_ms:
                    minutes[at_ms] = Summary.of(0)
        for at_ms, figures in (await self._history.figures(subject, start_ms, end_ms)).items():
            if given := figures.get(aws.figure):
                minutes[at_ms] = Summary.of(given.maximum) if aws.kind == "peak" else given
            elif aws.kind == "count":
                minutes[at_ms] = Summary.of(0)
        return found

    async def listed(self, account: str, region: str, *, within_ms: int) -> list[MetricId]:
        """Those that have had data in that time, give or take an hour. A queue always has some."""
        since_ms = self._clock.now_ms() - within_ms - HOUR_MS
        active = await self._history.activities.subjects(account, region)
        subjects = {subject for subject, hour_ms in active.items() if hour_ms >= since_ms}
        subjects |= {
            queue_subject(each.address) for each in self._queues.seen_from(account, region)
        }
        for resources, subject_of in (
            (self._functions, function_subject),
            (self._mappings, mapping_subject),
        ):
            # Those that are declared keep their figures under the region that they were made in.
            entries = resources.seen_from(account, region)
            subjects |= {subject_of(e.address) for e in entries if e.address.region != region}
        return list(
            {
                MetricId(account, region, subject.namespace, name, subject.dimensions)
                for subject in subjects
                for name in (
                    [subject.metric_name] if subject.metric_name else self._table_of(subject)
                )
            }
        )

    def _table_of(self, subject: Subject) -> dict[str, AwsMetric]:
        if subject.namespace == SQS:
            is_fifo = dict(subject.dimensions).get("QueueName", "").endswith(".fifo")
            return _FIFO_QUEUE if is_fifo else _STANDARD_QUEUE
        uuid = dict(subject.dimensions).get("EventSourceMappingUUID")
        if uuid is None:
            return _FUNCTION
        mapping = self._mappings.get(Address(subject.account, subject.region, uuid))
        return _MAPPING if mapping and mapping.value.metrics else {}

    def _queue_of(self, subject: Subject) -> QueueEntry | None:
        match subject.dimensions:
            case (("QueueName", name),) if subject.namespace == SQS:
                return self._queues.get(Address(subject.account, subject.region, name))
        return None

    def _resolved(self, subject: Subject) -> Subject:
        """A declared resource is found from every region."""
        if subject.metric_name:
            return subject
        named = dict(subject.dimensions)
        for dimension, resources in (
            ("QueueName", self._queues),
            ("FunctionName", self._functions),
            ("EventSourceMappingUUID", self._mappings),
        ):
            address = Address(subject.account, subject.region, named.get(dimension, ""))
            if entry := resources.get(address):
                return subject._replace(region=entry.address.region)
        return subject


def check_statistic(statistic: str, namespace: str | None, metric_name: str | None) -> None:
    if statistic in shapes.STATISTICS:
        return
    if not _PERCENTILE.fullmatch(statistic):
        raise Unsupported(
            f"keepq does not have the statistic {excerpt(statistic)}."
            f" Use {', '.join(shapes.STATISTICS)}, or a percentile such as p99."
        )
    tables = {SQS: _STANDARD_QUEUE | _FIFO_QUEUE, LAMBDA: _FUNCTION | _MAPPING}
    aws = tables.get(namespace or "", {}).get(metric_name or "")
    if aws and not aws.has_percentiles:
        raise Unsupported(f"keepq keeps no percentiles of {metric_name}. Use Average or Maximum.")


def period_ms_of(period_s: int) -> int:
    """As for AWS's own metrics, a period below a minute gives a point for each minute."""
    if period_s % 60 and period_s not in _HIGH_RESOLUTION_PERIODS_S:
        raise InvalidParameterValue("The parameter Period must be a multiple of 60.")
    return max(period_s * 1000, MINUTE_MS)


def in_periods(series: Iterable[Minutes], start_ms: int, end_ms: int, period_ms: int) -> Minutes:
    """By the start of each period that has data, oldest first."""
    periods: Minutes = {}
    for minutes in series:
        for at_ms, summary in minutes.items():
            if start_ms <= at_ms < end_ms:
                periods.setdefault(at_ms - (at_ms - start_ms) % period_ms, Summary()).add(summary)
    return dict(sorted(periods.items()))


def in_unit(by_unit: dict[str, Minutes], unit: str | None) -> list[Minutes]:
    return [minutes for each, minutes in by_unit.items() if unit in (None, each)]


def percent_of(statistic: str) -> float | None:
    found = _PERCENTILE.fullmatch(statistic)
    return float(found[1]) if found else None


def value_of(summary: Summary, statistic: str) -> float | None:
    """None for a percentile of values that were given only as their statistics."""
    if (percent := percent_of(statistic)) is not None:
        value = summary.percentile(percent)
        return None if value is None else float(value)
    values = {
        "SampleCount": summary.count,
        "Average": summary.total / summary.count,
        "Sum": summary.total,
        "Minimum": summary.minimum,
        "Maximum": summary.maximum,
    }
    return float(values[statistic])
