"""Roles and their policies. keepq has no users or groups."""

from typing import Any

from keepq.auth.policies import parse_trust_policy
from keepq.base.text import compact_json
from keepq.services.cloudformation.resource_types.base import (
    Identity,
    Naming,
    Resource,
    ResourceType,
    Unsupported,
)
from keepq.services.iam import rules
from keepq.services.iam.declarations import InlinePolicySpec, ManagedPolicySpec, RoleSpec
from keepq.wire.shapes import Shape


class _Policy(Shape):
    policy_name: str
    policy_document: Any


async def role(resource: Resource) -> Identity:
    arn, policies = _arn(resource, "role"), {}
    for number, each in enumerate(resource.get("Policies", list[_Policy], [])):
        given = each.policy_document
        policies[each.policy_name] = given if isinstance(given, str) else compact_json(given)
        with resource.blaming(f"Policies[{number}].PolicyDocument"):
            rules.check_document(policies[each.policy_name])
    present = resource.stack.services.core.roles.named(arn)
    spec = RoleSpec(
        name=resource.name,
        id=present.id if present else rules.new_id("AROA"),
        trust_policy=resource.document("AssumeRolePolicyDocument"),
        path=resource.get("Path", default="/"),
        description=resource.get("Description", default=""),
        max_session_s=resource.get("MaxSessionDuration", int, 3600),
        boundary_arn=resource.get("PermissionsBoundary") or None,
        inline_policies=policies,
        managed_policy_arns=resource.get("ManagedPolicyArns", tuple[str, ...], ()),
        tags=resource.tags(),
    )
    with resource.blaming("AssumeRolePolicyDocument"):
        rules.check_document(spec.trust_policy, parse_trust_policy)
    resource.declare("role", spec)
    return Identity(spec.name, {"Arn": arn, "RoleId": spec.id})


async def policy(resource: Resource) -> Identity:
    role_names = resource.get("Roles", list[str])
    if not role_names and (resource.properties.keys() & {"Users", "Groups"}):
        raise Unsupported("keepq has no users or groups")
    _declare_inline(resource, resource.require("Roles", list[str]))
    return Identity(resource.name, {"Id": resource.name})


async def role_policy(resource: Resource) -> Identity:
    role_name = resource.require("RoleName")
    _declare_inline(resource, [role_name])
    return Identity(f"{resource.require('PolicyName')}|{role_name}")


def _declare_inline(resource: Resource, role_names: list[str]) -> None:
    spec = InlinePolicySpec(
        name=resource.require("PolicyName"),
        document=_checked_document(resource),
        role_names=tuple(role_names),
    )
    resource.declare("role-policy", spec)


async def managed_policy(resource: Resource) -> Identity:
    spec = ManagedPolicySpec(
        name=resource.name,
        document=_checked_document(resource),
        path=resource.get("Path", default="/"),
        description=resource.get("Description", default=""),
        role_names=resource.get("Roles", tuple[str, ...], ()),
    )
    resource.declare("managed-policy", spec)
    arn = _arn(resource, "policy")
    return Identity(arn, {"PolicyArn": arn, "IsAttachable": "true"})


def _checked_document(resource: Resource) -> str:
    document = resource.document("PolicyDocument")
    with resource.blaming("PolicyDocument"):
        rules.check_document(document)
    return document


def _arn(resource: Resource, kind: str) -> str:
    home = resource.stack.address._replace(name=resource.name)
    return rules.new_arn(home, kind, resource.get("Path", default="/"))


TYPES = {
    "AWS::IAM::Role": ResourceType(role, Naming("RoleName", 64), replaced_by=("Path",)),
    "AWS::IAM::Policy": ResourceType(policy),
    "AWS::IAM::RolePolicy": ResourceType(role_policy, replaced_by=("PolicyName", "RoleName")),
    "AWS::IAM::ManagedPolicy": ResourceType(
        managed_policy, Naming("ManagedPolicyName"), replaced_by=("Description", "Path")
    ),
}
