"""Gets the template that a request names, and checks what can be checked without its parameters."""

import asyncio
import re
from collections.abc import Iterator
from graphlib import TopologicalSorter
from typing import Any

from keepq.base.address import Caller
from keepq.services.cloudformation.api import shapes
from keepq.services.cloudformation.errors import (
    Place,
    TemplateError,
    ValidationError,
    shown,
    suggestion,
)
from keepq.services.cloudformation.locations import read_url
from keepq.services.cloudformation.references import ordered
from keepq.services.cloudformation.templates.parameters import Declaration, declarations
from keepq.services.cloudformation.templates.template import Template, check_resources
from keepq.services.registry import Services

_VARIABLE = re.compile(r"\$\{([A-Za-z0-9]+)[.}]")


async def text_of(services: Services, caller: Caller, request: shapes.WithTemplate) -> str:
    if (request.template_body is None) == (request.template_url is None):
        raise ValidationError("Exactly one of TemplateBody or TemplateUrl must be specified.")
    if request.template_url is None:
        return request.template_body or ""
    return await read_url(services, caller, request.template_url)


async def validated(text: str) -> tuple[Template, dict[str, Declaration]]:
    return await asyncio.to_thread(_validated, text)


def _validated(text: str) -> tuple[Template, dict[str, Declaration]]:
    try:
        template = Template(text)
        declared = declarations(template)
        if not template.transforms and "Fn::Transform" not in text and "!Transform" not in text:
            with template.locating():
                check_resources(template.sections["Resources"])
                _check_references(template.sections)
    except TemplateError as error:
        raise ValidationError(f"Template format error: {error.message}") from None
    return template, declared


def _check_references(sections: dict[str, Any]) -> None:
    resources = sections["Resources"]
    known = resources.keys() | sections["Parameters"].keys()
    graph: TopologicalSorter[str] = TopologicalSorter()
    for section, member in (("Resources", "Properties"), ("Outputs", "Value")):
        for logical_id, given in sections[section].items():
            if not isinstance(given, dict):
                continue
            found = list(_references(given.get(member), (section, logical_id, member)))
            named = given.get("DependsOn")
            for name in named if isinstance(named, list) else [named]:
                if isinstance(name, str):
                    found.append((name, (section, logical_id, "DependsOn")))
            for name, place in found:
                if name not in known and not name.startswith("AWS::"):
                    problem = f"Unresolved resource dependencies [{shown(name)}]."
                    raise TemplateError(place, problem + suggestion(name, known))
            if section == "Resources":
                graph.add(logical_id, *(name for name, _ in found))
    ordered(graph)


def _references(value: object, place: Place) -> Iterator[tuple[str, Place]]:
    """Those that hold under any condition. A deploy checks the others."""
    match value:
        case {"Fn::If": _}:
            pass
        case {"Ref": str(name), **others} if not others:
            yield name, place
        case {"Fn::GetAtt": str(name) | [str(name), *_]}:
            yield name.partition(".")[0], place
        case {"Fn::Sub": str(text)}:
            yield from ((name, place) for name in _VARIABLE.findall(text))
        case dict():
            for key, each in value.items():
                yield from _references(each, (*place, key))
        case list():
            for index, each in enumerate(value):
                yield from _references(each, (*place, index))


def resource_types(template: Template) -> list[str]:
    resources = template.sections["Resources"].values()
    return sorted({str(each.get("Type")) for each in resources if isinstance(each, dict)})


def facts(template: Template) -> dict[str, Any]:
    """The members of `TemplateFacts`."""
    has_iam = any(name.startswith("AWS::IAM::") for name in resource_types(template))
    return {
        "description": template.description,
        "capabilities": ["CAPABILITY_IAM"] if has_iam else None,
        "declared_transforms": template.transforms,
    }
