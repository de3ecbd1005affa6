"""Plans declared roles and policies. Those that are dropped are deleted.

Inline policies and attachments are documents of their own, so an owner can give them to a role
that is not its own, and leaves alone those that others gave to its roles.
"""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from keepq.auth.roles import (
    Attachment,
    InlinePolicy,
    ManagedPolicy,
    PolicyVersion,
    Role,
    address_in,
    iam_address,
    parse_iam_arn,
    role_of,
)
from keepq.base.address import Address
from keepq.resources.plans import (
    ChangeSet,
    Declarable,
    Keys,
    SpecError,
    Specs,
    blaming,
    merged_tags,
)
from keepq.services.iam import rules

_AS_IAM = "what IAM takes"
_DOCUMENT = "a policy whose statements each have an Effect, an Action and a Resource"


class RoleSpec(Struct, frozen=True, kw_only=True):
    """Of the kind `role`. Here and below, a policy is JSON text."""

    name: str
    trust_policy: str
    id: str | None = None
    """For a new role, if its owner must know that beforehand."""
    path: str = "/"
    description: str = ""
    max_session_s: int = 3600
    boundary_arn: str | None = None
    inline_policies: dict[str, str] = {}
    managed_policy_arns: tuple[str, ...] = ()
    tags: dict[str, str] = {}


class InlinePolicySpec(Struct, frozen=True, kw_only=True):
    """Of the kind `role-policy`."""

    name: str
    document: str
    role_names: tuple[str, ...]


class ManagedPolicySpec(Struct, frozen=True, kw_only=True):
    """Of the kind `managed-policy`."""

    name: str
    document: str
    path: str = "/"
    description: str = ""
    role_names: tuple[str, ...] = ()
    tags: dict[str, str] = {}


class _Declaration(Struct, frozen=True):
    """All that the next plan needs to know of this one."""

    tags: dict[str, str] = {}


def _if_declared(value: Role | InlinePolicy) -> _Declaration | None:
    return _Declaration() if value.declared else None


def _declarable(kind: str, document: type[Any], **options: Any) -> Declarable[Any]:
    options.setdefault("from_config_file", lambda value: None)
    options.setdefault("title", lambda address, value: value.name)
    return Declarable(kind, document, _Declaration, adoptable=False, **options)


ROLES: Declarable[Role] = _declarable("role", Role, from_config_file=_if_declared)
MANAGED_POLICIES: Declarable[ManagedPolicy] = _declarable("managed-policy", ManagedPolicy)
INLINE_POLICIES: Declarable[InlinePolicy] = _declarable(
    "role-policy",
    InlinePolicy,
    from_config_file=_if_declared,
    title=lambda address, policy: f"{policy.name} of {role_of(address).name}",
)
ATTACHMENTS: Declarable[Attachment] = _declarable(
    "role-attachment",
    Attachment,
    title=lambda address, each: f"of {each.policy_arn} to {role_of(address).name}",
)


def plan(change_set: ChangeSet, specs: Specs) -> None:
    policies, roles = change_set.view(MANAGED_POLICIES), change_set.view(ROLES)
    for where, spec in specs.of("managed-policy").items():
        _plan_managed_policy(change_set, where, spec)
    for where, spec in specs.of("role").items():
        _plan_role(change_set, where, spec)
    dropped_roles, dropped_policies = set(roles.dropped()), set(policies.dropped())
    for address in dropped_roles:
        if roles.get(address):
            change_set.documents("deleted-role", bool).set(address, True)
        roles.delete(address)
    for address in dropped_policies:
        policies.delete(address)
    _plan_inline_policies(change_set, specs, dropped_roles)
    _plan_attachments(change_set, specs, dropped_roles, dropped_policies)


def _plan_managed_policy(change_set: ChangeSet, where: str, spec: ManagedPolicySpec) -> None:
    policies, owner, now_ms = change_set.view(MANAGED_POLICIES), change_set.owner, change_set.now_ms
    address = iam_address(owner.account, spec.name)
    earlier, present = policies.claim(where, address), policies.get(address)
    with blaming(where, _AS_IAM):
        arn = rules.new_arn(Address(owner.account, owner.region, spec.name), "policy", spec.path)
        versions = {"v1": PolicyVersion(spec.document, now_ms)}
        policy = present or ManagedPolicy(
            arn=arn, id=rules.new_id("ANPA"), created_at_ms=now_ms, versions=versions
        )
        if policy.document != spec.document:
            policy = rules.with_version(policy, spec.document, now_ms, as_default=True)
        policy = replace(
            policy,
            arn=arn,
            description=spec.description,
            tags=merged_tags(policy.tags, earlier, spec.tags),
            versions=dict(list(policy.versions.items())[-rules.VERSIONS_MAX :]),
        )
        rules.check_policy(policy)
    policies.declare(address, policy, _Declaration(spec.tags), _policy_keys)


