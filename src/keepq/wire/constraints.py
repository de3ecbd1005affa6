"""The ranges and patterns of a service model, refused in the words of AWS's newer services."""

import re
from dataclasses import dataclass
from functools import cache

import msgspec

from keepq.base.errors import AwsError
from keepq.base.text import excerpt
from keepq.wire.shapes import Shape

_NESTED = (list, Shape)


class ValidationException(AwsError):
    """A broken constraint of the service model. `rule` goes on from "Member must"."""

    def __init__(self, value: object, field: str, rule: str) -> None:
        shown = "null" if value is None else f"'{excerpt(str(value))}'"
        super().__init__(
            f"1 validation error detected: Value {shown} at '{field}'"
            f" failed to satisfy constraint: Member must {rule}"
        )


def missing(member: str) -> ValidationException:
    return ValidationException(None, _camel_case(member), "not be null")


@dataclass(frozen=True, kw_only=True)
class Rule:
    """Annotates a member: `Annotated[int | None, Rule(least=1)]`.

    The bounds are on a number's value, and on the length of anything else. `pattern` and `one_of`
    apply to text, and to each item of a list.
    """

    least: int | None = None
    most: int | None = None
    pattern: str | None = None
    one_of: tuple[str, ...] = ()

    def broken_by(self, value: int | str | list[str]) -> str | None:
        measure, size = ("value", value) if isinstance(value, int) else ("length", len(value))
        if self.least is not None and size < self.least:
            return f"have {measure} greater than or equal to {self.least}"
        if self.most is not None and size > self.most:
            return f"have {measure} less than or equal to {self.most}"
        for item in value if isinstance(value, list) else [str(value)]:
            if self.pattern and not re.fullmatch(self.pattern, item, re.ASCII):
                return f"satisfy regular expression pattern: {self.pattern}"
            if self.one_of and item not in self.one_of:
                return f"satisfy enum value set: [{', '.join(self.one_of)}]"
        return None


def check(value: object, path: str = "") -> None:
    """Apply the rules of a shape and of the shapes within it."""
    if isinstance(value, list):
        for position, item in enumerate(value, 1):
            if isinstance(item, _NESTED):
                check(item, f"{path}{position}.member.")
    elif isinstance(value, Shape):
        for attribute, name, rule in _rules(type(value)):
            member = getattr(value, attribute)
            if member is None:
                continue
            if rule and (broken := rule.broken_by(member)):
                raise ValidationException(member, path + name, broken)
            if isinstance(member, _NESTED):
                check(member, f"{path}{name}.")


def _camel_case(name: str) -> str:
    return name[:1].lower() + name[1:]


@cache
def _rules(shape: type[Shape]) -> list[tuple[str, str, Rule | None]]:
    rules = []
    for field in msgspec.structs.fields(shape):
        notes = getattr(field.type, "__metadata__", ())
        rule = next((note for note in notes if isinstance(note, Rule)), None)
        rules.append((field.name, _camel_case(field.encode_name), rule))
    return rules
