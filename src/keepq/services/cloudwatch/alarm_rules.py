"""What an alarm's settings may be, and which state its data puts it in. None of it does I/O."""

import operator
import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec import structs

from keepq.base.errors import MissingParameter
from keepq.base.text import compact_json, excerpt
from keepq.services.cloudwatch import shapes
from keepq.services.cloudwatch.documents import ALARM, Alarm, State, all_actions
from keepq.services.cloudwatch.errors import Unsupported, ValidationError, no_metric_math
from keepq.services.cloudwatch.metrics import Minutes, in_periods, percent_of, value_of
from keepq.services.cloudwatch.queries import stat_of
from keepq.services.fanout.routes import parse_target, time_in_milliseconds
from keepq.wire import constraints
from keepq.wire.shapes import members

_SPARE_PERIODS = 2
"""An alarm looks this much further back than it needs to, for data that has gaps."""
_DAY_S = 86_400
_POINTS_SHOWN_MAX = 5
_PERCENTILE_SAMPLES_MIN = 10
"""Beyond a percentile, for it to be significant."""


class _Comparison(NamedTuple):
    holds: Callable[[float, float], bool]
    words: str


_COMPARISONS = {
    "GreaterThanOrEqualToThreshold": _Comparison(operator.ge, "greater than or equal to"),
    "GreaterThanThreshold": _Comparison(operator.gt, "greater than"),
    "LessThanThreshold": _Comparison(operator.lt, "less than"),
    "LessThanOrEqualToThreshold": _Comparison(operator.le, "less than or equal to"),
}


def configured(
    request: shapes.PutMetricAlarm, present: Alarm | None, account: str, now_ms: int
) -> Alarm:
    """As on AWS, an alarm that exists keeps its state and its tags. Raises `AwsError`."""
    constraints.check(request)
    fields = {name: getattr(request, name) for name in shapes.AlarmSettings.__struct_fields__}
    if any(query.expression is not None for query in request.metrics):
        raise no_metric_math()
    for member in members(shapes.PutMetricAlarm):
        is_setting = member.attribute in fields or member.attribute == "tags"
        if not is_setting and getattr(request, member.attribute) is not None:
            raise Unsupported(f"keepq's alarms do not have {member.name}. Leave it out.")
    settings = shapes.AlarmSettings(**fields)
    settings.actions_enabled = settings.actions_enabled is not False
    tags = {each.key: each.value for each in request.tags}
    ALARM.tags.check(tags)
    first = State("INSUFFICIENT_DATA", "Unchecked: Initial alarm creation", now_ms)
    alarm = Alarm(settings, now_ms, (first,), tags)
    _check(alarm, account)
    if present is None:
        return alarm
    if present.settings == settings:
        return present
    return structs.replace(present, settings=settings, modified_at_ms=now_ms)


def _check(alarm: Alarm, account: str) -> None:
    settings = alarm.settings
    if not settings.alarm_name.isprintable() or settings.alarm_name.isspace():
        raise ValidationError("AlarmName must not be blank, or hold control characters.")
    required: dict[str, object] = {
        "EvaluationPeriods": settings.evaluation_periods,
        "Threshold": settings.threshold,
        "ComparisonOperator": settings.comparison_operator,
    }
    own = {
        "MetricName": settings.metric_name,
        "Namespace": settings.namespace,
        "Period": settings.period,
        "Statistic": settings.statistic or settings.extended_statistic,
    }
    has_own = any(own.values()) or settings.dimensions or settings.unit
    if len(settings.metrics) > 1 or (settings.metrics and has_own):
        raise ValidationError(
            "An alarm watches one metric. Describe it either in Metrics,"
            " or by MetricName, Dimensions and the like."
        )
    if settings.metrics and settings.metrics[0].return_data is False:
        raise ValidationError("Exactly one element of the metrics list should return data.")
    for name, value in (required if settings.metrics else required | own).items():
        if value is None:
            raise MissingParameter(name)
    if settings.statistic and settings.extended_statistic:
        raise ValidationError("Give either Statistic or ExtendedStatistic, not both.")
    if settings.extended_statistic in shapes.STATISTICS:
        raise ValidationError(f"Give {settings.extended_statistic} as the Statistic.")
    if settings.comparison_operator not in _COMPARISONS:
        raise ValidationError(f"ComparisonOperator must be one of {', '.join(_COMPARISONS)}.")
    query = settings.metrics[0] if settings.metrics else shapes.MetricDataQuery("m", alarm.stat)
    period_s, periods = stat_of(query, account).period, settings.evaluation_periods or 1
    if period_s < 60:
        raise Unsupported("keepq keeps metrics by the minute. Use a Period of at least 60.")
    if period_s * periods > (7 * _DAY_S if period_s >= 3600 else _DAY_S):
        raise ValidationError(
            "Period times EvaluationPeriods must be at most a day,"
            " or a week with a Period of an hour or more."
        )
    if (settings.datapoints_to_alarm or periods) > periods:
        raise ValidationError("DatapointsToAlarm must be at most EvaluationPeriods.")
    for arn in all_actions(settings):
        target = parse_target(arn)
        if target is None or target.kind not in ("topic", "function") or arn.endswith(".fifo"):
            raise Unsupported(
                f"The action {excerpt(arn)} is not the ARN of a standard topic or a function."
            )


