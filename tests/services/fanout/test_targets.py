"""Functions, topics and buses as targets, and the destinations of asynchronous events."""

import json

import pytest

from tests.support.accounts import ADMIN_KEY, Key, allow, arn
from tests.support.commands import Commands
from tests.support.functions import ARN, create, invoke, refusal
from tests.support.routing import Site
from tests.support.waiting import eventually

BUS = "arn:aws:events:us-east-1:000000000000:event-bus/"
BOTH_STORES = pytest.mark.parametrize("store_kind", ["sqlite", "postgres"])


@pytest.fixture
def site(start_server):
    site = Site(start_server(allow_code_upload=True))
    site.functions = site.server.client("lambda")
    return site


def configure(site, **settings):
    names = [name for name in ("OnSuccess", "OnFailure") if name in settings]
    destinations = {name: {"Destination": settings.pop(name)} for name in names}
    return site.functions.put_function_event_invoke_config(
        FunctionName="f", DestinationConfig=destinations, **settings
    )


def aim(site, bus, *arns):
    site.events.put_rule(Name="all", EventBusName=bus, EventPattern='{"source": ["shop"]}')
    targets = [{"Id": str(number), "Arn": each} for number, each in enumerate(arns)]
    site.events.put_targets(Rule="all", EventBusName=bus, Targets=targets)


def arrivals(site, queue, count=1):
    found = []
    eventually(lambda: found.extend(site.drain(queue, WaitTimeSeconds=1)) or len(found) >= count)
    return found


def records(site, queue, count=1):
    return [json.loads(each["Body"]) for each in arrivals(site, queue, count)]


@BOTH_STORES
def test_an_event_passes_through_buses_and_a_topic_to_a_function_and_a_loop_ends(site, tmp_path):
    create(site.functions)
    configure(site, OnSuccess=arn(site.queue("done")))
    topic = site.topic("news")
    subscription = site.sns.subscribe(TopicArn=topic, Protocol="lambda", Endpoint=ARN)
    site.events.create_event_bus(Name="second")
    aim(site, "default", BUS + "second", arn(site.queue("first")))
    aim(site, "second", BUS + "default", topic, ARN)
    site.put()

    [text] = site.bodies("first")
    payloads = [record["requestPayload"] for record in records(site, "done", 2)]
    direct, wrapped = sorted(payloads, key=lambda payload: "Records" in payload)
    assert direct == json.loads(text)
    [record] = wrapped["Records"]
    sns = record.pop("Sns")
    assert record == {
        "EventSource": "aws:sns",
        "EventVersion": "1.0",
        "EventSubscriptionArn": subscription["SubscriptionArn"],
    }
    assert (sns["Message"], sns["Subject"], sns["MessageAttributes"]) == (text, None, {})
    assert {"SigningCertUrl", "UnsubscribeUrl", "Signature"} < sns.keys()
    [row] = Commands(site.server.url, tmp_path).rows("peek", "second", "--discarded")
    assert (row["Body"], row["TargetArn"]) == (text, BUS + "default")
    assert "loop" in row["Cause"]


def test_a_copy_for_a_missing_function_is_reported_and_replayed(site, tmp_path):
    keepq = Commands(site.server.url, tmp_path)
    aim(site, "default", ARN)
    site.put()
    found = {(row["Rule"], row["QueueArn"]) for row in keepq.rows("check", status=1)}
    assert ("route-to-missing-function", ARN) in found
    create(site.functions)
    configure(site, OnSuccess=arn(site.queue("done")))
    keepq.run("redrive", "default", "--discarded")
    assert records(site, "done")[0]["requestPayload"]["source"] == "shop"


def test_with_keys_a_target_must_admit_its_route_unless_the_file_declares_it(
    start_server, tmp_path
):
    config = tmp_path / "keepq.toml"
    config.write_text("""
        [queues.audit]
        [functions.f]
        command = ["true"]
        reserved_concurrency = 0
        [topics.news]
        subscriptions = ["audit", { function = "f" }]
        [buses.shop.rules.all]
        pattern = { source = ["shop"] }
        targets = [{ topic = "news" }, { function = "f" }, { bus = "default" }]
    """)
    site = Site(start_server(config=config, admin_key=ADMIN_KEY))
    site.functions = site.server.client("lambda")
    configure(site, OnFailure=arn(site.queue("dead")))
    aim(site, "default", ARN)

    site.put("shop")
    assert len(site.bodies("audit")) == 1
    assert len(records(site, "dead", 2)) == 2
    site.functions.add_permission(
        FunctionName="f",
        StatementId="rule",
        Action="lambda:InvokeFunction",
        Principal="events.amazonaws.com",
    )
    site.put()
    [record] = records(site, "dead")
    assert record["requestContext"]["condition"] == "ZeroReservedConcurrency"
    assert record["requestContext"]["approximateInvokeCount"] == 0
    assert "responseContext" not in record

    key = Key(site.server, allow("events:*"), allow("lambda:Put*"))
    targets = [{"Id": "t", "Arn": ARN}]
    denial = refusal(key.client("events").put_targets, Rule="all", Targets=targets)
    assert "lambda:InvokeFunction" in denial
    put = key.client("lambda").put_function_event_invoke_config
    destinations = {"OnSuccess": {"Destination": arn("audit")}}
    assert "sqs:sendmessage" in refusal(put, FunctionName="f", DestinationConfig=destinations)


