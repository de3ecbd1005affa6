"""The actions that take events."""

from keepq.http.service import Call
from keepq.patterns import Budget, TooCostly, parse_event
from keepq.services.events import shapes
from keepq.services.events.checks import compile_rule_pattern
from keepq.services.events.envelope import Entry
from keepq.services.events.errors import EntryError, ValidationException, invalid_parameter
from keepq.services.events.service import Buses

_EVENT_LENGTH_MAX = 1_048_576
_REQUIRED_FIELDS = ("id", "account", "source", "time", "region", "detail-type")


class EventHandlers:
    def __init__(self, buses: Buses) -> None:
        self._buses = buses

    async def put(self, call: Call, request: shapes.PutEvents) -> shapes.EventResults:
        if request.endpoint_id is not None:
            raise ValidationException("keepq does not support global endpoints.")
        trace_header = call.request.header(b"x-amzn-trace-id") or None
        entries = [
            Entry(
                bus=entry.event_bus_name,
                source=entry.source,
                detail_type=entry.detail_type,
                detail=entry.detail,
                resources=entry.resources,
                time_s=entry.time,
                trace_header=entry.trace_header or trace_header,
            )
            for entry in request.entries
        ]
        results = [
            shapes.EventResult(error_code=type(result).__name__, error_message=str(result))
            if isinstance(result, EntryError)
            else shapes.EventResult(event_id=result)
            for result in await self._buses.publisher.put(call.caller, entries)
        ]
        return shapes.EventResults(sum(each.event_id is None for each in results), results)

    async def test_pattern(
        self, call: Call, request: shapes.TestEventPattern
    ) -> shapes.PatternResult:
        self._buses.directory.authorizer.check_account(call.caller, "events:TestEventPattern")
        pattern = compile_rule_pattern(request.event_pattern)
        if len(request.event) > _EVENT_LENGTH_MAX:
            raise invalid_parameter("Event", f"It is longer than {_EVENT_LENGTH_MAX} characters.")
        event = parse_event(request.event)
        if event is None or not all(field in event for field in _REQUIRED_FIELDS):
            reason = f"It must be a JSON object with the fields {', '.join(_REQUIRED_FIELDS)}."
            raise invalid_parameter("Event", reason)
        try:
            return shapes.PatternResult(pattern.matches(event, Budget()))
        except TooCostly as fault:
            raise invalid_parameter("Event", f"It is too costly to match. {fault}") from None
