import json
import shutil
import socket
from types import SimpleNamespace

import pytest

from keepq.base.errors import StartupError
from keepq.services.s3.documents import BucketSpec
from tests.support.accounts import HOME, arn
from tests.support.console import Visitor
from tests.support.http import request
from tests.support.postgres import sql
from tests.support.s3 import MIB, declare, fails, keys, read, take
from tests.support.samples import commands_client, peek
from tests.support.waiting import eventually

CONFIG = """
[queues.uploads]
[queues.by-topic]
[queues.by-bus]
[topics.removals]
subscriptions = ["by-topic"]
[buses.default.rules.all]
pattern = { source = ["aws.s3"] }
targets = ["by-bus"]
[buckets.photos]
event_bridge = true
tags = { team = "a" }
cors = [{ allowed_origins = ["*"], allowed_methods = ["put"] }]
notifications = [
  { queue = "uploads", events = ["s3:ObjectCreated:*"], suffix = ".jpg" },
  { topic = "removals", events = ["s3:ObjectRemoved:*"] },
]
"""
both_stores = pytest.mark.parametrize("store_kind", ["sqlite", "postgres"])


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "keepq.toml"
    path.write_text(CONFIG)
    return path


@both_stores
def test_a_declared_bucket_notifies_a_queue_a_topic_and_the_bus(start_server, config):
    server = start_server(config=config)
    s3, sqs = server.client("s3"), server.client("sqs")
    etag = s3.put_object(Bucket="photos", Key="a/b c.jpg", Body=bytes(MIB))["ETag"].strip('"')
    s3.put_object(Bucket="photos", Key="other.txt")
    with fails("PreconditionFailed"):
        s3.put_object(Bucket="photos", Key="a/b c.jpg", IfNoneMatch="*")
    s3.delete_object(Bucket="photos", Key="a/b c.jpg")

    [[created]] = [each["Records"] for each in take(sqs, "uploads")]
    assert (created["eventName"], created["s3"]["bucket"]["arn"]) == (
        "ObjectCreated:Put",
        "arn:aws:s3:::photos",
    )
    first = created["s3"]["object"].pop("sequencer")
    assert created["s3"]["object"] == {"key": "a/b+c.jpg", "size": MIB, "eTag": etag}
    [envelope] = take(sqs, "by-topic")
    [removed] = json.loads(envelope["Message"])["Records"]
    assert removed["s3"]["object"].keys() == {"key", "sequencer"}
    assert removed["s3"]["object"]["sequencer"] > first
    events = [
        (each["detail-type"], each["detail"]["object"]["key"]) for each in take(sqs, "by-bus")
    ]
    assert sorted(events) == [
        ("Object Created", "a/b c.jpg"),
        ("Object Created", "other.txt"),
        ("Object Deleted", "a/b c.jpg"),
    ]

    config.write_text(CONFIG.partition("[buckets")[0])
    server.reload()
    assert keys(s3, "photos") == ["other.txt"]
    assert "QueueConfigurations" not in s3.get_bucket_notification_configuration(Bucket="photos")


@pytest.mark.parametrize(
    ("written", "instead", "named"),
    [
        ("buckets.photos", "buckets.Photos", "lower-case"),
        ('queue = "uploads"', 'queue = "upload"', "did you mean"),
        ("s3:ObjectRemoved:*", "s3:ObjectCreated:Put", "ambiguously"),
        ('["s3:ObjectRemoved:*"]', '"s3:ObjectRemoved:*"', "a list such as"),
        ("s3:ObjectRemoved:*", "removed", r"notifications\[2\]"),
        ('"put"', '"patch"', "PATCH is not one of"),
    ],
)
def test_a_mistake_in_the_file_is_named(start_server, config, written, instead, named):
    config.write_text(CONFIG.replace(written, instead))
    with pytest.raises(StartupError, match=named):
        start_server(config=config)


