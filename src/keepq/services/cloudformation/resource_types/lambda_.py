"""Functions, layers and mappings."""

import os
import re
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from msgspec import structs

from keepq.base.address import parse_arn
from keepq.base.errors import InvalidParameterValue
from keepq.services.cloudformation.errors import shown
from keepq.services.cloudformation.resource_types import artifacts, function_parts, targets
from keepq.services.cloudformation.resource_types.base import (
    Identity,
    Naming,
    Resource,
    ResourceType,
    Unsupported,
)
from keepq.services.cloudformation.templates.intrinsics import StandIn
from keepq.services.lambda_ import layer_shapes, mapping_shapes, shapes
from keepq.services.lambda_.api.configurations import configured, with_architectures
from keepq.services.lambda_.api.mappings import requested_fields
from keepq.services.lambda_.documents import (
    LATEST,
    Code,
    Command,
    EventSourceMapping,
    FunctionDeclaration,
    Handler,
    Layer,
    Program,
    Upload,
    Version,
)
from keepq.services.lambda_.layer_declarations import LayerSpec
from keepq.services.lambda_.layers import (
    LayerVersion,
    layer_arn,
    missing_layers_advice,
    next_number,
    parse_layer,
    parse_version_arn,
    version_address,
)
from keepq.services.lambda_.mappings.declarations import declared_uuid
from keepq.services.lambda_.mappings.registry import mapping_arn
from keepq.services.lambda_.names import NAME_LENGTH_MAX, function_arn, parse_reference
from keepq.services.lambda_.rules import check_program
from keepq.store.catalog import Entry

_WITHOUT_EFFECT = dict.fromkeys(
    (
        *("layers", "vpc_config", "file_system_configs", "image_config", "tenancy_config"),
        *("capacity_provider_config", "durable_config", "code_signing_config_arn", "kms_key_arn"),
    )
)
"""The API refuses these. Here they are left unread, and so are reported as ignored."""


async def function(resource: Resource) -> Identity:
    address = resource.stack.address._replace(name=resource.name)
    if resource.get("PackageType") == "Image":
        raise Unsupported("keepq does not run container images")
    runtime, handler = resource.require("Runtime"), resource.require("Handler")
    if not runtime.startswith(("python", "nodejs", "provided")):
        raise Unsupported(f"keepq does not have the runtime {shown(runtime)}")
    settings = resource.read(shapes.Settings, function_name=address.name, **_WITHOUT_EFFECT)
    unstored = Upload(runtime, handler, "", 0)
    version = Version(program=Program(code=unstored), role=resource.require("Role"))
    version = configured(settings, version, unstored)
    version = with_architectures(version, resource.get("Architectures", shapes.Architectures))
    with resource.blaming("Runtime"):
        check_program(Program(code=unstored))
    with resource.blaming("Environment"):
        check_program(version.program)
    reserved = resource.get("ReservedConcurrentExecutions", int)
    if reserved is not None and not 0 <= reserved < 2**31:
        raise resource.error("ReservedConcurrentExecutions", "use a number of 0 or more.")
    code = await _code(resource, unstored)
    targets.check_pass_role(resource, "Role", version.role, "lambda.amazonaws.com")
    dead_letter_arn = version.dead_letter_arn
    if dead_letter_arn and not await targets.is_usable(
        resource, "DeadLetterConfig", dead_letter_arn
    ):
        dead_letter_arn = None
    spec = FunctionDeclaration(
        name=address.name,
        program=structs.replace(version.program, code=code, layers=_layers(resource)),
        allows_recursion=resource.get("RecursiveLoop", Literal["Allow", "Terminate"]) == "Allow",
        reserved_concurrency=reserved,
        dead_letter_arn=dead_letter_arn,
        role=version.role,
        tags=resource.tags(),
        description=version.description,
        inert_settings=version.inert_settings,
    )
    resource.declare("function", spec)
    snap_start = {
        "SnapStartResponse.ApplyOn": "None",
        "SnapStartResponse.OptimizationStatus": "Off",
    }
    return Identity(address.name, {"Arn": function_arn(address), **snap_start})


async def _code(resource: Resource, code: Upload) -> Code:
    given, stack = resource.require("Code", Any), resource.stack
    path = artifacts.local_path(resource, "Code")
    if path and path.is_dir():
        return _in_place(resource, code, path)
    present = stack.services.lambda_.registry.get(stack.address._replace(name=resource.name))
    running = present.value.versions[LATEST].program.code if present else None
    if isinstance(given, dict) and "ZipFile" in given:
        name = "index.py" if code.runtime.startswith("python") else "index.js"
        stored = await artifacts.stored_source(resource, "Code", name, str(given["ZipFile"]))
    elif (
        not path
        and given == resource.earlier_properties.get("Code")
        and isinstance(running, Upload)
    ):
        # As on AWS, the object is read only when the property changes. It may be gone by now.
        stored = artifacts.StoredZip(running.sha256, running.size_bytes, running.unzipped_bytes)
    else:
        stored = await artifacts.stored_zip(resource, "Code")
    return Upload(code.runtime, code.handler, *stored)


def _in_place(resource: Resource, code: Upload, folder: Path) -> Code:
    if code.runtime.startswith("provided"):
        if not os.access(folder / "bootstrap", os.X_OK):
            raise Unsupported("it has no bootstrap yet. Run `sam build`, and use its template")
        return Command(("./bootstrap",), str(folder))
    project = resource.stack.project_folder
    return Handler(
        "python" if code.runtime.startswith("python") else "node",
        _handler_before_bundling(resource, code.handler, folder),
        str(folder),
        project_directory="" if project in (None, folder) else str(project),
    )


