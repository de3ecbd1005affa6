"""The catalog's document for a function, and finding one. Field names are a storage format."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from uuid import uuid4

from msgspec import Struct, field, structs

from keepq.functions.names import Reference, parse_function_arn, parse_reference, unreachable
from keepq.model.address import Address, Caller
from keepq.model.functions import LATEST, FunctionDeclaration, Program, Runnable
from keepq.model.lambda_errors import FunctionNotFound, PreconditionFailedException
from keepq.store.catalog import Catalog, Entry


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


class Target(NamedTuple):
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
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._declared: dict[tuple[str, str], FunctionEntry] = {}
        self.functions = catalog.collection("function", Function)
        self.functions.watch(self._index)

    def resolve(self, function_arn: str) -> Runnable | None:
        """From the catalog's copy, which may lag."""
        reference = parse_function_arn(function_arn)
        target = self._target(reference) if reference else None
        return target.runnable() if target else None

    async def find(
        self, caller: Caller, name_or_arn: str, qualifier: str | None = None
    ) -> Runnable:
        return (await self.locate(caller, name_or_arn, qualifier)).runnable()

    async def locate(
        self, caller: Caller, name_or_arn: str, qualifier: str | None = None
    ) -> Target:
        reference = parse_reference(caller, name_or_arn, qualifier)
        target = self._target(reference)
        if target is None:
            await self._catalog.refresh()
            target = self._target(reference)
        is_declared = target is not None and target.entry.value.declaration is not None
        if reference.address.region != caller.region and not is_declared:
            raise unreachable(caller, reference.address)
        if target is None:
            raise FunctionNotFound(reference.arn)
        return target

    def get(self, address: Address) -> FunctionEntry | None:
        return self.functions.get(address) or self.declared(address.account, address.name)

    def declared(self, account: str, name: str) -> FunctionEntry | None:
        return self._declared.get((account, name))

    def seen_by(self, caller: Caller) -> Iterator[FunctionEntry]:
        return (
            each for each in self.functions if self.get(caller.address(each.address.name)) is each
        )

    def watch(self, callback: Callable[[Address], None]) -> None:
        """Call back for the functions there are, then after every change to one."""

        def changed(before: FunctionEntry | None, after: FunctionEntry | None) -> None:
            if entry := after or before:
                callback(entry.address)

        self.functions.watch(changed)

    def _target(self, reference: Reference) -> Target | None:
        entry = self.get(reference.address)
        if entry is None or (reference.qualifier or LATEST) not in entry.value.versions:
            return None
        return Target(entry, reference.qualifier)

    def _index(self, before: FunctionEntry | None, after: FunctionEntry | None) -> None:
        if before is not None and before.value.declaration is not None:
            self._declared.pop((before.address.account, before.address.name), None)
        if after is not None and after.value.declaration is not None:
            self._declared[after.address.account, after.address.name] = after
