"""Roles, their policies, and the callers who act as them. Field names are a storage format.

IAM's names ignore case and hold in every region, so an address has them in lower case, and no
region.
"""

import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from msgspec import Struct, structs

from keepq.auth.aws_policies import AWS_POLICIES, aws_policy_path
from keepq.auth.policies import Policy, parse_identity_policy
from keepq.base.address import Address, Caller, Origin, RoleSession, function_caller
from keepq.store.catalog import Catalog, Entry, Index

LAMBDA = "lambda.amazonaws.com"

_ARN = re.compile(r"arn:aws[a-z-]*:iam::([0-9]{12}):(role|policy)/(?:[!-~]*/)?([\w+=,.@-]+)", re.A)


class _Named(Struct, frozen=True, kw_only=True):
    arn: str
    id: str
    """One that is deleted and made again has another."""
    description: str = ""
    tags: dict[str, str] = {}
    created_at_ms: int

    @property
    def name(self) -> str:
        return self.arn.rpartition("/")[2]

    @property
    def path(self) -> str:
        return self.arn[self.arn.index("/") : -len(self.name)]


class Role(_Named, frozen=True, kw_only=True):
    trust_policy: str
    max_session_s: int = 3600
    boundary_arn: str | None = None
    declared: bool = False
    """It stands for a function's `policy` in keepq.toml."""


class InlinePolicy(Struct, frozen=True):
    name: str
    document: str
    declared: bool = False


class Attachment(Struct, frozen=True):
    """Of a managed policy to a role."""

    policy_arn: str


class PolicyVersion(Struct, frozen=True):
    document: str
    created_at_ms: int


class ManagedPolicy(_Named, frozen=True, kw_only=True):
    versions: dict[str, PolicyVersion]
    """From the oldest."""
    default_version: str = "v1"
    last_version: int = 1

    @property
    def document(self) -> str:
        return self.versions[self.default_version].document


class Rights(NamedTuple):
    """What a session may do: whatever each of these allows. None sets no bound."""

    policies: list[Policy]
    boundary: list[Policy] | None
    session_policies: list[Policy] | None


def iam_address(account: str, name: str) -> Address:
    return Address(account, "", name.lower())


def parse_iam_arn(arn: str, kind: Literal["role", "policy"]) -> Address | None:
    found = _ARN.fullmatch(arn)
    return iam_address(found[1], found[3]) if found and found[2] == kind else None


def is_same_arn(one: str, other: str) -> bool:
    """Callers choose their region, and with it a partition."""
    return one.split(":", 2)[2:] == other.split(":", 2)[2:]


def address_in(role: Address, name: str) -> Address:
    """Of one of the role's inline policies by its name, or of an attachment by the policy's ARN."""
    return role._replace(name=f"{role.name}/{name.split(':', 4)[-1].lower()}")


def role_of(part: Address) -> Address:
    return part._replace(name=part.name.partition("/")[0])


