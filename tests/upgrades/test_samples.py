"""Today's server opens what every earlier format left behind."""

import json
import re
from pathlib import Path
from urllib.request import Request, urlopen

import pytest
from botocore.exceptions import ClientError

import keepq
from tests.services.iam.support import assume
from tests.support.disks import bodies, create, drain, query, receive, send
from tests.support.postgres import sql
from tests.support.samples import (
    FOLDER,
    MADE_AT_MS,
    STORED_KEY,
    arn,
    commands_client,
    copy_directory,
    current_sample,
    load_dump,
    peek,
    sample_server,
)
from tests.support.waiting import eventually

pytestmark = pytest.mark.parametrize("store_kind", ["sqlite", "postgres"])


@pytest.fixture
def restore(request, store_kind, tmp_path):
    if store_kind == "sqlite":
        return lambda sample: {"data": copy_directory(sample, tmp_path)}
    return lambda sample: {"database": load_dump(sample, request.getfixturevalue("database_url"))}


def test_current_sample_has_every_kind_of_document(restore):
    source = "".join(path.read_text() for path in Path(keepq.__file__).parent.rglob("*.py"))
    known = set(re.findall(r'(?:\.collection\(|\.documents\(|Kind\(\s*name=)\s*"([^"]+)"', source))
    assert "queue" in known
    store = restore(current_sample())
    if "data" in store:
        known.remove("applied-file")  # Only the nodes of a cluster have to agree on a file.
        rows = query(store["data"], "SELECT kind FROM document")
    else:
        rows = sql(store["database"], "SELECT kind FROM keepq.document")
    assert {row[0] for row in rows} == known, "Add it in tests/upgrades/make_sample.py"


@pytest.mark.parametrize("sample", sorted(FOLDER.glob("format-*")), ids=lambda path: path.name)
def test_everything_in_a_sample_is_there_and_works(
    sample, store_kind, restore, tmp_path, monkeypatch
):
    facts = json.loads((sample / "facts.json").read_text())[store_kind]
    with sample_server(sample, tmp_path, **restore(sample)) as server:
        key_id, secret = STORED_KEY
        sqs = server.client("sqs", aws_access_key_id=key_id, aws_secret_access_key=secret)
        own = commands_client(server, monkeypatch.setenv)
        check_settings(sqs)
        check_messages(sqs, own, facts)
        check_routes(server, sqs)
        if sample.name != "format-1":
            check_roles_and_keys(server)
            check_buckets(server.client("s3"))
            check_stacks(server.client("cloudformation", region_name="eu-north-1"))
            [alarm] = server.client("cloudwatch").describe_alarms()["MetricAlarms"]
            assert (alarm["AlarmName"], alarm["Threshold"]) == ("backlog", 1000)
            assert server.client("sqs", region_name="eu-west-3").get_queue_url(QueueName="dropped")
            [discarded] = peek(own, "missing", discarded=True)
            assert (discarded["Reason"], json.loads(discarded["Body"])["source"]) == (
                "undeliverable",
                "shop",
            )
            logs = server.client("logs").filter_log_events(logGroupName="/aws/lambda/uploaded")
            assert logs["events"][0]["message"].startswith("START RequestId")
        check_functions(server.client("lambda"))
        page = Request(f"{server.url}/_keepq/console/", headers={"Cookie": facts["ended_cookie"]})
        with urlopen(page) as reply:
            assert "/login" in reply.url
        check_what_was_waiting(server, sqs)
        if sample.name != "format-1":
            assert set(drain(sqs, "scheduled")) == {"from the file", "reminder", '"tick"'}


