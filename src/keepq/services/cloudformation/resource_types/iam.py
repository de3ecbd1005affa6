"""Roles and their policies. keepq has no users or groups."""

from typing import Any

from keepq.auth.policies import parse_trust_policy
from keepq.services.cloudformation.resource_types import policies
from keepq.services.cloudformation.resource_types.base import (
    Identity,
    Naming,
    Resource,
    ResourceType,
    Unsupported,
)
from keepq.services.fanout.routes import time_in_milliseconds
from keepq.services.iam import rules
from keepq.services.iam.declarations import InlinePolicySpec, ManagedPolicySpec, RoleSpec
from keepq.wire.shapes import Shape

# IAM takes no policy without a statement, so these stand in for one of which nothing is left.
_GRANTS_NOTHING = '{"Statement":{"Effect":"Allow","NotAction":"*","Resource":"*"}}'
_TRUSTS_NOBODY = '{"Statement":{"Effect":"Deny","Principal":"*","Action":"*"}}'


class _Policy(Shape):
    policy_name: str
    policy_document: Any


async def role(resource: Resource) -> Identity:
    arn, inline = _arn(resource, "role"), {}
    for number, each in enumerate(resource.get("Policies", list[_Policy], [])):
        key = f"Policies[{number}].PolicyDocument"
        inline[each.policy_name] = _document(resource, key, each.policy_document)
    trust_policy = policies.document(resource, "AssumeRolePolicyDocument") or _TRUSTS_NOBODY
    with resource.blaming("AssumeRolePolicyDocument"):
        rules.check_document(trust_policy, parse_trust_policy)
    present = resource.stack.services.core.roles.named(arn)
    spec = RoleSpec(
        name=resource.name,
        id=present.id if present else rules.new_id("AROA"),
        trust_policy=trust_policy,
        path=resource.get("Path", default="/"),
        description=resource.get("Description", default=""),
        max_session_s=resource.get("MaxSessionDuration", int, 3600),
        boundary_arn=resource.get("PermissionsBoundary") or None,
        inline_policies=inline,
        managed_policy_arns=resource.get("ManagedPolicyArns", tuple[str, ...], ()),
        tags=resource.tags(),
    )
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
        document=_document(resource),
        role_names=tuple(role_names),
    )
    resource.declare("role-policy", spec)


async def managed_policy(resource: Resource) -> Identity:
    spec = ManagedPolicySpec(
        name=resource.name,
        document=_document(resource),
        path=resource.get("Path", default="/"),
        description=resource.get("Description", default=""),
        role_names=resource.get("Roles", tuple[str, ...], ()),
    )
    resource.declare("managed-policy", spec)
    arn, created = _arn(resource, "policy"), time_in_milliseconds(resource.created_at_ms)
    plausible = {
        "AttachmentCount": len(spec.role_names),
        "CreateDate": created,
        "DefaultVersionId": "v1",
        "IsAttachable": "true",
        "PermissionsBoundaryUsageCount": 0,
        "PolicyId": "ANPA" + resource.uuid.replace("-", "")[:17].upper(),
        "UpdateDate": created,
    }
    return Identity(arn, {"PolicyArn": arn}, rare_attributes=plausible)


def _document(resource: Resource, key: str = "PolicyDocument", given: Any = None) -> str:
    document = policies.document(resource, key, given) or _GRANTS_NOTHING
    with resource.blaming(key):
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