def range_ms(alarm: Alarm) -> int:
    """How far back an evaluation looks."""
    return ((alarm.settings.evaluation_periods or 1) + _SPARE_PERIODS) * alarm.stat.period * 1000


def evaluate(alarm: Alarm, series: list[Minutes], at_ms: int) -> State | None:
    """The state by the periods that end at `at_ms`, or None if the alarm stays as it is."""
    settings, stat = alarm.settings, alarm.stat
    period_ms, periods = stat.period * 1000, settings.evaluation_periods or 1
    needed, threshold = settings.datapoints_to_alarm or periods, float(settings.threshold or 0)
    comparison = _COMPARISONS[settings.comparison_operator or ""]
    treatment = settings.treat_missing_data or "missing"
    summaries = in_periods(series, at_ms - range_ms(alarm), at_ms, period_ms)
    values = ((start_ms, value_of(each, stat.stat)) for start_ms, each in summaries.items())
    points = [(start_ms, value) for start_ms, value in values if value is not None][-periods:]
    if settings.evaluate_low_sample_count_percentile == "ignore" and any(
        _has_too_few(summaries[start_ms].count, stat.stat) for start_ms, _ in points
    ):
        return None
    breaches = [point for point in points if comparison.holds(point[1], threshold)]
    missing = periods - len(points)
    if not points and treatment == "ignore":
        return None
    if not points and treatment == "missing":
        reason = f"Insufficient Data: {_datapoints(periods)} {_were(periods)} unknown."
        return State("INSUFFICIENT_DATA", reason, at_ms, _reason_data(alarm, points, at_ms))

    is_alarm = len(breaches) + (missing if treatment == "breaching" else 0) >= needed
    if not is_alarm and treatment in ("missing", "ignore") and breaches == points:
        # A breach that nothing has contradicted for as many periods as the alarm needs.
        is_alarm = treatment == "missing" and breaches[0][0] <= at_ms - needed * period_ms
        if not is_alarm:
            return None
    shown = breaches if is_alarm else [point for point in points if point not in breaches]
    parts = []
    if shown:
        listed = ", ".join(
            f"{value} ({time.strftime('%d/%m/%y %H:%M:%S', time.gmtime(start_ms // 1000))})"
            for start_ms, value in shown[::-1][:_POINTS_SHOWN_MAX]
        )
        parts.append(
            f"{_datapoints(len(shown))} [{listed}] {_were(len(shown))}"
            f" {'' if is_alarm else 'not '}{comparison.words} the threshold ({threshold})"
        )
    if missing and treatment in ("breaching", "notBreaching"):
        as_what = "Breaching" if treatment == "breaching" else "NonBreaching"
        parts.append(f"{_datapoints(missing, 'missing ')} {_were(missing)} treated as [{as_what}]")
    reason = f"Threshold Crossed: {' and '.join(parts)}."
    return State("ALARM" if is_alarm else "OK", reason, at_ms, _reason_data(alarm, points, at_ms))


def timestamp(at_ms: int) -> str:
    return time_in_milliseconds(at_ms).replace("Z", "+0000")


def _has_too_few(samples: float, statistic: str) -> bool:
    percent = percent_of(statistic)
    if percent is None:
        return False
    return samples * min(percent, 100 - percent) / 100 < _PERCENTILE_SAMPLES_MIN


def _datapoints(count: int, adjective: str = "") -> str:
    return f"{count} {adjective}datapoint{'' if count == 1 else 's'}"


def _were(count: int) -> str:
    return "was" if count == 1 else "were"


def _reason_data(alarm: Alarm, points: list[tuple[int, float]], at_ms: int) -> str:
    data = {
        "version": "1.0",
        "queryDate": timestamp(at_ms),
        "statistic": alarm.stat.stat,
        "period": alarm.stat.period,
        "recentDatapoints": [value for _, value in points[-_POINTS_SHOWN_MAX:]],
        "threshold": alarm.settings.threshold,
    }
    return compact_json(data)
