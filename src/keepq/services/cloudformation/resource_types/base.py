"""What a type of resource is given, and what it gives back.

A type is one function, which is called after those of all the resources that its own refers to.
It reads properties, declares specs, and returns what `Ref` and `Fn::GetAtt` will give. It commits
nothing. A property that it does not read is reported as ignored.
"""

import base64
import builtins
import hashlib
import json
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from uuid import UUID

from msgspec import Struct

from keepq.base.address import Address, Caller
from keepq.base.errors import AwsError
from keepq.resources.plans import Specs
from keepq.services.cloudformation.documents import NESTING, Notice, StackResource
from keepq.services.cloudformation.errors import Place, TemplateError, dotted, shown, suggestion
from keepq.services.cloudformation.resource_types import properties

if TYPE_CHECKING:
    from keepq.services.registry import Services

S = TypeVar("S", bound=Struct)

_SUFFIX_LENGTH = 12


class Identity(NamedTuple):
    ref: str
    attributes: Mapping[str, Any] = {}
    physical_id: str | None = None
    """If it is not `ref`."""
    rare_attributes: Mapping[str, Any] = {}
    """`Fn::GetAtt` gives these too, but an error does not list them."""


class Unsupported(Exception):
    """Makes the resource a placeholder. Raise it, with the reason, before declaring anything."""


class Naming(NamedTuple):
    property: str | None = None
    """The one that gives a name. A change of it replaces the resource."""
    length_max: int = 128
    lower_case: bool = False
    suffix: Callable[["Resource"], str] = lambda resource: ""


Translate = Callable[["Resource"], Awaitable[Identity]]


class ResourceType(NamedTuple):
    translate: Translate
    naming: Naming = Naming()
    replaced_by: tuple[str, ...] = ()
    """Properties. With "*", any."""


@dataclass(kw_only=True)
class StackContext:
    """What the resources of one deploy share."""

    address: Address
    id: str
    tags: dict[str, str]
    base_url: str
    services: "Services"
    caller: Caller
    folder: Path | None
    """That of the template, if it is the server's own file. Only then may local files be read."""
    project_folder: Path | None
    included_files: set[Path]
    is_preview: bool
    """Nothing will be committed, and artifacts may not have been uploaded yet."""
    specs: Specs
    placeholders: dict[str, str]
    """Logical ids by ARN and by physical id: this stack's so far, and other stacks'."""
    resources: dict[str, "Resource"] = field(default_factory=dict)
    """Those that have been translated, by logical id."""
    notices: list[Notice] = field(default_factory=list)
    labels: dict[tuple[str, str], str] = field(default_factory=dict)

    def arn(self, service: str, name: str) -> str:
        return self.address._replace(name=name).arn(service)

    def spec(self, kind: str, name: str) -> Any:
        """The stack's own spec of that name, or None."""
        return self.specs.of(kind).get(self.labels.get((kind, name), ""))

    def replace_spec(self, kind: str, name: str, spec: object) -> None:
        self.specs.by_kind[kind][self.labels[kind, name]] = spec


