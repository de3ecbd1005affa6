"""What a service's `plan` works with: the catalog as it will be, and who owns what in it.

A plan does no I/O. It compares one owner's specs with a `View`, and leaves its changes there.

Being declared can mean three things, which are kept apart:

- The resource has an owner, who alone may change or remove it by declaring. Every declared
  resource has one: the config file, unless an `Ownership` document says otherwise.
- It is found from every region. That goes with a `declaration` in its own document, which only
  the config file leaves there. Other owners' resources look like those made over the API.
- Its routes need no queue policy, which again only the config file grants.

Whether the API may change a function's code depends on none of these, but on where the code lies.
"""

import copy
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Struct, structs

from keepq.base.address import Address
from keepq.base.errors import AwsError, StartupError
from keepq.base.limits import Limits
from keepq.encryption.master_key import MasterKey
from keepq.resources.core import Core
from keepq.resources.tags import Tags
from keepq.store.catalog import Collection
from keepq.store.items import ItemChange, PartitionSize
from keepq.store.records import Discard, DocumentKey, Put, QueueStorage, Remove

CONFIG_FILE = "keepq.toml"
RETAINED = "its policy retains it"
_SHOWN_CHARACTERS_MAX = 120

T = TypeVar("T")
Keys = Mapping[str, object]
"""A resource's settings under the names that users write. Tables may nest."""


class Owner(NamedTuple):
    """Who declares. New resources are made in its account and region."""

    account: str
    region: str
    name: str = CONFIG_FILE

    @property
    def is_config_file(self) -> bool:
        return self.name == CONFIG_FILE


class Specs(Struct, frozen=True):
    """All that one owner declares. A spec names other resources by their ARNs."""

    source: str
    """Where they were read from, such as a file's path."""
    by_kind: dict[str, dict[str, Any]] = {}
    """Then by the label that the user knows each by, such as `queues.orders`."""
    spellings: dict[str, str] = {}
    """For a label and key that a plan may blame, what the user wrote instead."""
    retained: set[str] = set()
    """Labels, up to their first dot, whose resources stay when they are dropped."""
    erases_messages: bool = False
    """A stack is being deleted, so its queues go even if they are not empty."""
    adopts: bool = False
    """Like the config file, it takes over resources that have no owner."""
    left_behind: tuple[str, ...] = ()
    """Queues that it takes over in any case, since it left them only for their messages."""

    def of(self, kind: str) -> dict[str, Any]:
        return self.by_kind.get(kind, {})


class Ownership(Struct, frozen=True):
    """The catalog's document, at its resource's address with `<kind>/` before the name."""

    owner: str | None
    """None for what was dropped from the config file, and is still found from every region."""
    declaration: Any = None
    """What the owner last said of the resource."""
    label: str = ""


class SpecError(StartupError):
    def __init__(self, where: str, advice: str) -> None:
        """`where` is the spec's label, and after a dot the key to blame, if there is one."""
        super().__init__(f"{where}: {advice}")
        self.where, self.advice = where, advice


@contextmanager
def blaming(where: str, expected: str) -> Iterator[None]:
    """Turn a refusal by one of the API's rules into a `SpecError` that says what would be right."""
    try:
        yield
    except AwsError as error:
        reason = error.message.replace("Invalid parameter: ", "").rstrip(".")
        raise SpecError(where, f"{reason}. Use {expected}.") from None


class Secret(NamedTuple):
    """Among `Keys`, a value of which a report says only that it changed."""

    value: object


class Change(NamedTuple):
    action: Literal["create", "update", "adopt", "delete", "keep"]
    kind: str
    title: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.action} {self.kind} {self.title}" + (self.detail and f": {self.detail}")


@dataclass(frozen=True)
class Declarable(Generic[T]):
    """How one kind of document is declared."""

    kind: str
    document: type[T]
    declaration: type[Any]
    has_storage: bool = False
    adoptable: bool = True
    """The config file takes over a resource of the same name that was made over the API."""
    is_implicit: Callable[[T], bool] = lambda value: False
    """keepq made it unasked, so any owner takes it over."""
    from_config_file: Callable[[T], Any] = attrgetter("declaration")
    """What the config file last said of a resource, or None."""
    title: Callable[[Address, T], str] = lambda address, value: address.name


