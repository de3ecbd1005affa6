"""What the stacks of one region offer each other: exports, stored values and placeholders."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from keepq.services.cloudformation.documents import Contents, Stack
from keepq.services.cloudformation.errors import ValidationError, shown

_NAME_PARTS_OF_SECRET_ARN = 7


class Neighbours:
    """By name. It follows the stacks that one transaction changes."""

    def __init__(self, stacks: dict[str, Stack], decrypt: Callable[[Stack], Contents]) -> None:
        self.stacks = stacks
        self._decrypt = decrypt
        self._contents: dict[str, Contents] = {}

    def contents(self, name: str) -> Contents:
        if name not in self._contents:
            self._contents[name] = self._decrypt(self.stacks[name])
        return self._contents[name]

    def put(self, name: str, stack: Stack, contents: Contents) -> None:
        self.stacks[name], self._contents[name] = stack, contents

    def exporters(self, but: str) -> dict[str, str]:
        """The names of stacks, by those of their exports."""
        return {key: name for name, each in self._others(but) for key in each.exports}

    def placeholders(self, but: str) -> dict[str, str]:
        return {
            reference: f"{logical_id} of the stack {name}"
            for name, stack in self._others(but)
            for logical_id, resource in stack.resources.items()
            if resource.placeholder
            for reference in filter(None, (resource.arn, resource.physical_id))
        }

    def stored_values(self, but: str) -> dict[tuple[str, str], str]:
        found: dict[tuple[str, str], str] = {}
        for name, stack in self._others(but):
            for logical_id, resource in stack.resources.items():
                if resource.type in STORES:
                    properties = self.contents(name).properties[logical_id]
                    found |= values_in(resource.type, resource.physical_id, properties)
        return found

    def check_imports(self, before: Mapping[str, str], name: str, others: Iterable[str]) -> None:
        """Refuse if one of `others` imports an export that is no longer as it was `before`."""
        after = exported(self.contents(name))
        for key, value in before.items():
            users = [each for each in others if key in self.stacks[each].imports]
            if users and after.get(key) != value:
                raise ValidationError(
                    f"Export {shown(key)} cannot be {'updated' if key in after else 'deleted'}"
                    f" as it is in use by {', '.join(sorted(users))}"
                )

    def _others(self, but: str) -> list[tuple[str, Stack]]:
        return [(name, stack) for name, stack in self.stacks.items() if name != but]


STORES = {
    "AWS::SSM::Parameter": ("ssm", "Value"),
    "AWS::SecretsManager::Secret": ("secretsmanager", "SecretString"),
}
"""Placeholders whose values templates can still read."""


def values_in(type_name: str, ref: str, properties: dict[str, Any]) -> dict[tuple[str, str], str]:
    """By service, and by name or ARN."""
    service, key = STORES[type_name]
    if properties.get(key) is None:
        return {}
    names = filter(None, (ref, properties.get("Name")))
    return {(service, str(name)): str(properties[key]) for name in names}


def look_up(values: Mapping[tuple[str, str], str], service: str, key: str) -> str | None:
    """`key` is as a dynamic reference has it, perhaps with a version or a member of JSON."""
    parts = key.split(":")
    if service != "secretsmanager":
        return values.get(("ssm", parts[0]))
    length = _NAME_PARTS_OF_SECRET_ARN if key.startswith("arn:") else 1
    text, member = values.get((service, ":".join(parts[:length]))), parts[length + 1 : length + 2]
    if text is None or not any(member):
        return text
    try:
        return str(json.loads(text)[member[0]])
    except (ValueError, LookupError, TypeError):
        return None


def exported(contents: Contents) -> dict[str, str]:
    outputs = (v for each in (contents, *contents.nested.values()) for v in each.outputs.values())
    return {each.export_name: each.value for each in outputs if each.export_name}