def test_a_failed_event_goes_to_its_destination_and_its_dead_letter_queue(site):
    create(site.functions, DeadLetterConfig={"TargetArn": arn(site.queue("dead"))})
    site.rule("results", site.queue("failed"), source="lambda")
    configure(site, OnFailure=BUS + "default", MaximumRetryAttempts=0)
    request_id = invoke(site.functions, {"fail": 1}, InvocationType="Event")["ResponseMetadata"]

    [event], [letter] = records(site, "failed"), site.drain("dead")
    assert event["detail-type"] == "Lambda Function Invocation Result - Failure"
    assert event["resources"] == [BUS + "default", f"{ARN}:$LATEST"]
    assert event["detail"]["requestContext"] == {
        "requestId": request_id["RequestId"],
        "functionArn": f"{ARN}:$LATEST",
        "condition": "RetriesExhausted",
        "approximateInvokeCount": 1,
    }
    assert event["detail"]["responseContext"]["functionError"] == "Unhandled"
    assert event["detail"]["responsePayload"]["errorType"] == "KeyError"
    assert json.loads(letter["Body"]) == {"fail": 1}
    assert {name: each["StringValue"] for name, each in letter["MessageAttributes"].items()} == {
        "RequestID": request_id["RequestId"],
        "ErrorCode": "200",
        "ErrorMessage": "'asked to'",
    }

    configure(site, OnFailure=arn("failed"), MaximumEventAgeInSeconds=60)
    invoke(site.functions, {"fail": 1}, InvocationType="Event")
    assert records(site, "failed")[0]["requestContext"]["condition"] == "EventAgeExceeded"


@BOTH_STORES
def test_an_event_that_is_too_old_or_that_no_destination_takes_is_kept(site, tmp_path, caplog):
    create(site.functions)
    site.functions.put_function_concurrency(FunctionName="f", ReservedConcurrentExecutions=0)
    configure(site, MaximumEventAgeInSeconds=60)
    invoke(site.functions, {"n": 1}, InvocationType="Event")
    eventually(lambda: "within 60 seconds" in caplog.text, lambda: site.server.advance(30))
    configure(site, OnFailure=arn(site.queue("gone")))
    site.sqs.delete_queue(QueueUrl="gone")
    invoke(site.functions, {"n": 2}, InvocationType="Event")
    eventually(lambda: "no destination" in caplog.text)
    rows = Commands(site.server.url, tmp_path).rows("peek", "f", "--discarded")
    assert [json.loads(row["Body"])["n"] for row in rows] == [1, 2]


def test_put_replaces_event_settings_and_update_merges_them(site):
    client, named = site.functions, {"FunctionName": "f"}
    create(client)
    assert refusal(client.get_function_event_invoke_config, **named).startswith("404")
    assert "at least one" in refusal(client.put_function_event_invoke_config, **named)
    for destination, reason in [
        (ARN, "for itself"),
        (arn("absent"), "does not exist"),
        (arn("q.fifo"), "is invalid"),
    ]:
        assert reason in refusal(configure, site, OnFailure=destination)
    configure(site, MaximumEventAgeInSeconds=70)
    configure(site, MaximumRetryAttempts=1, OnFailure=arn(site.queue("dead")))
    client.update_function_event_invoke_config(**named, MaximumRetryAttempts=0)
    [config] = client.list_function_event_invoke_configs(**named)["FunctionEventInvokeConfigs"]
    del config["LastModified"]
    assert config == {
        "FunctionArn": f"{ARN}:$LATEST",
        "MaximumRetryAttempts": 0,
        "DestinationConfig": {"OnSuccess": {}, "OnFailure": {"Destination": arn("dead")}},
    }
    client.delete_function_event_invoke_config(**named)
    assert client.list_function_event_invoke_configs(**named)["FunctionEventInvokeConfigs"] == []
