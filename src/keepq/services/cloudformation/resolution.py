"""Turns one template into specs and the stack's next record. It commits nothing."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from msgspec import structs

from keepq.base.errors import AwsError
from keepq.base.tasks import TimeSlice
from keepq.resources.plans import Specs
from keepq.services.cloudformation.deployment import (
    Deployment,
    PropertyChange,
    ResourceChange,
    StackRequest,
)
from keepq.services.cloudformation.documents import (
    Contents,
    Notice,
    Output,
    Parameter,
    Stack,
    StackResource,
)
from keepq.services.cloudformation.errors import Place, TemplateError, dotted, shown
from keepq.services.cloudformation.neighbours import STORES, Neighbours, exported, values_in
from keepq.services.cloudformation.references import References, in_order
from keepq.services.cloudformation.resource_types import find_type, placeholders
from keepq.services.cloudformation.resource_types.base import (
    Identity,
    Naming,
    Resource,
    ResourceType,
    StackContext,
    Unsupported,
)
from keepq.services.cloudformation.templates import parameters, sam
from keepq.services.cloudformation.templates.expansion import Loops, include_snippets
from keepq.services.cloudformation.templates.intrinsics import Evaluator, Unknown, pseudo_parameters
from keepq.services.cloudformation.templates.parsing import TEMPLATE_BYTES_MAX
from keepq.services.cloudformation.templates.template import (
    LANGUAGE_EXTENSIONS,
    SAM,
    Template,
    check_keys,
    check_resources,
)
from keepq.services.cloudformation.templates.values import as_list, as_map, as_text, spelled

if TYPE_CHECKING:
    from keepq.services.registry import Services

_POLICIES = {"Delete": False, "Snapshot": False, "Retain": True, "RetainExceptOnCreate": True}
"""Whether each keeps its resource."""
_MASK = "****"
_SECRET_LENGTH_MIN = 4
"""Masking anything shorter would garble messages, and so give it away."""


class Resolution:
    """`earlier` may be a stack that has never been deployed."""

    def __init__(
        self,
        services: "Services",
        request: StackRequest,
        template: Template,
        earlier: Stack,
        neighbours: Neighbours,
        *,
        is_preview: bool,
    ) -> None:
        name = request.address.name
        self.specs = Specs(str(request.file or name))
        self._request, self._template, self._earlier = request, template, earlier
        self._before = neighbours.contents(name) if name in neighbours.stacks else Contents()
        self._now_ms = services.core.clock.now_ms()
        self._references = References(name, request.address.region, neighbours, self._warn)
        self._context = StackContext(
            address=request.address,
            id=earlier.id,
            tags=request.tags,
            base_url=request.base_url,
            services=services,
            caller=request.caller,
            folder=request.file and request.file.parent,
            project_folder=request.project_folder,
            is_preview=is_preview,
            specs=self.specs,
            placeholders=neighbours.placeholders(but=name),
        )
        self._values = pseudo_parameters(request.address, earlier.id, [*request.notification_arns])
        self._sections = dict(template.sections)
        self._evaluator = Evaluator(self._sections, self._values, self._references)
        self._resources: dict[str, StackResource] = {}
        self._properties: dict[str, dict[str, Any]] = {}
        self._changes: list[ResourceChange] = []

    async def run(self) -> Deployment:
        with self.explaining():
            given = self._take_parameters()
            self._check_rules()
            await self._transform()
            order, time_slice = await asyncio.to_thread(self._order), TimeSlice()
            for logical_id in order:
                await self._add(logical_id, self._sections["Resources"][logical_id])
                if time_slice.is_over():
                    await time_slice.pause()
            for resource, step in self._context.deferred:
                with resource.blaming(None):
                    step()
            for logical_id, resource in self._context.resources.items():
                if not self._resources[logical_id].placeholder:
                    resource.report_unused()
            return self._deployment(given, self._outputs())

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Give errors their line, and take secrets out of them."""
        with self._template.locating():
            try:
                yield
            except TemplateError as error:
                raise TemplateError(error.place, self._masked(error.problem), error.line) from None
            except Unknown as error:
                raise TemplateError((), f"the template cannot be evaluated: {error}.") from None
            except RecursionError:
                raise TemplateError(
                    ("Conditions",), "they refer to each other too deeply."
                ) from None

    def _take_parameters(self) -> dict[str, Parameter]:
        declared, taken = parameters.declarations(self._template), {}
        how = " Give each with --parameter NAME=VALUE." if self._request.file else ""
        texts = parameters.checked_values(declared, self._request.parameters, how, self._warn)
        for name, text in texts.items():
            declaration, resolved = declared[name], None
            if declaration.is_from_ssm:
                resolved = self._references.stored_value("ssm", text, ("Parameters", name)) or text
            if declaration.no_echo:
                self._references.secrets.update([text, resolved or text])
            self._values[name] = declaration.typed(resolved or text)
            taken[name] = Parameter(text, declaration.no_echo, resolved)
        return taken

    def _check_rules(self) -> None:
        for name, value in self._sections["Rules"].items():
            place = "Rules", name
            rule, truth = as_map(value, place), self._evaluator.truth
            try:
                if not truth(rule.get("RuleCondition", True), place):
                    continue
                for each in as_list(rule.get("Assertions"), (*place, "Assertions")):
                    if not truth(as_map(each, place).get("Assert"), place):
                        description = shown(each.get("AssertDescription", ""))
                        raise TemplateError(
                            place, f"the parameters break it. {description}".strip()
                        )
            except Unknown as error:
                self._warn(place, f"it is not checked, since {error}.")

    async def _transform(self) -> None:
        sections, transforms = self._sections, self._template.transforms
        self._references.names = sections["Resources"]
        if "AWS::Include" in self._template.text:
            await include_snippets(sections, self._evaluator, self._read_snippet)
        if LANGUAGE_EXTENSIONS in transforms:
            loops = Loops(self._evaluator)
            for name in ("Conditions", "Resources", "Outputs"):
                sections[name] = await asyncio.to_thread(loops.expand, sections[name], (name,), {})
        elif loop := next((key for key in sections["Resources"] if "Fn::ForEach" in key), None):
            raise TemplateError(
                ("Resources", loop), f"it needs `Transform: {LANGUAGE_EXTENSIONS}`."
            )
        if SAM in transforms:
            known = {key: each for key, each in self._values.items() if key != "AWS::NoValue"}
            region = self._request.address.region
            evaluate = self._evaluator.evaluate if self._request.file else None
            sections |= await asyncio.to_thread(sam.translate, sections, known, region, evaluate)
        sections["Transform"] = sections["Globals"] = None
        self._references.names = sections["Resources"]

    async def _read_snippet(self, location: str) -> str | None:
        context = self._context
        with suppress(AwsError, OSError, ValueError):
            if location.startswith("s3://"):
                bucket, _, key = location.removeprefix("s3://").partition("/")
                read = context.services.s3.read
                return (await read(context.caller, bucket, key, TEMPLATE_BYTES_MAX)).decode()
            if context.folder:
                return await asyncio.to_thread((context.folder / location).read_text, "utf-8")
        return None

    def _order(self) -> list[str]:
        resources = self._sections["Resources"]
        check_resources(resources)
        for name in self._sections["Conditions"]:
            self._evaluator.condition(name, ("Conditions",))
        if both := sorted(resources.keys() & self._values.keys()):
            raise TemplateError(("Resources", both[0]), "a parameter has its name. Rename one.")
        active = {key: v for key, v in resources.items() if self._applies(v, ("Resources", key))}
        return in_order(active, self._sections, self._values, self._references)

    def _applies(self, given: dict[str, Any], place: Place) -> bool:
        name, place = given.get("Condition"), (*place, "Condition")
        return name is None or self._evaluator.condition(self._evaluator.text(name, place), place)

    async def _add(self, logical_id: str, given: dict[str, Any]) -> None:
        kind, place = find_type(given["Type"]), ("Resources", logical_id)
        properties = self._evaluate_properties(given, place, is_needed=kind is not None)
        earlier = self._earlier.resources.get(logical_id)
        before = self._before.properties.get(logical_id, {})
        differences = _differences(kind, before, spelled(properties))
        is_replaced = earlier is not None and (
            earlier.type != given["Type"] or any(each.requires_recreation for each in differences)
        )
        # The server's own files give the same names on any day, even to an empty store.
        deploys = 0 if self._request.file else self._earlier.deploys
        resource = Resource(
            stack=self._context,
            logical_id=logical_id,
            type=given["Type"],
            properties=properties,
            metadata=as_map(given.get("Metadata"), (*place, "Metadata")),
            naming=kind.naming if kind else Naming(),
            seed=f"{self._earlier.id} {logical_id} {deploys}",
            earlier=None if is_replaced else earlier,
            is_retained=self._retains(given, (*place, "DeletionPolicy")),
            earlier_properties={} if is_replaced else before,
        )
        identity, reason = await self._translate(kind, resource)
        is_modified = bool(
            earlier and (differences or is_replaced or earlier.placeholder != reason)
        )
        record = self._resources[logical_id] = StackResource(
            type=resource.type,
            physical_id=identity.physical_id or identity.ref,
            arn=identity.attributes.get("Arn"),
            generated_name=resource.generated_name,
            placeholder=reason,
            retain_on_delete=self._retains(given, (*place, "DeletionPolicy")),
            created_at_ms=earlier.created_at_ms if earlier else self._now_ms,
            updated_at_ms=earlier.updated_at_ms if earlier and not is_modified else self._now_ms,
            state=resource.state,
        )
        self._properties[logical_id] = spelled(properties)
        self._context.resources[logical_id] = resource
        self._references.identities[logical_id] = identity
        is_retained = self._retains(given, (*place, "UpdateReplacePolicy")) and is_replaced
        change = ResourceChange("Add", logical_id, record.type, record.physical_id)
        if is_modified:
            change = ResourceChange("Modify", *change[1:4], is_replaced, differences, is_retained)
        if is_modified or earlier is None:
            self._changes.append(change)

    def _evaluate_properties(
        self, given: dict[str, Any], place: Place, *, is_needed: bool
    ) -> dict[str, Any]:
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

    async def _translate(
        self, kind: ResourceType | None, resource: Resource
    ) -> tuple[Identity, str | None]:
        """With the reason, if it becomes a placeholder."""
        if resource.type == "AWS::CDK::Metadata":  # It is only for Amazon's statistics.
            resource.properties = {}
            return Identity(resource.uuid), None
        reason = placeholders.reason_for(resource.type)
        if kind is not None:
            try:
                with resource.blaming(None):
                    return await kind.translate(resource), None
            except Unsupported as error:
                reason = self._masked(str(error))
        identity = placeholders.identity_of(resource)
        resource.warn(f"it is a placeholder, and does nothing: {reason}.")
        self._references.placeholders.add(resource.logical_id)
        for reference in (identity.ref, identity.attributes["Arn"]):
            self._context.placeholders[reference] = resource.logical_id
        if resource.type in STORES:
            found = values_in(resource.type, identity.ref, resource.properties)
            self._references.stored_values.update(found)
        return identity, reason

    def _retains(self, given: dict[str, Any], place: Place) -> bool:
        policy = self._evaluator.evaluate(given.get(str(place[-1])), place) or "Delete"
        if as_text(policy, place) not in _POLICIES:
            raise TemplateError(place, f"use one of {', '.join(_POLICIES)}.")
        return _POLICIES[policy]

    def _outputs(self) -> dict[str, Output]:
        outputs: dict[str, Output] = {}
        exporters, text = dict(self._references.exporters), self._evaluator.text
        for name, value in self._sections["Outputs"].items():
            place = "Outputs", name
            given, export = as_map(value, place), None
            check_keys(given, ("Value", "Description", "Export", "Condition"), place)
            if not self._applies(given, place):
                continue
            if "Export" in given:
                at = (*place, "Export")
                export = text(as_map(given["Export"], at).get("Name"), (*at, "Name"))
                if export in exporters:
                    owner = f"is already exported by stack {exporters[export]}"
                    raise TemplateError(at, f"Export with name {shown(export)} {owner}.")
                exporters[export] = self._request.address.name
            description = text(given.get("Description") or "", (*place, "Description")) or None
            outputs[name] = Output(text(given.get("Value"), (*place, "Value")), description, export)
        return outputs

    def _deployment(self, given: dict[str, Parameter], outputs: dict[str, Output]) -> Deployment:
        request, earlier = self._request, self._earlier
        changes = self._changes + removals(earlier, kept=self._resources)
        self.specs.retained.update(each.logical_id for each in changes if each.is_retained)
        processed = {name: each for name, each in self._sections.items() if each}
        contents = Contents(
            template=request.template,
            processed_template=json.dumps(processed) if self._template.transforms else None,
            parameters=given,
            outputs=outputs,
            properties=self._properties,
        )
        notices = (Notice(n.logical_id, self._masked(n.text)) for n in self._context.notices)
        stack = structs.replace(
            earlier,
            description=self._template.description,
            tags=request.tags,
            file=request.file and str(request.file),
            resources=self._resources,
            notices=tuple(dict.fromkeys(notices)),
            exports=tuple(exported(contents)),
            imports=tuple(sorted(self._references.imports)),
        )
        has_changes = bool(changes) or contents != self._before or request.tags != earlier.tags
        return Deployment(request.address, earlier, stack, contents, changes, has_changes)

    def _warn(self, place: Place, text: str) -> None:
        logical_id = str(place[1]) if place[0] == "Resources" else None
        where = dotted(place[3:] if logical_id else place)
        self._context.notices.append(Notice(logical_id, f"{where}: {text}"))

    def _masked(self, text: str) -> str:
        for secret in sorted(self._references.secrets, key=len, reverse=True):
            if len(secret) >= _SECRET_LENGTH_MIN:
                text = text.replace(secret, _MASK).replace(shown(secret), _MASK)
        return text


def removals(earlier: Stack, kept: dict[str, StackResource]) -> list[ResourceChange]:
    return [
        ResourceChange(
            "Remove", key, each.type, each.physical_id, is_retained=each.retain_on_delete
        )
        for key, each in reversed(earlier.resources.items())
        if key not in kept
    ]


def _differences(
    kind: ResourceType | None, before: dict[str, Any], after: dict[str, Any]
) -> tuple[PropertyChange, ...]:
    replacing = (kind.naming.property, *kind.replaced_by) if kind else ()
    return tuple(
        PropertyChange(key, before.get(key), after.get(key), key in replacing or "*" in replacing)
        for key in before | after
        if _comparable(before.get(key)) != _comparable(after.get(key))
    )


def _comparable(value: object) -> object:
    """Putting a scalar in quotes changes nothing, and must not replace a resource."""
    return value if isinstance(value, dict | list | None) else as_text(value, ())
