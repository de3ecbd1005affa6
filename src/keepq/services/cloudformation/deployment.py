"""What a deploy is asked for, and what it comes to."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from keepq.base.address import Address, Caller
from keepq.services.cloudformation.documents import Contents, Stack


@dataclass(frozen=True, kw_only=True)
class StackRequest:
    address: Address
    template: str
    parameters: dict[str, str] = field(default_factory=dict)
    """Those that are left out take their defaults."""
    tags: dict[str, str] = field(default_factory=dict)
    notification_arns: tuple[str, ...] = ()
    base_url: str
    """Of queue URLs."""
    caller: Caller
    """Artifacts are read with its rights. Whether it may deploy is not checked here."""
    file: Path | None = None
    """Given only for a template of the server's own, whose code runs where it lies."""
    project_folder: Path | None = None
    """Where such code finds its virtualenv or its node_modules."""
    included_files: set[Path] = field(default_factory=set)
    """Is told of each snippet and nested template that is looked for, even if the deploy fails."""


class PropertyChange(NamedTuple):
    name: str
    before: Any
    after: Any
    """Either may be None, or a secret."""
    requires_recreation: bool


class ResourceChange(NamedTuple):
    action: Literal["Add", "Modify", "Remove"]
    logical_id: str
    type: str
    physical_id: str
    """As it will be, or of what is removed."""
    replacement: bool = False
    properties: tuple[PropertyChange, ...] = ()
    is_retained: bool = False
    """What is removed or replaced stays, outside the stack, by its policy."""


class Deployment(NamedTuple):
    address: Address
    earlier: Stack | None
    stack: Stack
    """For a stack that is deleted, one without resources, which is not stored."""
    contents: Contents
    changes: list[ResourceChange]
    """In the order of their dependencies, with removals last."""
    has_changes: bool
    """Also if only the template's text, a parameter, a tag or an output differs."""