def test_a_configuration_is_validated_tested_and_read_back(shared, s3, bucket):
    sqs = shared[0].client("sqs")
    rules = [{"Name": "Prefix", "Value": "in/"}]
    wanted = {"Id": "a", "QueueArn": arn(bucket), "Events": ["s3:ObjectCreated:Copy"]}
    wanted["Filter"] = {"Key": {"FilterRules": rules}}

    def configure(*each):
        s3.put_bucket_notification_configuration(
            Bucket=bucket, NotificationConfiguration={"QueueConfigurations": each}
        )

    with fails("InvalidArgument") as caught:
        configure(wanted)
    assert (
        caught.value.response["Error"]["ArgumentValue1"] == "The destination queue does not exist"
    )
    sqs.create_queue(QueueName=bucket)
    for wrong in ({"Id": "b"}, {"Id": "b", "QueueArn": f"arn:aws:sns:us-east-1:{HOME}:a"}):
        with fails("InvalidArgument"):
            configure(wanted, wanted | wrong)
    configure(wanted)
    got = s3.get_bucket_notification_configuration(Bucket=bucket)
    assert got["QueueConfigurations"] == [wanted]
    s3.put_object(Bucket=bucket, Key="in/put")
    for key in ("in/copy", "out/copy"):
        s3.copy_object(Bucket=bucket, Key=key, CopySource=f"{bucket}/in/put")
    test, copied = take(sqs, bucket)
    assert test["Event"] == "s3:TestEvent"
    assert copied["Records"][0]["s3"]["object"]["key"] == "in/copy"


def test_a_stack_deletes_a_bucket_only_if_it_is_empty_or_may_be_emptied(shared, s3):
    specs = [BucketSpec(name="empty"), BucketSpec(name="full")]
    declare(shared[0], *specs, BucketSpec(name="emptied", empty_on_delete=True))
    for name in ("full", "emptied"):
        s3.put_object(Bucket=name, Key="a")
    declare(shared[0])
    assert {each["Name"] for each in s3.list_buckets()["Buckets"]} & {"empty", "emptied"} == set()
    assert keys(s3, "full") == ["a"]


def test_the_console_shows_objects_and_a_notification_that_found_no_queue(
    start_server, config, monkeypatch
):
    server = start_server(config=config)
    server.client("sqs").delete_queue(QueueUrl="uploads")
    server.client("s3").put_object(Bucket="photos", Key="a/<b>.jpg")
    [kept] = peek(commands_client(server, monkeypatch.setenv), "photos", discarded=True)
    assert json.loads(kept["Body"])["Records"][0]["s3"]["object"]["key"] == "a/%3Cb%3E.jpg"
    visitor, discarded = Visitor(server), f"discarded/bucket/{HOME}/-/photos/messages"
    for path, shown in {
        "buckets": "buckets/photos",
        "buckets/photos": "?prefix=a%2F",
        "buckets/photos?prefix=a/": "a/&lt;b&gt;.jpg",
        "map": discarded,
        "discarded": discarded,
        discarded: "arn:aws:s3:::photos",
        f"{discarded}/{kept['MessageId']}": "ObjectCreated:Put",
    }.items():
        assert shown in visitor.get(path).text, path


@both_stores
def test_what_is_abandoned_or_replaced_leaves_nothing_behind(start_server, config):
    server = start_server(config=config, frozen=True)
    s3, run = server.client("s3"), server._run

    def stored_chunks():
        async def count():
            found.append(await run.server.core.store.partition_sizes("s3/chunks/"))

        found = []
        server._await(count())
        return sum(each.item_count for each in found[0].values())

    with socket.create_connection(("127.0.0.1", server.port)) as cut:
        head = b"PUT /photos/cut.jpg HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
        cut.sendall(head % (2 * MIB) + bytes(MIB))
        eventually(lambda: stored_chunks() == 2)
    eventually(lambda: stored_chunks() == 0)
    named = {"Bucket": "photos", "Key": "parts.jpg"}
    named["UploadId"] = s3.create_multipart_upload(**named)["UploadId"]
    s3.upload_part(**named, PartNumber=1, Body=bytes(MIB))
    for body in (bytes(MIB), b"kept"):
        s3.put_object(Bucket="photos", Key="kept", Body=body)
    declare(server, BucketSpec(name="emptied", empty_on_delete=True))
    s3.put_object(Bucket="emptied", Key="a", Body=b"1")
    declare(server)
    server.wait_until_idle()
    server.advance(2 * 24 * 3600)
    with fails("NoSuchUpload"):
        s3.list_parts(**named)
    eventually(lambda: stored_chunks() == 1, lambda: server.advance(3600))
    assert read(s3, "photos", "kept") == b"kept"
    assert take(server.client("sqs"), "uploads") == []


