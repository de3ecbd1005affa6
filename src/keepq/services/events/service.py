"""Amazon EventBridge, with queues, functions, topics and buses as its targets."""

from collections.abc import Callable
from functools import wraps

from keepq.base.errors import AwsError, InvalidParameterValue, MissingParameter
from keepq.http.messages import Response
from keepq.http.rpc import JsonProtocol
from keepq.http.service import Action, Call, Service, actions
from keepq.resources.core import Core
from keepq.services.events.buses import BusActions
from keepq.services.events.directory import Buses, Rules
from keepq.services.events.errors import ValidationException
from keepq.services.events.publisher import Publisher
from keepq.services.events.rules import RuleActions
from keepq.services.events.scheduled import ScheduledRules
from keepq.services.fanout.service import Fanout
from keepq.services.timetable.service import Timetable
from keepq.wire import constraints
from keepq.wire.shapes import Shape


class EventBridge:
    def __init__(self, core: Core, fanout: Fanout, timetable: Callable[[], Timetable]) -> None:
        self.buses = Buses(core)
        self.rules = Rules(core, self.buses)
        self.targets = fanout.targets
        self.sources = self.rules.sources
        self.publisher = Publisher(core, self.buses, self.rules, fanout)
        self.scheduled_rules = ScheduledRules(self.rules, timetable)
        fanout.follow(self.buses.collection)


def service(events: EventBridge) -> Service:
    buses, rules = BusActions(events.buses, events.rules), RuleActions(events.rules, events.targets)
    offered = actions(
        buses.create,
        buses.describe,
        buses.update,
        buses.delete,
        buses.list_buses,
        buses.put_permission,
        buses.remove_permission,
        buses.tag,
        buses.untag,
        buses.list_tags,
        rules.put,
        rules.describe,
        rules.enable,
        rules.disable,
        rules.delete,
        rules.list_rules,
        rules.list_by_target,
        rules.put_targets,
        rules.remove_targets,
        rules.list_targets,
        events.publisher.put,
        events.publisher.test_pattern,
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
    @wraps(action.handler)
    async def handle(call: Call, request: Shape) -> Shape | Response | None:
        constraints.check(request)
        return await action.handler(call, request)

    return action._replace(handler=handle)


def _reword(error: AwsError) -> AwsError:
    """Code that all services share refuses in SQS's words."""
    if isinstance(error, MissingParameter):
        return constraints.missing(error.parameter)
    return ValidationException(error.message) if isinstance(error, InvalidParameterValue) else error
