"""A typed copy of the store's catalog in memory, so that finding a resource costs no query."""

import asyncio
import functools
import logging
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar

import msgspec

from keepq.base.address import Address
from keepq.base.errors import ServiceUnavailable
from keepq.store.items import Change
from keepq.store.protocol import Store
from keepq.store.records import Conflict, DamagedDocument, Document, DocumentKey, Put, Remove

T = TypeVar("T")
K = TypeVar("K")
V = TypeVar("V")

_FRUITLESS_TRIES_MAX = 50
_PAUSE_FIRST_S = 0.001
_PAUSE_LONGEST_S = 0.25

logger = logging.getLogger(__name__)


class Entry(msgspec.Struct, Generic[T], frozen=True):
    """A document with its body decoded."""

    key: DocumentKey
    id: int
    version: int
    storage_id: int | None
    value: T

    @property
    def address(self) -> Address:
        return self.key.address

    def replaced(
        self, *, new_storage: bool = False, blobs: tuple[str, ...] | None = None, **fields: object
    ) -> Put:
        value = msgspec.structs.replace(self.value, **fields)  # type: ignore[type-var]
        return Put(self.key, self.version, msgspec.json.encode(value), new_storage, blobs)

    def removed(self) -> Remove:
        return Remove(self.key, self.version)


class Collection(Generic[T]):
    """The documents of one kind."""

    def __init__(self, kind: str, value_type: type[T]) -> None:
        self._kind = kind
        self._value_type = value_type
        self._decoder = msgspec.json.Decoder(value_type)
        self._entries: dict[Address, Entry[T]] = {}
        self._watchers: list[Callable[[Entry[T] | None, Entry[T] | None], None]] = []

    def __iter__(self) -> Iterator[Entry[T]]:
        return iter(self._entries.values())

    def get(self, address: Address) -> Entry[T] | None:
        return self._entries.get(address)

    def put(
        self,
        address: Address,
        value: T,
        *,
        new_storage: bool = False,
        blobs: tuple[str, ...] | None = None,
    ) -> Put:
        """A change that creates the document, or replaces the one that this copy holds."""
        present = self._entries.get(address)
        version = None if present is None else present.version
        key = DocumentKey(self._kind, address)
        return Put(key, version, msgspec.json.encode(value), new_storage, blobs)

    def watch(self, watcher: Callable[[Entry[T] | None, Entry[T] | None], None]) -> None:
        """Call `watcher(before, after)` for the documents there are, then for every change."""
        self._watchers.append(watcher)
        for entry in self:
            watcher(None, entry)

    def copy(self) -> "Collection[T]":
        """Without the watchers."""
        copy = Collection(self._kind, self._value_type)
        copy._entries = self._entries.copy()
        return copy

    def apply(self, address: Address, document: Document | None) -> None:
        after = None
        if document is not None:
            try:
                value = self._decoder.decode(document.body)
            except (msgspec.DecodeError, UnicodeDecodeError):
                raise DamagedDocument(document.key) from None
            after = Entry(document.key, document.id, document.version, document.storage_id, value)
        before = self._entries.pop(address, None)
        if after is not None:
            self._entries[address] = after
        for watcher in self._watchers:
            watcher(before, after)


class Index(Generic[K, V]):
    """A collection's entries in groups, so that finding one group costs no walk over the others.

    It keeps what `value` makes of each entry, such as a compiled form.
    """

    def __init__(
        self,
        collection: Collection[T],
        key: Callable[[Entry[T]], K],
        value: Callable[[Entry[T]], V],
    ) -> None:
        self._groups: dict[K, dict[Address, V]] = {}

        def follow(before: Entry[T] | None, after: Entry[T] | None) -> None:
            if before is not None and (group := self._groups.get(key(before))):
                group.pop(before.address, None)
                if not group:
                    del self._groups[key(before)]
            if after is not None:
                self._groups.setdefault(key(after), {})[after.address] = value(after)

        collection.watch(follow)

    def get(self, key: K) -> Mapping[Address, V]:
        """It changes with the catalog, so copy it before waiting in a loop over it."""
        return self._groups.get(key, {})


