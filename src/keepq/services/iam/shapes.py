"""The input and output of every IAM action. An input is named after its action."""

# msgspec copies an empty default for each instance.
# ruff: noqa: RUF012

from datetime import UTC, datetime
from typing import Annotated

from keepq.wire.shapes import QueryName, Shape

MEMBERS = QueryName(wrapper="member")
Names = Annotated[list[str], MEMBERS]


def timestamp(at_ms: int) -> str:
    return datetime.fromtimestamp(at_ms // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Tag(Shape):
    key: str
    value: str


Tags = Annotated[list[Tag], MEMBERS]


class Listing(Shape, kw_only=True):
    marker: str | None = None
    max_items: int = 100


class Page(Shape, kw_only=True):
    is_truncated: bool = False
    marker: str | None = None


class TagsPage(Page):
    tags: Tags


# Roles


class OnRole(Shape):
    role_name: str


class RoleListing(Listing):
    role_name: str


class CreateRole(OnRole):
    assume_role_policy_document: str
    path: str = "/"
    description: str = ""
    max_session_duration: int = 3600
    permissions_boundary: str | None = None
    tags: Tags = []


class Boundary(Shape):
    permissions_boundary_type: str
    permissions_boundary_arn: str


class Role(Shape):
    path: str
    role_name: str
    role_id: str
    arn: str
    create_date: str
    assume_role_policy_document: str
    description: str | None
    max_session_duration: int
    permissions_boundary: Boundary | None
    tags: Tags


class RoleResult(Shape):
    role: Role


class GetRole(OnRole):
    pass


class DeleteRole(OnRole):
    pass


class UpdateRole(OnRole):
    description: str | None = None
    max_session_duration: int | None = None


class EmptyResult(Shape):
    pass


class UpdateRoleDescription(OnRole):
    description: str


class UpdateAssumeRolePolicy(OnRole):
    policy_document: str


class PutRolePermissionsBoundary(OnRole):
    permissions_boundary: str


class DeleteRolePermissionsBoundary(OnRole):
    pass


class ListRoles(Listing):
    path_prefix: str = "/"


class RolesPage(Page):
    roles: Annotated[list[Role], MEMBERS]


class TagRole(OnRole):
    tags: Tags


class UntagRole(OnRole):
    tag_keys: Names


class ListRoleTags(RoleListing):
    pass


class ListInstanceProfilesForRole(RoleListing):
    pass


class InstanceProfilesPage(Page):
    instance_profiles: Annotated[list[object], MEMBERS]


# The policies of a role


class GetRolePolicy(OnRole):
    policy_name: str


class RolePolicy(GetRolePolicy):
    policy_document: str


class PutRolePolicy(RolePolicy):
    pass


class DeleteRolePolicy(GetRolePolicy):
    pass


class ListRolePolicies(RoleListing):
    pass


class PolicyNamesPage(Page):
    policy_names: Names


class AttachRolePolicy(OnRole):
    policy_arn: str


class DetachRolePolicy(AttachRolePolicy):
    pass


class ListAttachedRolePolicies(RoleListing):
    path_prefix: str = "/"


class AttachedPolicy(Shape):
    policy_name: str
    policy_arn: str


class AttachedPoliciesPage(Page):
    attached_policies: Annotated[list[AttachedPolicy], MEMBERS]


# Managed policies


class OnPolicy(Shape):
    policy_arn: str


class PolicyListing(Listing):
    policy_arn: str


class CreatePolicy(Shape):
    policy_name: str
    policy_document: str
    path: str = "/"
    description: str = ""
    tags: Tags = []


class Policy(Shape):
    policy_name: str
    policy_id: str
    arn: str
    path: str
    default_version_id: str
    attachment_count: int
    is_attachable: bool
    description: str | None
    create_date: str
    update_date: str
    tags: Tags


class PolicyResult(Shape):
    policy: Policy


class GetPolicy(OnPolicy):
    pass


class DeletePolicy(OnPolicy):
    pass


class ListPolicies(Listing):
    scope: str = "All"
    only_attached: bool = False
    path_prefix: str = "/"


class PoliciesPage(Page):
    policies: Annotated[list[Policy], MEMBERS]


class CreatePolicyVersion(OnPolicy):
    policy_document: str
    set_as_default: bool = False


class GetPolicyVersion(OnPolicy):
    version_id: str


class DeletePolicyVersion(GetPolicyVersion):
    pass


class SetDefaultPolicyVersion(GetPolicyVersion):
    pass


class PolicyVersion(Shape):
    version_id: str
    is_default_version: bool
    create_date: str
    document: str | None = None


class PolicyVersionResult(Shape):
    policy_version: PolicyVersion


class ListPolicyVersions(PolicyListing):
    pass


class VersionsPage(Page):
    versions: Annotated[list[PolicyVersion], MEMBERS]


class ListEntitiesForPolicy(PolicyListing):
    entity_filter: str = "Role"


class PolicyRole(Shape):
    role_name: str
    role_id: str


class EntitiesPage(Page):
    policy_roles: Annotated[list[PolicyRole], MEMBERS]
    policy_groups: Annotated[list[object], MEMBERS] = []
    policy_users: Annotated[list[object], MEMBERS] = []


class TagPolicy(OnPolicy):
    tags: Tags


class UntagPolicy(OnPolicy):
    tag_keys: Names


class ListPolicyTags(PolicyListing):
    pass
