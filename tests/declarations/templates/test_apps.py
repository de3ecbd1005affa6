"""Whole apps, as SAM, CDK and Serverless leave them on disk."""

import json
import re
import socket
import sys
from zipfile import ZipFile

import pytest

from keepq.base.errors import StartupError
from keepq.testing import Server
from tests.support.stacks import ROLE, write

SAM_APP = """
    AWSTemplateFormatVersion: 2010-09-09
    Transform: AWS::Serverless-2016-10-31
    Parameters:
      Greeting: {Type: String}
    Globals:
      Function:
        Runtime: python3.12
        CodeUri: !Join [/, [., src]]
        Environment:
          Variables:
            GREETING: !Ref Greeting
            VERSION: 3.10
            ACCOUNT: 012345670123
    Resources:
      Orders:
        Type: AWS::SQS::Queue
        Properties:
          RedrivePolicy: {deadLetterTargetArn: !GetAtt Dead.Arn, maxReceiveCount: 3}
      Dead: {Type: AWS::SQS::Queue}
      Done: {Type: AWS::SQS::Queue}
      Table: {Type: AWS::Serverless::SimpleTable}
      Stream: {Type: AWS::Kinesis::Stream, Properties: {ShardCount: 1}}
      Nested:
        Type: AWS::Serverless::Application
        Properties:
          Location:
            ApplicationId: arn:aws:serverlessrepo:us-east-1:000000000000:applications/a
            SemanticVersion: 1.0.0
      Legacy:
        Type: AWS::Serverless::Function
        Properties:
          Runtime: java21
          Handler: shop.App::handle
          Events:
            Retry: {Type: SQS, Properties: {Queue: !GetAtt Dead.Arn}}
      Worker:
        Type: AWS::Serverless::Function
        Properties:
          Handler: app.handler
          VpcConfig: {SubnetIds: [subnet-1], SecurityGroupIds: [sg-1]}
          Environment:
            Variables: {DONE: !Ref Done, TABLE: !Ref Table}
          Policies:
            - SQSSendMessagePolicy: {QueueName: !GetAtt Done.QueueName}
            - DynamoDBCrudPolicy: {TableName: !Ref Table}
          Events:
            Order: {Type: SQS, Properties: {Queue: !GetAtt Orders.Arn, BatchSize: 5}}
            Web: {Type: Api, Properties: {Path: /orders, Method: post}}
            Clicks:
              Type: Kinesis
              Properties: {Stream: !GetAtt Stream.Arn, StartingPosition: LATEST}
      Theirs:
        Type: AWS::Lambda::EventSourceMapping
        Properties: {FunctionName: !Ref Worker, EventSourceArn: !GetAtt Nested.Outputs.QueueArn}
    Outputs:
      Orders: {Value: !Ref Orders}
      Worker: {Value: !Ref Worker}
      Api: {Value: !Sub "https://${ServerlessRestApi}.execute-api.${AWS::Region}.example/Prod"}
"""
HANDLER = """
    import os
    def handler(event, context):
        names = ("GREETING", "VERSION", "ACCOUNT")
        return [os.environ[name] for name in names] + [r["body"] for r in event["Records"]]
"""


def function(code, **more):
    properties = {"Runtime": "python3.12", "Handler": "app.handler", "Role": ROLE, "Code": code}
    return {"Type": "AWS::Lambda::Function", "Properties": properties, **more}


def invoke(server, name, event=None):
    reply = server.client("lambda").invoke(FunctionName=name, Payload=json.dumps(event))
    return json.load(reply["Payload"])


