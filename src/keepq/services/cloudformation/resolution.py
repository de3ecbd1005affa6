"""Turns a stack's template into specs and the stack's next record. It commits nothing.

A nested stack's resources become the stack's own, so that one plan sees them all.
"""

import asyncio
import dataclasses
import json
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import structs

from keepq.base.address import Address
from keepq.base.tasks import TimeSlice
from keepq.resources.plans import Specs
from keepq.services.cloudformation.deployment import (
    Deployment,
    PropertyChange,
    ResourceChange,
    StackRequest,
)
from keepq.services.cloudformation.documents import (
    STACK_TYPE,
    Contents,
    Notice,
    Output,
    Parameter,
    Stack,
    StackResource,
    stack_arn,
)
from keepq.services.cloudformation.errors import TemplateError, shown
from keepq.services.cloudformation.locations import NotHere
from keepq.services.cloudformation.lookups import Lookups
from keepq.services.cloudformation.neighbours import STORES, Neighbours, exported, values_in
from keepq.services.cloudformation.resource_types import find_type, placeholders
from keepq.services.cloudformation.resource_types.base import (
    Identity,
    Naming,
    Resource,
    ResourceType,
    StackContext,
    Unsupported,
)
from keepq.services.cloudformation.scopes import Scope
from keepq.services.cloudformation.templates.intrinsics import pseudo_parameters
from keepq.services.cloudformation.templates.template import RESOURCES_MAX, Template
from keepq.services.cloudformation.templates.values import as_map, as_text, spelled

if TYPE_CHECKING:
    from keepq.services.registry import Services

NESTED_STACKS_MAX = 50


