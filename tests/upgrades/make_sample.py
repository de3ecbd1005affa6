"""Makes the sample of the current storage format: `python -m tests.upgrades.make_sample`.

A released format's sample is never made again. What is added here needs a check in test_samples.py.
"""

import gzip
import io
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
import zipfile
from base64 import b32decode, b64decode
from contextlib import closing
from http.cookiejar import CookieJar
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock, patch
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import apsw

from keepq.services.s3.documents import BucketSpec
from tests.services.iam.support import ACCOUNT, make_role
from tests.support import schedules
from tests.support.accounts import allow, policy
from tests.support.disks import create, receive, send
from tests.support.postgres import NOT_DURABLE, Postgres, find_program
from tests.support.s3 import declare
from tests.support.samples import (
    ADMIN_KEY,
    MADE_AT_MS,
    STORED_KEY,
    arn,
    commands_client,
    current_sample,
    peek,
    sample_server,
)

CONFIG = """\
[queues.declared]
visibility_timeout = 77

[functions.declared]
url = "http://127.0.0.1:1/never-called"

[[mappings]]
queue = "declared"
function = "declared"
enabled = false

[queues.scheduled]

[schedules.declared]
expression = "cron(0/10 * * * ? *)"
queue = "scheduled"
body = "from the file"
"""
HANDLER = """\
seen = []

def handler(event, context):
    if "Records" in event:
        raise ValueError("noted")
    seen.append(event)
    return seen
"""


def fill(server):
    """Returns the values that the server chose, which tests have to know."""
    sqs, own = server.client("sqs"), commands_client(server, os.environ.__setitem__)
    facts = _fill_queues(sqs, own)
    _fill_functions(server.client("lambda"), sqs, own)
    _fill_routes(server.client("sns"), server.client("events"), sqs)
    _fill_roles_and_keys(server.client("iam"), server.client("kms"))
    _fill_buckets(server)
    _fill_stacks(server.client("cloudformation", region_name="eu-north-1"))
    _fill_alarms(server.client("cloudwatch"))
    _fill_schedules(server, sqs)
    key_id, secret = STORED_KEY
    chosen = iter([b32decode(key_id.removeprefix("AKIA")), b64decode(secret)])
    with patch("keepq.auth.keys.os", SimpleNamespace(urandom=lambda _: next(chosen))):
        own.call("POST", "access-keys", body={"Admin": True})
    return facts | {"ended_cookie": _log_in_and_out(server.url)}


def _fill_queues(sqs, own):
    send(sqs, create(sqs, "standard", VisibilityTimeout="600"), "held")
    [held] = receive(sqs, "standard")
    sqs.tag_queue(QueueUrl="standard", Tags={"team": "tests"})
    sqs.add_permission(
        QueueUrl="standard", Label="friend", AWSAccountIds=["111111111111"], Actions=["SendMessage"]
    )
    attributes = {"bytes": {"DataType": "Binary", "BinaryValue": b"\0\xff"}}
    sqs.send_message(QueueUrl="standard", MessageBody="ready ✓", MessageAttributes=attributes)
    sqs.send_message(QueueUrl="standard", MessageBody="delayed", DelaySeconds=900)

    fifo_ids = send(sqs, create(sqs, "ordered.fifo"), "a1", "a2", group="a")
    receive(sqs, "ordered.fifo", 1, ReceiveRequestAttemptId="attempt")
    send(sqs, "ordered.fifo", "b1", group="b")
    send(sqs, create(sqs, "delayed.fifo", DelaySeconds="900"), "waiting")
    send(sqs, create(sqs, "plain", SqsManagedSseEnabled="false"), "not encrypted")
    send(sqs, create(sqs, "keyed", KmsMasterKeyId="alias/test"), "old key")
    own.call("POST", "encryption-keys", "rotate", body={"KeyId": "alias/test"})
    send(sqs, "keyed", "new key")
    send(sqs, create(sqs, "locked", KmsMasterKeyId="alias/disabled"), "locked")
    own.call("POST", "encryption-keys", "disable", body={"KeyId": "alias/disabled"})
    send(sqs, create(sqs, "purged"), "gone")
    sqs.purge_queue(QueueUrl="purged")
    sqs.delete_queue(QueueUrl=create(sqs, "deleted"))

    create(sqs, "moving")
    create(sqs, "moved", RedrivePolicy=_dead_letters_to("moving"))
    send(sqs, "moving", "1", "2", "3")
    sqs.start_message_move_task(
        SourceArn=arn("moving"), DestinationArn=arn("moved"), MaxNumberOfMessagesPerSecond=1
    )
    return {"held_handle": held["ReceiptHandle"], "first_fifo_id": fifo_ids[0]}


