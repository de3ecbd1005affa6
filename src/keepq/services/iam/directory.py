"""Finds roles and managed policies for callers who have the right. Only admins change them."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from keepq.auth.conditions import ConditionContext
from keepq.auth.roles import ManagedPolicy, Role
from keepq.base.address import Address, Caller
from keepq.resources.core import Core
from keepq.resources.kinds import Kind, Resources
from keepq.resources.tags import Tags
from keepq.services.iam import rules, shapes
from keepq.store.catalog import Entry
from keepq.wire.constraints import Rule
from keepq.wire.paging import page

T = TypeVar("T")
Entity = TypeVar("Entity", Role, ManagedPolicy)

ROLE = Kind(
    name="role",
    document=Role,
    action_prefix="iam",
    arn=lambda address: f"arn:aws:iam::{address.account}:role/{address.name}",
    not_found=lambda address: rules.NoSuchEntity(
        f"The role with name {address.name} cannot be found."
    ),
    tags=rules.tag_rules("Role"),
)
POLICY = Kind(
    name="managed-policy",
    document=ManagedPolicy,
    action_prefix="iam",
    arn=lambda address: f"arn:aws:iam::{address.account}:policy/{address.name}",
    not_found=lambda address: rules.NoSuchEntity(
        f"Policy arn:aws:iam::{address.account}:policy/{address.name} was not found."
    ),
    tags=rules.tag_rules("Policy"),
)


class Entities(Resources[Entity]):
    """An address has the name as the caller gave it, perhaps after a path."""

    def get(self, address: Address) -> Entry[Entity] | None:
        return self.collection.get(address._replace(name=address.name.rpartition("/")[2].lower()))

    def arn_of(self, address: Address, entry: Entry[Entity] | None) -> str:
        return entry.value.arn if entry else self.kind.arn(address)

    def arn_of_all(self, caller: Caller) -> str:
        return self.kind.arn(caller.address("*"))

    def refusal(
        self, caller: Caller, address: Address, action: str, context: ConditionContext | None = None
    ) -> str | None:
        is_change = not action.startswith(("Get", "List"))
        if is_change and self.authorizer.binds(caller) and not caller.stems_from_admin:
            return (
                f"User: {caller.shown_arn} is not authorized to perform: iam:{action}"
                " because only admins change roles and policies"
            )
        return super().refusal(caller, address, action, context)


class Iam:
    def __init__(self, core: Core) -> None:
        self.core = core
        self.roles: Entities[Role] = Entities(core, ROLE)
        self.policies: Entities[ManagedPolicy] = Entities(core, POLICY)

    def check_attachable(self, arn: str, account: str) -> Entry[ManagedPolicy] | None:
        """Gives the policy, unless it is one of AWS's."""

        def find(address: Address) -> ManagedPolicy | None:
            entry = self.policies.get(address)
            return entry.value if entry else None

        rules.check_attachable(arn, account, find)
        return None if ":iam::aws:" in arn else self.policies.get(rules.policy_address(arn))


def paged(
    items: Iterable[T], key: Callable[[T], str], request: shapes.Listing
) -> tuple[list[T], dict[str, Any]]:
    """A page of the items, and the members of `Page` that go with it."""
    rules.check("maxItems", request.max_items, Rule(least=1, most=1000))
    bad_marker = rules.ValidationError("Invalid Marker.")
    shown, marker = page(items, key, request.marker, request.max_items, bad_marker)
    return shown, {"is_truncated": marker is not None, "marker": marker}


def tags_by_key(tags: list[shapes.Tag]) -> Tags:
    if len({tag.key.lower() for tag in tags}) < len(tags):
        raise rules.InvalidInput("Duplicate tag keys found. Tag keys are case insensitive.")
    return {tag.key: tag.value for tag in tags}


def tag_list(tags: Tags) -> list[shapes.Tag]:
    return [shapes.Tag(key, value) for key, value in tags.items()]


def tags_page(tags: Tags, request: shapes.Listing) -> shapes.TagsPage:
    shown, rest = paged(tag_list(tags), lambda tag: tag.key, request)
    return shapes.TagsPage(shown, **rest)
