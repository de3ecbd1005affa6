"""The input and output of every CloudWatch action. An input is named after its action.

An alarm's document holds its `AlarmSettings`, so that shape and those in it are a storage format.
"""

# msgspec copies an empty default for each instance.
# ruff: noqa: RUF012

from typing import Annotated

from msgspec import field

from keepq.wire.constraints import Rule
from keepq.wire.shapes import QueryName, Shape, Timestamp

STATISTICS = ("SampleCount", "Average", "Sum", "Minimum", "Maximum")
STATES = ("OK", "ALARM", "INSUFFICIENT_DATA")

_SIZES = [
    f"{prefix}{unit}".capitalize()
    for unit in ("bytes", "bits")
    for prefix in ("", "kilo", "mega", "giga", "tera")
]
_UNITS = (
    *("Seconds", "Microseconds", "Milliseconds", "Percent", "Count", "Count/Second", "None"),
    *_SIZES,
    *(f"{size}/Second" for size in _SIZES),
)
_NAME = Rule(least=1, most=255)
_MEMBERS = QueryName(wrapper="member")

Name = Annotated[str, _NAME]
OptionalName = Annotated[str | None, _NAME]
Unit = Annotated[str | None, Rule(one_of=_UNITS)]
Statistic = Annotated[str | None, Rule(one_of=STATISTICS)]
Time = Annotated[float, Timestamp]
OptionalTime = Annotated[float | None, Timestamp]
Period = Annotated[int, Rule(least=1, most=2**31 - 1)]
OptionalCount = Annotated[int | None, Rule(least=1, most=2**31 - 1)]
ScanBy = Annotated[str, Rule(one_of=("TimestampDescending", "TimestampAscending"))]
Texts = Annotated[list[str], _MEMBERS]
Numbers = Annotated[list[float], _MEMBERS, Rule(most=150)]
AlarmNames = Annotated[list[str], _MEMBERS, Rule(most=100)]
Actions = Annotated[list[str], _MEMBERS, Rule(most=5)]
PageSize = Annotated[int, Rule(least=1, most=100)]


class Dimension(Shape):
    name: Name
    value: Annotated[str, Rule(least=1, most=1024)]


Dimensions = Annotated[list[Dimension], _MEMBERS, Rule(most=30)]


class Metric(Shape):
    namespace: OptionalName = None
    metric_name: OptionalName = None
    dimensions: Dimensions = []


# Reading metrics


class MetricStat(Shape):
    metric: Metric
    period: Period
    stat: Name
    unit: Unit = None


class MetricDataQuery(Shape):
    id: Name
    metric_stat: MetricStat | None = None
    expression: str | None = None
    label: Annotated[str | None, Rule(most=1024)] = None
    return_data: bool | None = None
    period: OptionalCount = None
    account_id: OptionalName = None


Queries = Annotated[list[MetricDataQuery], _MEMBERS, Rule(most=500)]


class GetMetricData(Shape):
    metric_data_queries: Queries
    start_time: Time
    end_time: Time
    next_token: str | None = None
    scan_by: ScanBy = "TimestampDescending"
    max_datapoints: OptionalCount = None


class MetricDataResult(Shape):
    id: str
    label: str
    timestamps: Annotated[list[float], _MEMBERS, Timestamp]
    values: Numbers
    status_code: str


class MessageData(Shape):
    code: str
    value: str


class MetricDataResults(Shape):
    metric_data_results: Annotated[list[MetricDataResult], _MEMBERS]
    messages: Annotated[list[MessageData], _MEMBERS]
    next_token: str | None = None


class GetMetricStatistics(Shape):
    namespace: Name
    metric_name: Name
    start_time: Time
    end_time: Time
    period: Period
    dimensions: Dimensions = []
    statistics: Annotated[list[str], _MEMBERS, Rule(most=5, one_of=STATISTICS)] = []
    extended_statistics: Annotated[list[str], _MEMBERS, Rule(most=10)] = []
    unit: Unit = None


class Datapoint(Shape):
    timestamp: Time
    unit: str
    sample_count: float | None = None
    average: float | None = None
    sum: float | None = None
    minimum: float | None = None
    maximum: float | None = None
    extended_statistics: Annotated[
        dict[str, float] | None, QueryName(key="key", value="value", wrapper="entry")
    ] = None


class Datapoints(Shape):
    label: str
    datapoints: Annotated[list[Datapoint], _MEMBERS]


class DimensionFilter(Shape):
    name: Name
    value: str | None = None


class ListMetrics(Shape):
    namespace: OptionalName = None
    metric_name: OptionalName = None
    dimensions: Annotated[list[DimensionFilter], _MEMBERS, Rule(most=10)] = []
    next_token: str | None = None
    recently_active: Annotated[str | None, Rule(one_of=("PT3H",))] = None


class ListedMetric(Shape):
    namespace: str
    metric_name: str
    dimensions: Dimensions


class ListedMetrics(Shape):
    metrics: Annotated[list[ListedMetric], _MEMBERS]
    next_token: str | None = None


# Custom metrics


