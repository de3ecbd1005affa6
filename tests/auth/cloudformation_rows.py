"""The rows of CloudFormation, SSM and ECR in the table of every route."""

import json
from urllib.parse import urlencode

from tests.support.accounts import request


def _template(**output):
    resources = {"Table": {"Type": "AWS::DynamoDB::Table"}}
    return json.dumps({"Resources": resources, "Outputs": {"Out": output}})


STACK = {"StackName": "private"}
NEW = {"StackName": "new"}
CHANGE_SET = NEW | {"ChangeSetName": "next"}
_FOR_READERS = {
    "DescribeStacks": (STACK, 400),
    "ListStacks": ({}, 200),
    "DescribeStackEvents": (STACK, 400),
    "ListStackResources": (STACK, 400),
    "DescribeStackResource": (STACK | {"LogicalResourceId": "Table"}, 400),
    "DescribeStackResources": (STACK, 400),
    "ListExports": ({}, 200),
    "ListImports": ({"ExportName": "private"}, 400),
}
_FOR_ADMINS = {
    "ValidateTemplate": {"TemplateBody": _template(Value="a")},
    "CreateStack": NEW | {"TemplateBody": _template(Value="a")},
    "UpdateStack": NEW | {"TemplateBody": _template(Value="b")},
    "GetTemplate": NEW,
    "GetTemplateSummary": NEW,
    "CreateChangeSet": CHANGE_SET | {"TemplateBody": _template(Value="c")},
    "DescribeChangeSet": CHANGE_SET,
    "ListChangeSets": NEW,
    "ExecuteChangeSet": CHANGE_SET,
    "DeleteChangeSet": CHANGE_SET,
    "UpdateTerminationProtection": NEW | {"EnableTerminationProtection": "false"},
    "DeleteStack": NEW,
}
CLOUDFORMATION_ROWS = {
    **{f"cloudformation:{k}": (f"cloudformation:{k}", *row) for k, row in _FOR_READERS.items()},
    **{f"cloudformation:{name}": ("admins", members) for name, members in _FOR_ADMINS.items()},
    "ssm:GetParameter": ("any key", {"Name": "/cdk-bootstrap/hnb659fds/version"}, 200),
    "ecr:DescribeRepositories": ("any key", {}, 200),
}
_TARGET_PREFIXES = {"ssm": "AmazonSSM", "ecr": "AmazonEC2ContainerRegistry_V20150921"}


def cloudformation_caller(server):
    create = server.client("cloudformation").create_stack
    create(**STACK, TemplateBody=_template(Value="private", Export={"Name": "private"}))
    create(StackName="user", TemplateBody=_template(Value={"Fn::ImportValue": "private"}))

    def call(name, members, key):
        service, action = name.split(":")
        if service in _TARGET_PREFIXES:
            target = f"{_TARGET_PREFIXES[service]}.{action}"
            headers = {"Content-Type": "application/x-amz-json-1.1", "X-Amz-Target": target}
            return request(server, key, service, "POST", "/", json.dumps(members).encode(), headers)
        body = urlencode({"Action": action, "Version": "2010-05-15", **members}).encode()
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        status, reply = request(server, key, service, "POST", "/", body, headers)
        # A refusal repeats the name that the caller gave.
        return status, reply.replace(b"id private does", b"").replace(b"'private' is not", b"")

    return call
