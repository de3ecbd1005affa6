"""PutMetricData, which adds to the same history as the server's own counters."""

from keepq.base.address import Caller
from keepq.base.errors import InvalidParameterValue, MissingParameter, ServiceUnavailable
from keepq.base.tasks import TimeSlice
from keepq.base.text import excerpt
from keepq.http.service import Call
from keepq.resources.core import Core
from keepq.services.cloudwatch import shapes
from keepq.services.cloudwatch.documents import Alarms
from keepq.services.cloudwatch.errors import InvalidParameterCombination, LimitExceeded
from keepq.services.cloudwatch.metrics import dimensions_of
from keepq.telemetry.summaries import Summary
from keepq.telemetry.time_series import HOUR_MS, KEPT_MS, MINUTE_MS, Subject

SERIES_MAX = 5_000
"""Of an account in a region, with data in the time that the history keeps."""

_AHEAD_MS_MAX = 2 * HOUR_MS
_MAGNITUDE_MAX = 2.0**360
_UNSAVED_ROWS_MAX = 20_000


class CustomMetrics:
    def __init__(self, core: Core, alarms: Alarms) -> None:
        self._history = core.history
        self._clock = core.clock
        self._alarms = alarms
        self._series: dict[tuple[str, str], set[Subject]] = {}
        self._series_read_at_ms: dict[tuple[str, str], float] = {}

    async def put(self, call: Call, request: shapes.PutMetricData) -> None:
        caller, namespace = call.caller, request.namespace
        self._alarms.check_account(caller, "PutMetricData", {"cloudwatch:namespace": [namespace]})
        if namespace.startswith("AWS/"):
            raise InvalidParameterValue("The value AWS/ for parameter Namespace is invalid.")
        of_entities = (datum for each in request.entity_metric_data for datum in each.metric_data)
        data = [*request.metric_data, *of_entities]
        if not data:
            raise MissingParameter("MetricData")
        now_ms, points = self._clock.now_ms(), []
        for datum in data:
            dimensions = dimensions_of(datum.dimensions)
            if len(dict(dimensions)) < len(dimensions):
                raise InvalidParameterValue(f"{_named(datum)} has two dimensions of the same name.")
            subject = Subject(
                caller.account, caller.region, namespace, dimensions, datum.metric_name
            )
            points.append((subject, _time_ms(datum, now_ms), datum.unit or "None", _summary(datum)))
        await self._make_room()
        await self._admit(caller, {subject for subject, *_ in points})
        time_slice = TimeSlice()
        for subject, at_ms, unit, summary in points:
            if summary.count:
                self._history.activities.add(subject, at_ms, {unit: summary})
            if time_slice.is_over():
                await time_slice.pause()
        await self._history.save_activities()

    async def _make_room(self) -> None:
        """A caller who makes rows faster than they are saved has to wait for that."""
        unsaved = self._history.activities.unsaved
        if len(unsaved) > _UNSAVED_ROWS_MAX:
            await self._history.save_all()
        if len(unsaved) > _UNSAVED_ROWS_MAX:
            raise ServiceUnavailable("Earlier metrics have yet to be stored. Try again later.")

    async def _admit(self, caller: Caller, subjects: set[Subject]) -> None:
        home, now_ms = (caller.account, caller.region), self._clock.steady_ms()
        # Series expire, and other nodes add some.
        if home not in self._series or (
            not subjects <= self._series[home]
            and now_ms > self._series_read_at_ms[home] + MINUTE_MS
        ):
            stored = await self._history.activities.subjects(*home)
            self._series[home] = {each for each in stored if each.metric_name}
            self._series_read_at_ms[home] = now_ms
        series = self._series[home]
        if (new := subjects - series) and len(series) + len(new) > SERIES_MAX:
            raise LimitExceeded(
                f"An account may have {SERIES_MAX:,} custom metrics in a region, and each set of"
                " dimensions is one. Nothing was stored. Leave out dimensions with many values."
            )
        series |= new


def _named(datum: shapes.MetricDatum) -> str:
    return f"The datum for {excerpt(datum.metric_name)}"


def _time_ms(datum: shapes.MetricDatum, now_ms: int) -> int:
    at_ms = now_ms if datum.timestamp is None else datum.timestamp * 1000
    if not now_ms - KEPT_MS <= at_ms <= now_ms + _AHEAD_MS_MAX:
        raise InvalidParameterValue(
            f"{_named(datum)} needs a Timestamp within the past two weeks or the next two hours."
        )
    return int(at_ms)


def _summary(datum: shapes.MetricDatum) -> Summary:
    given = datum.statistic_values
    if (datum.value is not None) + bool(datum.values) + (given is not None) != 1:
        raise InvalidParameterCombination(
            f"{_named(datum)} needs exactly one of Value, Values and StatisticValues."
        )
    if datum.counts and len(datum.counts) != len(datum.values):
        raise InvalidParameterValue(f"{_named(datum)} needs as many Counts as Values.")
    if given is not None:
        numbers = given.sample_count, given.sum, given.minimum, given.maximum
        _check_magnitudes(datum, list(numbers))
        if given.sample_count <= 0 or given.minimum > given.maximum:
            raise InvalidParameterValue(
                f"{_named(datum)} needs a SampleCount above 0, and no Minimum above its Maximum."
            )
        return Summary(*numbers)
    values = datum.values if datum.value is None else [datum.value]
    _check_magnitudes(datum, values + datum.counts)
    summary = Summary()
    for value, count in zip(values, datum.counts or [1] * len(values), strict=True):
        if count < 0:
            raise InvalidParameterValue(f"{_named(datum)} has a count below 0.")
        if count:
            summary.add(Summary.with_percentiles(value, count))
    return summary


def _check_magnitudes(datum: shapes.MetricDatum, numbers: list[float]) -> None:
    if not all(abs(number) <= _MAGNITUDE_MAX for number in numbers):
        raise InvalidParameterValue(f"{_named(datum)} has a number outside -2^360 to 2^360.")
