import json
from unittest.mock import AsyncMock

import pytest

from keepq.resources.plans import Owner, SpecError, Specs
from keepq.services.cloudwatch import alarm_rules, shapes
from keepq.services.reconciler import Reconciler
from keepq.telemetry.summaries import Summary
from keepq.wire.shapes import build
from tests.support.accounts import ADMIN_KEY, HOME, Key, allow, deny
from tests.support.console import Visitor
from tests.support.functions import ARN, create, refusal
from tests.support.metrics import named
from tests.support.routing import Site

NOT_EMPTY = {
    "AlarmName": "dead letters",
    "Namespace": "AWS/SQS",
    "MetricName": "ApproximateNumberOfMessagesVisible",
    "Dimensions": named({"QueueName": "dead"}),
    "Statistic": "Maximum",
    "Period": 60,
    "EvaluationPeriods": 1,
    "Threshold": 0,
    "ComparisonOperator": "GreaterThanThreshold",
}
ALARM_ARN = f"arn:aws:cloudwatch:us-east-1:{HOME}:alarm:dead letters"
MATH = {"AlarmName": "math", "Metrics": [{"Id": "e", "Expression": "1+1"}]}


def state(node):
    return node.cloudwatch.describe_alarms()["MetricAlarms"][0]["StateValue"]


def changes(site):
    """The states that reached the queue "pages"."""
    return [json.loads(body)["NewStateValue"] for body in site.bodies("pages")]


def watch_dead_letters(node, **settings):
    site = Site(node.server)
    site.queue("dead")
    topic = site.topic("pager", site.queue("pages"))
    node.cloudwatch.put_metric_alarm(
        **NOT_EMPTY | settings, AlarmActions=[topic], OKActions=[topic]
    )
    return site


def test_dead_letters_reach_a_topic_the_bus_and_the_console_after_idle_days(
    start_watched, monkeypatch
):
    node = start_watched()
    site = watch_dead_letters(node)
    site.rule("alarms", site.queue("events"), source="aws.cloudwatch")
    assert state(node) == "INSUFFICIENT_DATA"
    node.step(3 * 86_400)
    assert (state(node), changes(site)) == ("OK", ["OK"])
    site.drain("events")

    node.send("dead", "x")
    node.step(60)
    [page] = map(json.loads, site.bodies("pages"))
    assert (page["AlarmArn"], page["OldStateValue"]) == (ALARM_ARN, "OK")
    assert page["NewStateReason"].endswith(")] was greater than the threshold (0.0).")
    assert page["Trigger"]["Dimensions"] == [{"name": "QueueName", "value": "dead"}]
    [event] = map(json.loads, site.bodies("events"))
    assert (event["detail-type"], event["resources"]) == (
        "CloudWatch Alarm State Change",
        [ALARM_ARN],
    )
    assert (event["detail"]["state"]["value"], event["detail"]["previousState"]["value"]) == (
        "ALARM",
        "OK",
    )
    visitor = Visitor(node.server)
    assert "Alarms that are firing: 1" in visitor.get("").text
    assert "dead letters" in visitor.get("map").text

    node.step(2)
    with monkeypatch.context() as patch:
        patch.setattr(node.store, "write", write := AsyncMock())
        patch.setattr(node.store, "catalog_write", write)
        node.step(3 * 86_400)
    write.assert_not_called()
    assert (state(node), changes(site)) == ("ALARM", [])
    node.step(2 * 86_400)  # The message expires.
    assert changes(site) == ["OK"]
    history = node.cloudwatch.describe_alarm_history(AlarmName="dead letters")["AlarmHistoryItems"]
    assert [each["HistorySummary"].split()[-1] for each in history] == ["OK", "ALARM", "OK"]


def test_a_jump_of_the_clock_misses_no_breach_and_an_idle_queue_counts_as_zero(start_watched):
    node = start_watched()
    site = watch_dead_letters(node, MetricName="NumberOfMessagesSent", Statistic="Sum")
    node.send("dead", "x")
    node.step(3600)
    assert changes(site) == ["ALARM", "OK"]


