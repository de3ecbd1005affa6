"""The actions on managed policies and their versions. AWS's own can only be read."""

from base64 import b32encode
from hashlib import sha256
from urllib.parse import quote

from msgspec import structs

from keepq.auth.aws_policies import AWS_POLICIES, aws_policy_path
from keepq.auth.roles import (
    ManagedPolicy,
    PolicyVersion,
    iam_address,
    is_same_arn,
    parse_iam_arn,
    role_of,
)
from keepq.base.address import Address, Caller, partition
from keepq.base.errors import AccessDenied
from keepq.base.text import excerpt
from keepq.http.service import Call
from keepq.services.iam import rules, shapes
from keepq.services.iam.directory import Iam, paged, tag_list, tags_by_key, tags_page
from keepq.store.catalog import Entry, retried

_OnPolicy = shapes.OnPolicy | shapes.PolicyListing


class PolicyActions:
    def __init__(self, iam: Iam) -> None:
        self.catalog = iam.core.catalog
        self._clock = iam.core.clock
        self._policies = iam.policies
        self._stored = iam.core.roles

    @retried
    async def create(self, call: Call, request: shapes.CreatePolicy) -> shapes.PolicyResult:
        caller, name, now_ms = call.caller, request.policy_name, self._clock.now_ms()
        policy = ManagedPolicy(
            arn=rules.new_arn(caller.address(name), "policy", request.path),
            id=rules.new_id("ANPA"),
            created_at_ms=now_ms,
            description=request.description,
            tags=tags_by_key(request.tags),
            versions={"v1": PolicyVersion(request.policy_document, now_ms)},
        )
        await self.catalog.refresh()
        self._policies.check_create(caller, _address(policy.arn), "CreatePolicy", policy.tags)
        rules.check_policy(policy)
        rules.check_resources(policy.document)
        address = iam_address(caller.account, name)
        if self._policies.get(address):
            raise rules.EntityAlreadyExists(
                f"A policy called {name} already exists. Duplicate names are not allowed."
            )
        await self.catalog.write(self._policies.collection.put(address, policy))
        return shapes.PolicyResult(self._described(caller, policy))

    @retried
    async def delete(self, call: Call, request: shapes.DeletePolicy) -> None:
        policy = await self._find(call, request)
        boundaries = (role.value.boundary_arn or "" for role in self._stored.collection)
        if self._stored.attached_by_policy.get(policy.address) or any(
            is_same_arn(arn, policy.value.arn) for arn in boundaries
        ):
            raise rules.DeleteConflict("Cannot delete a policy attached to entities.")
        if len(policy.value.versions) > 1:
            raise rules.DeleteConflict(
                "This policy has more than one version. Before you delete a policy, you must"
                " delete the policy's versions. The default version is deleted with the policy."
            )
        await self.catalog.write(policy.removed())

    async def get(self, call: Call, request: shapes.GetPolicy) -> shapes.PolicyResult:
        return shapes.PolicyResult(self._described(call.caller, await self._read(call, request)))

    async def list_policies(self, call: Call, request: shapes.ListPolicies) -> shapes.PoliciesPage:
        caller = call.caller
        own = [each.value for each in await self._policies.find_all(caller, "ListPolicies")]
        of_aws = [_aws_policy(caller, path) for path in AWS_POLICIES]
        in_scope = {"Local": own, "AWS": of_aws}.get(request.scope, own + of_aws)
        matching = (
            policy
            for policy in in_scope
            if policy.path.startswith(request.path_prefix)
            and (not request.only_attached or self._attached_to(caller, policy))
        )
        shown, rest = paged(matching, lambda policy: policy.arn, request)
        return shapes.PoliciesPage([self._described(caller, each) for each in shown], **rest)

    async def list_entities(
        self, call: Call, request: shapes.ListEntitiesForPolicy
    ) -> shapes.EntitiesPage:
        addresses = self._attached_to(call.caller, await self._read(call, request))
        entries = map(self._stored.collection.get, addresses)
        roles = [each.value for each in entries if each and request.entity_filter == "Role"]
        shown, rest = paged(roles, lambda role: role.name, request)
        return shapes.EntitiesPage(
            [shapes.PolicyRole(each.name, each.id) for each in shown], **rest
        )

    @retried
    async def create_version(
        self, call: Call, request: shapes.CreatePolicyVersion
    ) -> shapes.PolicyVersionResult:
        entry, document = await self._find(call, request), request.policy_document
        rules.check_document(document)
        rules.check_resources(document)
        if len(entry.value.versions) >= rules.VERSIONS_MAX:
            raise rules.LimitExceeded(
                f"A managed policy can have up to {rules.VERSIONS_MAX} versions. Before you create"
                " a new version, you must delete an existing version."
            )
        now_ms, as_default = self._clock.now_ms(), request.set_as_default
        policy = rules.with_version(entry.value, document, now_ms, as_default=as_default)
        await self._policies.save(entry, **structs.asdict(policy))
        return shapes.PolicyVersionResult(_version(policy, f"v{policy.last_version}"))

    async def get_version(
        self, call: Call, request: shapes.GetPolicyVersion
    ) -> shapes.PolicyVersionResult:
        policy = await self._read(call, request)
        version = _version(policy, request.version_id)
        version.document = quote(policy.versions[request.version_id].document, safe="")
        return shapes.PolicyVersionResult(version)

    async def list_versions(
        self, call: Call, request: shapes.ListPolicyVersions
    ) -> shapes.VersionsPage:
        policy = await self._read(call, request)
        return shapes.VersionsPage([_version(policy, each) for each in reversed(policy.versions)])

    @retried
    async def set_default_version(
        self, call: Call, request: shapes.SetDefaultPolicyVersion
    ) -> None:
        entry = await self._find(call, request)
        version = _version(entry.value, request.version_id)
        await self._policies.save(entry, default_version=version.version_id)

    @retried
    async def delete_version(self, call: Call, request: shapes.DeletePolicyVersion) -> None:
        entry = await self._find(call, request)
        if _version(entry.value, request.version_id).is_default_version:
            raise rules.DeleteConflict("Cannot delete the default version of a policy.")
        versions = dict(entry.value.versions)
        del versions[request.version_id]
        await self._policies.save(entry, versions=versions)

    async def tag(self, call: Call, request: shapes.TagPolicy) -> None:
        address = _address(request.policy_arn)
        await self._policies.tag(call.caller, address, tags_by_key(request.tags))

    async def untag(self, call: Call, request: shapes.UntagPolicy) -> None:
        await self._policies.untag(call.caller, _address(request.policy_arn), request.tag_keys)

    async def list_tags(self, call: Call, request: shapes.ListPolicyTags) -> shapes.TagsPage:
        return tags_page((await self._read(call, request)).tags, request)

    async def _find(self, call: Call, request: _OnPolicy) -> Entry[ManagedPolicy]:
        address = _address(request.policy_arn)
        return await self._policies.find(call.caller, address, type(request).__name__)

    async def _read(self, call: Call, request: _OnPolicy) -> ManagedPolicy:
        path = aws_policy_path(request.policy_arn)
        if path is None:
            return (await self._find(call, request)).value
        self._policies.check_account(call.caller, type(request).__name__)
        if path not in AWS_POLICIES:
            raise rules.NoSuchEntity(
                f"keepq does not know the AWS managed policy {excerpt(request.policy_arn)}."
                " It can be attached by its ARN, and grants nothing."
            )
        return _aws_policy(call.caller, path)

    def _attached_to(self, caller: Caller, policy: ManagedPolicy) -> list[Address]:
        attachments = self._stored.attached_by_policy.get(parse_iam_arn(policy.arn, "policy"))
        return [
            role_of(address)
            for address, each in attachments.items()
            if address.account == caller.account and is_same_arn(each.value.policy_arn, policy.arn)
        ]

    def _described(self, caller: Caller, policy: ManagedPolicy) -> shapes.Policy:
        updated_at_ms = max(each.created_at_ms for each in policy.versions.values())
        return shapes.Policy(
            policy_name=policy.name,
            policy_id=policy.id,
            arn=policy.arn,
            path=policy.path,
            default_version_id=policy.default_version,
            attachment_count=len(self._attached_to(caller, policy)),
            is_attachable=True,
            description=policy.description or None,
            create_date=shapes.timestamp(policy.created_at_ms),
            update_date=shapes.timestamp(updated_at_ms),
            tags=tag_list(policy.tags),
        )


def _address(arn: str) -> Address:
    rules.check("policyArn", arn, rules.ARN)
    if aws_policy_path(arn):
        raise AccessDenied("AWS managed policies cannot be changed.")
    return rules.policy_address(arn)._replace(name=arn.partition("/")[2])


def _aws_policy(caller: Caller, path: str) -> ManagedPolicy:
    return ManagedPolicy(
        arn=f"arn:{partition(caller.region)}:iam::aws:policy{path}",
        id="ANPA" + b32encode(sha256(path.encode()).digest()).decode()[:17],
        created_at_ms=0,
        versions={"v1": PolicyVersion(AWS_POLICIES[path], 0)},
    )


def _version(policy: ManagedPolicy, version_id: str) -> shapes.PolicyVersion:
    version = policy.versions.get(version_id)
    if version is None:
        raise rules.NoSuchEntity(
            f"Policy {policy.arn} version {excerpt(version_id)} does not exist"
            " or is not attachable."
        )
    is_default = version_id == policy.default_version
    return shapes.PolicyVersion(version_id, is_default, shapes.timestamp(version.created_at_ms))
