"""A template's parameters: their declarations, and the values that a deploy gives them."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from keepq.services.cloudformation.errors import Place, TemplateError, Warn, shown, suggestion
from keepq.services.cloudformation.templates import values
from keepq.services.cloudformation.templates.template import Template, check_keys

_KEYS = (
    *("Type", "Default", "Description", "NoEcho", "ConstraintDescription", "AllowedValues"),
    *("AllowedPattern", "MinLength", "MaxLength", "MinValue", "MaxValue"),
)
_TYPE = re.compile(r"String|Number|CommaDelimitedList|List<.+>|AWS::.+")
_FROM_SSM = "AWS::SSM::Parameter::Value<"


class Declaration(NamedTuple):
    name: str
    type: str
    default: str | None
    no_echo: bool
    description: str | None
    constraints: dict[str, Any]

    @property
    def is_list(self) -> bool:
        return "List" in self.type.replace("Listener", "")

    @property
    def is_from_ssm(self) -> bool:
        return self.type.startswith(_FROM_SSM)

    def typed(self, text: str) -> str | list[str]:
        """What `Ref` gives. Even a number is text."""
        return [item.strip() for item in text.split(",")] if self.is_list else text


def declarations(template: Template) -> dict[str, Declaration]:
    with template.locating():
        return {
            name: _declaration(name, given)
            for name, given in template.sections["Parameters"].items()
        }


def checked_values(
    declared: Mapping[str, Declaration], given: Mapping[str, str], how_to_give: str, warn: Warn
) -> dict[str, str]:
    for name in given:
        if name not in declared:
            problem = f"the template has no parameter {shown(name)}.{suggestion(name, declared)}"
            raise TemplateError(("Parameters",), problem)
    if missing := [n for n, each in declared.items() if each.default is None and n not in given]:
        problem = f"[{', '.join(map(shown, missing))}] must have values.{how_to_give}"
        raise TemplateError(("Parameters",), problem)
    found = {name: given.get(name, each.default or "") for name, each in declared.items()}
    for name, declaration in declared.items():
        if not declaration.is_from_ssm:
            _check(declaration, found[name], warn)
    return found


def _declaration(name: str, value: object) -> Declaration:
    place = "Parameters", name
    given = {key: each for key, each in values.as_map(value, place).items() if each is not None}
    check_keys(given, _KEYS, place)
    if not _TYPE.fullmatch(str(given.get("Type"))):
        advice = "give it a type, such as String, Number or CommaDelimitedList."
        raise TemplateError((*place, "Type"), advice)

    def text(key: str) -> str | None:
        return values.as_text(given[key], (*place, key)) if key in given else None

    no_echo = values.as_boolean(given.get("NoEcho", False), (*place, "NoEcho"))
    return Declaration(name, given["Type"], text("Default"), no_echo, text("Description"), given)


def _check(declaration: Declaration, text: str, warn: Warn) -> None:
    """The value may be a secret, so it is not quoted."""
    place, typed = ("Parameters", declaration.name), declaration.typed(text)
    for item in typed if isinstance(typed, list) else [typed]:
        if rule := _broken_rule(declaration, item, place, warn):
            description = declaration.constraints.get("ConstraintDescription")
            note = f" {shown(description)}" if description else ""
            raise TemplateError(place, f"its value must {rule}.{note}")


def _broken_rule(declaration: Declaration, text: str, place: Place, warn: Warn) -> str | None:
    rules = declaration.constraints

    def bound(key: str, otherwise: float) -> float:
        return values.as_number(rules[key], (*place, key)) if key in rules else otherwise

    if "AllowedValues" in rules:
        at = (*place, "AllowedValues")
        allowed = [values.as_text(each, at) for each in values.as_list(rules["AllowedValues"], at)]
        if text not in allowed:
            return f"be one of {shown(', '.join(allowed))}"
    if declaration.type in ("Number", "List<Number>"):
        try:
            number = values.as_number(text, place)
        except TemplateError:
            return "be a number"
        if number < bound("MinValue", number):
            return f"be at least {rules['MinValue']}"
        return f"be at most {rules['MaxValue']}" if number > bound("MaxValue", number) else None
    if len(text) < bound("MinLength", 0):
        return f"have at least {rules['MinLength']} characters"
    if len(text) > bound("MaxLength", len(text)):
        return f"have at most {rules['MaxLength']} characters"
    if "AllowedPattern" in rules and not _matches(rules["AllowedPattern"], text, place, warn):
        return f"match the pattern {shown(rules['AllowedPattern'])}"
    return None


def _matches(pattern: object, text: str, place: Place, warn: Warn) -> bool:
    place = (*place, "AllowedPattern")
    try:
        return re.fullmatch(values.as_text(pattern, place), text) is not None
    except (re.error, OverflowError, RecursionError):  # AWS has Java's patterns.
        warn(place, "it is ignored, since Python cannot read this pattern.")
        return True
