"""GetMetricData, GetMetricStatistics and ListMetrics."""

import re

from keepq.base.address import Caller
from keepq.base.errors import InvalidParameterValue
from keepq.base.tasks import TimeSlice
from keepq.base.text import compact_json, excerpt
from keepq.http.service import Call
from keepq.services.cloudwatch import shapes
from keepq.services.cloudwatch.documents import Alarms
from keepq.services.cloudwatch.errors import (
    InvalidNextToken,
    InvalidParameterCombination,
    Unsupported,
    ValidationError,
    no_metric_math,
)
from keepq.services.cloudwatch.metrics import (
    MetricId,
    Metrics,
    check_statistic,
    in_periods,
    in_unit,
    metric_id,
    period_ms_of,
    value_of,
)
from keepq.telemetry.time_series import HOUR_MS, KEPT_MS, floor_ms
from keepq.wire.paging import page

_STATISTICS_POINTS_MAX = 1_440
_DATA_POINTS_MAX = 100_800
_LISTED_MAX = 500
_LATEST_S = 253_402_300_799
"""The end of the year 9999."""
_QUERY_ID = re.compile(r"[a-z][a-zA-Z0-9_]*")
_DATA_TOKEN = re.compile(r"([0-9]{1,3})-([0-9]{1,15})")
"""The query to go on with, and the time of its next point. Zero is its first."""


class Queries:
    def __init__(self, metrics: Metrics, alarms: Alarms) -> None:
        self._metrics = metrics
        self._alarms = alarms

    async def get_data(self, call: Call, request: shapes.GetMetricData) -> shapes.MetricDataResults:
        await self._admit(call.caller, "GetMetricData")
        start_ms, end_ms = _range_ms(request.start_time, request.end_time)
        queries = _checked(call.caller, request.metric_data_queries)
        token = _DATA_TOKEN.fullmatch(request.next_token or "0-0")
        if token is None:
            raise InvalidNextToken
        first, next_ms = map(int, token.groups())
        room = min(request.max_datapoints or _DATA_POINTS_MAX, _DATA_POINTS_MAX)
        is_descending = request.scan_by == "TimestampDescending"
        results: list[shapes.MetricDataResult] = []
        time_slice = TimeSlice()
        for number, (query, stat) in enumerate(queries[first:], first):
            if room == 0:
                return shapes.MetricDataResults(results, [], f"{number}-0")
            if time_slice.is_over():
                await time_slice.pause()
            points = await self._points(call.caller, stat, start_ms, end_ms)
            if is_descending:
                points.reverse()
            if number == first and next_ms:
                points = [
                    (at_ms, value)
                    for at_ms, value in points
                    if (at_ms <= next_ms if is_descending else at_ms >= next_ms)
                ]
            given, rest = points[:room], points[room:]
            room -= len(given)
            result = shapes.MetricDataResult(
                id=query.id,
                label=query.label or stat.metric.metric_name or "",
                timestamps=[at_ms / 1000 for at_ms, _ in given],
                values=[value for _, value in given],
                status_code="PartialData" if rest else "Complete",
            )
            results.append(result)
            if rest:
                return shapes.MetricDataResults(results, [], f"{number}-{rest[0][0]}")
        return shapes.MetricDataResults(results, [])

    async def get_statistics(
        self, call: Call, request: shapes.GetMetricStatistics
    ) -> shapes.Datapoints:
        await self._admit(call.caller, "GetMetricStatistics")
        start_ms, end_ms = _range_ms(request.start_time, request.end_time)
        period_ms = period_ms_of(request.period)
        if not request.statistics and not request.extended_statistics:
            raise InvalidParameterCombination(
                "Must specify either Statistics or ExtendedStatistics"
            )
        for statistic in request.extended_statistics:
            check_statistic(statistic, request.namespace, request.metric_name)
        asked = int((request.end_time - request.start_time) * 1000) // period_ms
        if asked > _STATISTICS_POINTS_MAX:
            raise InvalidParameterCombination(
                f"You have requested up to {asked:,} datapoints, which exceeds the limit of"
                f" {_STATISTICS_POINTS_MAX:,}. Increase Period, or decrease the time range."
            )
        named = shapes.Metric(request.namespace, request.metric_name, request.dimensions)
        by_unit = await self._metrics.read(
            metric_id(call.caller.address(""), named), start_ms, end_ms
        )
        datapoints = []
        for unit, minutes in by_unit.items():
            if request.unit not in (None, unit):
                continue
            for at_ms, summary in in_periods([minutes], start_ms, end_ms, period_ms).items():
                point = shapes.Datapoint(at_ms / 1000, unit)
                for statistic in request.statistics:
                    field = statistic.lower().replace("samplecount", "sample_count")
                    setattr(point, field, value_of(summary, statistic))
                point.extended_statistics = {
                    statistic: value
                    for statistic in request.extended_statistics
                    if (value := value_of(summary, statistic)) is not None
                } or None
                if request.statistics or point.extended_statistics:
                    datapoints.append(point)
        return shapes.Datapoints(request.metric_name, datapoints)

    async def list_metrics(self, call: Call, request: shapes.ListMetrics) -> shapes.ListedMetrics:
        caller = call.caller
        await self._admit(caller, "ListMetrics")
        within_ms = 3 * HOUR_MS if request.recently_active else KEPT_MS
        known = await self._metrics.listed(caller.account, caller.region, within_ms=within_ms)
        found, token = page(
            (each for each in known if _is_wanted(each, request)),
            compact_json,
            request.next_token,
            _LISTED_MAX,
            InvalidParameterValue(InvalidNextToken().message),
        )
        listed = [
            shapes.ListedMetric(
                each.namespace, each.name, [shapes.Dimension(*pair) for pair in each.dimensions]
            )
            for each in found
        ]
        return shapes.ListedMetrics(listed, token)

    async def _admit(self, caller: Caller, action: str) -> None:
        self._alarms.check_account(caller, action)
        await self._alarms.catalog.refresh()

    async def _points(
        self, caller: Caller, stat: shapes.MetricStat, start_ms: int, end_ms: int
    ) -> list[tuple[int, float]]:
        metric = metric_id(caller.address(""), stat.metric)
        series = in_unit(await self._metrics.read(metric, start_ms, end_ms), stat.unit)
        return [
            (at_ms, value)
            for at_ms, summary in in_periods(
                series, start_ms, end_ms, period_ms_of(stat.period)
            ).items()
            if (value := value_of(summary, stat.stat)) is not None
        ]


