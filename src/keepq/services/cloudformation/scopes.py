"""One template of a deploy, which is the stack's own or a nested stack's, and its names' values."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from keepq.services.cloudformation import locations
from keepq.services.cloudformation.documents import NESTING, Notice, Output, Parameter
from keepq.services.cloudformation.errors import Place, TemplateError, dotted, shown
from keepq.services.cloudformation.lookups import Lookups
from keepq.services.cloudformation.references import References, in_order
from keepq.services.cloudformation.resource_types.base import Resource, StackContext
from keepq.services.cloudformation.templates import parameters, sam
from keepq.services.cloudformation.templates.expansion import Loops, include_snippets, simplified
from keepq.services.cloudformation.templates.intrinsics import Evaluator, Unknown
from keepq.services.cloudformation.templates.template import (
    LANGUAGE_EXTENSIONS,
    SAM,
    Template,
    check_keys,
    check_resources,
)
from keepq.services.cloudformation.templates.values import as_list, as_map, as_text

_POLICIES = {"Delete": False, "Snapshot": False, "Retain": True, "RetainExceptOnCreate": True}
"""Whether each keeps its resource."""


class Scope:
    """`parent` is the resource that stands for a nested stack."""

    def __init__(
        self,
        template: Template,
        context: StackContext,
        lookups: Lookups,
        pseudo_parameters: dict[str, Any],
        parent: Resource | None = None,
    ) -> None:
        self.template, self.context, self.parent = template, context, parent
        self.sections = dict(template.sections)
        self.references = References(context.address.region, lookups, self._warn)
        self._lookups, self._values = lookups, pseudo_parameters
        self._evaluator = Evaluator(self.sections, self._values, self.references)

    def in_stack(self, name: str) -> str:
        """What the whole stack calls one of this template's resources."""
        return f"{self.parent.logical_id}{NESTING}{name}" if self.parent else name

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Give errors their line, and take secrets out of them."""
        with self.template.locating():
            try:
                yield
            except TemplateError as error:
                problem = self._lookups.masked(error.problem)
                raise TemplateError(error.place, problem, error.line) from None
            except Unknown as error:
                raise TemplateError((), f"the template cannot be evaluated: {error}.") from None
            except RecursionError:
                problem = "they refer to each other too deeply."
                raise TemplateError(("Conditions",), problem) from None

    def take_parameters(self, given: Mapping[str, str]) -> dict[str, Parameter]:
        declared, taken = parameters.declarations(self.template), {}
        is_for_user = self.context.folder and not self.parent
        how = " Give each with --parameter NAME=VALUE." if is_for_user else ""
        for name, text in parameters.checked_values(declared, given, how, self._warn).items():
            declaration, resolved = declared[name], None
            if declaration.is_from_ssm:
                resolved = self.references.stored_value("ssm", text, ("Parameters", name)) or text
            if declaration.no_echo:
                self._lookups.secrets.update([text, resolved or text])
            self._values[name] = declaration.typed(resolved or text)
            is_passed_secret = bool(self.parent) and self._lookups.masked(text) != text
            taken[name] = Parameter(text, declaration.no_echo or is_passed_secret, resolved)
        self._check_rules()
        return taken

    async def resources(self) -> dict[str, dict[str, Any]]:
        """After the transforms, those whose conditions hold, in the order of their references."""
        await self._transform()
        order = await asyncio.to_thread(self._order)
        return {name: self.sections["Resources"][name] for name in order}

    def properties(self, given: dict[str, Any], place: Place, *, is_needed: bool) -> dict[str, Any]:
        place = (*place, "Properties")
        try:
            properties = as_map(self._evaluator.evaluate(given.get("Properties"), place), place)
        except Unknown as error:
            if is_needed:
                raise TemplateError(place, f"{error}.") from None
            return {}
        if is_needed:
            properties = self._evaluator.with_dynamic_references(properties, place)
        return properties

    def retains(self, given: dict[str, Any], place: Place, key: str) -> bool:
        place = (*place, key)
        policy = self._evaluator.evaluate(given.get(key), place) or "Delete"
        if as_text(policy, place) not in _POLICIES:
            raise TemplateError(place, f"use one of {', '.join(_POLICIES)}.")
        return _POLICIES[policy]

    def outputs(self) -> dict[str, Output]:
        outputs, text = {}, self._evaluator.text
        for name, value in self.sections["Outputs"].items():
            place = "Outputs", name
            given, export = as_map(value, place), None
            check_keys(given, ("Value", "Description", "Export", "Condition"), place)
            if not self._applies(given, place):
                continue
            result = text(given.get("Value"), (*place, "Value"))
            if "Export" in given:
                at = (*place, "Export")
                export = text(as_map(given["Export"], at).get("Name"), (*at, "Name"))
                self._lookups.add_export(export, result, at)
            description = text(given.get("Description") or "", (*place, "Description")) or None
            outputs[name] = Output(result, description, export)
        return outputs

    async def read(self, location: str) -> str:
        """A template that this one names. Raises `NotHere`."""
        context = self.context
        if "://" in location:
            return await locations.read_url(context.services, context.caller, location)
        if context.folder is None:
            advice = "a local path must be uploaded first, as `aws cloudformation package` does."
            raise locations.NotHere(advice)
        context.included_files.add(context.folder / location)
        return await locations.read_file(context.folder / location)

    def _check_rules(self) -> None:
        for name, value in self.sections["Rules"].items():
            place = "Rules", name
            rule, truth = as_map(value, place), self._evaluator.truth
            try:
                if not truth(rule.get("RuleCondition", True), place):
                    continue
                for each in as_list(rule.get("Assertions"), (*place, "Assertions")):
                    if not truth(as_map(each, place).get("Assert"), place):
                        reason = shown(each.get("AssertDescription", ""))
                        raise TemplateError(place, f"the parameters break it. {reason}".strip())
            except Unknown as error:
                self._warn(place, f"it is not checked, since {error}.")

    async def _transform(self) -> None:
        sections, transforms = self.sections, self.template.transforms
        self.references.names = sections["Resources"]
        if "AWS::Include" in self.template.text:
            await include_snippets(sections, self._evaluator, self._read_snippet)
        if LANGUAGE_EXTENSIONS in transforms:
            loops = Loops(self._evaluator)
            for name in ("Conditions", "Resources", "Outputs"):
                sections[name] = await asyncio.to_thread(loops.expand, sections[name], (name,), {})
        elif loop := next((key for key in sections["Resources"] if "Fn::ForEach" in key), None):
            problem = f"it needs `Transform: {LANGUAGE_EXTENSIONS}`."
            raise TemplateError(("Resources", loop), problem)
        if SAM in transforms and LANGUAGE_EXTENSIONS in transforms:
            await asyncio.to_thread(self._simplify_for_sam)
        if SAM in transforms:
            known = {key: each for key, each in self._values.items() if key != "AWS::NoValue"}
            region = self.context.address.region
            evaluate = self._evaluator.evaluate if self.context.folder else None
            sections |= await asyncio.to_thread(sam.translate, sections, known, region, evaluate)
        sections["Transform"] = sections["Globals"] = None
        self.references.names = sections["Resources"]

    def _simplify_for_sam(self) -> None:
        sections, evaluator = self.sections, self._evaluator
        sections["Globals"] = simplified(sections["Globals"], evaluator, ("Globals",))
        for name, given in sections["Resources"].items():
            if isinstance(given, dict) and str(given.get("Type")).startswith("AWS::Serverless::"):
                sections["Resources"][name] = simplified(given, evaluator, ("Resources", name))

    async def _read_snippet(self, location: str) -> str | None:
        try:
            return await self.read(location)
        except locations.NotHere:
            return None

    def _order(self) -> list[str]:
        resources = self.sections["Resources"]
        check_resources(resources)
        for name in self.sections["Conditions"]:
            self._evaluator.condition(name, ("Conditions",))
        if both := sorted(resources.keys() & self._values.keys()):
            raise TemplateError(("Resources", both[0]), "a parameter has its name. Rename one.")
        active = {key: v for key, v in resources.items() if self._applies(v, ("Resources", key))}
        return in_order(active, self.sections, self._values, self.references)

    def _applies(self, given: dict[str, Any], place: Place) -> bool:
        name, place = given.get("Condition"), (*place, "Condition")
        return name is None or self._evaluator.condition(self._evaluator.text(name, place), place)

    def _warn(self, place: Place, text: str) -> None:
        logical_id = self.parent.logical_id if self.parent else None
        if place[0] == "Resources":
            logical_id, place = self.in_stack(str(place[1])), place[3:]
        self.context.notices.append(Notice(logical_id, f"{dotted(place)}: {text}"))
