"""The actions of CloudWatch Logs."""

from functools import wraps

from keepq.base.errors import AwsError, InvalidParameterValue, MissingParameter
from keepq.http.messages import Response
from keepq.http.rpc import JsonProtocol
from keepq.http.service import Action, Call, Service, actions
from keepq.services.logs.api.groups import GroupActions
from keepq.services.logs.api.streams import StreamActions
from keepq.services.logs.groups import InvalidParameterException
from keepq.services.logs.service import Logs
from keepq.wire import constraints
from keepq.wire.shapes import Shape


def service(logs: Logs) -> Service:
    groups, streams = GroupActions(logs), StreamActions(logs)
    offered = actions(
        groups.create,
        groups.describe,
        groups.delete,
        groups.put_retention,
        groups.delete_retention,
        groups.describe_subscription_filters,
        groups.tag,
        groups.untag,
        groups.list_tags,
        groups.tag_by_name,
        groups.untag_by_name,
        groups.list_tags_by_name,
        streams.create,
        streams.describe,
        streams.put,
        streams.get,
        streams.filter,
    )
    json = JsonProtocol(
        {name: _prepared(logs, action) for name, action in offered.items()},
        target_prefix="Logs_20140328",
        content_type=b"application/x-amz-json-1.1",
        unknown_action_note="Of CloudWatch Logs, keepq has groups, their retention and tags,"
        " CreateLogStream, DescribeLogStreams, PutLogEvents, GetLogEvents and FilterLogEvents."
        " To ship output elsewhere, start it with --log-function-output.",
        reword=_reword,
        values_max=40_000,  # 10,000 events count as three values each.
    )
    return Service([json])


def _prepared(logs: Logs, action: Action) -> Action:
    @wraps(action.handler)
    async def handle(call: Call, request: Shape) -> Shape | Response | None:
        constraints.check(request)
        await logs.recorder.flush()
        return await action.handler(call, request)

    return action._replace(handler=handle)


def _reword(error: AwsError) -> AwsError:
    """Code that all services share refuses in other services' words."""
    if isinstance(error, MissingParameter):
        error = constraints.missing(error.parameter)
    if isinstance(error, InvalidParameterValue | constraints.ValidationException):
        return InvalidParameterException(error.message)
    return error
