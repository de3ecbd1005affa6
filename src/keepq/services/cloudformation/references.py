"""Answers a template's references, and puts its resources in the order that those need."""

from collections.abc import Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any

from keepq.services.cloudformation.errors import Place, TemplateError, Warn, shown, suggestion
from keepq.services.cloudformation.lookups import Lookups
from keepq.services.cloudformation.resource_types.base import Identity
from keepq.services.cloudformation.resource_types.placeholders import attribute_of
from keepq.services.cloudformation.templates.intrinsics import Evaluator, StandIn, Unknown


class References:
    def __init__(self, region: str, lookups: Lookups, warn: Warn) -> None:
        self.names: Mapping[str, Any] = {}
        """All the template's resources, whether their conditions hold or not."""
        self.export, self.output = lookups.export, lookups.output
        self._identities: dict[str, Identity] = {}
        self._placeholders: set[str] = set()
        self._region, self._lookups, self._warn = region, lookups, warn

    def add(self, logical_id: str, identity: Identity, *, is_placeholder: bool) -> None:
        self._identities[logical_id] = identity
        if is_placeholder:
            self._placeholders.add(logical_id)

    def resource(self, logical_id: str, attribute: str | None, place: Place) -> Any:
        if (identity := self._identities.get(logical_id)) is None:
            raise TemplateError(place, self._why_missing(logical_id, place))
        if logical_id in self._placeholders:
            if attribute is None:
                return StandIn(identity.ref)
            return attribute_of(identity, attribute, self._region)
        if attribute is None:
            return identity.ref
        if (value := {**identity.rare_attributes, **identity.attributes}.get(attribute)) is None:
            known = shown(", ".join(identity.attributes)) or "none"
            problem = f"{logical_id} has no attribute {shown(attribute)}. It has {known}."
            raise TemplateError(place, problem)
        return value

    def stored_value(self, service: str, key: str, place: Place) -> str | None:
        if (value := self._lookups.stored_value(service, key)) is None:
            store = "the secret" if service == "secretsmanager" else "the SSM parameter"
            problem = (
                f"no stack gives the value of {store} {shown(key)}, so the text stays as it is."
            )
            self._warn(place, problem)
        return value

    def _why_missing(self, name: str, place: Place) -> str:
        if name not in self.names:
            return f"there is no parameter or resource {shown(name)}.{suggestion(name, self.names)}"
        if place[0] in ("Conditions", "Rules") or not self._identities:
            return f"the resource {name} cannot be used here, or its condition is false."
        return f"{name} is left out, since its condition is false. Guard this with the same one."


class _Recorder:
    """Notes which resources a value refers to, before any is known."""

    def __init__(self, references: References) -> None:
        self.found: dict[str, None] = {}
        self.export, self.output = references.export, references.output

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
    return ordered(graph)


def ordered(graph: TopologicalSorter[str]) -> list[str]:
    try:
        return list(graph.static_order())
    except CycleError as error:
        cycle = error.args[1][:0:-1]
        problem = f"Circular dependency between resources: [{shown(', '.join(cycle))}]"
        raise TemplateError(("Resources", cycle[0]), problem) from None
