import json
from datetime import UTC, datetime, timedelta

import pytest

from keepq.services.lambda_.runtime.sandbox import means_here
from tests.support.functions import ARN, create, invoke, refusal, zipped

# It notes its version and trace in the file `log`.
CHAIN = """
import json, os

def handler(event, context):
    if "Records" in event:
        event = json.loads(event["Records"][0]["body"])
    seen = [context.function_version, context.invoked_function_arn, os.environ["_X_AMZN_TRACE_ID"]]
    if "log" in event:
        with open(event["log"], "a") as log:
            log.write(json.dumps(seen) + "\\n")
    return seen
"""
ROOT = "Root=1-5759e988-bd862e3fe1be46a994272793"
POWERTOOLS = "arn:aws:lambda:us-east-1:017000801446:layer:AWSLambdaPowertoolsPythonV3-python312:7"
LIVE = {"FunctionName": "f", "Name": "live"}


@pytest.fixture
def store_kind():
    return "sqlite"


def traced(client, header):
    client.meta.events.register(
        "before-sign", lambda request, **_: request.headers.add_header("X-Amzn-Trace-Id", header[0])
    )


def logged(log):
    return [json.loads(line) for line in log.read_text().splitlines()]


def test_an_alias_is_resolved_for_calls_events_and_batches(server, client, tmp_path):
    reachable = {"Variables": {"LOGS": str(tmp_path)}}
    create(client, Code={"ZipFile": zipped(CHAIN)}, Environment=reachable, Publish=True)
    client.update_function_configuration(FunctionName="f", Description="second")
    client.publish_version(FunctionName="f")
    client.create_alias(**LIVE, FunctionVersion="1")
    reply = invoke(client, Qualifier="live")
    assert (reply["ExecutedVersion"], reply["Payload"][:2]) == ("1", ["1", f"{ARN}:live"])

    sqs, log = server.client("sqs"), tmp_path / "log"
    url = sqs.create_queue(QueueName="q")["QueueUrl"]
    client.create_event_source_mapping(
        FunctionName="f:live", EventSourceArn="arn:aws:sqs:us-east-1:000000000000:q"
    )
    client.update_alias(**LIVE, RoutingConfig={"AdditionalVersionWeights": {"2": 1}})
    traced(client, [ROOT])
    traced(sqs, [ROOT])
    event = {"log": str(log)}
    assert invoke(client, event, Qualifier="live")["ExecutedVersion"] == "2"
    invoke(client, event, Qualifier="live", InvocationType="Event")
    sqs.send_message(QueueUrl=url, MessageBody=json.dumps(event))
    server.wait_until_idle()
    seen = [(version, arn, trace.split(";")[0]) for version, arn, trace in logged(log)]
    assert seen == [("2", f"{ARN}:live", ROOT)] * 3

    assert "Alias already exists" in refusal(client.create_alias, **LIVE, FunctionVersion="1")
    assert "Function not found" in refusal(client.update_alias, **LIVE, FunctionVersion="9")
    assert "already included" in refusal(client.update_alias, **LIVE, FunctionVersion="2")
    assert refusal(client.update_alias, **LIVE, RevisionId="old").startswith("412")
    assert refusal(client.delete_function, FunctionName="f:2").startswith("409")

    client.add_permission(FunctionName="f:live", StatementId="s", Action="*", Principal="*")
    assert f"{ARN}:live" in client.get_policy(FunctionName="f:live")["Policy"]
    assert refusal(client.get_policy, FunctionName="f:1").startswith("404")
    client.put_function_event_invoke_config(FunctionName="f:live", MaximumRetryAttempts=0)
    assert [each["Name"] for each in client.list_aliases(FunctionName="f")["Aliases"]] == ["live"]
    client.delete_alias(**LIVE)
    assert "Cannot find alias arn" in refusal(client.get_alias, **LIVE)
    configs = client.list_function_event_invoke_configs(FunctionName="f")
    assert configs["FunctionEventInvokeConfigs"] == []


