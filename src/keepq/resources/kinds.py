"""The one way to find, authorise, list and tag resources, whatever their kind.

An `action` is as policies name it, without the service's prefix. `context` holds the condition
keys that only that action has.
"""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from msgspec import structs

from keepq.auth.authorizer import AccessRequest, Resource, belongs_to, tagging_context
from keepq.auth.conditions import ConditionContext
from keepq.auth.policies import Policy
from keepq.base.address import Address, Caller
from keepq.base.errors import AccessDenied, AwsError
from keepq.resources.core import Core
from keepq.resources.tags import TagRules, Tags
from keepq.store.catalog import Entry, retried


class _Tagged(Protocol):
    @property
    def tags(self) -> Tags: ...


T = TypeVar("T", bound=_Tagged)


def _has_declaration(document: Any) -> bool:
    return getattr(document, "declaration", None) is not None


@dataclass(frozen=True, kw_only=True)
class Kind(Generic[T]):
    """What sets one kind of resource apart. AWS words the same refusal differently for each."""

    name: str
    """As it is stored."""
    document: type[T]
    action_prefix: str
    """As AWS writes it in a refusal, such as `sqs` or `SNS`."""
    arn: Callable[[Address], str]
    not_found: Callable[[Address], AwsError]
    denied: Callable[[str], AwsError] = AccessDenied
    wrong_region: Callable[[Caller, Address], AwsError] | None = None
    """Without it, a call to one region may name a resource in another."""
    policy: Callable[[Entry[T]], Policy | None] = lambda entry: None
    shareable_actions: Container[str] = ()
    """Those that a resource's policy can grant outside its account."""
    tags: TagRules = TagRules()  # noqa: RUF009 (it is immutable)
    is_declared: Callable[[T], bool] = _has_declaration
    """By the config file. Such a resource has one document, and is found from every region."""


