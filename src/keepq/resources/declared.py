"""Finds what keepq.toml declares, which has one document but is there in every region."""

from collections.abc import Iterator
from typing import Generic, Protocol, TypeVar

from keepq.base.address import Address, Caller
from keepq.store.catalog import Collection, Entry


class _Declarable(Protocol):
    @property
    def declaration(self) -> object | None: ...


T = TypeVar("T", bound=_Declarable)


class DeclaredIndex(Generic[T]):
    """Make it before any watcher that looks things up, since watchers are told in order."""

    def __init__(self, collection: Collection[T]) -> None:
        self._collection = collection
        self._by_name: dict[tuple[str, str], Entry[T]] = {}
        collection.watch(self._follow)

    def declared(self, account: str, name: str) -> Entry[T] | None:
        return self._by_name.get((account, name))

    def get(self, address: Address) -> Entry[T] | None:
        """The region's own resource, or else the declared one of that name."""
        return self._collection.get(address) or self.declared(address.account, address.name)

    def seen_by(self, caller: Caller) -> Iterator[Entry[T]]:
        """What has a name in the caller's account and region. It checks no rights."""
        return (
            each for each in self._collection if self.get(caller.address(each.address.name)) is each
        )

    def _follow(self, before: Entry[T] | None, after: Entry[T] | None) -> None:
        if before is not None and before.value.declaration is not None:
            self._by_name.pop((before.address.account, before.address.name), None)
        if after is not None and after.value.declaration is not None:
            self._by_name[after.address.account, after.address.name] = after