class ChangeSet:
    """All that one owner's specs would change. Without a core, it starts from an empty catalog."""

    def __init__(self, owner: Owner, limits: Limits, core: Core | None = None) -> None:
        self.owner = owner
        self.limits = limits
        self.master_key: MasterKey | None = core.master_key if core else None
        self.now_ms = core.clock.now_ms() if core else 0
        self.catalog = core.catalog.snapshot() if core else None
        self.changes: list[Change] = []
        self.notes: list[str] = []
        """What differs from the specs, and is left so."""
        self.discards: list[tuple[DocumentKey, Discard, QueueStorage]] = []
        """The messages that go with a removed resource."""
        self.partition_sizes: dict[str, PartitionSize] = {}
        """Those that the services' rows ask for, read before the plans run."""
        self.item_versions: dict[tuple[str, bytes], int] = {}
        """By partition and key, of the items that a plan's `read_store` found."""
        self.item_changes: list[ItemChange] = []
        """Committed with the documents."""
        self.other_accounts: set[str] = set()
        """Those in which the config file declared resources, under an earlier --account-id."""
        self.empty_queues: set[Address] = set()
        """Of those that a stack has dropped, read before the plans run."""
        self.specs = Specs("")
        self._documents: dict[str, Documents[Any]] = {}
        self._views: dict[str, View[Any]] = {}

    def for_owner(self, owner: Owner, specs: Specs) -> "ChangeSet":
        """One that adds to the same transaction, and has a report of its own."""
        other = copy.copy(self)
        other.owner, other.specs, other._views = owner, specs, {}
        other.changes, other.notes, other.other_accounts = [], [], set()
        return other

    def documents(self, kind: str, document: type[T]) -> "Documents[T]":
        if kind not in self._documents:
            new = self.catalog.collection if self.catalog else Collection
            self._documents[kind] = Documents(new(kind, document))
        return self._documents[kind]

    def view(self, declarable: Declarable[T]) -> "View[T]":
        if declarable.kind not in self._views:
            self._views[declarable.kind] = View(self, declarable)
        return self._views[declarable.kind]

    def writes(self) -> list[Put | Remove]:
        return [write for each in self._documents.values() for write in each.writes.values()]


class Documents(Generic[T]):
    """The documents of one kind, with the changes planned so far."""

    def __init__(self, stored: Collection[T]) -> None:
        self.stored = stored
        self.values = {entry.address: entry.value for entry in stored}
        self.writes: dict[Address, Put | Remove] = {}

    def put(self, address: Address, value: T, **options: Any) -> None:
        """`options` are fields of `Put`."""
        self.values[address] = value
        put, planned = self.stored.put(address, value), self.writes.get(address)
        if isinstance(planned, Remove):
            options.pop("new_storage", None)  # It moves between owners, and keeps its messages.
        elif planned is not None:
            put = structs.replace(planned, body=put.body)
            options = {name: each for name, each in options.items() if each not in (None, False)}
        self.writes[address] = structs.replace(put, **options)

    def set(self, address: Address, value: T | None) -> None:
        """Write only if that changes something."""
        if value is None:
            self.remove(address)
        elif value != self.values.get(address):
            self.put(address, value)

    def touch(self, address: Address) -> None:
        """Give it a new version, so that calls which rest on the present one start again."""
        if address in self.values and address not in self.writes:
            self.put(address, self.values[address])

    def remove(self, address: Address, discard: Discard | None = None, **options: Any) -> None:
        """`options` are fields of `Remove`."""
        self.values.pop(address, None)
        self.writes.pop(address, None)
        if entry := self.stored.get(address):
            self.writes[address] = structs.replace(entry.removed(), discard=discard, **options)