def stat_of(query: shapes.MetricDataQuery, account: str) -> shapes.MetricStat:
    if query.expression is not None:
        raise no_metric_math()
    if query.account_id not in (None, account):
        raise Unsupported("keepq does not share metrics between accounts. Leave out AccountId.")
    stat = query.metric_stat
    if stat is None or not stat.metric.namespace or not stat.metric.metric_name:
        raise ValidationError("Each query needs a MetricStat, with a Namespace and a MetricName.")
    check_statistic(stat.stat, stat.metric.namespace, stat.metric.metric_name)
    period_ms_of(stat.period)
    return stat


def _checked(
    caller: Caller, queries: list[shapes.MetricDataQuery]
) -> list[tuple[shapes.MetricDataQuery, shapes.MetricStat]]:
    """Those that are to return data."""
    stats = [(query, stat_of(query, caller.account)) for query in queries]
    for query in queries:
        if not _QUERY_ID.fullmatch(query.id):
            raise ValidationError(
                f"The Id {excerpt(query.id)} must begin with a small letter,"
                " and have only letters, digits and underscores."
            )
    if len({query.id for query in queries}) < len(queries):
        raise ValidationError("The values for parameter Id in MetricDataQueries are not unique.")
    return [(query, stat) for query, stat in stats if query.return_data is not False]


def _range_ms(start_s: float, end_s: float) -> tuple[int, int]:
    if start_s >= end_s:
        raise InvalidParameterValue("The parameter StartTime must be less than parameter EndTime.")
    start_ms, end_ms = (int(min(max(each, 0), _LATEST_S) * 1000) for each in (start_s, end_s))
    return floor_ms(start_ms), end_ms


def _is_wanted(metric: MetricId, request: shapes.ListMetrics) -> bool:
    dimensions = dict(metric.dimensions)
    return (
        request.namespace in (None, metric.namespace)
        and request.metric_name in (None, metric.name)
        and all(
            each.name in dimensions and each.value in (None, dimensions[each.name])
            for each in request.dimensions
        )
    )