class Resolution:
    """`earlier` may be a stack that has never been deployed."""

    def __init__(
        self,
        services: "Services",
        request: StackRequest,
        template: Template,
        earlier: Stack,
        neighbours_of: Callable[[Address], Neighbours],
        *,
        is_preview: bool,
    ) -> None:
        name, neighbours = request.address.name, neighbours_of(request.address)
        self.specs = Specs(str(request.file or name))
        self._request, self._earlier = request, earlier
        self._before = neighbours.contents(name) if name in neighbours.stacks else Contents()
        self._now_ms = services.core.clock.now_ms()
        self._lookups = Lookups(request.address, neighbours_of)
        self._context = StackContext(
            address=request.address,
            id=earlier.id,
            tags=request.tags,
            base_url=request.base_url,
            services=services,
            caller=request.caller,
            folder=request.file and request.file.parent,
            project_folder=request.project_folder,
            included_files=request.included_files,
            is_preview=is_preview,
            specs=self.specs,
            placeholders=neighbours.placeholders(but=name),
        )
        pseudo = pseudo_parameters(request.address, earlier.id, [*request.notification_arns])
        self.scope = Scope(template, self._context, self._lookups, pseudo)
        self._resources: dict[str, StackResource] = {}
        self._properties: dict[str, dict[str, Any]] = {}
        self._changes: list[ResourceChange] = []
        self._nested_stacks = 0
        self._nested: dict[str, Contents] = {}
        self._time_slice = TimeSlice()

    async def run(self) -> Deployment:
        with self.scope.explaining():
            given = self.scope.take_parameters(self._request.parameters)
            await self._add_all(self.scope)
            for logical_id, resource in self._context.resources.items():
                if not self._resources[logical_id].placeholder:
                    resource.report_unused()
            return self._deployment(given, self.scope.outputs())

    async def _add_all(self, scope: Scope) -> None:
        for name, given in (await scope.resources()).items():
            if len(self._resources) >= RESOURCES_MAX:
                problem = f"with nested stacks, there are over {RESOURCES_MAX}. Split the stack."
                raise TemplateError(("Resources",), problem)
            await self._add(scope, name, given)
            if self._time_slice.is_over():
                await self._time_slice.pause()

    async def _add(self, scope: Scope, name: str, given: dict[str, Any]) -> None:
        logical_id, place = scope.in_stack(name), ("Resources", name)
        kind = find_type(given["Type"], (*place, "Type"))
        if given["Type"] == STACK_TYPE:
            kind = ResourceType(partial(self._add_nested, scope))
        properties = scope.properties(given, place, is_needed=kind is not None)
        earlier = self._earlier.resources.get(logical_id)
        before = self._before.properties.get(logical_id, {})
        differences = _differences(kind, before, spelled(properties))
        is_replaced = earlier is not None and (
            earlier.type != given["Type"] or any(each.requires_recreation for each in differences)
        )
        # The server's own files give the same names on any day, even to an empty store.
        deploys = 0 if self._request.file else self._earlier.deploys
        resource = Resource(
            stack=scope.context,
            logical_id=logical_id,
            type=given["Type"],
            properties=properties,
            metadata=as_map(given.get("Metadata"), (*place, "Metadata")),
            naming=kind.naming if kind else Naming(),
            seed=f"{self._earlier.id} {logical_id} {deploys}",
            created_at_ms=earlier.created_at_ms if earlier else self._now_ms,
            earlier=None if is_replaced else earlier,
            is_retained=scope.retains(given, place, "DeletionPolicy")
            or bool(scope.parent and scope.parent.is_retained),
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
            retain_on_delete=resource.is_retained,
            created_at_ms=resource.created_at_ms,
            updated_at_ms=earlier.updated_at_ms if earlier and not is_modified else self._now_ms,
            state=resource.state,
        )
        self._properties[logical_id] = spelled(properties)
        self._context.resources[logical_id] = resource
        scope.references.add(name, identity, is_placeholder=reason is not None)
        is_retained = scope.retains(given, place, "UpdateReplacePolicy") and is_replaced
        change = ResourceChange("Add", logical_id, record.type, record.physical_id)
        if is_modified:
            change = ResourceChange("Modify", *change[1:4], is_replaced, differences, is_retained)
        if is_modified or earlier is None:
            self._changes.append(change)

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
                reason = self._lookups.masked(str(error))
        identity = placeholders.identity_of(resource)
        resource.warn(f"it is a placeholder, and does nothing: {reason}.")
        for reference in (identity.ref, identity.attributes["Arn"]):
            self._context.placeholders[reference] = resource.logical_id
        if resource.type in STORES:
            found = values_in(resource.type, identity.ref, resource.properties)
            self._lookups.stored_values.update(found)
        return identity, reason

    async def _add_nested(self, outer: Scope, resource: Resource) -> Identity:
        self._nested_stacks += 1
        if self._nested_stacks > NESTED_STACKS_MAX:
            raise resource.error(None, f"a stack can have {NESTED_STACKS_MAX} nested stacks.")
        location, text = await _nested_template(outer, resource)
        given = resource.get("Parameters", dict[str, str], {})
        resource.get("TimeoutInMinutes")  # A deploy never waits.
        context, file = dataclasses.replace(outer.context, tags=resource.tags()), "its template"
        if context.folder and "://" not in location:
            context.folder, file = (context.folder / location).parent, shown(location)
        address = context.address._replace(name=resource.name)
        stack_id = stack_arn(address, resource.uuid)
        pseudo = pseudo_parameters(address, stack_id, [])
        try:
            template = await asyncio.to_thread(Template, text, file)
            scope = Scope(template, context, self._lookups, pseudo, resource)
            with scope.explaining():
                parameters = scope.take_parameters(given)
                await self._add_all(scope)
                outputs = scope.outputs()
        except TemplateError as error:
            raise resource.error(None, f"in {error.message}") from None
        contents = Contents(template=text, parameters=parameters, outputs=outputs)
        self._nested[resource.logical_id] = contents
        return Identity(stack_id, {f"Outputs.{k}": each.value for k, each in outputs.items()})

    def _deployment(self, given: dict[str, Parameter], outputs: dict[str, Output]) -> Deployment:
        request, earlier, template = self._request, self._earlier, self.scope.template
        changes = self._changes + removals(earlier, kept=self._resources)
        self.specs.retained.update(each.logical_id for each in changes if each.is_retained)
        processed = {name: each for name, each in self.scope.sections.items() if each}
        contents = Contents(
            template=request.template,
            processed_template=json.dumps(processed) if template.transforms else None,
            parameters=given,
            outputs=outputs,
            properties=self._properties,
            nested=self._nested,
        )
        masked = self._lookups.masked
        notices = (Notice(each.logical_id, masked(each.text)) for each in self._context.notices)
        stack = structs.replace(
            earlier,
            description=template.description,
            tags=request.tags,
            file=request.file and str(request.file),
            resources=self._resources,
            notices=tuple(dict.fromkeys(notices)),
            exports=tuple(exported(contents)),
            imports=tuple(sorted(self._lookups.imports)),
        )
        has_changes = bool(changes) or contents != self._before or request.tags != earlier.tags
        return Deployment(request.address, earlier, stack, contents, changes, has_changes)


async def _nested_template(outer: Scope, resource: Resource) -> tuple[str, str]:
    """Its location and its text."""
    if isinstance(resource.properties.get("TemplateURL"), dict):
        raise Unsupported("keepq has no Serverless Application Repository")
    location = resource.require("TemplateURL")
    if outer.context.folder:
        location = str(resource.metadata.get("aws:asset:path", location))  # CDK's own file.
    try:
        return location, await outer.read(location)
    except NotHere as error:
        # To become a placeholder now would delete the resources that it has.
        if "://" not in location or (resource.earlier and not resource.earlier.placeholder):
            raise resource.error("TemplateURL", error.message) from None
        raise Unsupported("its template is not in one of this server's buckets") from None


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
