"""The catalog's document for a function, and finding one. Field names are a storage format."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple
from uuid import uuid4

from msgspec import Struct, field, structs

from keepq.auth.authorizer import Authorizer
from keepq.auth.conditions import ConditionContext
from keepq.auth.evaluation import AccessRequest, Resource
from keepq.auth.policies import parse_function_policy
from keepq.base.address import Address, Caller
from keepq.base.errors import AccessDenied
from keepq.base.json_text import compact_json
from keepq.resources.declared import DeclaredIndex
from keepq.services.lambda_.documents import LATEST, FunctionDeclaration, Program, Runnable
from keepq.services.lambda_.errors import FunctionNotFound, PreconditionFailedException
from keepq.services.lambda_.names import Reference, parse_function_arn, parse_reference, unreachable
from keepq.store.catalog import Catalog, Entry
from keepq.telemetry.counters import CounterTable, FunctionCounters

INVOKE = "InvokeFunction"

_REVEALING_ACTIONS = frozenset(
    {
        "GetFunction",
        "GetFunctionConfiguration",
        "ListVersionsByFunction",
        "PublishVersion",
        "UpdateFunctionCode",
        "UpdateFunctionConfiguration",
        "AddPermission",
    }
)
"""They show a function's variables, code or output, or could be used to get at them."""
_ALLOWS_NONE_OF_THEM = compact_json(
    {"Statement": {"Effect": "Allow", "Action": f"lambda:{INVOKE}", "Resource": "*"}}
)


def policy_text(statements: list[dict[str, Any]]) -> str:
    return compact_json({"Version": "2012-10-17", "Id": "default", "Statement": statements})


class Version(Struct, frozen=True, kw_only=True):
    program: Program
    role: str
    description: str = ""
    inert_settings: dict[str, Any] = {}
    """By their API names. They have no effect here, but tools expect to read them back."""
    modified_at_ms: int = 0
    revision_id: str = field(default_factory=lambda: str(uuid4()))
    permissions: list[dict[str, Any]] = []
    """The statements of its resource policy."""

    def revised(self, **fields: object) -> "Version":
        return structs.replace(self, revision_id=str(uuid4()), **fields)

    def check_revision(self, revision_id: str | None) -> None:
        if revision_id not in (None, self.revision_id):
            raise PreconditionFailedException(
                "The Revision Id provided does not match the latest Revision Id. Call the"
                " GetFunction/GetAlias API to retrieve the latest Revision Id"
            )


class Function(Struct, frozen=True, kw_only=True):
    """Its backlog holds the asynchronous invocations that are still to run."""

    versions: dict[str, Version]
    """$LATEST, then the published ones from the oldest."""
    last_published: int = 0
    changed_since_published: bool = True
    tags: dict[str, str] = {}
    reserved_concurrency: int | None = None
    declaration: FunctionDeclaration | None = None


FunctionEntry = Entry[Function]


class FunctionVersion(NamedTuple):
    """A function, and the qualifier that it was asked for with. That version exists."""

    entry: FunctionEntry
    qualifier: str | None = None

    @property
    def arn(self) -> str:
        return Reference(self.entry.address, self.qualifier).arn

    @property
    def version_name(self) -> str:
        return self.qualifier or LATEST

    @property
    def version(self) -> Version:
        return self.entry.value.versions[self.version_name]

    def runnable(self) -> Runnable:
        return Runnable(
            address=self.entry.address,
            function_id=self.entry.id,
            version=self.version_name,
            arn=self.arn,
            program=self.version.program,
            reserved_concurrency=self.entry.value.reserved_concurrency,
        )


