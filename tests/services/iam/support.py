"""Roles through boto3."""

import json

from tests.support.accounts import HOME, policy
from tests.support.functions import create, invoke, zipped

LAMBDA = {"Service": "lambda.amazonaws.com"}
ACCOUNT = {"AWS": f"arn:aws:iam::{HOME}:root"}
AWS_POLICY = "arn:aws:iam::aws:policy/"

TELLS_ITS_CREDENTIALS = """
import os

def handler(event, context):
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    return {name.lower(): os.environ[name] for name in names}
"""


def trusting(principal, **elements):
    statement = {"Effect": "Allow", "Principal": principal, "Action": "sts:AssumeRole", **elements}
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


def make_role(iam, name, principal, *statements, **options):
    options.setdefault("AssumeRolePolicyDocument", trusting(principal))
    role = iam.create_role(RoleName=name, **options)["Role"]
    if statements:
        grant(iam, name, *statements)
    return role["Arn"]


def grant(iam, name, *statements):
    iam.put_role_policy(RoleName=name, PolicyName="own", PolicyDocument=policy(*statements))


def remove_role(iam, name):
    iam.delete_role_policy(RoleName=name, PolicyName="own")
    iam.delete_role(RoleName=name)


def assume(sts, role_arn, **options):
    """The options that make a client sign as the session."""
    given = sts.assume_role(RoleArn=role_arn, RoleSessionName="visit", **options)["Credentials"]
    return {
        "aws_access_key_id": given["AccessKeyId"],
        "aws_secret_access_key": given["SecretAccessKey"],
        "aws_session_token": given["SessionToken"],
    }


def handlers_credentials(server, **settings):
    """Creates the function `f`, whose role is `worker`."""
    client = server.client("lambda")
    create(client, Code={"ZipFile": zipped(TELLS_ITS_CREDENTIALS)}, **settings)
    return invoke(client)["Payload"]
