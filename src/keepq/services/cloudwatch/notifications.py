"""What an alarm tells its topics, its functions and the default bus when its state changes."""

from msgspec import structs

from keepq.base.messages import OutgoingMessage
from keepq.services.cloudwatch.alarm_rules import timestamp
from keepq.services.cloudwatch.documents import (
    AlarmEntry,
    State,
    actions_by_state,
    alarm_arn,
    route_to,
)
from keepq.services.fanout.routes import Copy, EventFields, TargetAddress, to_json

_SUBJECT_LENGTH_MAX = 100
_REGION_NAMES = {
    "us-east-1": "US East (N. Virginia)",
    "us-east-2": "US East (Ohio)",
    "us-west-1": "US West (N. California)",
    "us-west-2": "US West (Oregon)",
    "ca-central-1": "Canada (Central)",
    "sa-east-1": "South America (Sao Paulo)",
    "eu-central-1": "EU (Frankfurt)",
    "eu-north-1": "EU (Stockholm)",
    "eu-west-1": "EU (Ireland)",
    "eu-west-2": "EU (London)",
    "eu-west-3": "EU (Paris)",
    "ap-northeast-1": "Asia Pacific (Tokyo)",
    "ap-northeast-2": "Asia Pacific (Seoul)",
    "ap-south-1": "Asia Pacific (Mumbai)",
    "ap-southeast-1": "Asia Pacific (Singapore)",
    "ap-southeast-2": "Asia Pacific (Sydney)",
}


def copies(alarm: AlarmEntry, state: State) -> list[Copy]:
    """`alarm` still has its earlier state. The bus is told even if actions are disabled."""
    address, settings, detail = alarm.address, alarm.value.settings, _detail(alarm, state)
    bus = route_to(alarm, TargetAddress("bus", address._replace(name="default")).arn)
    fields = EventFields("aws.cloudwatch", "CloudWatch Alarm State Change", (alarm_arn(address),))
    made = [Copy(structs.replace(bus, enabled=True), _message(detail), event=fields)]
    actions = actions_by_state(settings)[state.value] if settings.actions_enabled else []
    for arn in dict.fromkeys(actions):
        if arn.split(":")[2] == "lambda":
            made.append(Copy(route_to(alarm, arn), _message(_for_function(alarm, state, detail))))
        else:
            message = _message(_for_topic(alarm, state))
            made.append(Copy(route_to(alarm, arn), message, subject=_subject(alarm, state)))
    return made


def _described(state: State) -> dict[str, str]:
    data = {"reasonData": state.reason_data} if state.reason_data else {}
    return {
        "value": state.value,
        "reason": state.reason,
        **data,
        "timestamp": timestamp(state.since_ms),
    }


def _message(document: dict[str, object]) -> OutgoingMessage:
    return OutgoingMessage(body=to_json(document))


def _region_name(alarm: AlarmEntry) -> str:
    return _REGION_NAMES.get(alarm.address.region, alarm.address.region)


def _subject(alarm: AlarmEntry, state: State) -> str:
    name, region = alarm.address.name, _region_name(alarm)
    room = _SUBJECT_LENGTH_MAX - len(f'{state.value}: "" in {region}')
    shown = name if len(name) <= room else f"{name[: max(0, room - 3)]}..."
    return f'{state.value}: "{shown}" in {region}'


def _detail(alarm: AlarmEntry, state: State) -> dict[str, object]:
    settings, stat = alarm.value.settings, alarm.value.stat
    metric = {
        "namespace": stat.metric.namespace,
        "name": stat.metric.metric_name,
        "dimensions": {each.name: each.value for each in stat.metric.dimensions},
    }
    query = {
        "id": settings.metrics[0].id if settings.metrics else "m1",
        "metricStat": {"metric": metric, "period": stat.period, "stat": stat.stat},
        "returnData": True,
    }
    description = {"description": settings.alarm_description} if settings.alarm_description else {}
    return {
        "alarmName": alarm.address.name,
        "state": _described(state),
        "previousState": _described(alarm.value.state),
        "configuration": {**description, "metrics": [query]},
    }


def _for_function(alarm: AlarmEntry, state: State, detail: dict[str, object]) -> dict[str, object]:
    return {
        "source": "aws.cloudwatch",
        "alarmArn": alarm_arn(alarm.address),
        "accountId": alarm.address.account,
        "time": timestamp(state.since_ms),
        "region": alarm.address.region,
        "alarmData": detail,
    }


def _for_topic(alarm: AlarmEntry, state: State) -> dict[str, object]:
    settings, stat = alarm.value.settings, alarm.value.stat
    statistic = {"StatisticType": "Statistic", "Statistic": stat.stat.upper()}
    if stat.stat == "SampleCount":
        statistic["Statistic"] = "SAMPLE_COUNT"
    elif settings.extended_statistic:
        statistic = {"StatisticType": "ExtendedStatistic", "ExtendedStatistic": stat.stat}
    needed = settings.datapoints_to_alarm
    return {
        "AlarmName": alarm.address.name,
        "AlarmDescription": settings.alarm_description,
        "AWSAccountId": alarm.address.account,
        "AlarmConfigurationUpdatedTimestamp": timestamp(alarm.value.modified_at_ms),
        "NewStateValue": state.value,
        "NewStateReason": state.reason,
        "StateChangeTime": timestamp(state.since_ms),
        "Region": _region_name(alarm),
        "AlarmArn": alarm_arn(alarm.address),
        "OldStateValue": alarm.value.state.value,
        "OKActions": settings.ok_actions,
        "AlarmActions": settings.alarm_actions,
        "InsufficientDataActions": settings.insufficient_data_actions,
        "Trigger": {
            "MetricName": stat.metric.metric_name,
            "Namespace": stat.metric.namespace,
            **statistic,
            "Unit": stat.unit,
            "Dimensions": [{"value": d.value, "name": d.name} for d in stat.metric.dimensions],
            "Period": stat.period,
            "EvaluationPeriods": settings.evaluation_periods,
            **({"DatapointsToAlarm": needed} if needed else {}),
            "ComparisonOperator": settings.comparison_operator,
            "Threshold": settings.threshold,
            "TreatMissingData": settings.treat_missing_data or "",
            "EvaluateLowSampleCountPercentile": settings.evaluate_low_sample_count_percentile or "",
        },
    }
