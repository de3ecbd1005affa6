"""Parameters, conditions and intrinsic functions, seen through a stack's outputs."""

import re
from contextlib import closing

import pytest

from keepq.base.errors import StartupError
from tests.support.stacks import Project

TEMPLATE = """\
Transform: AWS::LanguageExtensions
Parameters:
  Stage: {Type: String, Default: dev, AllowedValues: [dev, prod]}
  Teams: {Type: CommaDelimitedList, Default: "red, blue-2"}
  Size: {Type: Number, Default: 5, MinValue: 1}
  Token: {Type: String, NoEcho: true, Default: hunter22}
  Host: {Type: "AWS::SSM::Parameter::Value<String>", Default: /shop/host}
Mappings:
  Stages: {dev: {Delay: 3, Zones: [a, b]}}
Conditions:
  IsProd: !Equals [!Ref Stage, prod]
  IsSmall: !And [!Not [!Condition IsProd], !Or [!Equals [!Ref Size, 5], !Condition IsProd]]
Outputs:
  Value: {Value: VALUE}
Resources:
  Jobs: {Type: AWS::SQS::Queue, Properties: {QueueName: jobs, DelaySeconds: !Ref AWS::NoValue}}
  Audit: {Type: AWS::SQS::Queue, Condition: IsProd}
  Table: {Type: AWS::DynamoDB::Table, Properties: {TableName: orders}}
  Fn::ForEach::Teams:
    - Team
    - !Ref Teams
    - For&{Team}: {Type: AWS::SQS::Queue, Properties: {QueueName: !Sub "${Stage}-${Team}"}}
"""
VALUES = {
    "!GetAtt Jobs.Arn": "arn:aws:sqs:us-east-1:000000000000:jobs",
    "!GetAtt [Forblue2, QueueName]": "dev-blue-2",
    "!Sub '${AWS::StackName}.${AWS::URLSuffix} ${!Stage} ${Jobs.QueueName}'": (
        "shop.amazonaws.com ${Stage} jobs"
    ),
    "!Sub ['${A}${Size}', {A: !Ref AWS::Partition}]": "aws5",
    "!Join ['/', [a, !Ref AWS::NoValue, 7, true]]": "a/7/true",
    "!Select [1, !Split ['-', !Ref AWS::Region]]": "east",
    "!Select ['1', !GetAZs '']": "us-east-1b",
    "!Join [' ', !Cidr [10.0.0.0/16, 2, 8]]": "10.0.0.0/24 10.0.1.0/24",
    "!Base64 é": "w6k=",
    "!If [IsSmall, !FindInMap [Stages, !Ref Stage, Delay], !Ref Audit]": "3",
    "!FindInMap [Stages, prod, Delay, {DefaultValue: none}]": "none",
    "{Fn::Length: !Ref Teams}": "2",
    "!ToJsonString {z: !FindInMap [Stages, dev, Zones], n: 1.50}": '{"z":["a","b"],"n":1.5}',
    "!GetAtt Table.Arn": "arn:aws:dynamodb:us-east-1:000000000000:table/orders",
    "!Select [9, !Split [/, !GetAtt Table.StreamArn]]": "placeholder",
    "!Ref Host": "/shop/host",
}
QUEUE = "  Q: {Type: AWS::SQS::Queue, %s}\n"
DOUBLING = "!Sub ['${A}${A}${A}${A}', {A: " * 14 + "x" + "}]" * 14
MISTAKES = {
    "line 14: Outputs.Value.Value: there is no .* Job. Did you mean Jobs": ("VALUE", "!Ref Job"),
    "Audit is left out, since its condition is false": ("VALUE", "!Ref Audit"),
    "no attribute Url. It has Arn": ("VALUE", "!GetAtt Jobs.Url"),
    "Did you mean Fn::Join": ("VALUE", "!Jion [a, b]"),
    "cannot take item 2 of 2": ("VALUE", "!Select [2, !Ref Teams]"),
    "nothing at Stages.dev.Wait": ("VALUE", "!FindInMap [Stages, dev, Wait]"),
    "No export named Bus": ("VALUE", "!ImportValue Bus"),
    "functions produce over": ("VALUE", DOUBLING),
    "line 3: Parameters.Stage: .* one of dev, prod": ("Default: dev", "Default: test"),
    "Size: .* at least 1": ("Default: 5", "Default: 0"),
    "Token: .* match the pattern": ("NoEcho: true", "AllowedPattern: '[a-z]+'"),
    r"\[Size\] must have values.* --parameter": ("Default: 5, ", ""),
    "IsProd depends on itself": ("!Equals [!Ref Stage, prod]", "!Not [!Condition IsSmall]"),
    "needs `Transform": ("Transform: AWS::LanguageExtensions", ""),
    "Rules.R: .* Only prod": (
        "Mappings:",
        "Rules: {R: {Assertions: [{Assert: !Contains [[prod], !Ref Stage],"
        " AssertDescription: Only prod}]}}\nMappings:",
    ),
    r"line 23: Resources.Q.Properties.DelaySeconds: it is \"\*\*\*\*\"": (
        QUEUE % "Properties: {DelaySeconds: !Ref Token}"
    ),
    "line 23: Resources.Q.Properties.VisibilityTimeout: .* 0 to 43200": (
        QUEUE % "Properties: {VisibilityTimeout: 99999}"
    ),
    r"Circular dependency between resources: \[Q\]": QUEUE % "DependsOn: Q",
    "DependsOn: there is no resource Nope": QUEUE % "DependsOn: [Jobs, Nope]",
    "DeletionPolicy: use one of": QUEUE % "DeletionPolicy: Keep",
    "Q.Type: .* Did you mean AWS::SQS::Queue": "  Q: {Type: AWS::Sqs::queue}",
    "Did you mean Properties": QUEUE % "properties: {}",
    "ends in .fifo": QUEUE % "Properties: {QueueName: q, FifoQueue: yes}",
    "Jobs is the same queue|Q is the same queue": QUEUE % "Properties: {QueueName: jobs}",
    "does not run the macro Mine": QUEUE % "Properties: {Fn::Transform: {Name: Mine}}",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with closing(Project(tmp_path_factory.mktemp("language"))) as project:
        project.start(TEMPLATE, {"snippet.yaml": "QueueName: included"})
        yield project


@pytest.mark.parametrize("expression", VALUES)
def test_a_function_gives_its_value(project, expression):
    project.update(TEMPLATE.replace("VALUE", expression))
    assert project.server.outputs == {"Value": VALUES[expression]}
    assert project.queue_names() == ["dev-blue-2", "dev-red", "jobs"]


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_named(project, cause):
    edit = MISTAKES[cause]
    with pytest.raises(StartupError, match=cause):
        project.update(TEMPLATE + edit if isinstance(edit, str) else TEMPLATE.replace(*edit))


def test_sam_is_given_what_the_language_extensions_can_evaluate(project):
    function = """
  Worker:
    Type: AWS::Serverless::Function
    Properties:
      InlineCode: handler = print
      Runtime: python3.12
      Handler: index.handler
      AutoPublishAlias: !Sub "live-${Stage}"
      Events:
        Audit: !If [IsProd, {Type: SQS, Properties: {Queue: !GetAtt Audit.Arn}}, !Ref AWS::NoValue]
        Job: !If [IsSmall, {Type: SQS, Properties: {Queue: !GetAtt Jobs.Arn}}, !Ref AWS::NoValue]
"""
    both = "[AWS::LanguageExtensions, AWS::Serverless-2016-10-31]"
    template = TEMPLATE.replace("AWS::LanguageExtensions", both) + function
    lines = project.update(template, dry_run=True)
    assert re.findall(r"create mapping from (\w+) to \S+:(\S+)", lines) == [("jobs", "live-dev")]


def test_a_snippet_is_included(project):
    include = "{Fn::Transform: {Name: AWS::Include, Parameters: {Location: snippet.yaml}}}"
    lines = project.update(TEMPLATE + QUEUE % f"Properties: {include}", dry_run=True)
    assert "create queue included" in lines
    assert "included" not in project.queue_names()


def test_dynamic_references_and_ignored_properties_are_named(project):
    stored = "  P: {Type: AWS::SSM::Parameter, Properties: {Name: /name, Value: stored}}\n"
    given = "QueueName: '{{resolve:ssm:/name:1}}', Visibilitytimeout: 5,"
    given += " KmsMasterKeyId: '{{resolve:secretsmanager:key}}'"
    queue = QUEUE % f"DependsOn: P, Properties: {{{given}}}"
    lines = project.update(TEMPLATE + stored + queue, dry_run=True)
    assert "create queue stored" in lines
    assert "Q: Visibilitytimeout is ignored. Did you mean VisibilityTimeout?" in lines
    assert "Q: KmsMasterKeyId: no stack gives the value of the secret key" in lines