@dataclass(kw_only=True)
class Resource:
    stack: StackContext
    logical_id: str
    type: str
    properties: dict[str, Any]
    """Evaluated, but not yet typed. Reading them here does not count as using them."""
    metadata: dict[str, Any]
    naming: Naming
    seed: str
    created_at_ms: int
    earlier: StackResource | None
    """None if the resource is new, or is being replaced."""
    earlier_properties: dict[str, Any]
    state: dict[str, Any] = field(default_factory=dict)
    """Comes back as `earlier.state`. It is stored in the clear, as JSON."""
    generated_name: str | None = None
    is_retained: bool = False
    """By its DeletionPolicy."""
    _used: set[str] = field(default_factory=set)

    @property
    def id_in_template(self) -> str:
        return self.logical_id.rpartition(NESTING)[2]

    @property
    def place(self) -> Place:
        return "Resources", self.id_in_template, "Properties"

    @property
    def name(self) -> str:
        """The given one, or else one that is generated and lasts until a replacement."""
        if self.naming.property and (given := self.get(self.naming.property)):
            return str(given)
        if self.generated_name is None:
            self.generated_name = (self.earlier and self.earlier.generated_name) or self._new_name()
        return self.generated_name

    @property
    def uuid(self) -> str:
        """For a type that has an id in place of a name. It too lasts until a replacement."""
        digest = hashlib.sha256(f"{self.stack.id} {self.name}".encode()).digest()
        return str(UUID(bytes=digest[:16], version=4))

    def get(self, key: str, wanted: Any = str, default: Any = None) -> Any:
        """`wanted` is a scalar type, a list, a dict, a shape or `Any`, perhaps with a `Rule`."""
        self._used.add(key)
        if self.properties.get(key) is None:
            return default
        return properties.convert(self.properties[key], wanted, (*self.place, key), self._ignore_at)

    def require(self, key: str, wanted: Any = str) -> Any:
        if (value := self.get(key, wanted)) is None:
            raise properties.missing(self.place, key, self.properties)
        return value

    def read(self, shape: builtins.type[S], **fixed: Any) -> S:
        """The properties as a shape of the API, with its rules checked. `fixed` are not read."""
        fields = properties.fields_of(shape)
        self._used.update(key for key, each in fields.items() if each.name not in fixed)
        built: S = properties.build(shape, self.properties, self.place, self._ignore_at, fixed)
        return built

    def json_text(self, key: str) -> str | None:
        """A document, which a template may give as a map or as text."""
        value = self.get(key, Any)
        if value is None or isinstance(value, str):
            return value
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)

    def attributes(self, wanted: Mapping[str, Any]) -> dict[str, str]:
        """Those that are given, as the text that SQS and SNS take. `Any` stands for a document."""
        found = {}
        for key, kind in wanted.items():
            value = self.json_text(key) if kind is Any else self.get(key, kind)
            if value not in (None, "{}"):
                found[key] = str(value).lower() if kind is bool else str(value)
        return found

    def tags(self, key: str = "Tags") -> dict[str, str]:
        """With the stack's. A template may give them as a map or as a list."""
        if isinstance(self.properties.get(key), dict):
            return self.stack.tags | dict(self.get(key, dict[str, str]))
        return self.stack.tags | {tag.key: tag.value for tag in self.get(key, list[_Tag], [])}

    def given_values(self) -> dict[str, Any]:
        """The properties, and the members of their maps by dotted names, for `Fn::GetAtt`."""
        maps = ((key, each) for key, each in self.properties.items() if isinstance(each, dict))
        members = {f"{key}.{name}": value for key, each in maps for name, value in each.items()}
        return self.properties | members

    def declare(self, kind: str, spec: object, *, part: str = "", **keys: str) -> None:
        """`part` tells several specs of a kind apart. `keys` gives, for each key that the plan may
        blame, the property, unless that is the same in Pascal case.
        """
        label = f"{self.logical_id}.{part}" if part else self.logical_id
        self.stack.specs.by_kind.setdefault(kind, {})[label] = spec
        self.stack.labels[kind, getattr(spec, "name", label)] = label
        for key, name in keys.items():
            self.stack.specs.spellings[f"{label}.{key}"] = f"{self.logical_id}.{name}"

    def error(self, key: str | None, problem: str) -> TemplateError:
        """`key` may lead into a property, as in `Targets[0].Arn`."""
        steps = [int(n) if n else name for n, name in re.findall(r"\[(\d+)]|([^.[]+)", key or "")]
        return TemplateError((*self.place, *steps) if steps else self.place[:2], problem)

    @contextmanager
    def blaming(self, key: str | None) -> Iterator[None]:
        """Turn a refusal by one of the API's rules into an error that names the property."""
        try:
            yield
        except AwsError as error:
            if isinstance(error, TemplateError) or error.status >= 500:
                raise
            raise self.error(key, error.message) from None

    def warn(self, text: str) -> None:
        self.stack.notices.append(Notice(self.logical_id, text))

    def ignore(self, key: str, reason: str = "") -> None:
        """For a property, or a dotted part of one, that was read but has no effect."""
        self._used.add(key)
        self.warn(f"{key} is ignored" + (f": {reason}." if reason else "."))

    def report_unused(self) -> None:
        for key, value in self.properties.items():
            if key not in self._used and value not in (None, "", [], {}):
                self.warn(f"{shown(key)} is ignored.{suggestion(key, self._used)}")

    def _ignore_at(self, place: Place, advice: str) -> None:
        self.warn(f"{dotted(place[len(self.place) :])} is ignored.{advice}")

    def _new_name(self) -> str:
        """As on AWS, the stack's name and the logical id share the room that there is."""
        digest = base64.b32encode(hashlib.sha256(self.seed.encode()).digest()).decode()
        ending = f"-{digest[:_SUFFIX_LENGTH]}{self.naming.suffix(self)}"
        room, stack = self.naming.length_max - len(ending) - 1, self.stack.address.name
        stack = stack[: max(room // 2, room - len(self.id_in_template))].rstrip("-")
        name = f"{stack}-{self.id_in_template[: room - len(stack)]}{ending}"
        return name.lower() if self.naming.lower_case else name


class _Tag(Struct, rename="pascal"):
    key: str
    value: str = ""
