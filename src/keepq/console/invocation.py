"""Invokes a function with an event that the visitor typed."""

import json
from typing import NamedTuple

import msgspec

from keepq.base.address import Address
from keepq.base.errors import AwsError, InvalidParameterValue
from keepq.base.ids import new_id
from keepq.console.page_requests import PageRequest
from keepq.services.lambda_.documents import PAYLOAD_BYTES_MAX
from keepq.services.lambda_.names import Reference

_INDENTED_BYTES_MAX = 10_000


class Outcome(NamedTuple):
    succeeded: bool = False
    reply: str = ""
    output: str = ""
    refusal: AwsError | None = None
    """Why it was not run."""


def sample_event(queue: Address | None) -> str:
    """A batch of one message, for a function that this queue feeds."""
    if queue is None:
        return "{}"
    record = {
        "messageId": "test",
        "body": "{}",
        "attributes": {"ApproximateReceiveCount": "1"},
        "messageAttributes": {},
        "eventSource": "aws:sqs",
        "eventSourceARN": queue.arn("sqs"),
        "awsRegion": queue.region,
    }
    return json.dumps({"Records": [record]}, indent=2)


async def invoke(request: PageRequest, event: str) -> Outcome:
    functions, caller = request.services.lambda_, request.caller
    try:
        found = await functions.registry.find_to_invoke(
            caller, Reference(request.address).arn, None
        )
        result = await functions.invocations.call(
            found.runnable().drawn(), _payload(event), request_id=new_id()
        )
    except AwsError as error:
        return Outcome(refusal=error)
    return Outcome(
        succeeded=result.status == "succeeded",
        reply=_indented(result.payload).decode(errors="replace"),
        output=functions.output_rights.tail(caller, result).decode(errors="replace"),
    )


def _payload(event: str) -> bytes:
    payload = event.removeprefix("\N{BYTE ORDER MARK}").strip().encode() or b"{}"
    if len(payload) > PAYLOAD_BYTES_MAX:
        raise InvalidParameterValue(f"The event is over {PAYLOAD_BYTES_MAX:,} bytes.")
    try:
        msgspec.json.decode(payload, type=msgspec.Raw)
    except (ValueError, RecursionError) as error:
        raise InvalidParameterValue(f"The event must be JSON. {error}.") from None
    return payload


def _indented(reply: bytes) -> bytes:
    """Indentation multiplies the size of a deep reply, so a long one stays as it is."""
    try:
        return msgspec.json.format(reply) if len(reply) <= _INDENTED_BYTES_MAX else reply
    except (ValueError, RecursionError):
        return reply
