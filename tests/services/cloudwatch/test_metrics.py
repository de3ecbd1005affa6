"""Reading and putting metrics, over each protocol."""

import gzip
from datetime import UTC, datetime, timedelta
from functools import cache

import botocore.session
import cbor2
import pytest
from botocore.loaders import Loader

from keepq.services.cloudwatch import custom_metrics
from keepq.testing import Server
from tests.support.accounts import request
from tests.support.functions import refusal
from tests.support.mappings import Rig, write_config
from tests.support.metrics import Watched, named
from tests.support.sqs import Queue

CBOR = "smithy-rpc-v2-cbor"
MINUTE = timedelta(minutes=1)


@cache
def session_speaking(protocol):
    class OneProtocol(Loader):
        def load_service_model(self, service_name, type_name, api_version=None):
            model = super().load_service_model(service_name, type_name, api_version)
            if type_name == "service-2":
                model["metadata"].update(protocol=protocol, protocols=[protocol])
            return model

    session = botocore.session.Session()
    session.register_component("data_loader", OneProtocol())
    return session


@pytest.fixture(scope="module")
def node():
    with Server(frozen=True) as server:
        yield Watched(server)


@pytest.fixture(scope="module", params=["json", "query", CBOR])
def client(request, node):
    """Each has a region to itself."""
    region = {"json": "us-west-1", "query": "us-west-2", CBOR: "eu-west-1"}[request.param]
    client = session_speaking(request.param).create_client(
        "cloudwatch", region, endpoint_url=node.server.url
    )
    yield client
    client.close()


