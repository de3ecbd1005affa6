"""Event buses, their policies and their rules."""

from typing import Any

from keepq.base.address import Address
from keepq.base.targets import parse_target
from keepq.base.text import parse_object
from keepq.services.cloudformation import amendments
from keepq.services.cloudformation.resource_types import policies, targets
from keepq.services.cloudformation.resource_types.base import (
    Identity,
    Naming,
    Resource,
    ResourceType,
    Unsupported,
)
from keepq.services.events import shapes
from keepq.services.events.buses import bus_settings, permission_statement
from keepq.services.events.declarations import RuleSpec
from keepq.services.events.directory import bus_address
from keepq.services.events.documents import (
    BUS_NAME_LENGTH_MAX,
    DEFAULT_BUS,
    NAME_LENGTH_MAX,
    BusDeclaration,
    RuleDeclaration,
    Target,
    bus_arn,
    rule_address,
    rule_arn,
)
from keepq.services.events.rules import target_of


async def bus(resource: Resource) -> Identity:
    if resource.get("EventSourceName"):
        raise Unsupported("keepq has no partner event sources")
    address = resource.stack.address._replace(name=resource.require("Name"))
    with resource.blaming("DeadLetterConfig"):
        settings = bus_settings(resource.read(shapes.BusSettings))
    resource.declare("bus", BusDeclaration(name=address.name, tags=resource.tags(), **settings))
    if resource.get("Policy", Any):
        policy = amendments.BusPolicy(address, "", _object(resource, "Policy"))
        resource.declare("amendment", policy, part="Policy")
    names = {"Arn": bus_arn(address), "Name": address.name}
    return Identity(address.name, names, rare_attributes=resource.given_values())


async def bus_policy(resource: Resource) -> Identity:
    address, sid = _bus_named(resource), resource.require("StatementId", shapes.StatementId)
    if resource.get("Statement", Any):
        statement = _object(resource, "Statement") | {"Sid": sid}
    else:
        request = resource.read(shapes.PutPermission, event_bus_name=None, policy=None)
        if not (request.action and request.principal):
            raise resource.error(None, "give either Statement, or Action and Principal.")
        statement = permission_statement(request, address)
    resource.declare("amendment", amendments.BusPolicy(address, sid, statement))
    return Identity(f"{address.name}|{sid}")


async def rule(resource: Resource) -> Identity:
    home = _bus_named(resource)
    request = resource.read(
        shapes.PutRule,
        name=resource.name,
        event_pattern=resource.json_text("EventPattern"),
        event_bus_name=None,
        tags=[],
    )
    declared = RuleDeclaration(
        name=request.name,
        pattern=request.event_pattern or None,
        schedule=request.schedule_expression or None,
        enabled=request.state != "DISABLED",
        description=request.description,
        role_arn=request.role_arn,
        tags=resource.tags(),
        targets=await _targets(resource),
    )
    spec = RuleSpec(home.name, declared)
    resource.declare(
        "rule", spec, pattern="EventPattern", schedule="ScheduleExpression", bus="EventBusName"
    )
    ref = request.name if home.name == DEFAULT_BUS else f"{home.name}|{request.name}"
    arn = rule_arn(rule_address(home, request.name))
    return Identity(ref, {"Arn": arn, "RuleName": request.name})


async def _targets(resource: Resource) -> tuple[Target, ...]:
    kept = []
    for number, given in enumerate(resource.get("Targets", list[shapes.Target], [])):
        key = f"Targets[{number}]"
        named = parse_target(given.arn)
        try:
            if reason := targets.why_out_of_reach(resource, f"{key}.Arn", given.arn):
                raise Unsupported(reason)
            # As in PutTargets, a queue's own policy decides, at each delivery.
            if named and named.kind != "queue":
                await targets.check_may_use(resource, key, given.arn)
        except Unsupported as error:
            resource.ignore(key, str(error))
            continue
        with resource.blaming(key):
            kept.append(target_of(given))
    return tuple(kept)


def _bus_named(resource: Resource) -> Address:
    stack, name = resource.stack, resource.get("EventBusName", shapes.BusNameOrArn)
    targets.check_real(resource, "EventBusName")
    with resource.blaming("EventBusName"):
        address = bus_address(stack.caller, name)
    targets.check_amendable(resource, "bus", address, bus_arn(address))
    if address.name.startswith("aws.partner/"):
        raise Unsupported("keepq has no partner event sources")
    if address.region != stack.address.region:
        raise Unsupported("its bus is in another region")
    return address


def _object(resource: Resource, key: str) -> dict[str, Any]:
    return parse_object(policies.document(resource, key) or "{}")


TYPES = {
    "AWS::Events::EventBus": ResourceType(bus, Naming("Name", BUS_NAME_LENGTH_MAX)),
    "AWS::Events::EventBusPolicy": ResourceType(
        bus_policy, replaced_by=("EventBusName", "StatementId")
    ),
    "AWS::Events::Rule": ResourceType(
        rule, Naming("Name", NAME_LENGTH_MAX), replaced_by=("EventBusName",)
    ),
}
