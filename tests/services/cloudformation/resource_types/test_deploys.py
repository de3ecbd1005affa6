"""Each type of resource, deployed over the API to a server with keys."""

import io
import json
import re
import time
import zipfile
from functools import cache
from pathlib import Path

import pytest
from botocore.exceptions import ClientError

from tests.support.accounts import ADMIN_KEY, OTHER, Key, allow, set_policy

SHOP = (Path(__file__).parent / "shop.yaml").read_text()
HOME_ARN = "arn:aws:{}:us-east-1:000000000000:{}".format
POLICY = {"Statement": [allow("sqs:SendMessage", Principal={"AWS": OTHER})]}
FUNCTION = {
    "Runtime": "python3.12",
    "Handler": "index.handler",
    "Role": "arn:aws:iam::000000000000:role/none",
    "Code": {"ZipFile": "handler = print"},
}


def resource(kind, **properties):
    return {"Type": kind if "Custom" in kind else f"AWS::{kind}", "Properties": properties}


class Account:
    def __init__(self, server):
        self.server, self.client = server, cache(server.client)
        self.api, self.sqs = self.client("cloudformation"), self.client("sqs")

    def deploy(self, template, name="shop", **parameters):
        """Gives the reasons in its events, as one text."""
        body = template if isinstance(template, str) else json.dumps({"Resources": template})
        is_there = name in [each["StackName"] for each in self.api.describe_stacks()["Stacks"]]
        given = [{"ParameterKey": k, "ParameterValue": v} for k, v in parameters.items()]
        action = self.api.update_stack if is_there else self.api.create_stack
        action(StackName=name, TemplateBody=body, Parameters=given)
        [self.stack] = self.api.describe_stacks(StackName=name)["Stacks"]
        events = self.api.describe_stack_events(StackName=name)["StackEvents"]
        return "\n".join(each.get("ResourceStatusReason", "") for each in events)

    def ids(self, name="shop"):
        assert "ROLLBACK" not in self.stack["StackStatus"], self.stack["StackStatusReason"]
        listed = self.api.list_stack_resources(StackName=name)["StackResourceSummaries"]
        return {each["LogicalResourceId"]: each["PhysicalResourceId"] for each in listed}

    def take(self, url):
        self.server.wait_until_idle()
        reply = self.sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10)
        return [json.loads(each["Body"]) for each in reply.get("Messages", [])]

    def policy(self, url):
        reply = self.sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["Policy"])
        return json.loads(reply.get("Attributes", {}).get("Policy", "null"))


@pytest.fixture
def account(start_server):
    return Account(start_server(allow_code_upload=True, admin_key=ADMIN_KEY))


