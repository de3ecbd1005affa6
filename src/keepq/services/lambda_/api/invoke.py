"""Invoke, whose payload is the body and whose other members are headers."""

from base64 import b64decode, b64encode
from typing import Annotated

import msgspec

from keepq.base.text import compact_json, parse_object
from keepq.http.messages import Headers, Response
from keepq.http.rest import Route
from keepq.http.service import Call
from keepq.services.lambda_.api.functions import FUNCTION
from keepq.services.lambda_.documents import PAYLOAD_BYTES_MAX
from keepq.services.lambda_.errors import (
    InvalidRequestContentException,
    RequestEntityTooLargeException,
    unparsable,
)
from keepq.services.lambda_.runtime.traces import usable_header
from keepq.services.lambda_.service import Functions
from keepq.services.lambda_.shapes import Named
from keepq.telemetry import logs
from keepq.telemetry.platform_lines import log_tail
from keepq.wire import constraints
from keepq.wire.constraints import Rule
from keepq.wire.shapes import Shape

_EVENT_BYTES_MAX = 1024 * 1024
_JSON = b"application/json"


class Options(Shape):
    invocation_type: Annotated[str, Rule(one_of=("Event", "RequestResponse", "DryRun"))]
    log_type: Annotated[str, Rule(one_of=("None", "Tail"))]
    client_context: Annotated[str, Rule(most=3583)]


class InvokeHandler:
    def __init__(self, functions: Functions) -> None:
        self._functions = functions

    def routes(self) -> list[Route]:
        return [Route("POST", FUNCTION + "/invocations", self.invoke, body="raw")]

    async def invoke(self, call: Call, request: Named) -> Response:
        functions = self._functions
        options = Options(
            call.request.header(b"x-amz-invocation-type") or "RequestResponse",
            call.request.header(b"x-amz-log-type") or "None",
            call.request.header(b"x-amz-client-context"),
        )
        constraints.check(options)
        is_event = options.invocation_type == "Event"
        payload = call.request.body or b"{}"
        text = _checked_json(payload, _EVENT_BYTES_MAX if is_event else PAYLOAD_BYTES_MAX)
        name, qualifier, request_id = request.function_name, request.qualifier, logs.request_id()
        trace_header = usable_header(call.request.header(b"x-amzn-trace-id"))
        if is_event:
            await functions.async_invocations.accept(
                call.caller, name, qualifier, text, request_id, trace_header
            )
            return Response(202, _JSON, b"")

        function = (
            (await functions.registry.find_to_invoke(call.caller, name, qualifier))
            .runnable()
            .drawn()
        )
        if options.invocation_type == "DryRun":
            return Response(204, _JSON, b"")
        result = await functions.invocations.call(
            function,
            payload,
            request_id=request_id,
            client_context=_client_context(options.client_context),
            trace_header=trace_header,
            abandoned=call.disconnected,
        )
        headers: Headers = [(b"x-amz-executed-version", function.version.encode())]
        if result.status == "failed":
            headers.append((b"x-amz-function-error", b"Unhandled"))
        if options.log_type == "Tail":
            tail = functions.output_rights.tail(call.caller, result)
            if result.report is not None:
                tail = log_tail(tail, result.report)
            headers.append((b"x-amz-log-result", b64encode(tail)))
        return Response(200, _JSON, result.payload, headers)


def _checked_json(payload: bytes, bytes_max: int) -> str:
    if len(payload) > bytes_max:
        raise RequestEntityTooLargeException(
            f"Request must be smaller than {bytes_max} bytes for the InvokeFunction operation"
        )
    try:
        msgspec.json.decode(payload, type=msgspec.Raw)  # Checks it without building its values.
        return payload.decode()
    except (ValueError, RecursionError) as error:
        raise unparsable(str(error)) from None


def _client_context(encoded: str) -> str | None:
    """As one line of ASCII, because a handler process gets it in a header."""
    if not encoded:
        return None
    try:
        return compact_json(parse_object(b64decode(encoded, validate=True).decode()))
    except ValueError:
        raise InvalidRequestContentException(
            "Client context must be a valid Base64-encoded JSON object."
        ) from None
