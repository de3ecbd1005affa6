"""What a schedule sends to its target, and to its dead-letter queue."""

import re
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from keepq.base.address import Address
from keepq.base.errors import AwsError, InvalidParameterValue
from keepq.base.ids import new_id
from keepq.base.limits import Limits
from keepq.base.messages import MessageAttribute, OutgoingMessage
from keepq.base.text import excerpt
from keepq.services.fanout.routes import (
    Copy,
    EventFields,
    Refusal,
    Route,
    parse_target,
    queue_address,
    time_in_seconds,
    to_json,
)
from keepq.services.scheduler.shapes import Target
from keepq.services.sqs.documents import QueueSettings
from keepq.services.sqs.message_rules import check_outgoing
from keepq.services.sqs.shapes import SendMessage
from keepq.wire import json_protocol
from keepq.wire.shapes import build

SEND_MESSAGE = re.compile(r"arn:aws[a-z-]*:scheduler:::aws-sdk:sqs:sendMessage")
_QUEUE_URL = re.compile(
    r"https?://(?:sqs\.([a-z]{2,4}(?:-[a-z]+){1,2}-[0-9]{1,2})\.)?[^/<]*(?:/[\w-]+)*"
    r"/([0-9]{12})/([^/]+)"
)
_PLACEHOLDER = re.compile(
    r"<aws\.scheduler\.(schedule-arn|scheduled-time|execution-id|attempt-number)>"
)
_ERROR_CODES = {
    "NO_RESOURCE": "ResourceNotFoundException",
    "NO_PERMISSIONS": "AccessDenied",
    "KMS_DISABLED": "KMS.DisabledException",
}


class Execution(NamedTuple):
    """Its fields are named after the placeholders."""

    schedule_arn: str
    scheduled_time: str
    execution_id: str
    attempt_number: str = "1"

    def filled(self, text: str) -> str:
        return _PLACEHOLDER.sub(lambda found: getattr(self, found[1].replace("-", "_")), text)


class SdkRequest(NamedTuple):
    queue_arn: str
    message: OutgoingMessage


def sample_input(target: Target) -> str | None:
    """For the checks. It is JSON exactly if every real one will be."""
    sample = Execution("arn:aws:scheduler", time_in_seconds(0), "x-x")
    return target.input and sample.filled(target.input)


def is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def sdk_request(text: str, region: str) -> SdkRequest:
    """Reads the input of the target that stands for SendMessage. Raises AwsError."""
    request = build(json_protocol.parse(text.encode()), SendMessage)
    url = _QUEUE_URL.fullmatch(request.queue_url)
    arn = Address(url[2], url[1] or region, url[3]).arn("sqs") if url else ""
    if queue_address(arn) is None:
        raise InvalidParameterValue(f"{excerpt(request.queue_url)} is not the URL of a queue.")
    message = OutgoingMessage(
        body=request.message_body,
        attributes={
            name: MessageAttribute(value.data_type, value.string_value, value.binary_value)
            for name, value in request.message_attributes.items()
        },
        delay_s=request.delay_seconds,
        group_id=request.message_group_id,
        deduplication_id=request.message_deduplication_id,
    )
    # What depends on the queue's settings or the server's limits is checked at each delivery.
    any_queue = QueueSettings(fifo=arn.endswith(".fifo"), content_based_deduplication=True)
    check_outgoing(replace(message, delay_s=None), any_queue, Limits())
    return SdkRequest(arn, message)


def copy_for(route: Route, target: Target, due_ms: int, *, deduplicates: bool) -> Copy:
    """With `deduplicates`, a FIFO queue tells occurrences apart by an id, not by their bodies."""
    execution = Execution(route.source_arn, time_in_seconds(due_ms // 1000), new_id())
    text, event, refusal = target.input and execution.filled(target.input), None, None
    if SEND_MESSAGE.fullmatch(target.arn):
        try:
            message = sdk_request(text or "", route.source_arn.split(":")[3]).message
        except AwsError as error:  # A placeholder has made some member too long.
            message, refusal = (
                OutgoingMessage(text or ""),
                Refusal("INVALID_PARAMETER", error.message),
            )
    elif parameters := target.event_bridge_parameters:
        message = OutgoingMessage(text or "{}")
        event = EventFields(parameters.source, parameters.detail_type, (route.source_arn,))
    else:
        needs_id = deduplicates and target.arn.endswith(".fifo")
        message = OutgoingMessage(
            text or _envelope(execution),
            group_id=target.sqs_parameters.message_group_id if target.sqs_parameters else None,
            deduplication_id=execution.execution_id if needs_id else None,
        )
    as_dead_letter = partial(_dead_letter, route, target, execution, message)
    return Copy(route, message, as_dead_letter, refusal, event=event)


def _envelope(execution: Execution) -> str:
    _, _, _, region, account, _ = execution.schedule_arn.split(":", 5)
    return to_json(
        {
            "version": "0",
            "id": execution.execution_id,
            "detail-type": "Scheduled Event",
            "source": "aws.scheduler",
            "account": account,
            "time": execution.scheduled_time,
            "region": region,
            "resources": [execution.schedule_arn],
            "detail": "{}",  # A string, as on AWS.
        }
    )


def _dead_letter(
    route: Route, target: Target, execution: Execution, message: OutgoingMessage, refusal: Refusal
) -> OutgoingMessage:
    values = {
        "ERROR_CODE": _ERROR_CODES.get(refusal.code, "InvalidParameterValue"),
        "ERROR_MESSAGE": excerpt(refusal.message),
        "EXECUTION_ID": execution.execution_id,
        "IS_PAYLOAD_TRUNCATED": "false",
        "RETRY_ATTEMPTS": "0",
        "SCHEDULED_TIME": execution.scheduled_time,
        "SCHEDULE_ARN": execution.schedule_arn,
        "TARGET_ARN": target.arn,
    }
    attributes = {name: MessageAttribute("String", value) for name, value in values.items()}
    if SEND_MESSAGE.fullmatch(target.arn):
        return OutgoingMessage(execution.filled(target.input or ""), attributes)
    return OutgoingMessage(to_json(_request_to(route.target_arn, target, message)), attributes)


def _request_to(arn: str, target: Target, message: OutgoingMessage) -> dict[str, object]:
    """The call that AWS would have made to the target's service."""
    named = parse_target(arn)
    assert named is not None  # It was checked when the schedule was written.
    if parameters := target.event_bridge_parameters:
        entry = {"EventBusName": arn, "Detail": message.body} | msgspec.to_builtins(parameters)
        return {"Entries": [entry]}
    if named.kind == "function":
        return {"FunctionName": arn, "InvocationType": "Event", "Payload": message.body}
    if named.kind == "topic":
        return {"TopicArn": arn, "Message": message.body}
    account, region, name = named.address
    url = f"https://sqs.{region}.amazonaws.com/{account}/{name}"
    group = {"MessageGroupId": message.group_id} if message.group_id else {}
    return {"MessageBody": message.body, "QueueUrl": url, **group}