@pytest.mark.parametrize("store_kind", ["sqlite", "postgres"])
def test_an_app_with_every_type_runs_changes_and_goes(account):
    reasons, ids, client = account.deploy(SHOP), account.ids(), account.client
    outputs = {each["OutputKey"]: each["OutputValue"] for each in account.stack["Outputs"]}
    sns, events, s3, functions = map(client, ("sns", "events", "s3", "lambda"))
    for named in ("Subscription[0]", "AlarmActions[1]", "Targets[1]", "LifecycleConfiguration"):
        assert f"{named} is ignored" in reasons
    assert "s3:ObjectRestore:Post is ignored" in reasons
    assert reasons.count("is ignored") == 5

    for price in (1, 2):
        sns.publish(TopicArn=ids["Topic"], Message=json.dumps({"price": price}))
    assert account.take(ids["Done"]) == [{"price": 2}]
    entry = {"Source": "till", "DetailType": "sale", "Detail": '{"n": 1}', "EventBusName": "shop"}
    events.put_events(Entries=[entry])
    assert [each["responsePayload"] for each in account.take(ids["Done"])] == [{"n": 1}]
    for key in ("a.jpg", "b.txt"):
        s3.put_object(Bucket=ids["Bucket"], Key=key, Body=b"x")
    assert [each["Records"][0]["s3"]["object"]["key"] for each in account.take(ids["Seen"])] == [
        "a.jpg"
    ]
    client("cloudwatch").set_alarm_state(AlarmName=ids["Alarm"], StateValue="ALARM", StateReason="")
    [alert] = account.take(ids["Seen"])
    assert json.loads(alert["Message"])["AlarmArn"] == outputs["AlarmArn"]

    role = client("iam").get_role(RoleName=ids["Role"])["Role"]
    assert (role["Arn"], role["RoleId"]) == (outputs["RoleArn"], outputs["RoleId"])
    assert client("iam").get_policy(PolicyArn=ids["Report"])["Policy"]["AttachmentCount"] == 1
    subscribed = sns.get_subscription_attributes(SubscriptionArn=ids["Subscription"])
    assert "deadLetterTargetArn" in subscribed["Attributes"]["RedrivePolicy"]
    bus, rule = ids["Rule"].split("|")
    assert events.describe_rule(Name=rule, EventBusName=bus)["Arn"] == outputs["RuleArn"]
    assert {"Policy", "DeadLetterConfig"} <= events.describe_event_bus(Name=bus).keys()
    schedule = client("scheduler").get_schedule(Name=ids["Schedule"], GroupName=ids["Group"])
    assert (schedule["Arn"], schedule["StartDate"].year) == (outputs["ScheduleArn"], 2099)
    key = client("kms").describe_key(KeyId=ids["KeyAlias"])["KeyMetadata"]
    assert (key["KeyId"], key["Arn"]) == (ids["Key"], outputs["KeyArn"])
    assert client("logs").describe_log_groups()["logGroups"][0]["retentionInDays"] == 7
    bucket = {"Bucket": ids["Bucket"]}
    assert s3.get_bucket_cors(**bucket)["CORSRules"][0]["ExposeHeaders"] == ["ETag"]
    assert s3.get_public_access_block(**bucket)["PublicAccessBlockConfiguration"]["BlockPublicAcls"]
    assert "aws:kms" in str(s3.get_bucket_encryption(**bucket))
    assert "EventBridgeConfiguration" in s3.get_bucket_notification_configuration(**bucket)

    account.deploy(SHOP, Extras="no")
    assert account.ids().items() <= ids.items()
    assert account.policy(ids["Orders"]) is None
    assert "Policy" not in events.describe_event_bus(Name=bus)
    assert s3.get_bucket_notification_configuration(**bucket).keys() == {"ResponseMetadata"}
    for read in (functions.get_policy, functions.get_function_event_invoke_config):
        with pytest.raises(functions.exceptions.ResourceNotFoundException):
            read(FunctionName=ids["Worker"])

    sns.subscribe(TopicArn=ids["Topic"], Protocol="sqs", Endpoint=HOME_ARN("sqs", "by-hand"))
    account.api.delete_stack(StackName="shop")
    assert [each["Name"] for each in events.list_event_buses()["EventBuses"]] == ["default"]
    for listing in (
        sns.list_topics()["Topics"],
        sns.list_subscriptions()["Subscriptions"],
        s3.list_buckets()["Buckets"],
        client("iam").list_roles()["Roles"],
        client("iam").list_policies(Scope="Local")["Policies"],
        client("logs").describe_log_groups()["logGroups"],
        client("cloudwatch").describe_alarms()["MetricAlarms"],
        client("scheduler").list_schedules()["Schedules"],
    ):
        assert listing == []


def test_rare_attributes_have_values_that_last(account):
    redrive = {"deadLetterTargetArn": {"Fn::GetAtt": "Dead.Arn"}, "maxReceiveCount": 4}
    document = {"Statement": allow(Resource="*")}
    resources = {
        "Dead": resource("SQS::Queue"),
        "Jobs": resource("SQS::Queue", DelaySeconds=5, RedrivePolicy=redrive),
        "Topic": resource("SNS::Topic", DisplayName="news"),
        "Bus": resource("Events::EventBus", Name="shop", Description="sales"),
        "Group": resource("Scheduler::ScheduleGroup"),
        "Policy": resource("IAM::ManagedPolicy", PolicyDocument=document),
        "Bucket": resource("S3::Bucket"),
    }
    patterns = {
        "Jobs.DelaySeconds": "5",
        "Jobs.VisibilityTimeout": "30",
        "Jobs.FifoQueue": "false",
        "Jobs.RedrivePolicy.maxReceiveCount": "4",
        "Topic.DisplayName": "news",
        "Bus.Description": "sales",
        "Group.CreationDate": r"20..-..-..T.*Z",
        "Policy.PolicyId": r"ANPA\w{17}",
        "Policy.AttachmentCount": "0",
        "Policy.UpdateDate": r"20..-..-..T.*Z",
        "Bucket.MetadataConfiguration.JournalTableConfiguration.TableName": "placeholder",
    }

    def template(names):
        outputs = {f"O{n}": {"Value": {"Fn::GetAtt": name}} for n, name in enumerate(names)}
        return json.dumps({"Resources": resources, "Outputs": outputs})

    account.deploy(template(patterns))
    for pattern, output in zip(patterns.values(), account.stack["Outputs"], strict=True):
        assert re.fullmatch(pattern, output["OutputValue"])
    account.server.advance(5)
    with pytest.raises(ClientError, match="No updates"):
        account.deploy(template(patterns))
    reasons = account.deploy(template(["Jobs.Url"]))
    assert "Jobs has no attribute Url. It has Arn, QueueName, QueueUrl." in reasons