def _fill_functions(functions, sqs, own):
    code = io.BytesIO()
    with zipfile.ZipFile(code, "w") as archive:
        archive.writestr(zipfile.ZipInfo("app.py"), HANDLER)
    functions.publish_layer_version(LayerName="shared", Content={"ZipFile": code.getvalue()})
    name = {"FunctionName": "uploaded"}
    functions.create_function(
        **name,
        Runtime="python3.12",
        Handler="app.handler",
        Role="arn:aws:iam::000000000000:role/test",
        Code={"ZipFile": code.getvalue()},
        Environment={"Variables": {"TOKEN": "kept"}},
        Publish=True,
    )
    create(sqs, "dead")
    create(sqs, "failing", RedrivePolicy=_dead_letters_to("dead"), VisibilityTimeout="60")
    send(sqs, "failing", "poison")
    mapping = functions.create_event_source_mapping(**name, EventSourceArn=arn("failing"))
    _until(lambda: peek(own, "failing")[0]["LastError"])
    functions.update_event_source_mapping(UUID=mapping["UUID"], Enabled=False)
    send(sqs, create(sqs, "given-up", RedrivePolicy=_dead_letters_to("dead")), "dead letter")
    for _ in range(2):
        receive(sqs, "given-up", VisibilityTimeout=0)
    functions.put_function_concurrency(**name, ReservedConcurrentExecutions=0)
    functions.invoke(**name, InvocationType="Event", Payload=b'{"waiting": true}')


def _fill_routes(sns, events, sqs):
    routed = create(sqs, "routed")
    anyone = {"Effect": "Allow", "Principal": "*", "Action": "sqs:SendMessage", "Resource": "*"}
    sqs.set_queue_attributes(QueueUrl=routed, Attributes={"Policy": policy(anyone)})
    topic = sns.create_topic(Name="news")["TopicArn"]
    settings = {"RawMessageDelivery": "true", "FilterPolicy": '{"kind": [{"exists": false}]}'}
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=arn("routed"), Attributes=settings)
    other = {"other": {"DataType": "String", "StringValue": "than the filter names"}}
    sns.publish(TopicArn=topic, Message="published before", MessageAttributes=other)
    event = {"EventBusName": "missing", "Source": "shop", "DetailType": "t", "Detail": "{}"}
    events.put_events(Entries=[event])
    events.create_event_bus(Name="shop")
    events.put_rule(Name="placed", EventBusName="shop", EventPattern='{"source": ["shop"]}')
    target = {"Id": "routed", "Arn": arn("routed"), "InputPath": "$.detail"}
    events.put_targets(Rule="placed", EventBusName="shop", Targets=[target])


def _fill_roles_and_keys(iam, kms):
    make_role(iam, "deleted", ACCOUNT)
    iam.delete_role(RoleName="deleted")
    make_role(iam, "reader", ACCOUNT, allow("sqs:ListQueues"))
    made = iam.create_policy(PolicyName="tags", PolicyDocument=policy(allow("sqs:ListQueueTags")))
    iam.attach_role_policy(RoleName="reader", PolicyArn=made["Policy"]["Arn"])
    key = kms.create_key(Description="made over KMS")["KeyMetadata"]
    kms.create_alias(AliasName="alias/made", TargetKeyId=key["KeyId"])


def _fill_buckets(server):
    s3 = server.client("s3")
    with patch("keepq.services.s3.service.S3._erase_all", AsyncMock()):  # As after a crash.
        declare(server, BucketSpec(name="emptied", empty_on_delete=True))
        s3.put_object(Bucket="emptied", Key="gone", Body=b"gone")
        declare(server)
        s3.list_buckets()
    s3.create_bucket(Bucket="kept")
    s3.put_object(Bucket="kept", Key="a ✓", Body=b"whole", Metadata={"m": "1"})
    upload = s3.create_multipart_upload(Bucket="kept", Key="parts")["UploadId"]
    s3.upload_part(Bucket="kept", Key="parts", UploadId=upload, PartNumber=1, Body=b"part")