def test_later_layers_win_and_outlive_their_deletion(client):
    def publish(name, files):
        content = {"ZipFile": zipped("", files)}
        return client.publish_layer_version(LayerName=name, Content=content)["LayerVersionArn"]

    first = publish("first", {"python/a.py": "n = 1", "python/b.py": "n = 1"})
    second = publish("second", {"python/b.py": "n = 2"})
    code = {"ZipFile": zipped("import a, b\ndef handler(event, context): return [a.n, b.n]")}
    create(client, Code=code, Layers=[first, second])
    assert client.get_layer_version_by_arn(Arn=first)["Version"] == 1
    client.delete_layer_version(LayerName="first", VersionNumber=1)
    assert invoke(client)["Payload"] == [1, 2]

    assert [each["LayerName"] for each in client.list_layers()["Layers"]] == ["second"]
    assert refusal(client.get_layer_version, LayerName="first", VersionNumber=1).startswith("404")
    assert "does not exist" in refusal(create, client, "g", Layers=[first])
    assert publish("first", {}).endswith(":first:2")
    assert "same layer" in refusal(create, client, "g", Layers=[second, publish("second", {})])
    versions = client.list_layer_versions(LayerName="second")["LayerVersions"]
    assert [each["Version"] for each in versions] == [2, 1]

    client.update_function_configuration(FunctionName="f", Layers=[POWERTOOLS])
    assert "pip install 'aws-lambda-powertools" in invoke(client)["Payload"]["errorMessage"]


def test_node_finds_a_layers_packages_and_its_files_in_opt(client, tmp_path):
    files = {"nodejs/node_modules/n/index.js": "exports.n = 1", "settings/note": "text"}
    layer = client.publish_layer_version(LayerName="l", Content={"ZipFile": zipped("", files)})
    source = """
exports.handler = async ({ folder }) => [
  require("n").n,
  (await import("n")).n,
  require("fs").readFileSync(`${folder ?? process.env.KEEPQ_LAYERS_DIR}/settings/note`, "utf8"),
];
"""
    node = {"Runtime": "nodejs22.x", "Handler": "index.handler"}
    code = {"ZipFile": zipped("", {"index.js": source})}
    create(client, Code=code, Layers=[layer["LayerVersionArn"]], **node)
    folder = "/opt" if means_here(tmp_path).namespaces else None
    assert invoke(client, {"folder": folder})["Payload"] == [1, 1, "text"]


def test_weights_split_calls_and_a_destination_may_be_an_alias(server, client):
    create(client, Code={"ZipFile": zipped(CHAIN)}, Publish=True)
    client.update_function_configuration(FunctionName="f", Description="second")
    client.publish_version(FunctionName="f")
    client.create_alias(**LIVE, FunctionVersion="1")
    create(client, "g", Code={"ZipFile": zipped(CHAIN)})
    destinations = {"OnSuccess": {"Destination": f"{ARN}:live"}}
    client.put_function_event_invoke_config(FunctionName="g", DestinationConfig=destinations)
    client.invoke(FunctionName="g", InvocationType="Event", Payload='{"n": 1}')
    server.wait_until_idle()
    [told] = server.invocations("f")
    assert (told.event["requestPayload"], told.result[:2]) == ({"n": 1}, ["1", f"{ARN}:live"])

    client.update_alias(**LIVE, RoutingConfig={"AdditionalVersionWeights": {"2": 0.5}})
    assert {invoke(client, Qualifier="live")["ExecutedVersion"] for _ in range(30)} == {"1", "2"}


@pytest.mark.parametrize("like_aws", [False, True])
def test_a_loop_is_logged_once_and_stopped_only_like_aws(start_server, caplog, like_aws):
    client = start_server(allow_code_upload=True, like_aws=like_aws).client("lambda")
    create(client, Code={"ZipFile": zipped(CHAIN)})
    header = [ROOT]
    traced(client, header)
    for _ in range(16):
        header[0] = invoke(client)["Payload"][2]
    assert "feeds itself" not in caplog.text
    for _ in range(2):
        if like_aws:
            assert refusal(invoke, client).startswith("400 RecursiveInvocationException")
        else:
            assert "FunctionError" not in invoke(client)
    assert caplog.text.count("feeds itself") == 1
    client.put_function_recursion_config(FunctionName="f", RecursiveLoop="Allow")
    assert client.get_function_recursion_config(FunctionName="f")["RecursiveLoop"] == "Allow"
    assert "FunctionError" not in invoke(client)