def test_a_declared_log_stream_takes_events(account):
    logs, group = account.client("logs"), {"logGroupName": "audit"}
    template = {
        "Group": resource("Logs::LogGroup", LogGroupName="audit"),
        "Used": resource("Logs::LogStream", LogGroupName={"Ref": "Group"}, LogStreamName="used"),
        "Idle": resource("Logs::LogStream", LogGroupName="audit"),
    }

    def names(**options):
        found = logs.describe_log_streams(**group, **options)["logStreams"]
        return [each["logStreamName"] for each in found]

    assert "placeholder" not in account.deploy(template)
    idle, used = account.ids()["Idle"], group | {"logStreamName": "used"}
    assert logs.get_log_events(**used)["events"] == []
    assert names(logStreamNamePrefix="u") == ["used"]
    with pytest.raises(logs.exceptions.ResourceAlreadyExistsException):
        logs.create_log_stream(**used)
    logs.put_log_events(**used, logEvents=[{"timestamp": int(time.time() * 1000), "message": "a"}])
    assert [each["message"] for each in logs.get_log_events(**used)["events"]] == ["a"]
    assert names() == [idle, "used"]

    del template["Idle"]
    account.deploy(template)
    assert names() == ["used"]
    template["Lost"] = resource("Logs::LogStream", LogGroupName="other")
    assert "Lost.Properties.LogGroupName: there is no log-group other" in account.deploy(template)
    account.api.delete_stack(StackName="shop")
    assert logs.describe_log_groups()["logGroups"] == []


def test_a_stack_amends_what_is_not_its_own_and_undoes_only_that(account):
    url, functions = (
        account.sqs.create_queue(QueueName="jobs")["QueueUrl"],
        account.client("lambda"),
    )
    account.deploy({"F": resource("Lambda::Function", FunctionName="f", **FUNCTION)}, "other")
    grant = {"FunctionName": "f", "Action": "lambda:InvokeFunction", "Principal": OTHER}
    functions.add_permission(StatementId="by-hand", **grant)
    statement = allow("events:PutEvents", Principal={"AWS": OTHER})
    template = {
        "First": resource("SQS::QueuePolicy", Queues=["jobs"], PolicyDocument={"Statement": []}),
        "Second": resource("SQS::QueueInlinePolicy", Queue=url, PolicyDocument=POLICY),
        "Grant": resource("Lambda::Permission", **grant),
        "Default": resource("Events::EventBusPolicy", StatementId="a", Statement=statement),
    }

    def statement_ids():
        policy = json.loads(functions.get_policy(FunctionName="f")["Policy"])
        return [each["Sid"] for each in policy["Statement"]]

    assert "First has no effect on the queue jobs, since Second" in account.deploy(template)
    assert account.policy(url) == POLICY
    assert OTHER in account.client("events").describe_event_bus()["Policy"]
    changed = resource("Lambda::Function", FunctionName="f", Timeout=9, **FUNCTION)
    account.deploy({"F": changed}, "other")
    assert statement_ids() == ["by-hand", account.ids()["Grant"]]

    template["Second"]["DeletionPolicy"] = "Retain"
    account.deploy(template)
    account.api.delete_stack(StackName="shop")
    assert statement_ids() == ["by-hand"]
    assert "Policy" not in account.client("events").describe_event_bus()
    assert account.policy(url) == POLICY


