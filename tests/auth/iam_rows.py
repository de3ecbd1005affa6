"""The rows of IAM, STS and KMS in test_every_route.py, as (right, members, a stranger's status)."""

import json
from urllib.parse import urlencode

from tests.services.iam.support import ACCOUNT, make_role, trusting
from tests.support.accounts import HOME, allow, policy, request

ROLE, NEW_ROLE = {"RoleName": "kept"}, {"RoleName": "new"}
POLICY = {"PolicyArn": f"arn:aws:iam::{HOME}:policy/private"}
DOCUMENT = {"PolicyDocument": policy(allow())}
INLINE = ROLE | {"PolicyName": "own"}
TAGS = {"Tags.member.1.Key": "a", "Tags.member.1.Value": "b"}
TAG_KEYS = {"TagKeys.member.1": "a"}
KEY, ALIAS = {"KeyId": None}, {"AliasName": "alias/private"}


def change(action, members):
    return action, ("admins", members, 403)


def read(action, members, other_account=403):
    return action, (action, members, other_account)


IAM_ROWS = dict(
    [
        change("iam:CreateRole", NEW_ROLE | {"AssumeRolePolicyDocument": trusting(ACCOUNT)}),
        change("iam:DeleteRole", NEW_ROLE),
        change("iam:UpdateRole", ROLE),
        change("iam:UpdateRoleDescription", ROLE | {"Description": "private"}),
        change("iam:UpdateAssumeRolePolicy", ROLE | {"PolicyDocument": trusting(ACCOUNT)}),
        change("iam:CreatePolicy", DOCUMENT | {"PolicyName": "private"}),
        change(
            "iam:PutRolePermissionsBoundary", ROLE | {"PermissionsBoundary": POLICY["PolicyArn"]}
        ),
        change("iam:DeleteRolePermissionsBoundary", ROLE),
        change("iam:TagRole", ROLE | TAGS),
        change("iam:UntagRole", ROLE | TAG_KEYS),
        change("iam:PutRolePolicy", INLINE | DOCUMENT),
        change("iam:AttachRolePolicy", ROLE | POLICY),
        change("iam:CreatePolicyVersion", POLICY | DOCUMENT),
        change("iam:SetDefaultPolicyVersion", POLICY | {"VersionId": "v2"}),
        change("iam:DeletePolicyVersion", POLICY | {"VersionId": "v1"}),
        change("iam:TagPolicy", POLICY | TAGS),
        change("iam:UntagPolicy", POLICY | TAG_KEYS),
        read("iam:ListRoles", {}, 200),
        read("iam:ListPolicies", {}, 200),
        read("iam:GetRole", ROLE, 404),
        read("iam:ListRoleTags", ROLE, 404),
        read("iam:ListInstanceProfilesForRole", ROLE, 404),
        read("iam:GetRolePolicy", INLINE, 404),
        read("iam:ListRolePolicies", ROLE, 404),
        read("iam:ListAttachedRolePolicies", ROLE, 404),
        read("iam:GetPolicy", POLICY),
        read("iam:GetPolicyVersion", POLICY | {"VersionId": "v2"}),
        read("iam:ListPolicyVersions", POLICY),
        read("iam:ListPolicyTags", POLICY),
        read("iam:ListEntitiesForPolicy", POLICY),
        (
            "AssumeRole",
            (
                "sts:AssumeRole",
                {"RoleArn": f"arn:aws:iam::{HOME}:role/kept", "RoleSessionName": "visit"},
                403,
            ),
        ),
        change("iam:DeleteRolePolicy", INLINE),
        change("iam:DetachRolePolicy", ROLE | POLICY),
        change("iam:DeletePolicy", POLICY),
        change("kms:CreateKey", {}),
        change("kms:DisableKey", KEY),
        change("kms:EnableKey", KEY),
        change("kms:UpdateKeyDescription", KEY | {"Description": "private"}),
        change("kms:PutKeyPolicy", KEY | {"Policy": policy()}),
        change("kms:EnableKeyRotation", KEY),
        change("kms:DisableKeyRotation", KEY),
        change("kms:TagResource", KEY | {"Tags": [{"TagKey": "a", "TagValue": "b"}]}),
        change("kms:UntagResource", KEY | {"TagKeys": ["a"]}),
        change("kms:CreateAlias", ALIAS | {"TargetKeyId": None}),
        change("kms:UpdateAlias", ALIAS | {"TargetKeyId": None}),
        read("kms:ListKeys", {}, 200),
        read("kms:ListAliases", {}, 200),
        read("kms:DescribeKey", KEY),
        read("kms:GetKeyPolicy", KEY),
        read("kms:GetKeyRotationStatus", KEY),
        read("kms:ListResourceTags", KEY),
        change("kms:DeleteAlias", ALIAS),
        change("kms:ScheduleKeyDeletion", KEY),
        change("kms:CancelKeyDeletion", KEY),
    ]
)


def iam_caller(server):
    """Makes the role and the key that the rows are about."""
    make_role(server.client("iam"), "kept", ACCOUNT)
    key_arn = server.client("kms").create_key()["KeyMetadata"]["Arn"]

    def call(name, members, key):
        service, _, action = name.rpartition(":")
        if service == "kms":
            body = json.dumps({field: value or key_arn for field, value in members.items()})
            headers = {"X-Amz-Target": f"TrentService.{action}"}
        else:
            body = urlencode(members | {"Action": action})
            headers = {"Content-Type": "application/x-www-form-urlencoded"}
        return request(server, key, service or "sts", "POST", "/", body.encode(), headers)

    return call
