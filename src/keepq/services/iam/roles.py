"""The actions on roles, their inline policies and their attachments."""

import logging
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from keepq.auth.roles import Attachment, InlinePolicy, Role, address_in, iam_address
from keepq.base.address import Address
from keepq.base.text import excerpt
from keepq.http.service import Call
from keepq.services.iam import rules, shapes
from keepq.services.iam.directory import Iam, paged, tag_list, tags_by_key, tags_page
from keepq.store.catalog import Entry, retried

_OnRole = shapes.OnRole | shapes.RoleListing

logger = logging.getLogger(__name__)


class RoleActions:
    """Whatever adds to a role also writes the role, so that it conflicts with a deletion."""

    def __init__(self, iam: Iam) -> None:
        self.catalog = iam.core.catalog
        self._iam = iam
        self._roles = iam.roles
        self._stored = iam.core.roles

    @retried
    async def create(self, call: Call, request: shapes.CreateRole) -> shapes.RoleResult:
        caller, name = call.caller, request.role_name
        role = Role(
            arn=rules.new_arn(caller.address(name), "role", request.path),
            id=rules.new_id("AROA"),
            created_at_ms=self._iam.core.clock.now_ms(),
            description=request.description,
            tags=tags_by_key(request.tags),
            trust_policy=request.assume_role_policy_document,
            max_session_s=request.max_session_duration,
            boundary_arn=request.permissions_boundary,
        )
        await self.catalog.refresh()
        with_path = Address(caller.account, "", request.path[1:] + name)
        self._roles.check_create(caller, with_path, "CreateRole", role.tags)
        rules.check_role(role)
        if role.boundary_arn is not None:
            self._iam.check_attachable(role.boundary_arn, caller.account)
        address = iam_address(caller.account, name)
        if self._roles.get(address):
            raise rules.EntityAlreadyExists(f"Role with name {name} already exists.")
        deleted = self._stored.deleted.get(address)
        put = self._roles.collection.put(address, role)
        await self.catalog.write(put, *([deleted.removed()] if deleted else []))
        logger.info("%s created the role %s", caller.shown_arn, role.arn)
        return shapes.RoleResult(_described(role))

    @retried
    async def delete(self, call: Call, request: shapes.DeleteRole) -> None:
        role = await self._find(call, request)
        if self._stored.attached_by_role.get(role.address):
            raise rules.DeleteConflict("Cannot delete entity, must detach all policies first.")
        if self._stored.inline_by_role.get(role.address):
            raise rules.DeleteConflict("Cannot delete entity, must delete policies first.")
        await self.catalog.write(role.removed(), self._stored.deleted.put(role.address, True))
        logger.info("%s deleted the role %s", call.caller.shown_arn, role.value.arn)

    async def get(self, call: Call, request: shapes.GetRole) -> shapes.RoleResult:
        return shapes.RoleResult(_described((await self._find(call, request)).value))

    async def list_roles(self, call: Call, request: shapes.ListRoles) -> shapes.RolesPage:
        roles = (each.value for each in await self._roles.find_all(call.caller, "ListRoles"))
        matching = (role for role in roles if role.path.startswith(request.path_prefix))
        shown, rest = paged(matching, lambda role: role.name.lower(), request)
        return shapes.RolesPage([_described(replace(role, tags={})) for role in shown], **rest)

    async def update(self, call: Call, request: shapes.UpdateRole) -> shapes.EmptyResult:
        fields = {"description": request.description, "max_session_s": request.max_session_duration}
        given = {name: value for name, value in fields.items() if value is not None}
        await self._change(call, request, given)
        return shapes.EmptyResult()

    async def update_description(
        self, call: Call, request: shapes.UpdateRoleDescription
    ) -> shapes.RoleResult:
        role = await self._change(call, request, {"description": request.description})
        return shapes.RoleResult(_described(role))

    async def update_trust(self, call: Call, request: shapes.UpdateAssumeRolePolicy) -> None:
        await self._change(call, request, {"trust_policy": request.policy_document})

    async def put_boundary(self, call: Call, request: shapes.PutRolePermissionsBoundary) -> None:
        await self._change(call, request, {"boundary_arn": request.permissions_boundary})

    async def delete_boundary(
        self, call: Call, request: shapes.DeleteRolePermissionsBoundary
    ) -> None:
        await self._change(call, request, {"boundary_arn": None})

    async def tag(self, call: Call, request: shapes.TagRole) -> None:
        await self._roles.tag(call.caller, _address(call, request), tags_by_key(request.tags))

    async def untag(self, call: Call, request: shapes.UntagRole) -> None:
        await self._roles.untag(call.caller, _address(call, request), request.tag_keys)

    async def list_tags(self, call: Call, request: shapes.ListRoleTags) -> shapes.TagsPage:
        return tags_page((await self._find(call, request)).value.tags, request)

    async def list_instance_profiles(
        self, call: Call, request: shapes.ListInstanceProfilesForRole
    ) -> shapes.InstanceProfilesPage:
        """There are none, but Terraform asks before it deletes a role."""
        await self._find(call, request)
        return shapes.InstanceProfilesPage([])

    @retried
    async def put_policy(self, call: Call, request: shapes.PutRolePolicy) -> None:
        role = await self._find(call, request)
        rules.check("policyName", request.policy_name, rules.POLICY_NAME)
        rules.check_document(request.policy_document)
        rules.check_resources(request.policy_document)
        policies = self._stored.inline_policies
        address = address_in(role.address, request.policy_name)
        present = policies.get(address)
        is_declared = present is not None and present.value.declared
        policy = InlinePolicy(request.policy_name, request.policy_document, is_declared)
        await self.catalog.write(role.replaced(), policies.put(address, policy))

    async def get_policy(self, call: Call, request: shapes.GetRolePolicy) -> shapes.RolePolicy:
        policy = (await self._find_inline(call, request)).value
        return shapes.RolePolicy(request.role_name, policy.name, quote(policy.document, safe=""))

    @retried
    async def delete_policy(self, call: Call, request: shapes.DeleteRolePolicy) -> None:
        await self.catalog.write((await self._find_inline(call, request)).removed())

    async def list_policies(
        self, call: Call, request: shapes.ListRolePolicies
    ) -> shapes.PolicyNamesPage:
        policies = self._stored.inline_by_role.get((await self._find(call, request)).address)
        shown, rest = paged((each.value.name for each in policies.values()), str.lower, request)
        return shapes.PolicyNamesPage(shown, **rest)

    @retried
    async def attach(self, call: Call, request: shapes.AttachRolePolicy) -> None:
        role, arn = await self._find(call, request), request.policy_arn
        policy = self._iam.check_attachable(arn, call.caller.account)
        put = self._stored.attachments.put(address_in(role.address, arn), Attachment(arn))
        await self.catalog.write(put, role.replaced(), *([policy.replaced()] if policy else []))
        if note := rules.unknown_policy_note(arn, role.value.name):
            logger.warning("%s", note)

    @retried
    async def detach(self, call: Call, request: shapes.DetachRolePolicy) -> None:
        role, arn = await self._find(call, request), request.policy_arn
        attachment = self._stored.attachments.get(address_in(role.address, arn))
        if attachment is None:
            raise rules.NoSuchEntity(f"Policy {excerpt(arn)} was not found.")
        await self.catalog.write(attachment.removed())

    async def list_attached(
        self, call: Call, request: shapes.ListAttachedRolePolicies
    ) -> shapes.AttachedPoliciesPage:
        attached = self._stored.attached_by_role.get((await self._find(call, request)).address)
        arns = (each.value.policy_arn for each in attached.values())
        matching = (arn for arn in arns if arn[arn.index("/") :].startswith(request.path_prefix))
        shown, rest = paged(matching, str, request)
        policies = [shapes.AttachedPolicy(arn.rpartition("/")[2], arn) for arn in shown]
        return shapes.AttachedPoliciesPage(policies, **rest)

    async def _find(self, call: Call, request: _OnRole) -> Entry[Role]:
        context = None
        if isinstance(request, shapes.AttachRolePolicy):
            context = {"iam:policyarn": [request.policy_arn]}
        action = type(request).__name__
        return await self._roles.find(call.caller, _address(call, request), action, context)

    async def _find_inline(self, call: Call, request: shapes.GetRolePolicy) -> Entry[InlinePolicy]:
        role, name = await self._find(call, request), request.policy_name
        policy = self._stored.inline_policies.get(address_in(role.address, name))
        if policy is None:
            raise rules.NoSuchEntity(f"The role policy with name {excerpt(name)} cannot be found.")
        return policy

    @retried
    async def _change(self, call: Call, request: _OnRole, fields: dict[str, Any]) -> Role:
        entry = await self._find(call, request)
        role = replace(entry.value, **fields)
        rules.check_role(role)
        if (boundary_arn := fields.get("boundary_arn")) is not None:
            self._iam.check_attachable(boundary_arn, call.caller.account)
        await self._roles.save(entry, **fields)
        return role


def _address(call: Call, request: _OnRole) -> Address:
    rules.check("roleName", request.role_name, rules.ROLE_NAME)
    return Address(call.caller.account, "", request.role_name)


def _described(role: Role) -> shapes.Role:
    return shapes.Role(
        path=role.path,
        role_name=role.name,
        role_id=role.id,
        arn=role.arn,
        create_date=shapes.timestamp(role.created_at_ms),
        assume_role_policy_document=quote(role.trust_policy, safe=""),
        description=role.description or None,
        max_session_duration=role.max_session_s,
        permissions_boundary=(
            shapes.Boundary("Policy", role.boundary_arn) if role.boundary_arn else None
        ),
        tags=tag_list(role.tags),
    )
