"""Amazon EventBridge, with queues as its only targets."""

from keepq.base.errors import AwsError, InvalidParameterValue, MissingParameter
from keepq.http.messages import Response
from keepq.http.rpc import JsonProtocol
from keepq.http.service import Action, Call, Service, actions
from keepq.services.events.api.buses import BusHandlers
from keepq.services.events.api.events import EventHandlers
from keepq.services.events.api.rules import RuleHandlers
from keepq.services.events.errors import ValidationException
from keepq.services.events.service import Buses
from keepq.wire import constraints
from keepq.wire.shapes import Shape


def service(buses: Buses) -> Service:
    of_buses, of_rules = BusHandlers(buses.admin), RuleHandlers(buses)
    of_events = EventHandlers(buses)
    offered = actions(
        of_buses.create,
        of_buses.describe,
        of_buses.update,
        of_buses.delete,
        of_buses.list_buses,
        of_buses.put_permission,
        of_buses.remove_permission,
        of_buses.tag,
        of_buses.untag,
        of_buses.list_tags,
        of_rules.put,
        of_rules.describe,
        of_rules.enable,
        of_rules.disable,
        of_rules.delete,
        of_rules.list_rules,
        of_rules.list_by_target,
        of_rules.put_targets,
        of_rules.remove_targets,
        of_rules.list_targets,
        of_events.put,
        of_events.test_pattern,
    )
    json = JsonProtocol(
        {name: _constrained(action) for name, action in offered.items()},
        target_prefix="AWSEvents",
        content_type=b"application/x-amz-json-1.1",
        unknown_action_note="Of EventBridge, keepq has buses, permissions, rules, targets,"
        " tags, PutEvents and TestEventPattern.",
        reword=_reword,
    )
    return Service([json])


def _constrained(action: Action) -> Action:
    async def handle(call: Call, request: Shape) -> Shape | Response | None:
        constraints.check(request)
        return await action.handler(call, request)

    return action._replace(handler=handle)


def _reword(error: AwsError) -> AwsError:
    """The codec's refusals are in SQS's words."""
    if isinstance(error, MissingParameter):
        return constraints.missing(error.parameter)
    return ValidationException(error.message) if isinstance(error, InvalidParameterValue) else error