def test_a_sam_app_runs_its_queue_half_and_names_the_rest(project, monkeypatch):
    settings = '[default.deploy.parameters]\nstack_name = "orders"\n'
    settings += "parameter_overrides = 'Greeting=\"good day\" Gone=1'"
    with monkeypatch.context() as patch:
        patch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a socket was opened"))
        server = project.start(SAM_APP, {"src/app.py": HANDLER, "samconfig.toml": settings})
    worker = server.outputs["Worker"]
    assert re.fullmatch(r"orders-Worker-[A-Z0-9]{12}", worker)
    assert invoke(server, worker, {"Records": []}) == ["good day", "3.10", "012345670123"]

    project.sqs.send_message(QueueUrl=server.outputs["Orders"], MessageBody="order 7")
    server.wait_until_idle()
    assert len(server.invocations(worker)) == 2
    assert project.bodies(server.outputs["Orders"]) == []

    write(project.folder, {"src/app.py": "def handler(event, context): return 'edited'"})
    lines = "\n".join(server.reload())
    assert invoke(server, worker) == "edited"
    for name in ("Table", "Nested", "Legacy", "LegacyRetry", "WorkerClicks", "ServerlessRestApi"):
        assert f" {name}: it is a placeholder" in lines
    assert re.search("Theirs: .* its EventSourceArn comes from a placeholder", lines)
    assert "Worker: VpcConfig is ignored" in lines
    assert "update" not in lines

    broken = SAM_APP.replace("BatchSize: 5", "BatchSize: 50")
    with pytest.raises(StartupError, match=r"template.yaml, line 48: .*WorkerOrder.*BatchSize"):
        project.update(broken)
    with pytest.raises(StartupError, match=r"line 8: Resources.Worker.Properties.Runtime: "):
        project.update(SAM_APP.replace("python3.12", "python2.7"))
    with pytest.raises(StartupError, match=r"line 40: Resources.Worker.Properties.Handlr: "):
        project.update(SAM_APP.replace("Handler: app", "Handlr: app"))


PARENT = """
    Transform: AWS::Serverless-2016-10-31
    Resources:
      Jobs: {Type: AWS::SQS::Queue}
      Red:
        Type: AWS::Serverless::Application
        Properties: {Location: team/template.yaml, Parameters: {Source: !GetAtt Jobs.Arn}}
      Blue:
        Type: AWS::CloudFormation::Stack
        Properties: {TemplateURL: team/template.yaml, Parameters: {Source: !GetAtt Red.Outputs.Arn}}
    Outputs:
      Jobs: {Value: !Ref Jobs}
      Done: {Value: !GetAtt Blue.Outputs.Url}
"""
NESTED = """
    Transform: AWS::Serverless-2016-10-31
    Parameters: {Source: {Type: String}}
    Resources:
      Done: {Type: AWS::SQS::Queue, Properties: {QueueName: !Ref AWS::StackName, DelaySeconds: 0}}
      Table: {Type: AWS::Serverless::SimpleTable}
      Worker:
        Type: AWS::Serverless::Function
        Properties:
          Runtime: python3.12
          Handler: app.handler
          Environment: {Variables: {DONE: !Ref Done}}
          Events: {Job: {Type: SQS, Properties: {Queue: !Ref Source}}}
    Outputs:
      Arn: {Value: !GetAtt Done.Arn}
      Url: {Value: !Ref Done}
"""
FORWARDER = """
    import os, boto3
    def handler(event, context):
        body = event["Records"][0]["body"] + "!"
        boto3.client("sqs").send_message(QueueUrl=os.environ["DONE"], MessageBody=body)
"""


def test_nested_stacks_run_as_part_of_their_parent(project):
    server = project.start(PARENT, {"team/template.yaml": NESTED, "team/app.py": FORWARDER})
    project.sqs.send_message(QueueUrl=server.outputs["Jobs"], MessageBody="go")
    server.wait_until_idle()
    assert project.folder / "team/template.yaml" in server._run.server.reloader.files()

    for old, new, cause in (
        (
            "Seconds: 0",
            "Seconds: x",
            "Resources.Red: in team/template.yaml, line 5: .*Done",
        ),
        ("Seconds: 0", "Seconds: 901", "line 7: Resources.Red/Done.Properties.DelaySeconds"),
        ("{Source:", "{Origin:", "Resources.Red: in .* no parameter Source"),
        (
            "Serverless::SimpleTable",
            "CloudFormation::Stack, Properties: {TemplateURL: template.yml}",
            "line 6: Resources.Table.Properties.TemplateURL: the file cannot be read",
        ),
    ):
        write(project.folder, {"team/template.yaml": NESTED.replace(old, new)})
        with pytest.raises(StartupError, match=cause):
            server.reload()
    endless = "Resources: {A: {Type: AWS::CloudFormation::Stack, Properties: {TemplateURL: %s}}}"
    with pytest.raises(StartupError, match="can have 50 nested stacks"):
        project.update(endless % "template.yaml")

    done = server.outputs["Done"]
    project.update("Resources: {Jobs: {Type: AWS::SQS::Queue}}")
    assert server.client("lambda").list_functions()["Functions"] == []
    assert project.bodies(done) == ["go!!"]


