"""CloudWatch's rows in the table of every route."""

import json

from tests.support.accounts import HOME, request

METRIC = {"Namespace": "private", "MetricName": "m"}
TIMES = {"StartTime": 0, "EndTime": 60}
NAME = {"AlarmName": "private"}
NAMES = {"AlarmNames": ["private"]}
TAGGED = {"ResourceARN": f"arn:aws:cloudwatch:us-east-1:{HOME}:alarm:private"}
RULE = {
    "Statistic": "Sum",
    "Period": 60,
    "EvaluationPeriods": 1,
    "Threshold": 0,
    "ComparisonOperator": "LessThanThreshold",
}
QUERY = {"Id": "m", "MetricStat": {"Metric": METRIC, "Period": 60, "Stat": "Sum"}}

# With a status, the call is about the caller's own account.
_ROWS = {
    "PutMetricData": ({"Namespace": "new", "MetricData": [{"MetricName": "m", "Value": 1}]}, 200),
    "GetMetricData": (TIMES | {"MetricDataQueries": [QUERY]}, 200),
    "GetMetricStatistics": (METRIC | TIMES | {"Period": 60, "Statistics": ["Sum"]}, 200),
    "ListMetrics": ({}, 200),
    "PutMetricAlarm": (RULE | {"AlarmName": "new", "Namespace": "new", "MetricName": "m"}, 200),
    "DescribeAlarms": ({}, 200),
    "DescribeAlarmsForMetric": (METRIC, 200),
    "SetAlarmState": ({"AlarmName": "new", "StateValue": "OK", "StateReason": "a"}, 200),
    "DescribeAlarmHistory": (NAME, 200),
    "DisableAlarmActions": (NAMES, 200),
    "EnableAlarmActions": (NAMES, 200),
    "TagResource": (TAGGED | {"Tags": [{"Key": "a", "Value": "b"}]},),
    "ListTagsForResource": (TAGGED,),
    "UntagResource": (TAGGED | {"TagKeys": ["a"]},),
    "DeleteAlarms": (NAMES, 200),
}
CLOUDWATCH_ROWS = {
    f"monitoring:{name}": (f"cloudwatch:{name}", *row) for name, row in _ROWS.items()
}


def cloudwatch_caller(server):
    client = server.client("cloudwatch")
    client.put_metric_data(Namespace="private", MetricData=[{"MetricName": "m", "Value": 1}])
    client.put_metric_alarm(**NAME, **METRIC, **RULE)
    client.set_alarm_state(**NAME, StateValue="OK", StateReason="private")

    def call(name, members, key):
        headers = {
            "Content-Type": "application/x-amz-json-1.0",
            "X-Amz-Target": name.replace("monitoring:", "GraniteServiceVersion20100801."),
        }
        return request(
            server, key, "monitoring", "POST", "/", json.dumps(members).encode(), headers
        )

    return call