class Resources(Generic[T]):
    """The resources of one kind. One that is global to its account has "" as its region.

    Where AWS departs from the rule, a subclass overrides `get`, `policy_of`, `arn_of`,
    `arn_of_all`, `refusal`, `missing` or `save`, and all else follows.
    """

    def __init__(self, core: Core, kind: Kind[T]) -> None:
        self.kind = kind
        self.catalog = core.catalog
        self.authorizer = core.authorizer
        self.collection = core.catalog.collection(kind.name, kind.document)
        self._declared: dict[tuple[str, str], Entry[T]] = {}
        self._by_name: dict[tuple[str, str], dict[str, Entry[T]]] = {}
        # Watchers are told in order, so those that come later can look things up.
        self.collection.watch(self._index)

    def __iter__(self) -> Iterator[Entry[T]]:
        return iter(self.collection)

    # These read this node's copy of the catalog, which may lag, and check no rights.

    def get(self, address: Address) -> Entry[T] | None:
        """The region's own resource, or else the declared one of that name."""
        return self.collection.get(address) or self._declared.get((address.account, address.name))

    def declared(self, account: str, name: str) -> Entry[T] | None:
        return self._declared.get((account, name))

    def namesakes(self, account: str, name: str) -> list[Entry[T]]:
        """Those of that name, in all regions."""
        return list(self._by_name.get((account, name), {}).values())

    def seen_from(self, account: str, region: str) -> Iterator[Entry[T]]:
        for (owner, name), by_region in self._by_name.items():
            if owner == account:
                entry = self.get(Address(account, region, name)) or by_region.get("")
                if entry is not None:
                    yield entry

    # Rights, by the same copy.

    def policy_of(self, address: Address, entry: Entry[T] | None) -> Policy | None:
        return None if entry is None else self.kind.policy(entry)

    def arn_of(self, address: Address, entry: Entry[T] | None) -> str:
        """Policies know a declared resource by its own region, wherever it is called from."""
        region = address.region if entry is None else entry.address.region
        return self.kind.arn(address._replace(region=region))

    def arn_of_all(self, caller: Caller) -> str:
        return caller.address("*").arn(self.kind.action_prefix.lower())

    def refusal(
        self, caller: Caller, address: Address, action: str, context: ConditionContext | None = None
    ) -> str | None:
        """Why the caller may not. To another account, a missing resource is a forbidden one."""
        if not self.authorizer.binds(caller):
            return None
        entry = self.get(address)
        policy = self.policy_of(address, entry)
        if policy is None and self.authorizer.is_at_home(caller, address.account):
            return None
        kind, tags = self.kind, {} if entry is None else entry.value.tags
        request = AccessRequest(
            caller,
            f"{kind.action_prefix}:{action}",
            Resource(self.arn_of(address, entry), address.account, policy, tags),
            action in kind.shareable_actions,
            context or {},
        )
        return self.authorizer.refusal(request, kind.arn(address))

    def permits(self, caller: Caller, address: Address, *actions: str) -> bool:
        return all(self.refusal(caller, address, action) is None for action in actions)

    def check(
        self, caller: Caller, address: Address, action: str, context: ConditionContext | None = None
    ) -> None:
        if refusal := self.refusal(caller, address, action, context):
            raise self.kind.denied(refusal)

    def check_create(
        self,
        caller: Caller,
        address: Address,
        action: str,
        tags: Mapping[str, str],
        context: ConditionContext | None = None,
    ) -> None:
        """Tags on a new resource also need the right to tag it."""
        context = {**tagging_context(tags), **(context or {})}
        self.check(caller, address, action, context)
        if tags:
            self.check(caller, address, self.kind.tags.tag_action, context)

    def check_account(
        self, caller: Caller, action: str, context: ConditionContext | None = None
    ) -> None:
        """For an action on no resource in particular, such as a listing."""
        prefix = self.kind.action_prefix
        everything = Resource(self.arn_of_all(caller), caller.account)
        request = AccessRequest(caller, f"{prefix}:{action}", everything, context=context or {})
        if refusal := self.authorizer.refusal(request):
            raise self.kind.denied(refusal)

    def policy_editor(self, caller: Caller, address: Address) -> Caller:
        """Who to act as for a call that only reads or changes the resource's policy.

        No Deny keeps an account's admin from it, or a mistake could not be undone.
        """
        if caller.admin and belongs_to(caller, address.account):
            return structs.replace(caller, kind="unchecked")
        return caller

    # Finding, for a caller who has the right.

    async def find(
        self, caller: Caller, address: Address, action: str, context: ConditionContext | None = None
    ) -> Entry[T]:
        """As of now, which costs a query."""
        await self.catalog.refresh()
        return self.find_in_copy(caller, address, action, context)

    async def find_cached(
        self, caller: Caller, address: Address, action: str, context: ConditionContext | None = None
    ) -> Entry[T]:
        """For frequent calls. Only a refusal costs a query, since another node may know better."""
        entry = self.get(address)
        if (
            entry is not None
            and (caller.kind == "unchecked" or not self.refusal(caller, address, action, context))
            and (self.kind.wrong_region is None or self._is_in_reach(caller, entry))
        ):
            return entry
        return await self.find(caller, address, action, context)

    def find_in_copy(
        self, caller: Caller, address: Address, action: str, context: ConditionContext | None = None
    ) -> Entry[T]:
        self.check(caller, address, action, context)
        entry = self.get(address)
        if entry is None:
            raise self.missing(caller, address)
        if self.kind.wrong_region and not self._is_in_reach(caller, entry):
            raise self.kind.wrong_region(caller, address)
        return entry

    def missing(self, caller: Caller, address: Address) -> AwsError:
        return self.kind.not_found(address)

    async def look_up(self, address: Address) -> Entry[T] | None:
        """Like `get`, but it also sees what another node made a moment ago."""
        if self.get(address) is None:
            await self.catalog.refresh()
        return self.get(address)

    async def find_all(self, caller: Caller, action: str) -> list[Entry[T]]:
        """What has a name in the caller's account and region, as of now and in no order."""
        self.check_account(caller, action)
        await self.catalog.refresh()
        return list(self.seen_from(caller.account, caller.region))

    # Changing.

    async def save(self, entry: Entry[T], **fields: Any) -> None:
        """Raises `Conflict` if the resource has changed since it was found."""
        await self.catalog.write(entry.replaced(**fields))

    async def tags(self, caller: Caller, address: Address) -> Tags:
        return (await self.find(caller, address, self.kind.tags.list_action)).value.tags

    @retried
    async def tag(self, caller: Caller, address: Address, tags: Mapping[str, str]) -> None:
        entry = await self.find(caller, address, self.kind.tags.tag_action, tagging_context(tags))
        merged = {**entry.value.tags, **tags}
        self.kind.tags.check(merged)
        await self.save(entry, tags=merged)

    @retried
    async def untag(self, caller: Caller, address: Address, keys: Sequence[str]) -> None:
        entry = await self.find(caller, address, self.kind.tags.untag_action, {"aws:tagkeys": keys})
        unwanted = set(keys)
        kept = {key: value for key, value in entry.value.tags.items() if key not in unwanted}
        await self.save(entry, tags=kept)

    def _is_in_reach(self, caller: Caller, entry: Entry[T]) -> bool:
        return entry.address.region == caller.region or self.kind.is_declared(entry.value)

    def _index(self, before: Entry[T] | None, after: Entry[T] | None) -> None:
        if before is not None:
            account, region, name = before.address
            del self._by_name[account, name][region]
            if not self._by_name[account, name]:
                del self._by_name[account, name]
            if self._declared.get((account, name)) is before:
                del self._declared[account, name]
        if after is not None:
            account, region, name = after.address
            self._by_name.setdefault((account, name), {})[region] = after
            if self.kind.is_declared(after.value):
                self._declared[account, name] = after