class View(Generic[T]):
    """The resources of one kind as the owner sees them. What it changes goes into the report."""

    def __init__(self, change_set: ChangeSet, declarable: Declarable[T]) -> None:
        self.documents = change_set.documents(declarable.kind, declarable.document)
        self.get = self.documents.values.get
        self._change_set = change_set
        self._owner = change_set.owner
        self._declarable = declarable
        self._ownerships = change_set.documents("ownership", Ownership)
        self._claimed: dict[Address, str] = {}

    @cached_property
    def _in_every_region(self) -> dict[tuple[str, str], Address]:
        return {
            (address.account, address.name): address
            for address, value in self.documents.values.items()
            if self._declarable.from_config_file(value)
        }

    def find(self, address: Address) -> Address:
        """What the address means to a client: the region's own, or else the config file's."""
        if address in self.documents.values:
            return address
        return self._in_every_region.get((address.account, address.name), address)

    def resolve(self, address: Address) -> Address:
        """What it means in a spec.

        The config file's resources keep their region when the server's changes, and with it
        their messages and ARNs. So the file means those, even where the region has its own.
        """
        if self._owner.is_config_file:
            return self._in_every_region.get((address.account, address.name), address)
        return self.find(address)

    def owner_of(self, address: Address) -> str | None:
        if ownership := self._ownerships.values.get(self._ownership_address(address)):
            return ownership.owner
        return CONFIG_FILE if self._said_by_config_file(address) else None

    def claim(self, where: str, address: Address) -> Any:
        """Make sure that the owner may declare it. Gives what the owner last said of it, if any."""
        owner, kind = self.owner_of(address), self._declarable.kind
        if self._claimed.setdefault(address, where) != where:
            raise SpecError(where, f"{self._claimed[address]} is the same {kind}. Remove one.")
        if owner not in (None, self._owner.name):
            raise SpecError(where, f"this {kind} belongs to {owner}. Remove it here, or there.")
        adopts = self._owner.is_config_file or self._change_set.specs.adopts
        adopts |= kind == "queue" and address.name in self._change_set.specs.left_behind
        may_adopt = adopts and self._declarable.adoptable
        present = self.get(address)
        is_taken = present is not None and not self._declarable.is_implicit(present)
        if owner is None and is_taken and not may_adopt:
            raise SpecError(
                where,
                f"this {kind} already exists, and was created over the API."
                " Rename it here, or leave it out until you have deleted the other.",
            )
        return self.earlier(address)

    def owned(self) -> list[Address]:
        """What an owner other than the config file has."""
        prefix = f"{self._declarable.kind}/"
        return [
            address._replace(name=address.name.removeprefix(prefix))
            for address, ownership in self._ownerships.values.items()
            if ownership.owner == self._owner.name and address.name.startswith(prefix)
        ]

    def earlier(self, address: Address) -> Any:
        if self._owner.is_config_file:
            return self._said_by_config_file(address)
        ownership = self._ownerships.values.get(self._ownership_address(address))
        if ownership is None or ownership.owner is None:
            return None
        return msgspec.convert(ownership.declaration, self._declarable.declaration)

    def declare(
        self,
        address: Address,
        value: T,
        declaration: object,
        keys: Callable[[T], Keys],
        **options: Any,
    ) -> bool:
        """Make a claimed resource `value`. True if it is written. `options` are fields of `Put`."""
        before, is_adopted = self.get(address), self.owner_of(address) is None
        if self._owner.is_config_file:
            self._in_every_region[address.account, address.name] = address
            self._set_ownership(address, None)
        else:
            as_stored = msgspec.json.decode(msgspec.json.encode(declaration))
            label = self._claimed.get(address, "").partition(".")[0]
            self._set_ownership(address, Ownership(self._owner.name, as_stored, label))
        detail = ""
        if before is not None and value != before:
            detail = ", ".join(_differences(keys(before), keys(value)))
        if before is None:
            self._report("create", address, value)
        elif is_adopted or detail:
            self._report("adopt" if is_adopted else "update", address, value, detail)
        if value != before:
            new_storage = before is None and self._declarable.has_storage
            self.documents.put(address, value, new_storage=new_storage, **options)
        return value != before

    def dropped(self) -> list[Address]:
        """What the owner has, and has not claimed. That of another account is left alone.

        What the specs retain is released here, and so is not among them.
        """
        is_config_file = self._owner.is_config_file
        candidates = self._in_every_region.values() if is_config_file else self.owned()
        owned = [each for each in candidates if self.owner_of(each) == self._owner.name]
        self._change_set.other_accounts |= {each.account for each in owned} - {self._owner.account}
        dropped = []
        for address in owned:
            if address.account != self._owner.account or address in self._claimed:
                continue
            ownership = self._ownerships.values.get(self._ownership_address(address))
            if ownership and ownership.label in self._change_set.specs.retained:
                self.release(address, RETAINED)
            else:
                dropped.append(address)
        return dropped

    def delete(self, address: Address, discard: Discard | None = None, **options: Any) -> None:
        """`options` are fields of `Remove`."""
        if (value := self.get(address)) is not None:
            self._report("delete", address, value)
        self.documents.remove(address, discard, **options)
        self._set_ownership(address, None)

    def release(self, address: Address, detail: str) -> None:
        """Keep a dropped resource, without an owner."""
        if (value := self.get(address)) is not None:
            self._report("keep", address, value, f"it is no longer declared, but {detail}")
        looks_declared = self._said_by_config_file(address) is not None
        self._set_ownership(address, Ownership(None) if looks_declared else None)

    def _said_by_config_file(self, address: Address) -> Any:
        value = self.get(address)
        return None if value is None else self._declarable.from_config_file(value)

    def _ownership_address(self, address: Address) -> Address:
        return _ownership_address(self._declarable.kind, address)

    def _set_ownership(self, address: Address, ownership: Ownership | None) -> None:
        self._ownerships.set(self._ownership_address(address), ownership)

    def _report(self, action: Any, address: Address, value: T, detail: str = "") -> None:
        title = self._declarable.title(address, value)
        self._change_set.changes.append(Change(action, self._declarable.kind, title, detail))


