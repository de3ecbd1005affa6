"""Sends the end of an asynchronous event to its function's destinations and dead-letter queue."""

import secrets
from collections.abc import Iterator
from functools import partial

import msgspec
from msgspec.structs import replace

from keepq.base.address import Address, Caller
from keepq.base.errors import InvalidParameterValue
from keepq.base.messages import MessageAttribute, OutgoingMessage
from keepq.resources.core import Core
from keepq.services.fanout.routes import (
    Copy,
    Delivery,
    EventFields,
    Refusal,
    Route,
    Source,
    parse_target,
    time_in_milliseconds,
    to_json,
)
from keepq.services.fanout.service import Fanout, TooManyCopies
from keepq.services.fanout.targets import ACTIONS
from keepq.services.lambda_.async_events import storage_of
from keepq.services.lambda_.documents import LATEST, FunctionEntry, FunctionVersion
from keepq.services.lambda_.event_settings import Ending, invalid_destination
from keepq.services.lambda_.mappings.batches import failure_in
from keepq.services.lambda_.names import Reference, function_arn
from keepq.store.records import Receipt
from keepq.wire.errors import representable

_ERROR_MESSAGE_BYTES_MAX = 1024
DEAD_LETTERS = "DeadLetterConfig"


class FunctionDestinations:
    def __init__(self, core: Core, fanout: Fanout) -> None:
        self._clock = core.clock
        self._roles = core.roles
        self._fanout = fanout

    async def check(
        self, caller: Caller, function: Address, role_arn: str, arn: str, *, must_exist: bool
    ) -> None:
        await self._fanout.check_may_use(caller, arn)
        target = parse_target(arn)
        refusal = await self._fanout.refusal(self._route(function, role_arn, "", arn))
        if target and refusal and refusal.code == "NO_PERMISSIONS":
            service, _, action = ACTIONS[target.kind].partition(":")
            raise InvalidParameterValue(
                "The provided execution role does not have permissions to call"
                f" {action} on {service.upper()}"
            )
        if refusal and must_exist:
            raise invalid_destination(arn, refusal.message)

    async def send(self, function: FunctionVersion, receipt: Receipt, ending: Ending) -> bool:
        entry, copies = function.entry, list(self._copies(function, receipt.message_id, ending))
        storage, only_if_taken = storage_of(entry), ending.condition != "Success"
        deliver = self._fanout.deliver_in_place_of
        try:
            is_sent = await deliver(storage, receipt, Delivery(entry.key, copies), only_if_taken)
        except TooManyCopies as error:
            refusal = Refusal("INVALID_PARAMETER", error.message)
            copies = [replace(copy, refusal=refusal) for copy in copies]
            is_sent = await deliver(storage, receipt, Delivery(entry.key, copies), only_if_taken)
        for copy in copies:
            found = self._fanout.targets.find(copy.route, copy.route.target_arn)
            if not is_sent or copy.refusal or isinstance(found, Refusal):
                counters = self._fanout.functions.registry.counters.of(entry.id)
                counters.dead_letter_errors += copy.route.name == DEAD_LETTERS
                counters.destination_failures += copy.route.name != DEAD_LETTERS
        return is_sent

    def source(self, entry: FunctionEntry) -> Source:
        function = entry.value
        named = [(DEAD_LETTERS, each.dead_letter_arn) for each in function.versions.values()]
        for config in function.invoke_configs.values():
            named += [("OnSuccess", config.on_success_arn), ("OnFailure", config.on_failure_arn)]
        route = partial(self._route, entry.address, function.versions[LATEST].role)
        routes = [route(name, arn) for name, arn in dict.fromkeys(named) if arn]
        return Source("function", entry, routes)

    def _copies(self, function: FunctionVersion, request_id: str, ending: Ending) -> Iterator[Copy]:
        address, config = function.entry.address, function.invoke_config
        route = partial(self._route, address, function.version.role)
        succeeded = ending.condition == "Success"
        trace_header = ending.content.trace_header or self._new_trace_header()
        if arn := config.on_success_arn if succeeded else config.on_failure_arn:
            outcome = "Success" if succeeded else "Failure"
            invoked_arn = Reference(address, function.qualifier or LATEST).arn
            record = self._record(function, invoked_arn, request_id, ending)
            detail_type = f"Lambda Function Invocation Result - {outcome}"
            yield Copy(
                route(f"On{outcome}", arn),
                OutgoingMessage(record, trace_header=trace_header),
                event=EventFields("lambda", detail_type, (arn, invoked_arn)),
            )
        if not succeeded and (arn := function.version.dead_letter_arn):
            attributes = _error_attributes(request_id, ending)
            letter = OutgoingMessage(
                ending.content.body or "{}", attributes, trace_header=trace_header
            )
            yield Copy(route(DEAD_LETTERS, arn), letter)

    def _route(self, function: Address, role_arn: str, name: str, arn: str) -> Route:
        return Route(
            name=name,
            description=f"the function's {name}",
            source_arn=function_arn(function),
            target_arn=arn,
            caller=self._roles.function_caller(function, role_arn, function.region),
        )

    def _record(self, function: FunctionVersion, arn: str, request_id: str, ending: Ending) -> str:
        record = {
            "version": "1.0",
            "timestamp": time_in_milliseconds(self._clock.now_ms()),
            "requestContext": {
                "requestId": request_id,
                "functionArn": arn,
                "condition": ending.condition,
                "approximateInvokeCount": ending.invoke_count,
            },
            "requestPayload": _as_json(ending.content.body or "{}"),
        }
        if ending.response is not None:
            executed = ending.executed_version or function.version_name
            context = {"statusCode": 200, "executedVersion": executed}
            if ending.condition != "Success":
                context["functionError"] = "Unhandled"
            record["responseContext"] = context
            record["responsePayload"] = _as_json(ending.response.decode(errors="replace") or "null")
        return to_json(record)

    def _new_trace_header(self) -> str:
        return f"Root=1-{self._clock.now_ms() // 1000:08x}-{secrets.token_hex(12)};Sampled=0"


def _as_json(text: str) -> object:
    """JSON is never written anew, which would change its numbers. Anything else is a string."""
    try:
        return msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return text


def _error_attributes(request_id: str, ending: Ending) -> dict[str, MessageAttribute]:
    status, text = "429", "Rate Exceeded."
    if ending.response is not None:
        failure = failure_in(ending.response)
        status, text = "200", representable(failure.message or failure.error_type)
    text = text.encode()[:_ERROR_MESSAGE_BYTES_MAX].decode(errors="ignore")
    return {
        "RequestID": MessageAttribute("String", request_id),
        "ErrorCode": MessageAttribute("Number", status),
        "ErrorMessage": MessageAttribute("String", text),
    }