def test_a_state_that_is_set_acts_and_lasts_until_the_next_evaluation(start_watched):
    node = start_watched()
    site, client = watch_dead_letters(node), node.cloudwatch
    by_hand = {"AlarmName": "dead letters", "StateValue": "ALARM", "StateReason": "A drill"}
    for _ in range(2):
        client.set_alarm_state(**by_hand)
    assert changes(site) == ["ALARM"]
    client.disable_alarm_actions(AlarmNames=["dead letters"])
    node.step(60)
    assert (state(node), changes(site)) == ("OK", [])

    create(node.lambda_)
    client.put_metric_alarm(**NOT_EMPTY, AlarmActions=[ARN])
    assert state(node) == "OK"
    client.set_alarm_state(**by_hand)
    node.server.wait_until_idle()
    assert node.points("Invocations", namespace="AWS/Lambda", FunctionName="f") == [1]
    metric = {key: NOT_EMPTY[key] for key in ("Namespace", "MetricName", "Dimensions")}
    assert len(client.describe_alarms_for_metric(**metric)["MetricAlarms"]) == 1
    assert refusal(client.set_alarm_state, **by_hand | {"AlarmName": "x"}).startswith("404 Resou")
    query = {"Id": "m", "MetricStat": {"Metric": metric, "Period": 60, "Stat": "Sum"}}
    rules = ("EvaluationPeriods", "Threshold", "ComparisonOperator")
    queried = {"AlarmName": "q", "Metrics": [query]} | {key: NOT_EMPTY[key] for key in rules}
    client.put_metric_alarm(**queried)
    for wrong, expected in [
        (MATH, "does not evaluate metric math"),
        (NOT_EMPTY | {"Period": 10}, "at least 60"),
        (NOT_EMPTY | {"DatapointsToAlarm": 2}, "at most EvaluationPeriods"),
        (NOT_EMPTY | {"AlarmActions": ["pager"]}, "not the ARN of a standard topic"),
        (NOT_EMPTY | {"EvaluationInterval": 10}, "do not have EvaluationInterval"),
        (NOT_EMPTY | {"AlarmName": " "}, "must not be blank"),
        (queried | {"Dimensions": NOT_EMPTY["Dimensions"]}, "either in Metrics"),
        (queried | {"Metrics": [query | {"ReturnData": False}]}, "should return data"),
        ({"AlarmName": "x"}, "MissingParameter"),
    ]:
        assert expected in refusal(client.put_metric_alarm, **wrong)


def test_with_keys_an_action_needs_the_right_to_its_topic(start_watched):
    node = start_watched(admin_key=ADMIN_KEY)
    site = watch_dead_letters(node)
    topic = f"arn:aws:sns:us-east-1:{HOME}:pager"
    site.set_policy("pages", topic)
    limited = Key(node.server, allow(), deny("sns:Publish")).client("cloudwatch")
    assert refusal(limited.put_metric_alarm, **NOT_EMPTY, OKActions=[topic]).startswith("403")
    node.step(60)
    assert changes(site) == ["OK"]


def test_a_cluster_tells_once_even_if_the_node_that_made_the_alarm_is_gone(
    start_watched, database_url
):
    maker, *others = [start_watched(database=database_url) for _ in range(3)]
    watch_dead_letters(maker)
    maker.send("dead", "x")
    maker.server.stop()
    for node in others:
        node.sqs.list_queues()
    for node in others:
        node.step(190)
    assert changes(Site(others[0].server))[-2:] in (["ALARM"], ["OK", "ALARM"])


# The newest point is last: X breaches, 0 does not, and - is missing. None keeps the state.
@pytest.mark.parametrize(
    ("points", "needed", "by_treatment"),
    [
        ("0-X-X", 3, ("OK", "OK", "OK", "OK")),
        ("0----", 3, ("OK", "OK", "OK", "OK")),
        ("-----", 3, ("INSUFFICIENT_DATA", None, "ALARM", "OK")),
        ("0XX-X", 3, ("ALARM", "ALARM", "ALARM", "ALARM")),
        ("--X--", 3, ("ALARM", None, "ALARM", "OK")),
        ("----X", 3, (None, None, "ALARM", "OK")),
        ("0-X-X", 2, ("ALARM", "ALARM", "ALARM", "ALARM")),
        ("0-X--", 2, ("OK", "OK", "ALARM", "OK")),
        ("----0", 2, ("OK", "OK", "ALARM", "OK")),
    ],
)
def test_missing_data(points, needed, by_treatment):
    minutes = {
        number * 60_000: Summary.of(point == "X")
        for number, point in enumerate(points)
        if point != "-"
    }
    found = []
    for treatment in ("missing", "ignore", "breaching", "notBreaching"):
        given = {"EvaluationPeriods": 3, "DatapointsToAlarm": needed, "TreatMissingData": treatment}
        alarm = alarm_rules.configured(
            build(NOT_EMPTY | given, shapes.PutMetricAlarm), None, HOME, 0
        )
        result = alarm_rules.evaluate(alarm, [minutes], 300_000)
        found.append(result and result.value)
    assert tuple(found) == by_treatment


def test_a_stack_owns_alarms(start_watched):
    node = start_watched()
    reconciler = Reconciler(node.core, node.server._run.server.services.sqs.drops)

    def apply(**alarms):
        specs = {label: build(each, shapes.PutMetricAlarm) for label, each in alarms.items()}
        owner = Owner(HOME, "us-east-1", "the stack shop")
        report = node.run(reconciler.reconcile(owner, Specs("shop", {"alarm": specs})))
        return [*map(str, report.changes)], report.notes

    node.sqs.create_queue(QueueName="dead")
    assert apply(Dead=NOT_EMPTY) == (["create alarm dead letters"], [])
    node.step(60)
    assert apply(Dead=NOT_EMPTY) == ([], [])
    assert apply(Dead=NOT_EMPTY | {"Threshold": 5})[0] == [
        "update alarm dead letters: Threshold 0.0 -> 5.0"
    ]
    assert state(node) == "OK"
    with pytest.raises(SpecError, match="Dead: DatapointsToAlarm must"):
        apply(Dead=NOT_EMPTY | {"DatapointsToAlarm": 2})
    assert apply()[0] == ["delete alarm dead letters"]
