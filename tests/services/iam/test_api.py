import json
import re

import pytest

from tests.services.iam.support import AWS_POLICY, LAMBDA, grant, make_role, trusting
from tests.support.accounts import HOME, allow, policy
from tests.support.functions import refusal

SENDS, RECEIVES = policy(allow("sqs:SendMessage")), policy(allow("sqs:ReceiveMessage"))
BY_NAME = policy(allow(Resource="orders"))


@pytest.fixture
def iam(server):
    return server.client("iam")


def test_a_role_reads_back_as_it_was_set_and_is_deleted_only_when_empty(iam, caplog):
    tags = [{"Key": "team", "Value": "a b"}]
    arn = make_role(iam, "Worker", LAMBDA, Path="/app/", Tags=tags, Description="a+b & c")
    iam.update_role(RoleName="worker", MaxSessionDuration=7200)
    role = iam.get_role(RoleName="WORKER")["Role"]
    assert role["Arn"] == arn == f"arn:aws:iam::{HOME}:role/app/Worker"
    assert re.fullmatch("AROA[A-Z2-7]{17}", role["RoleId"])
    assert (role["Path"], role["Description"], role["Tags"]) == ("/app/", "a+b & c", tags)
    assert role["MaxSessionDuration"] == 7200
    assert role["AssumeRolePolicyDocument"] == json.loads(trusting(LAMBDA))
    assert refusal(make_role, iam, "worker", LAMBDA).startswith("409 EntityAlreadyExists")

    statement = allow("s3:GetObject", Resource="arn:aws:s3:::a/100%25+ é")
    grant(iam, "Worker", statement)
    inline = {"RoleName": "Worker", "PolicyName": "own"}
    assert iam.get_role_policy(**inline)["PolicyDocument"]["Statement"] == [statement]
    unknown = {"RoleName": "Worker", "PolicyArn": AWS_POLICY + "AmazonDynamoDBFullAccess"}
    iam.attach_role_policy(**unknown)
    assert "AmazonDynamoDBFullAccess, so it grants nothing" in caplog.text
    [attached] = iam.list_attached_role_policies(RoleName="Worker")["AttachedPolicies"]
    assert attached["PolicyName"] == "AmazonDynamoDBFullAccess"

    assert "must detach" in refusal(iam.delete_role, RoleName="Worker")
    iam.detach_role_policy(**unknown)
    assert "must delete policies" in refusal(iam.delete_role, RoleName="Worker")
    iam.delete_role_policy(**inline)
    iam.delete_role(RoleName="Worker")
    assert refusal(iam.get_role, RoleName="Worker") == (
        "404 NoSuchEntity: The role with name Worker cannot be found."
    )


def test_a_managed_policy_has_five_versions_and_stays_while_it_is_attached(iam):
    made = iam.create_policy(PolicyName="Send", Path="/app/", PolicyDocument=SENDS)["Policy"]
    named = {"PolicyArn": made["Arn"]}
    for is_default in (True, False, False, False):
        iam.create_policy_version(**named, PolicyDocument=RECEIVES, SetAsDefault=is_default)
    assert "LimitExceeded" in refusal(iam.create_policy_version, **named, PolicyDocument=SENDS)
    make_role(iam, "worker", LAMBDA)
    iam.attach_role_policy(RoleName="worker", **named)

    [listed] = iam.list_policies(OnlyAttached=True)["Policies"]
    assert (listed["DefaultVersionId"], listed["AttachmentCount"]) == ("v2", 1)
    first = iam.get_policy_version(**named, VersionId="v1")["PolicyVersion"]
    assert (first["Document"], first["IsDefaultVersion"]) == (json.loads(SENDS), False)
    assert iam.list_entities_for_policy(**named)["PolicyRoles"][0]["RoleName"] == "worker"

    assert "attached to entities" in refusal(iam.delete_policy, **named)
    iam.detach_role_policy(RoleName="worker", **named)
    assert "more than one version" in refusal(iam.delete_policy, **named)
    assert "default version" in refusal(iam.delete_policy_version, **named, VersionId="v2")
    for version in ("v1", "v3", "v4", "v5"):
        iam.delete_policy_version(**named, VersionId=version)
    iam.delete_policy(**named)
    assert refusal(iam.attach_role_policy, RoleName="worker", **named).startswith("404")


def test_lists_come_in_pages_and_mistakes_are_named(iam):
    for name in "cab":
        make_role(iam, name, LAMBDA)
    pages = iam.get_paginator("list_roles").paginate(PaginationConfig={"PageSize": 2})
    assert [[role["RoleName"] for role in page["Roles"]] for page in pages] == [["a", "b"], ["c"]]
    assert iam.list_role_policies(RoleName="a")["IsTruncated"] is False

    for call, options, expected in [
        (iam.update_assume_role_policy, {"PolicyDocument": SENDS}, "needs a Principal"),
        (iam.update_assume_role_policy, {"PolicyDocument": "{"}, "400 MalformedPolicyDocument"),
        (iam.put_role_policy, {"PolicyName": "a", "PolicyDocument": trusting("*")}, "Principal"),
        (iam.put_role_policy, {"PolicyName": "a/b", "PolicyDocument": SENDS}, "ValidationError"),
        (iam.put_role_policy, {"PolicyName": "a", "PolicyDocument": BY_NAME}, "in ARN format"),
        (iam.attach_role_policy, {"PolicyArn": "AmazonSQSFullAccess, please"}, "InvalidInput"),
        (iam.update_role, {"MaxSessionDuration": 50_000}, "less than or equal to 43200"),
    ]:
        assert expected in refusal(call, RoleName="a", **options)
    assert "keepq access-key create" in refusal(iam.create_user, UserName="ann")