def test_without_the_extra_the_error_gives_the_install_command(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "samtranslator.parser.parser", None)
    with pytest.raises(StartupError, match=re.escape("pip install 'keepq[sam]'")):
        project.start(SAM_APP, parameters={"Greeting": "hello"})


def test_a_cdk_assembly_applies_whole_beside_the_config_file(project):
    def synthesize(export="Jobs", consumer=True, toml="[queues.plain]"):
        queues = {
            "Parameters": {
                "BootstrapVersion": {
                    "Type": "AWS::SSM::Parameter::Value<String>",
                    "Default": "/cdk-bootstrap/hnb659fds/version",
                }
            },
            "Resources": {"Jobs": {"Type": "AWS::SQS::Queue", "Properties": {"FifoQueue": True}}},
            "Outputs": {"Arn": {"Value": {"Fn::GetAtt": "Jobs.Arn"}, "Export": {"Name": export}}},
        }
        code = {"S3Bucket": "cdk-assets", "S3Key": "abc.zip"}
        mapping = {"EventSourceArn": {"Fn::ImportValue": "Jobs"}, "FunctionName": {"Ref": "Work"}}
        workers = {
            "Resources": {
                "Work": function(code, Metadata={"aws:asset:path": "asset.abc"}),
                "Mapping": {"Type": "AWS::Lambda::EventSourceMapping", "Properties": mapping},
                "CDKMetadata": {"Type": "AWS::CDK::Metadata", "Properties": {"Analytics": "v2"}},
            },
            "Outputs": {"Arn": {"Value": {"Ref": "Mapping"}}},
        }
        names = {"Workers": ["Queues", "Workers.assets"]} if consumer else {}
        artifacts = {
            name: {
                "type": "aws:cloudformation:stack",
                "environment": "aws://unknown-account/unknown-region",
                "properties": {"templateFile": f"{name}.template.json"},
                "dependencies": needs,
            }
            for name, needs in (names | {"Queues": [], "Empty": []}).items()
        }
        files = {
            "cdk.out/manifest.json": json.dumps({"artifacts": artifacts}),
            "cdk.out/Queues.template.json": json.dumps(queues),
            "cdk.out/Empty.template.json": json.dumps({"Parameters": queues["Parameters"]}),
            "cdk.out/Workers.template.json": json.dumps(workers),
            "cdk.out/asset.abc/app.py": "def handler(event, context): pass",
            "keepq.toml": toml,
        }
        write(project.folder, files)

    synthesize()
    folder = project.folder
    server = project.start("", template=folder / "cdk.out", config=folder / "keepq.toml")
    [mapping] = server.client("lambda").list_event_source_mappings()["EventSourceMappings"]
    assert server.outputs == {
        "Queues.Arn": mapping["EventSourceArn"],
        "Workers.Arn": mapping["UUID"],
    }
    assert re.search(r":Queues-Jobs-\w{12}\.fifo$", mapping["EventSourceArn"])
    assert "ignored" not in "".join(server.reload())

    synthesize(export="Renamed", toml="[queues.added]")
    with pytest.raises(StartupError, match="No export named Jobs found"):
        server.reload()
    assert "added" not in project.queue_names()

    synthesize(export="Renamed", consumer=False)
    server.reload()
    assert server.client("lambda").list_functions()["Functions"] == []


def test_a_serverless_package_runs_from_its_zip(tmp_path):
    code = {"S3Bucket": "deployments", "S3Key": "serverless/shop/dev/1-2026/shop.zip"}
    inline = function({"ZipFile": "def handler(event, context): return 'inline'"})
    inline["Properties"]["Handler"] = "index.handler"
    template = {
        "Resources": {"Zipped": function(code), "Inline": inline},
        "Outputs": {name: {"Value": {"Ref": name}} for name in ("Zipped", "Inline")},
    }
    state = {"service": {"service": "shop", "provider": {"stage": "dev"}}}
    files = {
        "cloudformation-template-update-stack.json": json.dumps(template),
        "serverless-state.json": json.dumps(state),
    }
    write(tmp_path / ".serverless", files)
    with ZipFile(tmp_path / ".serverless/shop.zip", "w") as archive:
        archive.writestr("app.py", "def handler(event, context): return 'zipped'")
    with Server(template=tmp_path) as server:
        assert server.outputs["Zipped"].startswith("shop-dev-Zipped-")
        assert [invoke(server, name) for name in server.outputs.values()] == ["zipped", "inline"]
