"""What SAM makes of events, policies, aliases and layers, with the code run where it lies."""

import json
from contextlib import closing

import pytest

from tests.support.accounts import ADMIN_KEY
from tests.support.stacks import Project

TEMPLATE = """
Transform: AWS::Serverless-2016-10-31
Resources:
  Done: {Type: AWS::SQS::Queue}
  Topic: {Type: AWS::SNS::Topic}
  Buffered: {Type: AWS::SNS::Topic}
  Bucket: {Type: AWS::S3::Bucket}
  Shared:
    Type: AWS::Serverless::LayerVersion
    Metadata: {BuildMethod: python3.12}
    Properties: {ContentUri: shared}
  Worker:
    Type: AWS::Serverless::Function
    Properties:
      Runtime: python3.12
      Handler: app.handler
      CodeUri: src
      Timeout: 20
      AutoPublishAlias: live
      Layers:
        - !Ref Shared
        - arn:aws:lambda:us-east-1:017000801446:layer:AWSLambdaPowertoolsPythonV2:1
      EventInvokeConfig:
        DestinationConfig: {OnSuccess: {Type: SQS, Destination: !GetAtt Done.Arn}}
      Events:
        Told: {Type: SNS, Properties: {Topic: !Ref Topic}}
        Uploaded: {Type: S3, Properties: {Bucket: !Ref Bucket, Events: "s3:ObjectCreated:*"}}
        Sold: {Type: EventBridgeRule, Properties: {Pattern: {source: [till]}}}
        Hourly: {Type: Schedule, Properties: {Schedule: rate(1 hour), Input: '{"source": "rule"}'}}
        Once:
          Type: ScheduleV2
          Properties: {ScheduleExpression: rate(1 day), Input: '{"source": "schedule"}'}
        Web: {Type: Api, Properties: {Path: /, Method: get}}
  Drainer:
    Type: AWS::Serverless::Function
    Properties:
      Runtime: python3.12
      Handler: app.handler
      CodeUri: src
      Layers: [!Ref Shared]
      Events:
        Queued: {Type: SNS, Properties: {Topic: !Ref Buffered, SqsSubscription: true}}
      Policies: [SQSPollerPolicy: {QueueName: "*"}]
Outputs:
  Done: {Value: !Ref Done}
  Topic: {Value: !Ref Topic}
  Buffered: {Value: !Ref Buffered}
  Bucket: {Value: !Ref Bucket}
  Alias: {Value: !Ref Worker.Alias}
"""
FILES = {
    "src/app.py": "from sources import source_of\n\nhandler = lambda event, _: source_of(event)\n",
    "shared/sources.py": """
        def source_of(event):
            [record] = event.get("Records", [{}])
            return event.get("source") or record.get("EventSource") or record["eventSource"]
    """,
}


@pytest.fixture
def project(tmp_path):
    with closing(Project(tmp_path)) as project:
        yield project


def test_each_kind_of_event_reaches_an_alias_that_has_a_layer(project):
    server = project.start(TEMPLATE, FILES, admin_key=ADMIN_KEY)
    outputs, sns = server.outputs, server.client("sns")
    sns.publish(TopicArn=outputs["Topic"], Message="hello")
    sns.publish(TopicArn=outputs["Buffered"], Message="hello")
    server.client("s3").put_object(Bucket=outputs["Bucket"], Key="a", Body=b"")
    entry = {"Source": "till", "DetailType": "sale", "Detail": "{}"}
    server.client("events").put_events(Entries=[entry])
    server.wait_until_idle()
    server.advance(3600)
    server.wait_until_idle()

    records = [json.loads(body) for body in project.bodies(outputs["Done"])]
    sources = sorted(each["responsePayload"] for each in records)
    assert sources == ["aws:s3", "aws:sns", "rule", "schedule", "till"]
    assert {each["requestContext"]["functionArn"].rpartition(":")[2] for each in records} == {
        "live"
    }
    assert len(server.invocations()) == len(sources) + 1
    assert "update" not in project.update(TEMPLATE)

    project.update(TEMPLATE.replace("Timeout: 20", "Timeout: 21"))
    functions, alias = server.client("lambda"), {"FunctionName": outputs["Alias"]}
    assert functions.get_function_configuration(**alias)["Timeout"] == 21
    policy = functions.get_policy(**alias)["Policy"]
    server.reset()
    assert functions.get_policy(**alias)["Policy"] == policy