def _fill_stacks(cloudformation):
    def template(value):
        resources = {"Jobs": {"Type": "AWS::SQS::Queue"}, "Table": {"Type": "AWS::DynamoDB::Table"}}
        return json.dumps({"Resources": resources, "Outputs": {"Stage": {"Value": value}}})

    for name in ("shop", "deleted"):
        cloudformation.create_stack(StackName=name, TemplateBody=template("first"))
    cloudformation.delete_stack(StackName="deleted")
    cloudformation.create_change_set(
        StackName="shop", ChangeSetName="next", TemplateBody=template("second")
    )


def _fill_alarms(cloudwatch):
    cloudwatch.put_metric_alarm(
        AlarmName="backlog",
        Namespace="AWS/SQS",
        MetricName="ApproximateNumberOfMessagesVisible",
        Dimensions=[{"Name": "QueueName", "Value": "standard"}],
        Statistic="Maximum",
        Period=60,
        EvaluationPeriods=1,
        Threshold=1000,
        ComparisonOperator="GreaterThanThreshold",
    )


def _fill_schedules(server, sqs):
    scheduler, events = server.client("scheduler"), server.client("events")
    anyone = {"Effect": "Allow", "Principal": "*", "Action": "sqs:SendMessage", "Resource": "*"}
    sqs.set_queue_attributes(QueueUrl="scheduled", Attributes={"Policy": policy(anyone)})
    scheduler.create_schedule_group(Name="mail")
    target, due = {"Arn": arn("scheduled")}, schedules.at(MADE_AT_MS // 1000 + 600)
    scheduler.create_schedule(**schedules.request("reminder", due, target, GroupName="mail"))
    events.put_rule(Name="tick", ScheduleExpression="rate(10 minutes)")
    events.put_targets(Rule="tick", Targets=[target | {"Id": "1", "Input": '"tick"'}])


def _log_in_and_out(url):
    jar = CookieJar()
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor(jar))

    def post(shown, path, **fields):
        page = browser.open(f"{url}/_keepq/console/{shown}").read().decode()
        token = re.search(r'name="csrf" value="([^"]+)"', page)[1]
        browser.open(f"{url}/_keepq/console/{path}", urlencode(fields | {"csrf": token}).encode())

    post("login", "login", access_key_id=ADMIN_KEY[0], secret=ADMIN_KEY[1])
    cookie = "; ".join(f"{each.name}={each.value}" for each in jar)
    post("", "logout")
    return cookie


def _dead_letters_to(name):
    return json.dumps({"deadLetterTargetArn": arn(name), "maxReceiveCount": 1})


def _until(found):
    deadline_s = time.monotonic() + 60
    while not (result := found()):
        assert time.monotonic() < deadline_s
        time.sleep(0.05)
    return result


def _save_directory(data, target):
    target.mkdir()
    with closing(apsw.Connection(str(data / "keepq.db"))) as connection:
        connection.execute("VACUUM INTO ?", (str(target / "keepq.db"),))


def _save_dump(url, target):
    command = [find_program("pg_dump"), "--no-owner", "--no-privileges", url]
    dump = subprocess.run(command, capture_output=True, check=True).stdout
    # Older servers and clients do not know these.
    dump = re.sub(rb"(?m)^(SET transaction_timeout|\\restrict|\\unrestrict) .*\n", b"", dump)
    target.write_bytes(gzip.compress(dump, mtime=0))


def main():
    for name in [name for name in os.environ if name.startswith(("AWS_", "KEEPQ_", "PG"))]:
        del os.environ[name]
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.devnull}
    with tempfile.TemporaryDirectory() as folder, Postgres(NOT_DURABLE) as postgres:
        scratch, url = Path(folder), postgres.create_database()
        sample = scratch / "sample"
        sample.mkdir()
        (sample / "keepq.toml").write_text("[queues.dropped]")
        for store in ({"data": scratch / "data"}, {"database": url}):
            with sample_server(sample, scratch, **store):
                pass
        (sample / "keepq.toml").write_text(CONFIG)
        with sample_server(sample, scratch, data=scratch / "data") as server:
            facts = {"sqlite": fill(server)}
        with sample_server(sample, scratch, database=url) as server:
            facts["postgres"] = fill(server)
        _save_directory(scratch / "data", sample / "data")
        _save_dump(url, sample / "postgres.sql.gz")
        (sample / "facts.json").write_text(json.dumps(facts, indent=2) + "\n")
        shutil.copytree(sample, current_sample(), dirs_exist_ok=True)


if __name__ == "__main__":
    main()