def stored_ownership(core: Core, key: DocumentKey) -> Ownership | None:
    """None for a resource that was never declared, and for one that the config file has."""
    ownerships = core.catalog.collection("ownership", Ownership)
    entry = ownerships.get(_ownership_address(key.kind, key.address))
    return entry.value if entry else None


def _ownership_address(kind: str, address: Address) -> Address:
    return address._replace(name=f"{kind}/{address.name}")


def merged_tags(present: Tags, earlier: Any, declared: Tags) -> Tags:
    """A tag that the owner has dropped goes. One that it never set came over the API, and stays."""
    dropped = earlier.tags if earlier else ()
    return {key: value for key, value in present.items() if key not in dropped} | declared


def attribute_keys(attributes: Mapping[str, str]) -> dict[str, object]:
    return {key_of_attribute(name): value for name, value in attributes.items()}


@lru_cache
def key_of_attribute(name: str) -> str:
    """AWS's name in snake case."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _differences(before: Keys, after: Keys, prefix: str = "") -> Iterator[str]:
    for key in {**before, **after}:
        old, new, name = before.get(key), after.get(key), prefix + _shown(key)
        if old == new:
            continue
        if isinstance(old, Mapping) or isinstance(new, Mapping):
            yield from _differences(old or {}, new or {}, f"{name}.")  # type: ignore[arg-type]
        elif _can_show(old) and _can_show(new):
            yield f"{name} {_shown(old)} -> {_shown(new)}"
        else:
            yield f"{name} {'set' if old is None else 'removed' if new is None else 'changed'}"


def _can_show(value: object) -> bool:
    return not isinstance(value, Secret) and len(_shown(value)) <= _SHOWN_CHARACTERS_MAX


def _shown(value: object) -> str:
    """On one line, and harmless to a terminal."""
    if value is None:
        return "none"
    if isinstance(value, str) and value.isprintable() and re.fullmatch(r"[^ ,]+|\{.*\}", value):
        return value
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)