class StatisticSet(Shape):
    sample_count: float
    sum: float
    minimum: float
    maximum: float


class MetricDatum(Shape):
    metric_name: Name
    dimensions: Dimensions = []
    timestamp: OptionalTime = None
    value: float | None = None
    statistic_values: StatisticSet | None = None
    values: Numbers = []
    counts: Numbers = []
    unit: Unit = None


MetricData = Annotated[list[MetricDatum], _MEMBERS, Rule(most=1000)]


class EntityMetricData(Shape):
    metric_data: MetricData = []


class PutMetricData(Shape):
    namespace: Name
    metric_data: MetricData = []
    entity_metric_data: Annotated[list[EntityMetricData], _MEMBERS, Rule(most=1000)] = []


# Alarms


class Tag(Shape):
    key: str
    value: str


Tags = Annotated[list[Tag], _MEMBERS]


class AlarmSettings(Shape):
    alarm_name: Name
    alarm_description: Annotated[str | None, Rule(most=1024)] = None
    actions_enabled: bool | None = None
    ok_actions: Actions = field(default=[], name="OKActions")
    alarm_actions: Actions = []
    insufficient_data_actions: Actions = []
    namespace: OptionalName = None
    metric_name: OptionalName = None
    dimensions: Dimensions = []
    statistic: Statistic = None
    extended_statistic: OptionalName = None
    period: OptionalCount = None
    unit: Unit = None
    metrics: Queries = []
    evaluation_periods: OptionalCount = None
    datapoints_to_alarm: OptionalCount = None
    threshold: float | None = None
    comparison_operator: OptionalName = None
    treat_missing_data: Annotated[
        str | None, Rule(one_of=("breaching", "notBreaching", "ignore", "missing"))
    ] = None
    evaluate_low_sample_count_percentile: Annotated[
        str | None, Rule(one_of=("evaluate", "ignore"))
    ] = None


class PutMetricAlarm(AlarmSettings):
    tags: Tags = []
    # These are read only to be refused.
    threshold_metric_id: object = None
    evaluation_window: object = None
    evaluation_criteria: object = None
    evaluation_interval: object = None
    warm_up_configuration: object = None
    action_configuration: object = None


class MetricAlarm(AlarmSettings, kw_only=True):
    # Unlike other members, these lists are sent even if they are empty.
    ok_actions: Actions = field(name="OKActions")
    alarm_actions: Actions
    insufficient_data_actions: Actions
    dimensions: Dimensions
    alarm_arn: str
    alarm_configuration_updated_timestamp: Time
    state_value: str
    state_reason: str
    state_reason_data: str | None = None
    state_updated_timestamp: Time
    state_transitioned_timestamp: Time


class DescribeAlarms(Shape):
    alarm_names: AlarmNames = []
    alarm_name_prefix: OptionalName = None
    alarm_types: Texts = []
    children_of_alarm_name: OptionalName = None
    parents_of_alarm_name: OptionalName = None
    state_value: Annotated[str | None, Rule(one_of=STATES)] = None
    action_prefix: str | None = None
    max_records: PageSize = 50
    next_token: str | None = None


class AlarmsForMetric(Shape):
    metric_alarms: Annotated[list[MetricAlarm], _MEMBERS]


class Alarms(AlarmsForMetric):
    composite_alarms: Annotated[list[object], _MEMBERS]
    next_token: str | None = None


class DescribeAlarmsForMetric(Shape):
    namespace: Name
    metric_name: Name
    dimensions: Dimensions = []
    statistic: Statistic = None
    extended_statistic: OptionalName = None
    period: OptionalCount = None
    unit: Unit = None


class DescribeAlarmHistory(Shape):
    alarm_name: OptionalName = None
    alarm_types: Texts = []
    history_item_type: OptionalName = None
    start_date: OptionalTime = None
    end_date: OptionalTime = None
    max_records: PageSize = 100
    next_token: str | None = None
    scan_by: ScanBy = "TimestampDescending"


class AlarmHistoryItem(Shape):
    alarm_name: str
    alarm_type: str
    timestamp: Time
    history_item_type: str
    history_summary: str
    history_data: str


class AlarmHistory(Shape):
    alarm_history_items: Annotated[list[AlarmHistoryItem], _MEMBERS]
    next_token: str | None = None


class SetAlarmState(Shape):
    alarm_name: Name
    state_value: Annotated[str, Rule(one_of=STATES)]
    state_reason: Annotated[str, Rule(most=1023)]
    state_reason_data: Annotated[str | None, Rule(most=4000)] = None


class OnAlarms(Shape):
    alarm_names: AlarmNames


class DeleteAlarms(OnAlarms):
    pass


class EnableAlarmActions(OnAlarms):
    pass


class DisableAlarmActions(OnAlarms):
    pass


class ListTagsForResource(Shape):
    resource_arn: str = field(name="ResourceARN")


class TagResource(ListTagsForResource):
    tags: Tags


class UntagResource(ListTagsForResource):
    tag_keys: Texts


class TagList(Shape):
    tags: Tags


class Nothing(Shape):
    """Query clients look for the element of a result, even an empty one."""