def _plan_role(change_set: ChangeSet, where: str, spec: RoleSpec) -> None:
    roles, owner = change_set.view(ROLES), change_set.owner
    address = iam_address(owner.account, spec.name)
    earlier, present = roles.claim(where, address), roles.get(address)
    with blaming(where, _AS_IAM):
        role = Role(
            arn=rules.new_arn(Address(owner.account, owner.region, spec.name), "role", spec.path),
            id=present.id if present else spec.id or rules.new_id("AROA"),
            created_at_ms=present.created_at_ms if present else change_set.now_ms,
            description=spec.description,
            tags=merged_tags(present.tags if present else {}, earlier, spec.tags),
            trust_policy=spec.trust_policy,
            max_session_s=spec.max_session_s,
            boundary_arn=spec.boundary_arn,
            declared=owner.is_config_file,
        )
        rules.check_role(role)
        if spec.boundary_arn:
            policies = change_set.view(MANAGED_POLICIES)
            rules.check_attachable(spec.boundary_arn, owner.account, policies.get)
    roles.declare(address, role, _Declaration(spec.tags), _role_keys)
    change_set.documents("deleted-role", bool).remove(address)


def _plan_inline_policies(change_set: ChangeSet, specs: Specs, dropped_roles: set[Address]) -> None:
    policies = change_set.view(INLINE_POLICIES)
    for where, role_name, name, document in _inline_policies(specs):
        with blaming(where, _DOCUMENT):
            rules.check("policyName", name, rules.POLICY_NAME)
            rules.check_document(document)
            if change_set.owner.is_config_file:  # A stack's may name a placeholder.
                rules.check_resources(document)
        address = address_in(_existing_role(change_set, where, role_name), name)
        policies.claim(where, address)
        policy = InlinePolicy(name, document, change_set.owner.is_config_file)
        if policies.declare(address, policy, _Declaration(), _document_keys):
            change_set.view(ROLES).documents.touch(role_of(address))
    orphans = [each for each in policies.documents.values if role_of(each) in dropped_roles]
    for address in {*policies.dropped(), *orphans}:
        policies.delete(address)


def _plan_attachments(
    change_set: ChangeSet, specs: Specs, dropped_roles: set[Address], dropped_policies: set[Address]
) -> None:
    attachments, policies = change_set.view(ATTACHMENTS), change_set.view(MANAGED_POLICIES)
    owner, planned = change_set.owner, set()
    for where, role_name, arn in _attachments(change_set, specs):
        with blaming(where, "the ARN of a managed policy"):
            rules.check_attachable(arn, owner.account, policies.get)
        address = address_in(_existing_role(change_set, where, role_name), arn)
        is_anothers = attachments.get(address) and attachments.owner_of(address) != owner.name
        if address in planned or is_anothers:
            continue  # To attach a policy twice is no mistake.
        planned.add(address)
        attachments.claim(where, address)
        if attachments.declare(address, Attachment(arn), _Declaration(), lambda each: {}):
            change_set.view(ROLES).documents.touch(role_of(address))
            if policy := parse_iam_arn(arn, "policy"):
                policies.documents.touch(policy)
            if note := rules.unknown_policy_note(arn, role_name):
                change_set.notes.append(note)
    orphans = [
        address
        for address, each in attachments.documents.values.items()
        if role_of(address) in dropped_roles
        or parse_iam_arn(each.policy_arn, "policy") in dropped_policies
    ]
    for address in {*attachments.dropped(), *orphans}:
        attachments.delete(address)


def _inline_policies(specs: Specs) -> Iterator[tuple[str, str, str, str]]:
    for where, role in specs.of("role").items():
        for name, document in role.inline_policies.items():
            yield where, role.name, name, document
    for where, policy in specs.of("role-policy").items():
        for role_name in policy.role_names:
            yield where, role_name, policy.name, policy.document


def _attachments(change_set: ChangeSet, specs: Specs) -> Iterator[tuple[str, str, str]]:
    owner = change_set.owner
    for where, role in specs.of("role").items():
        for arn in role.managed_policy_arns:
            yield where, role.name, arn
    for where, spec in specs.of("managed-policy").items():
        arn = rules.new_arn(Address(owner.account, owner.region, spec.name), "policy", spec.path)
        for role_name in spec.role_names:
            yield where, role_name, arn


def _existing_role(change_set: ChangeSet, where: str, name: str) -> Address:
    address = iam_address(change_set.owner.account, name)
    if change_set.view(ROLES).get(address) is None:
        raise SpecError(where, f"there is no role {name}. Declare it, or create it first.")
    return address


def _role_keys(role: Role) -> Keys:
    return {
        "path": role.path,
        "description": role.description,
        "trust_policy": role.trust_policy,
        "max_session_duration": role.max_session_s,
        "permissions_boundary": role.boundary_arn,
        "tags": role.tags,
    }


def _policy_keys(policy: ManagedPolicy) -> Keys:
    keys = {"path": policy.path, "description": policy.description, "tags": policy.tags}
    return {**keys, **_document_keys(policy)}


def _document_keys(policy: InlinePolicy | ManagedPolicy) -> Keys:
    return {"document": policy.document}