class Catalog:
    """The copy may lag. Writes carry versions, so acting on an old one raises `Conflict`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.revision = 0
        self._documents: dict[str, dict[Address, Document]] = defaultdict(dict)
        self._collections: dict[str, Collection[Any]] = {}
        self._refreshing = asyncio.Lock()
        self._reads_begun = 0
        self._last_read_applied = 0
        self._rewind_watchers: list[Callable[[], None]] = []
        self._kind_watchers: list[Callable[[], object]] = []

    def collection(self, kind: str, value_type: type[T]) -> Collection[T]:
        if kind not in self._collections:
            collection = self._collections[kind] = Collection(kind, value_type)
            for address, document in self._documents[kind].items():
                collection.apply(address, document)
        return self._collections[kind]

    def holds_any(self, kind: str) -> bool:
        return bool(self._documents[kind])

    def snapshot(self) -> "Catalog":
        """A copy that later changes do not reach, for another thread to read."""
        copy = Catalog(self._store)
        copy._documents.update((kind, each.copy()) for kind, each in self._documents.items())
        copy._collections = {kind: each.copy() for kind, each in self._collections.items()}
        return copy

    def watch_rewinds(self, watcher: Callable[[], None]) -> None:
        """Call it whenever this copy has followed the database back to an earlier state."""
        self._rewind_watchers.append(watcher)

    def watch_new_kinds(self, watcher: Callable[[], object]) -> None:
        """Call it whenever this copy has taken in the first document of some kind."""
        self._kind_watchers.append(watcher)

    async def write(self, *changes: Change) -> None:
        documents = [each for each in changes if isinstance(each, Put | Remove)]
        if len(documents) == len(changes):
            await self._store.catalog_write(documents)
        else:
            await self._store.write(changes)
        await self.refresh()

    async def refresh(self) -> None:
        """Catch up with everything that was committed before this call."""
        begun_before = self._reads_begun
        async with self._refreshing:
            if self._last_read_applied > begun_before:
                return  # A read that began after this call serves all who waited for it.
            self._reads_begun += 1
            update = await self._store.catalog_read(self.revision)
            removed = self._keys_except(update.changed) if update.complete else update.removed
            has_new_kind = not all(self.holds_any(each.key.kind) for each in update.changed)
            for key in removed:
                self._apply(key, None)
            for document in update.changed:
                self._apply(document.key, document)
            for watcher in self._rewind_watchers if update.rewound else ():
                watcher()
            self.revision = update.revision
            self._last_read_applied = self._reads_begun
            for kind_watcher in self._kind_watchers if has_new_kind else ():
                kind_watcher()

    async def recover(self, tried_at_revision: int, fruitless_tries: int) -> int:
        """Get ready for another try after a `Conflict`. Returns the new count of fruitless tries.

        A conflict that no change of the catalog explains is a race for a message or an item, which
        a pause settles, or damage, which nothing does. That ends in `ServiceUnavailable`.
        """
        await self.refresh()
        if self.revision != tried_at_revision:
            await asyncio.sleep(0)  # SQLite may answer without ever letting another task run.
            return fruitless_tries
        if fruitless_tries >= _FRUITLESS_TRIES_MAX:
            logger.error("A call kept conflicting. If that lasts, the store may be damaged")
            raise ServiceUnavailable("The call kept conflicting with what the store holds.")
        longest_s = min(_PAUSE_FIRST_S * 2**fruitless_tries, _PAUSE_LONGEST_S)
        await asyncio.sleep(random.uniform(0, longest_s))
        return fruitless_tries + 1

    def _keys_except(self, documents: Sequence[Document]) -> list[DocumentKey]:
        kept = {document.key for document in documents}
        known = (each.key for kind in self._documents.values() for each in kind.values())
        return [key for key in known if key not in kept]

    def _apply(self, key: DocumentKey, document: Document | None) -> None:
        documents = self._documents[key.kind]
        if documents.get(key.address) == document:
            return
        if key.kind in self._collections:
            self._collections[key.kind].apply(key.address, document)
        if document is None:
            del documents[key.address]
        else:
            documents[key.address] = document


class _HasCatalog(Protocol):
    catalog: Catalog


Instance = TypeVar("Instance", bound=_HasCatalog)
Arguments = ParamSpec("Arguments")


def retried(
    method: Callable[Concatenate[Instance, Arguments], Awaitable[T]],
) -> Callable[Concatenate[Instance, Arguments], Coroutine[Any, Any, T]]:
    """Run a method again from the top, on a fresh catalog, whenever it meets a `Conflict`."""

    @functools.wraps(method)
    async def run(instance: Instance, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> T:
        fruitless_tries = 0
        while True:
            revision = instance.catalog.revision
            try:
                return await method(instance, *args, **kwargs)
            except Conflict:
                fruitless_tries = await instance.catalog.recover(revision, fruitless_tries)

    return run