def test_a_low_disk_refuses_uploads_but_not_sends_or_deletes(start_server, config, monkeypatch):
    server = start_server(config.parent / "data", config=config)
    s3, sqs = server.client("s3"), server.client("sqs")
    s3.put_object(Bucket="photos", Key="old")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=200 * MIB))
    sqs.send_message(QueueUrl="uploads", MessageBody="1")
    for size in (1, MIB):
        with fails("ServiceUnavailable", 503):
            s3.put_object(Bucket="photos", Key="new.jpg", Body=bytes(size))
    s3.delete_object(Bucket="photos", Key="old")
    assert (keys(s3, "photos"), take(sqs, "uploads")) == ([], [1])


def test_on_postgres_full_buckets_refuse_uploads_until_objects_are_deleted(
    start_server, config, database_url, caplog
):
    limits = {"max_postgres_bucket_bytes": 2 * MIB}
    server = start_server(config=config, database=database_url, limits=limits, frozen=True)
    s3, sqs = server.client("s3"), server.client("sqs")
    named = {"Bucket": "photos", "Key": "new.jpg"}
    part = {"PartNumber": 1, "UploadId": s3.create_multipart_upload(**named)["UploadId"]}
    s3.put_object(Bucket="photos", Key="old", Body=bytes(2 * MIB - 10_000))
    for upload in (
        lambda: s3.put_object(**named, Body=bytes(10_000)),
        lambda: s3.put_object(**named, Body=bytes(20 * MIB)),
        lambda: s3.upload_part(**named, **part, Body=bytes(10_000)),
        lambda: s3.copy_object(**named, CopySource="photos/old"),
    ):
        with fails("QuotaExceeded", 400) as caught:
            upload()
        assert "max_postgres_bucket_bytes" in str(caught.value)
    assert caplog.text.count("Raise max_postgres_bucket_bytes") == 1
    sqs.send_message(QueueUrl="uploads", MessageBody="1")
    assert (keys(s3, "photos"), take(sqs, "uploads")) == (["old"], [1])

    s3.delete_object(Bucket="photos", Key="old")
    s3.abort_multipart_upload(**named, UploadId=part["UploadId"])
    held = "SELECT sum(size_bytes) FROM keepq.bucket_counter"
    server.advance(600)
    eventually(lambda: sql(database_url, held)[0][0] == 0, lambda: server.advance(30))
    s3.put_object(**named, Body=bytes(2 * MIB - 10_000))


def test_a_reset_returns_to_the_declared_buckets(start_server, config):
    server = start_server(config=config)
    s3 = server.client("s3")
    s3.create_bucket(Bucket="other")
    s3.put_object(Bucket="photos", Key="a")
    server.reset()
    assert [each["Name"] for each in s3.list_buckets()["Buckets"]] == ["photos"]
    assert keys(s3, "photos") == []


def test_a_notification_carries_the_trace_header_of_its_upload(start_server, config):
    server, trace = start_server(config=config), "Root=1-00000000-000000000000000000000001"
    request(server, "PUT", "/photos/a.jpg", b"1", {"X-Amzn-Trace-Id": trace})
    got = server.client("sqs").receive_message(QueueUrl="uploads", AttributeNames=["All"])
    assert got["Messages"][0]["Attributes"]["AWSTraceHeader"] == trace


def test_a_bucket_invokes_a_function(start_server, config, endpoint):
    config.write_text(
        f'[functions.f]\nurl = "{endpoint.url}"\n'
        '[buckets.photos]\nnotifications = [{ function = "f" }]'
    )
    server = start_server(config=config)
    server.client("s3").put_object(Bucket="photos", Key="a")
    [record] = endpoint.next().records
    assert record["s3"]["object"]["key"] == "a"