def _handler_before_bundling(resource: Resource, handler: str, folder: Path) -> str:
    """esbuild moves an entry point to the top of its output, where the handler then names it."""
    build = resource.metadata.get("BuildProperties")
    entry_points = build.get("EntryPoints") if isinstance(build, dict) else None
    if resource.metadata.get("BuildMethod") != "esbuild" or not isinstance(entry_points, list):
        return handler
    module, _, export = handler.rpartition(".")
    for entry_point in map(str, entry_points):
        source = PurePosixPath(entry_point.rpartition(".")[0])
        if f"/{source}".endswith(f"/{PurePosixPath(module)}") and (folder / entry_point).exists():
            return f"{source}.{export}"
    return handler


def _layers(resource: Resource) -> tuple[Layer, ...]:
    stack, layers = resource.stack, []
    for number, arn in enumerate(resource.get("Layers", list[str], [])):
        key = f"Layers[{number}]"
        if placeholder := stack.placeholders.get(arn):
            resource.ignore(key, f"{placeholder} is a placeholder")
        elif arn.startswith(("{{resolve:", "/")) or isinstance(
            resource.properties["Layers"][number], StandIn
        ):
            resource.ignore(key, "its ARN comes from a service that keepq does not have")
        else:
            with resource.blaming(key):
                account = parse_version_arn(arn).account
            layers.append(Layer(arn))
            if account != stack.address.account:
                resource.warn(missing_layers_advice(layers[-1:]))
    return tuple(layers)


async def layer_version(resource: Resource) -> Identity:
    stack = resource.stack
    request = resource.read(
        layer_shapes.PublishLayerVersion,
        layer_name=resource.get("LayerName", default=resource.id_in_template),
        content=None,
    )
    with resource.blaming("LayerName"):
        layer = parse_layer(*stack.address[:2], request.layer_name)
    layer, earlier = stack.address._replace(name=layer.name), resource.earlier
    stored = stack.services.lambda_.layers
    declared = stack.specs.of("layer-version").values()
    taken = [version_address(layer._replace(name=each.name), each.number) for each in declared]
    number = (earlier and earlier.state.get("number")) or next_number(
        layer, [*(each.address for each in stored), *taken]
    )
    resource.state["number"], address = number, version_address(layer, number)
    spec = LayerSpec(
        name=layer.name,
        number=number,
        description=request.description or "",
        license_info=request.license_info,
        runtimes=tuple(request.compatible_runtimes or ()),
        architectures=tuple(request.compatible_architectures or ()),
        retain=resource.is_retained,
        **await _layer_content(resource, stored.get(address)),
    )
    resource.declare("layer-version", spec)
    return Identity(layer_arn(address), {"LayerVersionArn": layer_arn(address)})


async def _layer_content(resource: Resource, present: Entry[LayerVersion] | None) -> dict[str, Any]:
    resource.require("Content", Any)
    path = artifacts.local_path(resource, "Content")
    if path and path.is_dir():
        # `sam build` would move the files to the folder in which the runtime looks.
        language = re.match("python|nodejs", str(resource.metadata.get("BuildMethod")))
        subfolder = language[0] if language and not (path / language[0]).is_dir() else ""
        return {"directory": str(path), "subfolder": subfolder}
    if not path and present and (kept := present.value.content) and kept.sha256:
        return artifacts.StoredZip(kept.sha256, kept.size_bytes, kept.unzipped_bytes)._asdict()
    return (await artifacts.stored_zip(resource, "Content"))._asdict()


async def mapping(resource: Resource) -> Identity:
    stack, source_arn = resource.stack, resource.get("EventSourceArn", default="")
    name = resource.require("FunctionName")
    if source_arn.startswith(("http://", "https://")):
        raise resource.error("EventSourceArn", "it is a queue's URL. Use its attribute Arn.")
    if (queue := parse_arn(source_arn, "sqs")) is None:
        targets.check_real(resource, "EventSourceArn")
        raise Unsupported("its source is not a queue")
    with resource.blaming("FunctionName"):
        target_arn = parse_reference(stack.caller, name).arn
    if reason := targets.why_out_of_reach(resource, "FunctionName", target_arn):
        raise Unsupported(f"its function {reason}")
    request = resource.read(
        mapping_shapes.CreateEventSourceMapping,
        tags=None,
        kms_key_arn=resource.get("KmsKeyArn"),
    )
    try:
        fields = requested_fields(request)
    except InvalidParameterValue as error:
        raise resource.error(None, error.message) from None
    spec = EventSourceMapping(
        queue_arn=source_arn, function_arn=target_arn, tags=resource.tags(), **fields
    )
    if not targets.is_own(stack, "queue", queue):
        with resource.blaming("EventSourceArn"):
            stack.services.lambda_.mappings.check_queue_rights(targets.deployer(stack), spec)
    resource.declare(
        "mapping",
        spec,
        queue="EventSourceArn",
        function="FunctionName",
        filters="FilterCriteria",
        batch_window="MaximumBatchingWindowInSeconds",
        provisioned_pollers="ProvisionedPollerConfig",
    )
    uuid = declared_uuid(source_arn, target_arn)
    arn = mapping_arn(stack.address._replace(name=uuid))
    return Identity(uuid, {"Id": uuid, "EventSourceMappingArn": arn})


TYPES = {
    "AWS::Lambda::Function": ResourceType(
        function, Naming("FunctionName", NAME_LENGTH_MAX), replaced_by=("PackageType",)
    ),
    "AWS::Lambda::LayerVersion": ResourceType(layer_version, replaced_by=("*",)),
    **function_parts.TYPES,
    "AWS::Lambda::EventSourceMapping": ResourceType(
        mapping, replaced_by=("EventSourceArn", "FunctionName")
    ),
}