def test_a_stack_gets_no_right_that_its_author_lacks(account):
    owner = Key(account.server, account=OTHER)
    url = owner.client().create_queue(QueueName="theirs")["QueueUrl"]
    queue = f"arn:aws:sqs:us-east-1:{OTHER}:theirs"
    topic = owner.client("sns").create_topic(Name="theirs")["TopicArn"]
    notified = {"QueueConfigurations": [{"Queue": queue, "Event": "s3:ObjectCreated:*"}]}
    uses = [
        resource("CloudWatch::Alarm", AlarmActions=[topic]),
        resource("Events::Rule", EventPattern={"a": [1]}, Targets=[{"Id": "a", "Arn": topic}]),
        resource("Lambda::Function", DeadLetterConfig={"TargetArn": queue}, **FUNCTION),
        resource("Lambda::EventSourceMapping", EventSourceArn=queue, FunctionName="f"),
        resource(
            "Lambda::EventInvokeConfig",
            FunctionName="f",
            Qualifier="$LATEST",
            DestinationConfig={"OnFailure": {"Destination": queue}},
        ),
        resource(
            "Scheduler::Schedule",
            ScheduleExpression="rate(1 day)",
            FlexibleTimeWindow={"Mode": "OFF"},
            Target={"Arn": queue, "RoleArn": FUNCTION["Role"]},
        ),
        resource("S3::Bucket", NotificationConfiguration=notified),
    ]
    for number, each in enumerate(uses):
        assert "is not authorized" in account.deploy({"It": each}, f"s{number}"), each["Type"]
        assert account.stack["StackStatus"] == "ROLLBACK_COMPLETE"

    abroad = json.loads(json.dumps([uses[1], uses[2], uses[5]]).replace(OTHER, "222222222222"))
    reasons = account.deploy({f"It{n}": each for n, each in enumerate(abroad)}, "abroad")
    assert account.stack["StackStatus"] == "CREATE_COMPLETE"
    assert reasons.count("is not on this server") == len(abroad)

    mine = HOME_ARN("sqs", "mine")
    reasons = account.deploy(
        {
            "Policy": resource("SQS::QueuePolicy", Queues=[url], PolicyDocument=POLICY),
            "Tap": resource("SNS::Subscription", TopicArn=topic, Protocol="sqs", Endpoint=mine),
        }
    )
    assert reasons.count("it is a placeholder") == 2
    assert owner.client("sns").list_subscriptions_by_topic(TopicArn=topic)["Subscriptions"] == []
    assert "Policy" not in str(
        owner.client().get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
    )

    set_policy(owner.client(), url, allow("sqs:SendMessage", Principal={"AWS": "000000000000"}))
    account.deploy({"It": uses[-1]}, "allowed")
    assert account.stack["StackStatus"] == "CREATE_COMPLETE"


def test_a_mistake_names_its_property(account):
    queue, url = HOME_ARN("sqs", "jobs"), {"Ref": "Jobs"}
    mistakes = [
        (
            resource("SNS::Subscription", TopicArn={"Ref": "Topic"}, Protocol="sqs", Endpoint=url),
            "Properties.Endpoint: ",
            "a queue's Ref is its URL",
        ),
        (
            resource(
                "SNS::Subscription", TopicArn=HOME_ARN("sns", "no"), Protocol="sqs", Endpoint=queue
            ),
            "Properties.TopicArn: ",
            "no such topic",
        ),
        (resource("SNS::Topic", TopicName="a.fifo"), "Properties.TopicName: ", "FifoTopic"),
        (
            resource("SQS::QueuePolicy", Queues=[url], PolicyDocument={"Statement": [{}]}),
            "Properties.PolicyDocument: ",
            "Policy",
        ),
        (
            resource("Events::Rule", EventPattern={"source": "shop"}),
            "Properties.EventPattern: ",
            "source",
        ),
        (
            resource("Events::Rule", ScheduleExpression="daily"),
            "Properties.ScheduleExpression: ",
            "rate(",
        ),
        (
            resource("IAM::Role", AssumeRolePolicyDocument={"Statement": [{}]}),
            "Properties.AssumeRolePolicyDocument: ",
            "Effect",
        ),
        (
            resource("Lambda::Permission", FunctionName="no", Action="*", Principal="*"),
            "Properties.FunctionName: ",
            "no function no",
        ),
        (
            resource("Custom::LogRetention", LogGroupName="a", RetentionInDays=2),
            "Properties.RetentionInDays: ",
            "Valid values",
        ),
    ]
    others = {"Jobs": resource("SQS::Queue"), "Topic": resource("SNS::Topic")}
    for number, (mistaken, place, advice) in enumerate(mistakes):
        account.deploy(others | {"It": mistaken}, f"s{number}")
        reason = account.stack["StackStatusReason"]
        assert f"Resources.It.{place}" in reason
        assert advice in reason
        assert " = " not in reason  # As keepq.toml would have it.


