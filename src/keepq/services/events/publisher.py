"""PutEvents and TestEventPattern."""

from collections.abc import Sequence

from keepq.base.address import Address, Caller
from keepq.base.errors import AccessDenied
from keepq.base.messages import OutgoingMessage
from keepq.base.tasks import TimeSlice
from keepq.http.service import Call
from keepq.patterns import Budget, TooCostly, parse_event
from keepq.resources.core import Core
from keepq.services.events import shapes
from keepq.services.events.checks import compile_rule_pattern
from keepq.services.events.directory import BUS, Buses, Rules, bus_address
from keepq.services.events.envelope import Event, EventEntry
from keepq.services.events.errors import EntryError, ValidationException, invalid_parameter
from keepq.services.events.matching import match
from keepq.services.fanout.routes import Copy, Publication, Refusal, Unrouted
from keepq.services.fanout.service import Fanout
from keepq.store.catalog import retried
from keepq.store.records import Discard, DocumentKey

_NO_SUCH_BUS = Discard("undeliverable", "the bus does not exist")
_EVENT_LENGTH_MAX = 1_048_576
_REQUIRED_FIELDS = ("id", "account", "source", "time", "region", "detail-type")


class Publisher:
    def __init__(self, core: Core, buses: Buses, rules: Rules, fanout: Fanout) -> None:
        self.catalog = core.catalog
        self._core = core
        self.resources = self._buses = buses
        self._rules = rules
        self._fanout = fanout

    @retried
    async def put(self, call: Call, request: shapes.PutEvents) -> shapes.EventResults:
        if request.endpoint_id is not None:
            raise ValidationException("keepq does not support global endpoints.")
        caller, trace_header = call.caller, call.request.header(b"x-amzn-trace-id") or None
        entries = [_read(entry, trace_header) for entry in request.entries]
        addresses = [bus_address(caller, entry.event_bus_name) for entry in request.entries]
        if self._refusal(caller, entries, addresses) or not all(map(self._buses.stored, addresses)):
            await self.catalog.refresh()  # Another node may just have made it, or given the right.
            if refusal := self._refusal(caller, entries, addresses):
                raise AccessDenied(refusal)
        if sum(entry.size_bytes for entry in entries) > self._core.limits.max_message_bytes:
            raise ValidationException("Total size of the entries in the request is over the limit.")
        # Both are read before any pause, in which the catalog may change.
        rules = {address: self._rules.enabled_on(address) for address in set(addresses)}
        unknown = {address for address in rules if self._buses.get(address) is None}
        results, publications, unrouted = [], [], []
        now_ms, time_slice = self._core.clock.now_ms(), TimeSlice()
        for entry, address in zip(entries, addresses, strict=True):
            if time_slice.is_over():
                await time_slice.pause()
            try:
                event = Event(entry, account=caller.account, region=address.region, now_ms=now_ms)
                publications += match(event, rules[address])
            except EntryError as error:
                code = type(error).__name__
                results.append(shapes.EventResult(error_code=code, error_message=str(error)))
                continue
            results.append(shapes.EventResult(event_id=event.id))
            if address in unknown:
                unrouted.append(self._unrouted(event, address))
        await self._fanout.commit(publications, unrouted)
        return shapes.EventResults(sum(each.event_id is None for each in results), results)

    async def forward(self, address: Address, copy: Copy) -> list[Publication] | Refusal:
        """Take a copy from another producer."""
        message, now_ms = copy.message, self._core.clock.now_ms()
        try:
            if copy.event is None:
                event = Event.forwarded(message.body, message.trace_header, now_ms)
            else:
                entry = EventEntry(
                    **copy.event._asdict(),
                    detail=message.body,
                    trace_header=message.trace_header,
                    is_from_service=True,
                )
                account = copy.route.source_account or copy.route.source_arn.split(":")[4]
                event = Event(entry, account=account, region=address.region, now_ms=now_ms)
            return match(event, self._rules.enabled_on(address))
        except EntryError as error:
            return Refusal("INVALID_PARAMETER", str(error))

    async def test_pattern(
        self, call: Call, request: shapes.TestEventPattern
    ) -> shapes.PatternResult:
        self._buses.check_account(call.caller, "TestEventPattern")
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

    def _refusal(
        self, caller: Caller, entries: Sequence[EventEntry], addresses: Sequence[Address]
    ) -> str | None:
        if not self._core.authorizer.binds(caller):
            return None
        for entry, address in zip(entries, addresses, strict=True):
            given = {"events:source": entry.source, "events:detail-type": entry.detail_type}
            context = {key: [value] for key, value in given.items() if value}
            if refusal := self._buses.refusal(caller, address, "PutEvents", context):
                return refusal
        return None

    def _unrouted(self, event: Event, bus: Address) -> Unrouted:
        regions = sorted(
            each.address.region for each in self._buses.namesakes(bus.account, bus.name)
        )
        return Unrouted(
            source=DocumentKey(BUS.name, bus),
            message_id=event.id,
            message=OutgoingMessage(body=event.text, trace_header=event.trace_header),
            sender_id="events.amazonaws.com",
            discard=_NO_SUCH_BUS,
            advice=f"the bus exists only in {', '.join(regions)}" if regions else "",
        )


def _read(entry: shapes.EventEntry, trace_header: str | None) -> EventEntry:
    return EventEntry(
        source=entry.source,
        detail_type=entry.detail_type,
        detail=entry.detail,
        resources=entry.resources,
        time_s=entry.time,
        trace_header=entry.trace_header or trace_header,
    )
