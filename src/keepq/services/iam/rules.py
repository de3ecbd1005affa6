"""What makes a role or a policy valid, for the API and for declarations alike."""

import os
import re
from base64 import b32encode
from collections.abc import Callable

from msgspec.structs import replace

from keepq.auth.aws_policies import AWS_POLICIES, aws_policy_path
from keepq.auth.policies import Policy, parse_identity_policy, parse_trust_policy
from keepq.auth.roles import ManagedPolicy, PolicyVersion, Role, is_same_arn, parse_iam_arn
from keepq.base.address import Address, partition
from keepq.base.errors import AwsError, InvalidParameterValue
from keepq.base.text import excerpt
from keepq.resources.tags import TAGS_MAX, TagRules
from keepq.wire.constraints import Rule, ValidationException

VERSIONS_MAX = 5

NAME = r"[\w+=,.@-]+"
ROLE_NAME = Rule(least=1, most=64, pattern=NAME)
POLICY_NAME = Rule(least=1, most=128, pattern=NAME)
ARN = Rule(least=20, most=2048)
_PATH = Rule(least=1, most=512, pattern=r"/|/[!-~]+/")
_DESCRIPTION = Rule(most=1000)
_DOCUMENT = Rule(least=1, most=131_072)
_SESSION_S = Rule(least=3600, most=43_200)


class NoSuchEntity(AwsError):
    status = 404


class EntityAlreadyExists(AwsError):
    status = 409


class DeleteConflict(AwsError):
    status = 409


class LimitExceeded(AwsError):
    status = 409


class MalformedPolicyDocument(AwsError):
    pass


class InvalidInput(AwsError):
    pass


class ValidationError(AwsError):
    pass


def tag_rules(noun: str) -> TagRules:
    too_many = f"The number of tags has reached the maximum limit of {TAGS_MAX}."
    actions = f"Tag{noun}", f"Untag{noun}", f"List{noun}Tags"
    return TagRules(*actions, too_many=lambda: LimitExceeded(too_many), invalid=InvalidInput)


def check(field: str, value: str | int, rule: Rule) -> None:
    if broken := rule.broken_by(value):
        raise ValidationError(ValidationException(value, field, broken).message)


def new_arn(home: Address, kind: str, path: str) -> str:
    """`home` has the name as it was given, and the region that decides the partition."""
    check(f"{kind}Name", home.name, ROLE_NAME if kind == "role" else POLICY_NAME)
    check("path", path, _PATH)
    return f"arn:{partition(home.region)}:iam::{home.account}:{kind}{path}{home.name}"


def new_id(prefix: str) -> str:
    return prefix + b32encode(os.urandom(15)).decode()[:17]


def check_role(role: Role) -> None:
    check("description", role.description, _DESCRIPTION)
    check("maxSessionDuration", role.max_session_s, _SESSION_S)
    check_document(role.trust_policy, parse_trust_policy)
    tag_rules("Role").check(role.tags)


def check_policy(policy: ManagedPolicy) -> None:
    check("description", policy.description, _DESCRIPTION)
    check_document(policy.document)
    tag_rules("Policy").check(policy.tags)


def check_document(text: str, parse: Callable[[str], Policy] = parse_identity_policy) -> None:
    check("policyDocument", text, _DOCUMENT)
    try:
        parse(text)
    except InvalidParameterValue as error:
        raise MalformedPolicyDocument(error.message) from None


def check_resources(document: str) -> None:
    """A bare name matches nothing, so a Deny of one would miss."""
    for statement in parse_identity_policy(document).statements:
        for resource in statement.resources:
            if resource != "*" and not resource.startswith("arn:"):
                raise MalformedPolicyDocument(
                    f'Resource {excerpt(resource)} must be in ARN format or "*".'
                )


def check_attachable(
    arn: str, account: str, find: Callable[[Address], ManagedPolicy | None]
) -> None:
    """Any of AWS's own can be attached, since keepq does not know them all."""
    check("policyArn", arn, ARN)
    if aws_policy_path(arn):
        return
    address = policy_address(arn)
    policy = find(address) if address.account == account else None
    if policy is None or not is_same_arn(policy.arn, arn):
        raise NoSuchEntity(f"Policy {excerpt(arn)} does not exist or is not attachable.")


def policy_address(arn: str) -> Address:
    address = parse_iam_arn(arn, "policy")
    if address is None:
        raise InvalidInput(f"ARN {excerpt(arn)} is not valid.")
    return address


def unknown_policy_note(arn: str, role_name: str) -> str | None:
    path = aws_policy_path(arn)
    if path is None or path in AWS_POLICIES:
        return None
    return (
        f"keepq does not know the AWS managed policy {excerpt(arn)}, so it grants nothing to the"
        f" role {role_name}. If the role needs it here, put its actions in an inline policy"
    )


def with_version(
    policy: ManagedPolicy, document: str, now_ms: int, *, as_default: bool
) -> ManagedPolicy:
    number = policy.last_version + 1
    return replace(
        policy,
        versions=policy.versions | {f"v{number}": PolicyVersion(document, now_ms)},
        default_version=f"v{number}" if as_default else policy.default_version,
        last_version=number,
    )


def is_bootstrap_role(arn: str) -> bool:
    """Whether it has the name of one of the roles that `cdk bootstrap` makes."""
    uses = "deploy|lookup|file-publishing|image-publishing"
    return re.search(rf":role/cdk-[\w-]{{1,10}}-({uses})-role-[0-9]{{12}}-", arn) is not None