def check_settings(sqs):
    def attributes(name):
        return sqs.get_queue_attributes(QueueUrl=name, AttributeNames=["All"])["Attributes"]

    assert attributes("declared")["VisibilityTimeout"] == "77"
    assert attributes("standard")["CreatedTimestamp"] == str(MADE_AT_MS // 1000)
    assert "111111111111" in attributes("standard")["Policy"]
    assert sqs.list_queue_tags(QueueUrl="standard")["Tags"] == {"team": "tests"}
    with pytest.raises(sqs.exceptions.QueueDeletedRecently):
        create(sqs, "deleted")


def check_messages(sqs, own, facts):
    states = {row["Body"]: row["State"] for row in peek(own, "standard")}
    assert states == {"held": "in-flight", "ready ✓": "ready", "delayed": "delayed"}
    sqs.delete_message(QueueUrl="standard", ReceiptHandle=facts["held_handle"])
    [ready] = receive(sqs, "standard", MessageAttributeNames=["All"], AttributeNames=["All"])
    assert ready["MessageAttributes"]["bytes"]["BinaryValue"] == b"\0\xff"
    assert ready["Attributes"]["SentTimestamp"] == str(MADE_AT_MS)

    assert send(sqs, "ordered.fifo", "a1", group="a") == [facts["first_fifo_id"]]
    assert bodies(receive(sqs, "ordered.fifo", ReceiveRequestAttemptId="attempt")) == ["a1"]
    assert drain(sqs, "ordered.fifo") == ["b1"]
    assert drain(sqs, "delayed.fifo") == drain(sqs, "purged") == []
    assert drain(sqs, "plain") == ["not encrypted"]
    assert drain(sqs, "keyed") == ["old key", "new key"]
    with pytest.raises(ClientError, match="disabled"):
        receive(sqs, "locked")
    own.call("POST", "encryption-keys", "enable", body={"KeyId": "alias/disabled"})
    assert drain(sqs, "locked") == ["locked"]
    assert "noted" in str(peek(own, "failing")[0]["LastError"])
    [dead] = receive(sqs, "dead", AttributeNames=["All"])
    assert dead["Attributes"]["DeadLetterQueueSourceArn"] == arn("given-up")


def check_routes(server, sqs):
    topic = "arn:aws:sns:us-east-1:000000000000:news"
    other = {"other": {"DataType": "String", "StringValue": "than the filter's"}}
    server.client("sns").publish(TopicArn=topic, Message="published after", MessageAttributes=other)
    event = {"EventBusName": "shop", "Source": "shop", "DetailType": "t", "Detail": '{"n":1}'}
    server.client("events").put_events(Entries=[event])
    assert drain(sqs, "routed") == ["published before", "published after", '{"n":1}']


def check_stacks(cloudformation):
    listed = cloudformation.list_stacks()["StackSummaries"]
    assert [each["StackStatus"] for each in listed] == ["DELETE_COMPLETE", "CREATE_COMPLETE"]
    assert len(cloudformation.describe_stack_events(StackName="shop")["StackEvents"]) == 6
    cloudformation.execute_change_set(StackName="shop", ChangeSetName="next")
    [stack] = cloudformation.describe_stacks(StackName="shop")["Stacks"]
    assert stack["Outputs"][0]["OutputValue"] == "second"


def check_buckets(s3):
    got = s3.get_object(Bucket="kept", Key="a ✓")
    assert (got["Body"].read(), got["Metadata"]) == (b"whole", {"m": "1"})
    [upload] = s3.list_multipart_uploads(Bucket="kept")["Uploads"]
    [part] = s3.list_parts(Bucket="kept", Key="parts", UploadId=upload["UploadId"])["Parts"]
    assert part["Size"] == 4


def check_roles_and_keys(server):
    credentials = assume(server.client("sts"), "arn:aws:iam::000000000000:role/reader")
    reader = server.client("sqs", **credentials)
    assert reader.list_queues()["QueueUrls"] and reader.list_queue_tags(QueueUrl="standard")["Tags"]
    with pytest.raises(ClientError, match="no identity-based policy"):
        reader.purge_queue(QueueUrl="standard")
    key = server.client("kms").describe_key(KeyId="alias/made")["KeyMetadata"]
    assert key["Description"] == "made over KMS"


def check_functions(functions):
    mappings = functions.list_event_source_mappings()["EventSourceMappings"]
    states = {each["EventSourceArn"]: each["State"] for each in mappings}
    assert states == {arn("declared"): "Disabled", arn("failing"): "Disabled"}
    name = {"FunctionName": "uploaded"}
    versions = functions.list_versions_by_function(**name)["Versions"]
    assert [each["Environment"] for each in versions] == [{"Variables": {"TOKEN": "kept"}}] * 2
    assert [each["Version"] for each in versions] == ["$LATEST", "1"]
    functions.put_function_concurrency(**name, ReservedConcurrentExecutions=1)

    def has_seen_the_waiting_event():
        try:
            return {"waiting": True} in json.load(functions.invoke(**name)["Payload"])
        except functions.exceptions.TooManyRequestsException:
            return False

    eventually(has_seen_the_waiting_event)


def check_what_was_waiting(server, sqs):
    def has_moved_all():
        server.advance(1)
        [task] = sqs.list_message_move_tasks(SourceArn=arn("moving"))["Results"]
        return task["Status"] == "COMPLETED"

    eventually(has_moved_all)
    server.advance(900)
    assert sorted(drain(sqs, "moved")) == ["1", "2", "3"]
    assert sorted(drain(sqs, "standard")) == ["delayed", "ready ✓"]
    assert drain(sqs, "ordered.fifo") == ["a1", "a2"]
    assert drain(sqs, "delayed.fifo") == ["waiting"]


def test_groups_on_a_standard_queue_of_format_1_take_turns(store_kind, restore, tmp_path):
    sample = FOLDER / "format-1"
    store = restore(sample)
    label = """UPDATE {0}message
        SET group_id = CASE WHEN visible_at > sent_at + 800000 THEN 'late' ELSE 'early' END
        WHERE backlog_id = (SELECT backlog_id FROM {0}document WHERE name = 'standard')"""
    if "data" in store:
        query(store["data"], label.format(""))
    else:
        sql(store["database"], label.format("keepq."))
    with sample_server(sample, tmp_path, **store) as server:
        sqs = server.client("sqs")
        server.advance(900)
        found = receive(sqs, "standard", AttributeNames=["All"])
        groups = [each["Attributes"]["MessageGroupId"] for each in found]
        assert groups == ["early", "late", "early"]