class Registry:
    def __init__(self, catalog: Catalog, authorizer: Authorizer) -> None:
        self.authorizer = authorizer
        self._catalog = catalog
        self.functions = catalog.collection("function", Function)
        index = DeclaredIndex(self.functions)
        self.get, self.seen_by = index.get, index.seen_by
        self.counters = CounterTable(FunctionCounters)
        self.functions.watch(self.counters.follow)

    def resolve(self, function_arn: str) -> Runnable | None:
        """From the catalog's copy, which may lag."""
        reference = parse_function_arn(function_arn)
        target = self.target(reference) if reference else None
        return target.runnable() if target else None

    async def find(
        self, caller: Caller, name_or_arn: str, qualifier: str | None = None
    ) -> Runnable:
        """For a caller who is to invoke it."""
        return (await self.locate(caller, INVOKE, name_or_arn, qualifier)).runnable()

    async def locate(
        self,
        caller: Caller,
        action: str,
        name_or_arn: str,
        qualifier: str | None = None,
        facts: ConditionContext | None = None,
    ) -> FunctionVersion:
        """`action` is as policies name it, without `lambda:`."""
        reference = parse_reference(caller, name_or_arn, qualifier)
        target = self.target(reference)
        if target is None or not self.permits(caller, action, reference, facts):
            await self._catalog.refresh()
            self.check(caller, action, reference, facts)
            target = self.target(reference)
        is_declared = target is not None and target.entry.value.declaration is not None
        if reference.address.region != caller.region and not is_declared:
            raise unreachable(caller, reference.address)
        if target is None:
            raise FunctionNotFound(reference.arn)
        return target

    def check(
        self,
        caller: Caller,
        action: str,
        reference: Reference,
        facts: ConditionContext | None = None,
    ) -> None:
        """Raises `AccessDenied`. To another account, a missing function is a forbidden one."""
        account = reference.address.account
        if action in _REVEALING_ACTIONS and self._is_other_function(caller, reference.address):
            # So only a grant in the policy of the function that it asks about can admit it.
            caller = structs.replace(caller, policy=_ALLOWS_NONE_OF_THEM)
        # A function's own policy can only allow, so it never binds a caller who is at home.
        if not self.authorizer.binds(caller) or self.authorizer.is_at_home(caller, account):
            return
        entry, target = self.get(reference.address), self.target(reference)
        statements = target.version.permissions if target else []
        # Spelling out $LATEST must not get round a Deny of the function.
        qualifier = None if reference.qualifier == LATEST else reference.qualifier
        resource = Resource(
            Reference(entry.address if entry else reference.address, qualifier).arn,
            account,
            parse_function_policy(policy_text(statements)) if statements else None,
            entry.value.tags if entry else {},
        )
        shareable = action == INVOKE and caller.kind != "anonymous"
        attempt = AccessRequest(caller, f"lambda:{action}", resource, shareable, facts or {})
        self.authorizer.check(attempt, reference.arn)

    def permits(
        self,
        caller: Caller,
        action: str,
        reference: Reference,
        facts: ConditionContext | None = None,
    ) -> bool:
        with suppress(AccessDenied):
            self.check(caller, action, reference, facts)
            return True
        return False

    def written(self, address: Address, qualifier: str | None) -> FunctionVersion:
        """What a caller has just written, unless another was quick to delete it."""
        reference = Reference(address, qualifier)
        target = self.target(reference)
        if target is None:
            raise FunctionNotFound(reference.arn)
        return target

    def watch(self, callback: Callable[[Address], None]) -> None:
        """Call back for the functions there are, then after every change to one."""

        def changed(before: FunctionEntry | None, after: FunctionEntry | None) -> None:
            if entry := after or before:
                callback(entry.address)

        self.functions.watch(changed)

    def _is_other_function(self, caller: Caller, address: Address) -> bool:
        if caller.kind != "function":
            return False
        entry = self.get(address)
        return entry is None or Reference(entry.address).arn != caller.arn

    def target(self, reference: Reference) -> FunctionVersion | None:
        """It checks no rights."""
        entry = self.get(reference.address)
        if entry is None or (reference.qualifier or LATEST) not in entry.value.versions:
            return None
        return FunctionVersion(entry, reference.qualifier)
