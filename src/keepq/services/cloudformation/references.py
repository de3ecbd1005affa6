"""Answers a template's references, and puts its resources in the order that those need."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

from keepq.services.cloudformation.errors import Place, TemplateError, Warn, shown, suggestion
from keepq.services.cloudformation.neighbours import Neighbours, exported, look_up
from keepq.services.cloudformation.resource_types.base import Identity
from keepq.services.cloudformation.resource_types.placeholders import attribute_of
from keepq.services.cloudformation.templates.intrinsics import Evaluator, StandIn, Unknown

CDK_BOOTSTRAP_PARAMETER = re.compile(r"/cdk-bootstrap/[^/]+/version")
CDK_BOOTSTRAP_VERSION = "99"
"""keepq needs no bootstrap, so it passes for one that is newer than any app asks for."""


class References:
    def __init__(self, name: str, region: str, neighbours: Neighbours, warn: Warn) -> None:
        self.names: Mapping[str, Any] = {}
        """All the template's resources, whether their conditions hold or not."""
        self.identities: dict[str, Identity] = {}
        self.placeholders: set[str] = set()
        self.imports: set[str] = set()
        self.secrets: set[str] = set()
        self._name, self._region, self._neighbours, self._warn = name, region, neighbours, warn

    @cached_property
    def exporters(self) -> dict[str, str]:
        return self._neighbours.exporters(but=self._name)

    @cached_property
    def stored_values(self) -> dict[tuple[str, str], str]:
        return self._neighbours.stored_values(but=self._name)

    def resource(self, logical_id: str, attribute: str | None, place: Place) -> Any:
        if (identity := self.identities.get(logical_id)) is None:
            raise TemplateError(place, self._why_missing(logical_id, place))
        if logical_id in self.placeholders:
            if attribute is None:
                return StandIn(identity.ref)
            return attribute_of(identity, attribute, self._region)
        if attribute is not None and attribute not in identity.attributes:
            known = ", ".join(identity.attributes) or "none"
            problem = f"{logical_id} has no attribute {shown(attribute)}. It has {known}."
            raise TemplateError(place, problem)
        return identity.ref if attribute is None else identity.attributes[attribute]

    def export(self, name: str, place: Place) -> str:
        if name not in self.exporters:
            advice = suggestion(name, self.exporters) or " Deploy the stack that has it first."
            raise TemplateError(place, f"No export named {shown(name)} found.{advice}")
        self.imports.add(name)
        return exported(self._neighbours.contents(self.exporters[name]))[name]

    def stored_value(self, service: str, key: str, place: Place) -> str | None:
        if service == "ssm" and CDK_BOOTSTRAP_PARAMETER.fullmatch(key):
            return CDK_BOOTSTRAP_VERSION
        value = look_up(self.stored_values, service, key)
        if value is None:
            store = "a secret" if service == "secretsmanager" else "an SSM parameter"
            self._warn(
                place, f"no stack declares {store} {shown(key)}, so the text stays as it is."
            )
        elif service != "ssm":
            self.secrets.add(value)
        return value

    def _why_missing(self, name: str, place: Place) -> str:
        if name not in self.names:
            return f"there is no parameter or resource {shown(name)}.{suggestion(name, self.names)}"
        if place[0] in ("Conditions", "Rules") or not self.identities:
            return f"the resource {name} cannot be used here, or its condition is false."
        return f"{name} is left out, since its condition is false. Guard this with the same one."


class _Recorder:
    """Notes which resources a value refers to, before any is known."""

    def __init__(self, references: References) -> None:
        self.found: dict[str, None] = {}
        self.export = references.export

    def resource(self, logical_id: str, attribute: str | None, place: Place) -> Any:
        self.found[logical_id] = None
        return StandIn(logical_id)

    def stored_value(self, service: str, key: str, place: Place) -> None:
        return None


def in_order(
    resources: dict[str, Any],
    sections: dict[str, Any],
    parameters: Mapping[str, Any],
    references: References,
) -> list[str]:
    """Mistakes in references are left for their evaluation to report."""
    recorder = _Recorder(references)
    evaluator = Evaluator(sections, parameters, recorder)
    graph: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(resources, ()))
    for logical_id, resource in resources.items():
        place, recorder.found = ("Resources", logical_id), {}
        given = resource.get("Properties")
        is_plain = isinstance(given, dict) and not any(key.startswith("Fn::") for key in given)
        for key, value in given.items() if is_plain else [("", given)]:
            with suppress(Unknown):
                evaluator.evaluate(value, (*place, "Properties", *filter(None, [key])))
        named = evaluator.evaluate(resource.get("DependsOn") or [], (*place, "DependsOn"))
        for name in map(str, named if isinstance(named, list) else [named]):
            if name not in references.names:
                problem = f"there is no resource {shown(name)}.{suggestion(name, resources)}"
                raise TemplateError((*place, "DependsOn"), problem)
            recorder.found[name] = None
        graph.add(logical_id, *(name for name in recorder.found if name in resources))
    try:
        return list(graph.static_order())
    except CycleError as error:
        cycle = error.args[1][:0:-1]
        problem = f"Circular dependency between resources: [{shown(', '.join(cycle))}]"
        raise TemplateError(("Resources", cycle[0]), problem) from None
