"""What is kept in a function's own document: versions, aliases, permissions and event settings."""

from msgspec import structs

from keepq.services.cloudformation import amendments
from keepq.services.cloudformation.resource_types import targets
from keepq.services.cloudformation.resource_types.base import (
    Identity,
    Naming,
    Resource,
    ResourceType,
    Unsupported,
)
from keepq.services.cloudformation.templates.values import spelled
from keepq.services.lambda_ import shapes
from keepq.services.lambda_.api.permissions import permission_statement
from keepq.services.lambda_.documents import (
    LATEST,
    Alias,
    EventInvokeConfig,
    FunctionDeclaration,
    VersionSpec,
)
from keepq.services.lambda_.event_settings import check_invoke_config
from keepq.services.lambda_.names import Reference, function_arn, parse_reference
from keepq.wire.shapes import Shape

_STATEMENT_ID_LENGTH_MAX = 100


class _Weight(Shape):
    function_version: str
    function_weight: float


class _Routing(Shape):
    additional_version_weights: tuple[_Weight, ...] = ()


async def version(resource: Resource) -> Identity:
    stack, spec = resource.stack, _own_function(resource)
    address = stack.address._replace(name=spec.name)
    present = stack.services.lambda_.registry.get(address)
    last = max([present.value.last_published if present else 0, *map(int, spec.versions)])
    function = stack.resources[stack.labels["function", spec.name]]
    # SAM publishes when the code's address changes, which in the server's own files it never does.
    is_outdated = stack.folder and spelled(function.properties) != function.earlier_properties
    kept = resource.earlier and not is_outdated and resource.earlier.state.get("number")
    number = str(kept or last + 1)
    resource.state["number"] = number
    resource.get("CodeSha256")  # It guards against a race, which one transaction cannot have.
    declared = VersionSpec(
        description=resource.get("Description", default=""),
        retain=resource.is_retained and not stack.folder,
    )
    versions = spec.versions | {number: declared}
    stack.replace_spec("function", spec.name, structs.replace(spec, versions=versions))
    arn = f"{function_arn(address)}:{number}"
    return Identity(arn, {"Version": number, "FunctionArn": arn})


async def alias(resource: Resource) -> Identity:
    stack, spec, name = resource.stack, _own_function(resource), resource.require("Name")
    weights = resource.get("RoutingConfig", _Routing, _Routing()).additional_version_weights
    declared = Alias(
        version=resource.require("FunctionVersion"),
        description=resource.get("Description", default=""),
        weights={each.function_version: each.function_weight for each in weights},
    )
    aliases = spec.aliases | {name: declared}
    stack.replace_spec("function", spec.name, structs.replace(spec, aliases=aliases))
    blamed = f"{stack.labels['function', spec.name]}.aliases.{name}"
    stack.specs.spellings[blamed] = resource.logical_id
    arn = f"{function_arn(stack.address._replace(name=spec.name))}:{name}"
    return Identity(arn, {"AliasArn": arn})


async def permission(resource: Resource) -> Identity:
    function = _function_named(resource)
    if not str(resource.properties.get("SourceArn")).startswith("arn:"):
        targets.check_real(resource, "SourceArn")
    request = resource.read(shapes.AddPermission, statement_id=resource.name, qualifier=None)
    with resource.blaming("Principal"):
        statement = permission_statement(request, function.address.region)
    statement["Resource"] = function.arn
    qualifier = function.qualifier or LATEST
    amendment = amendments.Permission(function.address, resource.name, qualifier, statement)
    resource.declare("amendment", amendment, part="FunctionName")
    return Identity(resource.name, {"Id": resource.name})


async def invoke_config(resource: Resource) -> Identity:
    function, qualifier = _function_named(resource), resource.require("Qualifier")
    request = resource.read(shapes.SetInvokeConfig)
    given = request.destination_config or shapes.DestinationConfig()
    config = EventInvokeConfig(
        retries=request.maximum_retry_attempts,
        max_age_s=request.maximum_event_age_in_seconds,
        on_success_arn=await _destination(resource, "OnSuccess", given.on_success),
        on_failure_arn=await _destination(resource, "OnFailure", given.on_failure),
    )
    with resource.blaming("DestinationConfig"):
        check_invoke_config(function.address, config)
    resource.declare("amendment", amendments.InvokeConfig(function.address, qualifier, config))
    return Identity(f"{function.address.name}|{qualifier}")


async def _destination(
    resource: Resource, key: str, given: shapes.Destination | None
) -> str | None:
    arn = given.destination if given else None
    is_usable = arn and await targets.is_usable(resource, f"DestinationConfig.{key}", arn)
    return arn if is_usable else None


def _function_named(resource: Resource) -> Reference:
    targets.check_real(resource, "FunctionName")
    with resource.blaming("FunctionName"):
        function = parse_reference(resource.stack.caller, resource.require("FunctionName"))
    targets.check_amendable(resource, "function", function.address, function_arn(function.address))
    return function


def _own_function(resource: Resource) -> FunctionDeclaration:
    stack, address = resource.stack, _function_named(resource).address
    if not targets.is_own(stack, "function", address):
        raise Unsupported("its function is not in this stack")
    spec: FunctionDeclaration = stack.spec("function", address.name)
    return spec


TYPES = {
    "AWS::Lambda::Version": ResourceType(version, replaced_by=("*",)),
    "AWS::Lambda::Alias": ResourceType(alias, replaced_by=("FunctionName", "Name")),
    "AWS::Lambda::Permission": ResourceType(
        permission, Naming(length_max=_STATEMENT_ID_LENGTH_MAX), replaced_by=("*",)
    ),
    "AWS::Lambda::EventInvokeConfig": ResourceType(
        invoke_config, replaced_by=("FunctionName", "Qualifier")
    ),
}