def test_what_concerns_only_other_services_does_not_stop_a_deploy(account):
    trust = {"Statement": {"Effect": "Allow", "Principal": {"AWS": 111111111111}, "Action": "*"}}
    own_folder = allow("s3:GetObject", Resource="arn:aws:s3:::home/${aws:username}/*")
    cloudfront = {"AWS": "arn:aws:iam::cloudfront:user/CloudFront Origin Access Identity E1"}
    inline = [{"PolicyName": "home", "PolicyDocument": {"Statement": own_folder}}]
    arn_of = {name: {"Fn::GetAtt": [name, "Arn"]} for name in ("Java", "Jobs")}
    template = {
        "Role": resource("IAM::Role", AssumeRolePolicyDocument=trust, Policies=inline),
        "Site": resource("S3::Bucket"),
        "Readers": resource(
            "S3::BucketPolicy",
            Bucket={"Ref": "Site"},
            PolicyDocument={"Statement": [allow(Principal=cloudfront)]},
        ),
        "Table": resource("DynamoDB::Table", TableName="orders"),
        "Jobs": resource("SQS::Queue"),
        "Worker": resource("Lambda::Function", FunctionName="orders", **FUNCTION),
        "Mapping": resource(
            "Lambda::EventSourceMapping",
            EventSourceArn=arn_of["Jobs"],
            FunctionName={"Ref": "Worker"},
        ),
        "Java": resource("Lambda::Function", **FUNCTION | {"Runtime": "java21"}),
        "Grant": resource("Lambda::Permission", FunctionName=arn_of["Java"], Principal="*"),
        "Math": resource("CloudWatch::Alarm", Metrics=[{"Id": "a", "Expression": "1 + 1"}]),
        "Timer": resource(
            "Scheduler::Schedule",
            ScheduleExpression="rate(1 day)",
            FlexibleTimeWindow={"Mode": "OFF"},
            Target={"Arn": arn_of["Java"], "RoleArn": FUNCTION["Role"]},
        ),
    }
    reasons = account.deploy(template)
    assert account.client("lambda").get_event_source_mapping(UUID=account.ids()["Mapping"])
    assert reasons.count("it is a placeholder") == len(["Table", "Java", "Grant", "Math", "Timer"])
    assert reasons.count("PolicyDocument.Statement[0] is ignored") == 2

    own_folder["Effect"] = "Deny"
    assert "Policy variables are not supported" in account.deploy(template)
    assert account.stack["StackStatus"] == "UPDATE_ROLLBACK_COMPLETE"


def test_one_node_runs_and_deletes_what_another_deployed_from_a_bucket(start_server, database_url):
    first, second = (
        Account(start_server(database=database_url, allow_code_upload=True, admin_key=ADMIN_KEY))
        for _ in range(2)
    )
    code = io.BytesIO()
    with zipfile.ZipFile(code, "w") as archive:
        archive.writestr("index.py", "def handler(event, context): return 'zipped'")
    s3 = first.client("s3")
    s3.create_bucket(Bucket="artifacts")
    s3.put_object(Bucket="artifacts", Key="code.zip", Body=code.getvalue())
    s3.put_object(Bucket="artifacts", Key="queue.yaml", Body=b"QueueName: included")
    include = {"Name": "AWS::Include", "Parameters": {"Location": "s3://artifacts/queue.yaml"}}
    zipped = FUNCTION | {"Code": {"S3Bucket": "artifacts", "S3Key": "code.zip"}}
    template = {
        "Queue": resource("SQS::Queue", **{"Fn::Transform": include}),
        "Function": resource("Lambda::Function", **zipped),
    }
    first.deploy(template)
    ids = first.ids()

    assert ids["Queue"].endswith("/included")
    reply = second.client("lambda").invoke(FunctionName=ids["Function"])
    assert json.load(reply["Payload"]) == "zipped"
    second.api.delete_stack(StackName="shop")
    assert second.client("lambda").list_functions()["Functions"] == []
    assert "QueueUrls" not in second.sqs.list_queues()
