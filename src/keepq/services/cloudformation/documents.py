"""What is kept of a stack. Field names here are a storage format."""

import zlib
from typing import Any

import msgspec
from msgspec import Struct

from keepq.base.address import Address
from keepq.encryption.master_key import MasterKey
from keepq.resources.plans import Owner

STACK_TYPE = "AWS::CloudFormation::Stack"
NESTING = "/"
"""Joins the logical ids of a nested stack and of a resource in it."""


class StackResource(Struct, frozen=True, kw_only=True, omit_defaults=True):
    type: str
    physical_id: str
    arn: str | None = None
    generated_name: str | None = None
    placeholder: str | None = None
    """Why keepq made nothing for it."""
    retain_on_delete: bool = False
    created_at_ms: int = 0
    updated_at_ms: int = 0
    state: dict[str, Any] = {}
    """What its type wants to know at the next update."""


class Notice(Struct, frozen=True):
    """Something that a deploy skipped or left. It holds no secret."""

    logical_id: str | None
    text: str

    def __str__(self) -> str:
        return f"{self.logical_id}: {self.text}" if self.logical_id else self.text


class Stack(Struct, frozen=True, kw_only=True):
    """The catalog's document, at the stack's name."""

    id: str
    """Its ARN."""
    status: str
    status_reason: str | None = None
    created_at_ms: int
    updated_at_ms: int | None = None
    deploys: int = 0
    """Those that were committed."""
    description: str | None = None
    tags: dict[str, str] = {}
    file: str | None = None
    """Its template's path, if it is the server's own."""
    resources: dict[str, StackResource] = {}
    """By logical id, each after those that it depends on."""
    notices: tuple[Notice, ...] = ()
    """Of the last deploy: each placeholder, ignored property and resource left behind."""
    left_behind: tuple[str, ...] = ()
    """The queues that updates have left for their messages, and that a later one may take back."""
    exports: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    ciphertext: bytes = b""
    """Its `Contents`."""
    termination_protection: bool = False
    disable_rollback: bool = False
    capabilities: tuple[str, ...] = ()
    notification_arns: tuple[str, ...] = ()
    role_arn: str | None = None
    change_set_id: str | None = None
    request_token: str | None = None
    """Of the last operation."""
    last_event_at_ms: int = 0

    @property
    def address(self) -> Address:
        return Address(self.id.split(":")[4], self.id.split(":")[3], self.name)

    @property
    def name(self) -> str:
        return self.id.split("/")[1]

    @property
    def uuid(self) -> str:
        return self.id.split("/")[2]

    def resources_in(self, nested_stack: str = "") -> dict[str, StackResource]:
        """Those of its own template, or of a nested stack's, by the ids that they have there."""
        paths = ((key.rpartition(NESTING), each) for key, each in self.resources.items())
        return {name: each for (parent, _, name), each in paths if parent == nested_stack}


class Parameter(Struct, frozen=True):
    value: str
    no_echo: bool = False
    resolved_value: str | None = None
    """If `value` names a parameter of Systems Manager."""


class Output(Struct, frozen=True):
    value: str
    description: str | None = None
    export_name: str | None = None


class Contents(Struct, frozen=True, kw_only=True):
    """The part of a stack that may hold secrets."""

    template: str = ""
    """As it was given."""
    processed_template: str | None = None
    """As JSON, if it has transforms."""
    parameters: dict[str, Parameter] = {}
    outputs: dict[str, Output] = {}
    properties: dict[str, dict[str, Any]] = {}
    """Each resource's, with their intrinsic functions evaluated."""
    nested: dict[str, "Contents"] = {}
    """The template, parameters and outputs of each nested stack, at any depth, by logical id."""


def encrypt_contents(master_key: MasterKey, stack_id: str, contents: Contents) -> bytes:
    return master_key.wrap(zlib.compress(msgspec.json.encode(contents)), f"stack {stack_id}")


def decrypt_contents(master_key: MasterKey, stack: Stack) -> Contents:
    if not stack.ciphertext:
        return Contents()
    compressed = master_key.unwrap(stack.ciphertext, f"stack {stack.id}")
    return msgspec.json.decode(zlib.decompress(compressed), type=Contents)


def stack_arn(address: Address, uuid: object) -> str:
    return address._replace(name=f"stack/{address.name}/{uuid}").arn("cloudformation")


def owner_of(address: Address) -> Owner:
    """Its name has the region, since roles and buckets have none to tell namesakes apart by."""
    return Owner(address.account, address.region, f"stack {address.name} in {address.region}")
