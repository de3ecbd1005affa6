"""A template's sections, checked for their form, and the way from a mistake to its line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from keepq.services.cloudformation.errors import Place, TemplateError, shown, suggestion
from keepq.services.cloudformation.templates.parsing import line_of, parse
from keepq.services.cloudformation.templates.values import as_map, as_text

RESOURCES_MAX = 2_000
SAM = "AWS::Serverless-2016-10-31"
LANGUAGE_EXTENSIONS = "AWS::LanguageExtensions"

_MAPS = ("Parameters", "Mappings", "Conditions", "Rules", "Resources", "Outputs", "Globals")
_SECTIONS = (*_MAPS, "AWSTemplateFormatVersion", "Description", "Metadata", "Transform", "Hooks")
_RESOURCE_KEYS = (
    *("Type", "Properties", "Condition", "DependsOn", "Metadata", "Version"),
    *("DeletionPolicy", "UpdateReplacePolicy", "CreationPolicy", "UpdatePolicy"),
)
_LOGICAL_ID = re.compile(r"[A-Za-z0-9]{1,255}")
_TYPE = re.compile(r"[\w@-]{1,64}(::[\w@-]{1,64}){1,3}", re.ASCII)


class Template:
    """Raises `TemplateError`. `file` is named in errors."""

    def __init__(self, text: str, file: str = "") -> None:
        self.text, self.file = text, file
        self.sections: dict[str, Any] = {}
        """As written. Each of those that are maps is there, if only empty."""
        with self.locating():
            self.sections = _checked_sections(parse(text))
            self.transforms = _transforms(self.sections.get("Transform"))
            description = self.sections.get("Description")
            self.description = description and as_text(description, ("Description",))

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Give errors their file and line."""
        try:
            yield
        except TemplateError as error:
            line = error.line or (self.line_of(error.place) if error.place else None)
            raise TemplateError(error.place, error.problem, line, self.file) from None

    def line_of(self, place: Place) -> int | None:
        if not self.sections and len(place) > 2:
            return None  # It was refused as too deep, which YAML's composer does not survive.
        written = self.sections.get("Resources", {})
        if place[0] == "Resources" and len(place) > 3 and self._is_global(place[1], place[3]):
            return line_of(self.text, ("Globals", "Function", *place[3:]))
        if place[0] != "Resources" or not place[1:] or place[1] in written:
            return line_of(self.text, place)
        # A transform names what it adds after the resource, and the event, that it comes from.
        name = str(place[1])
        source = max((each for each in written if name.startswith(each)), key=len, default="")
        event = name.removeprefix(source)
        return line_of(self.text, ("Resources", source, "Properties", "Events", event, *place[2:]))

    def _is_global(self, logical_id: object, key: object) -> bool:
        match self.sections["Resources"].get(logical_id), self.sections["Globals"].get("Function"):
            case {"Type": "AWS::Serverless::Function", "Properties": dict(own)}, dict(shared):
                return key in shared and key not in own
        return False


def check_resources(resources: dict[str, Any]) -> None:
    """After the transforms."""
    if len(resources) > RESOURCES_MAX:
        raise TemplateError(("Resources",), f"there are over {RESOURCES_MAX}. Split the stack.")
    for logical_id, resource in resources.items():
        place = "Resources", logical_id
        if logical_id == "Fn::Transform":
            raise TemplateError(place, "it is a macro, or includes a file that is not here.")
        if not _LOGICAL_ID.fullmatch(logical_id):
            raise TemplateError(place, "a logical id has up to 255 letters and digits. Rename it.")
        check_keys(as_map(resource, place), _RESOURCE_KEYS, place)
        kind = (resource or {}).get("Type")
        if not isinstance(kind, str) or not _TYPE.fullmatch(kind):
            raise TemplateError((*place, "Type"), "give it a type, such as AWS::SQS::Queue.")
        if kind.startswith("AWS::Serverless::"):
            raise TemplateError(
                (*place, "Type"), f"{kind} is not known. SAM's types need `Transform: {SAM}`."
            )


def check_keys(given: dict[str, Any], known: tuple[str, ...], place: Place) -> None:
    for key in given:
        if key not in known:
            advice = suggestion(key, known) or f" The keys are {', '.join(known)}."
            raise TemplateError((*place, key), f"unknown key.{advice}")


def _checked_sections(document: object) -> dict[str, Any]:
    if not isinstance(document, dict):
        raise TemplateError((), "it is not a template, which is a map with the key Resources.")
    if "service" in document and "provider" in document:
        raise TemplateError((), "run `serverless package`, and use its folder .serverless.")
    check_keys(document, _SECTIONS, ())
    sections = document | {name: as_map(document.get(name), (name,)) for name in _MAPS}
    if not sections["Resources"]:
        raise TemplateError(("Resources",), "at least one resource is required.")
    return sections


def _transforms(value: object) -> list[str]:
    given = value if isinstance(value, list) else [] if value is None else [value]
    names = [each.get("Name") if isinstance(each, dict) else each for each in given]
    for name in names:
        # That of Secrets Manager adds only rotation, which would be a placeholder.
        if name not in (SAM, LANGUAGE_EXTENSIONS) and "AWS::SecretsManager-" not in str(name):
            raise TemplateError(
                ("Transform",),
                f"keepq does not run the transform {shown(name)}. It has {SAM} and"
                f" {LANGUAGE_EXTENSIONS}.",
            )
    return [str(name) for name in names]