class Roles:
    """It reads this node's copy of the catalog, and checks no rights."""

    def __init__(self, catalog: Catalog) -> None:
        self.collection = catalog.collection("role", Role)
        self.deleted = catalog.collection("deleted-role", bool)
        """Kept until the name is used again, so that deleting a role frees nobody from it."""
        self.inline_policies = catalog.collection("role-policy", InlinePolicy)
        self.attachments = catalog.collection("role-attachment", Attachment)
        self.managed_policies = catalog.collection("managed-policy", ManagedPolicy)
        self.inline_by_role = Index(self.inline_policies, _role_key, lambda each: each)
        self.attached_by_role = Index(self.attachments, _role_key, lambda each: each)
        self.attached_by_policy = Index(
            self.attachments,
            lambda each: parse_iam_arn(each.value.policy_arn, "policy"),
            lambda each: each,
        )

    def are_in_use(self) -> bool:
        return any(True for each in (self.collection, self.deleted) for _ in each)

    def named(self, arn: str) -> Role | None:
        """The role of that account and name. Its path and case may differ from the ARN's."""
        address = parse_iam_arn(arn, "role")
        entry = self.collection.get(address) if address else None
        return entry.value if entry else None

    def has_existed(self, arn: str) -> bool:
        address = parse_iam_arn(arn, "role")
        return bool(address and (self.collection.get(address) or self.deleted.get(address)))

    def function_caller(self, function: Address, role_arn: str, region: str) -> Caller:
        """Who a function's handlers, mappings and destinations act as."""
        caller = function_caller(function, region)
        session = self._session(role_arn, function.account, function.name, LAMBDA, caller.arn)
        if session is None:
            return caller
        return structs.replace(caller, principal_id=session.user_id, role=session)

    def service_caller(self, service: str, role_arn: str, source_arn: str) -> Caller | None:
        """Who a resource such as a schedule acts as. None if its account never had that role.

        `service` is the principal that the role must trust. Ask again for each delivery.
        """
        _, _, _, region, account, resource = source_arn.split(":", 5)
        name = resource.rpartition("/")[2]
        session = self._session(role_arn, account, name, service, source_arn)
        return session_caller(session, region, Origin(user_agent=service)) if session else None

    def rights(self, role: Role, session: RoleSession) -> Rights:
        address = iam_address(session.account, role.name)
        inline = [each.value.document for each in self.inline_by_role.get(address).values()]
        attached = [each.value.policy_arn for each in self.attached_by_role.get(address).values()]
        given, given_arns = [session.policy] if session.policy else [], list(session.policy_arns)
        return Rights(
            self._parsed(inline, attached),
            self._parsed([], [role.boundary_arn]) if role.boundary_arn else None,
            self._parsed(given, given_arns) if given or given_arns else None,
        )

    def is_unrestricted(self, session: RoleSession) -> bool:
        """Whether it may do everything. Only then is it trusted with what no policy can name."""
        role = self.named(session.role_arn)
        if role is None or role.id != session.role_id:
            return False
        return all(each is None or _allow_everything(each) for each in self.rights(role, session))

    def document_of(self, policy_arn: str) -> str | None:
        if path := aws_policy_path(policy_arn):
            return AWS_POLICIES.get(path)
        address = parse_iam_arn(policy_arn, "policy")
        entry = self.managed_policies.get(address) if address else None
        return entry.value.document if entry else None

    def watch(self, watcher: Callable[[Address], None]) -> None:
        """Call it with the address of each role whose rights may have changed."""

        def part_changed(before: Entry[Any] | None, after: Entry[Any] | None) -> None:
            if entry := after or before:
                watcher(role_of(entry.address))

        def policy_changed(before: Entry[Any] | None, after: Entry[Any] | None) -> None:
            if entry := after or before:
                for attachment in self.attached_by_policy.get(entry.address):
                    watcher(role_of(attachment))

        for collection in (self.collection, self.deleted, self.inline_policies, self.attachments):
            collection.watch(part_changed)
        self.managed_policies.watch(policy_changed)

    def _session(
        self, role_arn: str, account: str, name: str, service: str, source_arn: str
    ) -> RoleSession | None:
        address = parse_iam_arn(role_arn, "role")
        if address is None or address.account != account or not self.has_existed(role_arn):
            return None
        role = self.named(role_arn)
        return RoleSession(
            role_arn=role_arn,
            role_id=role.id if role else account,
            name=name,
            service=service,
            source_arn=source_arn,
        )

    def _parsed(self, documents: list[str], policy_arns: list[str]) -> list[Policy]:
        texts = (*documents, *map(self.document_of, policy_arns))
        return [parse_identity_policy(text) for text in texts if text]


def session_caller(session: RoleSession, region: str, origin: Origin) -> Caller:
    return Caller(
        account=session.account,
        region=region,
        principal_id=session.user_id,
        arn=session.arn,
        kind="role",
        origin=origin,
        role=session,
    )


def _role_key(entry: Entry[Any]) -> Address:
    return role_of(entry.address)


def _allow_everything(policies: list[Policy]) -> bool:
    statements = [statement for policy in policies for statement in policy.statements]
    return all(each.effect == "Allow" for each in statements) and any(
        "*" in each.actions
        and "*" in each.resources
        and not (each.not_actions or each.not_resources or each.conditions)
        for each in statements
    )
