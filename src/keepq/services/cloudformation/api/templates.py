"""Gets the template that a request names, and checks what can be checked without its parameters."""

import asyncio
import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote, urlsplit

from keepq.base.address import Caller
from keepq.base.errors import AwsError
from keepq.services.cloudformation.api import shapes
from keepq.services.cloudformation.errors import (
    Place,
    TemplateError,
    ValidationError,
    shown,
    suggestion,
)
from keepq.services.cloudformation.templates.parameters import Declaration, declarations
from keepq.services.cloudformation.templates.parsing import TEMPLATE_BYTES_MAX
from keepq.services.cloudformation.templates.template import Template, check_resources
from keepq.services.registry import Services

_BUCKET_IN_HOST = re.compile(
    r"(.+?)\.(s3([.-][a-z0-9.-]+)?\.amazonaws\.com(\.cn)?|(s3(\.[a-z0-9-]+)?\.)?localhost)"
)
_VARIABLE = re.compile(r"\$\{([A-Za-z0-9]+)[.}]")


async def text_of(services: Services, caller: Caller, request: shapes.WithTemplate) -> str:
    """A URL only names an object in one of this server's buckets, whatever its host."""
    if (request.template_body is None) == (request.template_url is None):
        raise ValidationError("Exactly one of TemplateBody or TemplateUrl must be specified.")
    if request.template_url is None:
        return request.template_body or ""
    try:
        bucket, key = _object_at(request.template_url)
        return (await services.s3.read(caller, bucket, key, TEMPLATE_BYTES_MAX)).decode()
    except UnicodeDecodeError:
        raise ValidationError("The template is not UTF-8 text. Save it as that.") from None
    except (AwsError, ValueError) as error:
        if isinstance(error, AwsError) and error.status >= 500:
            raise
        raise ValidationError(
            "TemplateURL must name an object in one of this server's buckets, since keepq fetches"
            f" no URL. {shown(error)}"
        ) from None


def _object_at(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    path = unquote(parts.path).removeprefix("/")
    if parts.scheme == "s3":
        return parts.netloc, path
    if found := _BUCKET_IN_HOST.fullmatch(parts.hostname or ""):
        return found[1], path
    bucket, _, key = path.partition("/")
    return bucket, key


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
    try:
        graph.prepare()
    except CycleError as error:
        cycle = error.args[1][:0:-1]
        problem = f"Circular dependency between resources: [{shown(', '.join(cycle))}]"
        raise TemplateError(("Resources", cycle[0]), problem) from None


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