@pytest.fixture
def now(node):
    return datetime.fromtimestamp(node.clock.now_ms() // 60_000 * 60, UTC)


def query(name, stat="Sum", id_="m", **more):
    metric = {"Namespace": "Shop", "MetricName": name}
    return {"Id": id_, "MetricStat": {"Metric": metric, "Period": 60, "Stat": stat, **more}}


def test_custom_metrics_come_back_with_every_statistic(client, now):
    datum = {"MetricName": "Weight", "Dimensions": named({"b": "é<", "a": "1"}), "Unit": "Bytes"}
    given = {"SampleCount": 2, "Sum": 5, "Minimum": -1, "Maximum": 6}
    data = [
        datum | {"Values": list(range(1, 101))},
        datum | {"StatisticValues": given, "Timestamp": now - MINUTE},
    ]
    client.put_metric_data(Namespace="Shop", MetricData=data)
    asked = {
        "Namespace": "Shop",
        "MetricName": "Weight",
        "Dimensions": named({"a": "1", "b": "é<"}),
        "StartTime": now - MINUTE / 2,
        "EndTime": now + MINUTE,
        "Period": 60,
        "Statistics": ["SampleCount", "Sum", "Average", "Minimum", "Maximum"],
        "ExtendedStatistics": ["p90"],
    }
    first, second = client.get_metric_statistics(**asked)["Datapoints"]
    assert first == given | {"Timestamp": now - MINUTE, "Unit": "Bytes", "Average": 2.5}
    assert (second["Sum"], second["SampleCount"]) == (5050, 100)
    assert second["ExtendedStatistics"] == {"p90": pytest.approx(90, rel=0.01)}
    for other in ({"Unit": "Count"}, {"Dimensions": named({"a": "1"})}):
        assert client.get_metric_statistics(**asked | other)["Datapoints"] == []
    assert len(client.get_metric_statistics(**asked | {"EndTime": now})["Datapoints"]) == 1
    assert client.list_metrics(Dimensions=[{"Name": "b"}])["Metrics"] == [
        {"Namespace": "Shop", "MetricName": "Weight", "Dimensions": asked["Dimensions"]}
    ]


def test_a_large_put_is_compressed_and_its_points_come_in_pages(client, now):
    data = [{"MetricName": "Orders", "Value": n, "Timestamp": now - n * MINUTE} for n in range(250)]
    client.put_metric_data(Namespace="Shop", MetricData=data)
    pages = client.get_paginator("get_metric_data").paginate(
        MetricDataQueries=[
            query("Orders", id_="a"),
            query("Orders", id_="hidden") | {"ReturnData": False},
            query("Orders", id_="b"),
        ],
        StartTime=now - 4 * MINUTE,
        EndTime=now + MINUTE,
        MaxDatapoints=4,
    )
    results = [result for page in pages for result in page["MetricDataResults"]]
    assert [(each["Id"], each["Values"], each["StatusCode"]) for each in results] == [
        ("a", [0, 1, 2, 3], "PartialData"),
        ("a", [4], "Complete"),
        ("b", [0, 1, 2], "PartialData"),
        ("b", [3, 4], "Complete"),
    ]
    assert results[1]["Timestamps"] == [now - 4 * MINUTE]


def test_an_alarm_reads_back_as_it_was_put(client):
    alarm = {
        "AlarmName": "a/b: é",
        "Namespace": "Shop",
        "MetricName": "Late",
        "ExtendedStatistic": "p99",
        "Period": 300,
        "EvaluationPeriods": 3,
        "DatapointsToAlarm": 2,
        "Threshold": 0.0,
        "ComparisonOperator": "GreaterThanThreshold",
        "ActionsEnabled": False,
        "OKActions": ["arn:aws:sns:us-east-1:000000000000:pager"],
    }
    client.put_metric_alarm(**alarm, Tags=[{"Key": "team", "Value": "shop"}])
    [found] = client.describe_alarms(AlarmNamePrefix="a/")["MetricAlarms"]
    assert found | alarm == found
    assert (found["StateValue"], found["AlarmActions"]) == ("INSUFFICIENT_DATA", [])
    own = {"ResourceARN": found["AlarmArn"]}
    client.tag_resource(**own, Tags=[{"Key": "more", "Value": ""}])
    client.untag_resource(**own, TagKeys=["team"])
    assert client.list_tags_for_resource(**own)["Tags"] == [{"Key": "more", "Value": ""}]
    client.delete_alarms(AlarmNames=[alarm["AlarmName"], "none"])
    assert refusal(client.list_tags_for_resource, **own).startswith("404 ResourceNotFoundException")


def test_what_cannot_be_served_is_refused_by_name(client, now):
    times = {"StartTime": now - MINUTE, "EndTime": now}
    depth = {"Namespace": "AWS/SQS", "MetricName": "ApproximateNumberOfMessagesVisible"}
    for queries, expected in [
        ([{"Id": "m", "Expression": "1+1"}], "400 ValidationError: keepq does not evaluate metric"),
        ([query("x", "tm99")], "does not have the statistic tm99"),
        ([query("x", "p50", Metric=depth)], "no percentiles of Approximate"),
        ([query("x", Period=90)], "400 InvalidParameterValue: The parameter Period"),
        ([query("x"), query("y")], "not unique"),
    ]:
        assert expected in refusal(client.get_metric_data, MetricDataQueries=queries, **times)
    long = {"StartTime": now - 1441 * MINUTE, "EndTime": now, "Period": 60, "Statistics": ["Sum"]}
    assert "limit of 1,440" in refusal(client.get_metric_statistics, **depth, **long)
    for namespace, datum, expected in [
        ("AWS/SQS", {"Value": 1}, "Namespace is invalid"),
        ("Shop", {}, "exactly one of Value"),
        ("Shop", {"Value": 1, "Timestamp": now + 200 * MINUTE}, "next two hours"),
        ("Shop", {"Value": 1, "Unit": "count"}, "ValidationError"),
        ("Shop", {"Value": float("inf")}, "400 "),
    ]:
        data = [{"MetricName": "x", **datum}]
        assert expected in refusal(client.put_metric_data, Namespace=namespace, MetricData=data)
    assert "Of CloudWatch, keepq has" in refusal(client.list_dashboards)


def test_past_the_limit_only_new_series_are_refused(node, monkeypatch):
    monkeypatch.setattr(custom_metrics, "SERIES_MAX", 2)

    def put(*names):
        data = [{"MetricName": name, "Value": 1} for name in names]
        node.cloudwatch.put_metric_data(Namespace="Shop", MetricData=data)

    put("a", "b")
    node.step(120)
    assert refusal(put, "a", "c").startswith("400 LimitExceeded")
    put("a")
    assert node.points("a", namespace="Shop") == [1, 1]


@pytest.mark.parametrize(
    ("body", "encoding", "status"),
    [
        (b"\xbf\x6aMetricName\xf6\xff", "identity", 200),
        (b"\xbf", "identity", 400),
        (b"\x81" * 5000, "identity", 400),
        (cbor2.dumps({"Namespace": cbor2.CBORTag(35, "(a+)+")}), "identity", 400),
        (cbor2.dumps({"x": [0] * 100_000}), "identity", 400),
        (b"not gzip", "gzip", 400),
        (gzip.compress(bytes(2_000_000)), "gzip", 413),
    ],
    ids=["indefinite", "cut", "deep", "tagged", "many", "bad-gzip", "large-gzip"],
)
def test_odd_cbor(node, body, encoding, status):
    path = "/service/GraniteServiceVersion20100801/operation/ListMetrics"
    headers = {"Content-Type": "application/cbor", "Content-Encoding": encoding}
    answer, reply = request(node.server, None, "monitoring", "POST", path, body, headers)
    assert (answer, "__type" in cbor2.loads(reply)) == (status, status != 200)


def test_three_busy_groups_read_three_from_any_region(start_watched, endpoint, tmp_path):
    node = start_watched(config=write_config(tmp_path, endpoint, "batch_size = 1", "jobs.fifo"))
    node.cloudwatch = node.server.client("cloudwatch", region_name="eu-west-1")
    [mapping] = node.lambda_.list_event_source_mappings()["EventSourceMappings"]
    of_mapping = {"namespace": "AWS/Lambda", "EventSourceMappingUUID": mapping["UUID"]}
    for number in range(6):
        group = "abc"[number % 3]
        node.sqs.send_message(QueueUrl="jobs.fifo", MessageBody=str(number), MessageGroupId=group)
    for _ in range(2):
        for invocation in endpoint.take(3):
            invocation.reply()
    node.server.wait_until_idle()

    of_work = {"namespace": "AWS/Lambda", "FunctionName": "work"}
    assert node.points("ConcurrentExecutions", "Maximum", **of_work) == [3]
    assert node.points("NumberOfMessagesDeleted", QueueName="jobs.fifo") == [6]
    assert node.points("DeletedEventCount", **of_mapping) == []
    Rig(node.server, "jobs.fifo").update(MetricsConfig={"Metrics": ["EventCount"]})
    assert node.points("DeletedEventCount", **of_mapping) == [6]
    listed = node.cloudwatch.list_metrics(Dimensions=named({"FunctionName": "work"}))["Metrics"]
    assert "Duration" in {each["MetricName"] for each in listed}


def test_noisy_groups_are_left_out_of_the_figures_of_quiet_ones(node):
    queue = Queue.create(node.sqs, "fair", VisibilityTimeout=600)
    for _ in range(4):
        queue.fill(*"0123456789", group="noisy")
    for _ in range(3):
        queue.receive()
    node.step(60)
    queue.send("x", "quiet")
    node.step(2)
    node.step(60)
    expected = {
        "ApproximateNumberOfNoisyGroups": 1,
        "ApproximateNumberOfMessagesVisible": 11,
        "ApproximateNumberOfMessagesVisibleInQuietGroups": 1,
        "ApproximateNumberOfMessagesNotVisibleInQuietGroups": 0,
        "ApproximateNumberOfMessagesDelayedInQuietGroups": 0,
        "ApproximateAgeOfOldestMessage": 122,
        "ApproximateAgeOfOldestMessageInQuietGroups": 62,
    }
    assert {name: node.points(name, QueueName="fair")[-1] for name in expected} == expected