def test_like_aws_ends_looping_events_and_leaves_looping_messages(start_server):
    server = start_server(allow_code_upload=True, like_aws=True)
    client, sqs = server.client("lambda"), server.client("sqs")
    queue_arn = "arn:aws:sqs:us-east-1:000000000000:"
    for name in ("q", "dead"):
        sqs.create_queue(QueueName=name)
    dead_letters = {"TargetArn": queue_arn + "dead"}
    create(client, Code={"ZipFile": zipped(CHAIN)}, Timeout=60, DeadLetterConfig=dead_letters)
    # The queue hides for less than the timeout, which only a new, enabled mapping is refused for.
    mapping = {"FunctionName": "f", "EventSourceArn": queue_arn + "q"}
    assert "visibility timeout" in refusal(client.create_event_source_mapping, **mapping)
    uuid = client.create_event_source_mapping(**mapping, Enabled=False)["UUID"]
    client.update_event_source_mapping(UUID=uuid, Enabled=True)

    header = [invoke(client)["Payload"][2].removesuffix(":0") + ":15"]
    traced(client, header)
    traced(sqs, header)
    invoke(client, InvocationType="Event")
    sqs.send_message(QueueUrl="q", MessageBody="{}")
    server.wait_until_idle()
    [letter] = sqs.receive_message(QueueUrl="dead", MessageAttributeNames=["All"])["Messages"]
    assert "recursive loop" in letter["MessageAttributes"]["ErrorMessage"]["StringValue"]
    counts = sqs.get_queue_attributes(QueueUrl="q", AttributeNames=["All"])["Attributes"]
    assert counts["ApproximateNumberOfMessagesNotVisible"] == "1"


def test_topics_rules_and_buckets_reach_an_alias_with_the_trace(server, client, tmp_path):
    log, live = tmp_path / "log", f"{ARN}:live"
    source = (
        CHAIN
        + """
note = handler
def handler(event, context):
    note({"log": os.environ["LOG"]}, context)
"""
    )
    variables = {"Variables": {"LOG": str(log)}}
    create(client, Code={"ZipFile": zipped(source)}, Environment=variables, Publish=True)
    client.create_alias(**LIVE, FunctionVersion="1")
    sns, events, s3 = map(server.client, ("sns", "events", "s3"))
    topic = sns.create_topic(Name="t")["TopicArn"]
    sns.subscribe(TopicArn=topic, Protocol="lambda", Endpoint=live)
    events.put_rule(Name="r", EventPattern='{"source": ["app"]}')
    events.put_targets(Rule="r", Targets=[{"Id": "1", "Arn": live}])
    s3.create_bucket(Bucket="photos")
    notification = {"LambdaFunctionArn": live, "Events": ["s3:ObjectCreated:*"]}
    s3.put_bucket_notification_configuration(
        Bucket="photos", NotificationConfiguration={"LambdaFunctionConfigurations": [notification]}
    )
    for each in (sns, events, s3):
        traced(each, [ROOT])
    sns.publish(TopicArn=topic, Message="m")
    events.put_events(Entries=[{"Source": "app", "DetailType": "d", "Detail": "{}"}])
    s3.put_object(Bucket="photos", Key="k", Body=b"")
    server.wait_until_idle()
    seen = [(version, arn, trace.split(";")[0]) for version, arn, trace in logged(log)]
    assert seen == [("1", live, ROOT)] * 3


def test_boto3_carries_the_count_round_a_real_loop(start_server):
    server = start_server(allow_code_upload=True, like_aws=True)
    source = """
import boto3
client = boto3.client("lambda")
def handler(event, context):
    if event["left"]:
        payload = '{"left": %d}' % (event["left"] - 1)
        client.invoke(FunctionName="f", InvocationType="Event", Payload=payload)
"""
    client = server.client("lambda")
    create(client, Code={"ZipFile": zipped(source)})
    client.put_function_concurrency(FunctionName="f", ReservedConcurrentExecutions=1)
    invoke(client, {"left": 30}, InvocationType="Event")
    server.wait_until_idle()
    assert len(server.invocations("f")) == 16
    server.advance(120)
    now = datetime.now(UTC)
    [point] = server.client("cloudwatch").get_metric_statistics(
        Namespace="AWS/Lambda",
        MetricName="RecursiveInvocationsDropped",
        StartTime=now - timedelta(minutes=30),
        EndTime=now + timedelta(minutes=30),
        Period=3600,
        Statistics=["Sum"],
    )["Datapoints"]
    assert point["Sum"] == 1
