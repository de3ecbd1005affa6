"""The actions on messages."""

import re
from collections.abc import Sequence

from keepq.base.errors import AwsError, InvalidParameterValue, MissingParameter
from keepq.base.limits import Limits
from keepq.base.messages import MessageAttribute, OutgoingMessage, Sent
from keepq.http.service import Call
from keepq.services.sqs import shapes
from keepq.services.sqs.api.urls import address_of
from keepq.services.sqs.errors import (
    BatchEntryIdsNotDistinct,
    BatchRequestTooLong,
    EmptyBatchRequest,
    EmptyValue,
    InvalidBatchEntryId,
    ReceiptHandleExpired,
    ReceiptHandleIsInvalid,
    TooManyEntriesInBatchRequest,
)
from keepq.services.sqs.message_rules import (
    attributes_md5,
    body_md5,
    message_size_bytes,
    select_attributes,
)
from keepq.services.sqs.received import ReceivedMessage
from keepq.services.sqs.service import Sqs
from keepq.services.sqs.shapes import Failure, Success
from keepq.wire.errors import error_text

_ENTRIES_MAX = 10
_ENTRY_ID = re.compile(r"[A-Za-z0-9_-]{1,80}")


class MessageHandlers:
    def __init__(self, sqs: Sqs, limits: Limits) -> None:
        self._sqs = sqs
        self._limits = limits

    async def send(self, call: Call, request: shapes.SendMessage) -> shapes.SendMessageResult:
        outgoing = _outgoing(request, _call_trace(call))
        sent = await self._sqs.messages.send(call.caller, address_of(call, request), outgoing)
        return _send_result(None, request, sent)

    async def send_batch(
        self, call: Call, request: shapes.SendMessageBatch
    ) -> shapes.SendMessageBatchResult:
        check_ids("SendMessageBatch", [entry.id for entry in request.entries])
        call_trace = _call_trace(call)
        messages = []
        errors: dict[int, AwsError] = {}
        for index, entry in enumerate(request.entries):
            try:
                messages.append(_outgoing(entry, call_trace))
            except AwsError as error:
                errors[index] = error
        self._check_total_size(sum(map(message_size_bytes, messages)))
        outcomes = await self._sqs.messages.send_batch(
            call.caller, address_of(call, request), messages
        )
        for index, refusal in errors.items():
            outcomes.insert(index, refusal)

        successful: list[shapes.SendMessageResult] = []
        failed: list[shapes.Failure] = []
        for entry, outcome in zip(request.entries, outcomes, strict=True):
            if isinstance(outcome, Sent):
                successful.append(_send_result(entry.id, entry, outcome))
            else:
                number = len(successful) + len(failed) + 1
                cause = outcome if entry.message_body else _empty_body(number)
                failed.append(failure(entry.id, cause))
        return shapes.SendMessageBatchResult(successful, failed)

    async def receive(
        self, call: Call, request: shapes.ReceiveMessage
    ) -> shapes.ReceiveMessageResult:
        with call.abandoned() as abandoned:
            received = await self._sqs.messages.receive(
                call.caller,
                address_of(call, request),
                limit=request.max_number_of_messages,
                wait_s=request.wait_time_seconds,
                visibility_s=request.visibility_timeout,
                attempt_id=request.receive_request_attempt_id,
                abandoned=abandoned,
                limiter=call.receive_limiter,
            )
        system_names = {*request.attribute_names, *request.message_system_attribute_names}
        return shapes.ReceiveMessageResult(
            [_message(each, system_names, request.message_attribute_names) for each in received]
        )

    async def delete(self, call: Call, request: shapes.DeleteMessage) -> None:
        [error] = await self._sqs.messages.delete(
            call.caller, address_of(call, request), [_handle(request.receipt_handle)]
        )
        if error is not None:
            raise _alone(error)

    async def delete_batch(
        self, call: Call, request: shapes.DeleteMessageBatch
    ) -> shapes.DeleteMessageBatchResult:
        ids = [entry.id for entry in request.entries]
        check_ids("DeleteMessageBatch", ids)
        handles = [entry.receipt_handle for entry in request.entries]
        errors = await self._sqs.messages.delete(call.caller, address_of(call, request), handles)
        return shapes.DeleteMessageBatchResult(*outcomes(ids, errors))

    async def change_visibility(self, call: Call, request: shapes.ChangeMessageVisibility) -> None:
        change = (_handle(request.receipt_handle), request.visibility_timeout)
        [error] = await self._sqs.messages.change_visibility(
            call.caller, address_of(call, request), [change]
        )
        if error is not None:
            raise _alone(error)

    async def change_visibility_batch(
        self, call: Call, request: shapes.ChangeMessageVisibilityBatch
    ) -> shapes.ChangeMessageVisibilityBatchResult:
        check_ids("ChangeMessageVisibilityBatch", [entry.id for entry in request.entries])
        changes = {
            entry.id: (entry.receipt_handle, entry.visibility_timeout)
            for entry in request.entries
            if entry.visibility_timeout is not None
        }
        results = await self._sqs.messages.change_visibility(
            call.caller, address_of(call, request), list(changes.values())
        )
        errors = dict(zip(changes, results, strict=True))
        for entry in request.entries:
            if entry.visibility_timeout is None:
                errors[entry.id] = MissingParameter("VisibilityTimeout")
        return shapes.ChangeMessageVisibilityBatchResult(
            *outcomes(list(errors), list(errors.values()))
        )

    def _check_total_size(self, size_bytes: int) -> None:
        if size_bytes > self._limits.max_message_bytes:
            raise BatchRequestTooLong(
                f"Batch requests cannot be longer than {self._limits.max_message_bytes} bytes. "
                f"You have sent {size_bytes} bytes."
            )


def _call_trace(call: Call) -> str | None:
    return call.request.header(b"x-amzn-trace-id") or None


def _outgoing(message: shapes.MessageFields, call_trace: str | None) -> OutgoingMessage:
    return OutgoingMessage(
        message.message_body,
        _attributes(message.message_attributes) if message.message_attributes else {},
        message.delay_seconds,
        message.message_group_id,
        message.message_deduplication_id,
        _trace_header(message) if message.message_system_attributes else call_trace,
    )


def _attributes(values: dict[str, shapes.AttributeValue]) -> dict[str, MessageAttribute]:
    return {
        name: MessageAttribute(value.data_type, value.string_value, value.binary_value)
        for name, value in values.items()
    }


def _trace_header(message: shapes.MessageFields) -> str | None:
    """The only system attribute that a sender may set."""
    header = None
    for name, value in message.message_system_attributes.items():
        if name != "AWSTraceHeader":
            raise InvalidParameterValue(f"Message system attribute name '{name}' is invalid.")
        if value.data_type != "String" or not value.string_value:
            raise InvalidParameterValue(
                f"Message system attribute '{name}' must contain a non-empty value "
                "of type 'String'."
            )
        header = value.string_value
    return header


def _send_result(
    entry_id: str | None, message: shapes.MessageFields, sent: Sent
) -> shapes.SendMessageResult:
    result = shapes.SendMessageResult(
        sent.message_id, sent.body_md5, entry_id, sent.sequence_number
    )
    if message.message_attributes:
        result.attributes_md5 = attributes_md5(_attributes(message.message_attributes))
    if message.message_system_attributes:
        result.system_attributes_md5 = attributes_md5(
            _attributes(message.message_system_attributes)
        )
    return result


def _empty_body(number: int) -> EmptyValue:
    return EmptyValue(f"No Value Found for SendMessageBatchRequestEntry.{number}.MessageBody.")


def _message(received: ReceivedMessage, system_names: set[str], names: list[str]) -> shapes.Message:
    content = received.content
    digest = content.body_md5 or body_md5(content.body)
    message = shapes.Message(received.message_id, received.receipt_handle, digest, content.body)
    if system_names:
        message.attributes = {
            name: value
            for name, value in received.system_attributes().items()
            if "All" in system_names or name in system_names
        }
    if content.attributes and (selected := select_attributes(content.attributes, names)):
        message.attributes_md5 = attributes_md5(selected)
        message.message_attributes = {
            name: shapes.AttributeValue(value.data_type, value.string_value, value.binary_value)
            for name, value in selected.items()
        }
    return message


def _handle(receipt_handle: str) -> str:
    if not receipt_handle:
        raise MissingParameter("ReceiptHandle")
    return receipt_handle


def _alone(error: AwsError) -> AwsError:
    """Only an entry of a batch quotes the handle."""
    if isinstance(error, ReceiptHandleIsInvalid):
        return ReceiptHandleIsInvalid("The input receipt handle is invalid.")
    return error


def check_ids(action: str, ids: Sequence[str]) -> None:
    if not ids:
        raise EmptyBatchRequest(
            f"There should be at least one {action}RequestEntry in the request."
        )
    if len(ids) > _ENTRIES_MAX:
        raise TooManyEntriesInBatchRequest(
            f"Maximum number of entries per request are {_ENTRIES_MAX}. You have sent {len(ids)}."
        )
    if len(set(ids)) == len(ids) and all(ids) and _ENTRY_ID.fullmatch("".join(ids)):
        return  # Ids that are short enough to pass as one need no look each.
    for entry_id in ids:
        if not _ENTRY_ID.fullmatch(entry_id):
            raise InvalidBatchEntryId(
                "A batch entry id can only contain alphanumeric characters, hyphens and "
                "underscores. It can be at most 80 letters long."
            )
        if ids.count(entry_id) > 1:
            raise BatchEntryIdsNotDistinct(f"Id {entry_id} repeated.")


def failure(entry_id: str, error: AwsError) -> Failure:
    if isinstance(error, ReceiptHandleExpired):
        error = ReceiptHandleIsInvalid("The receipt handle has expired")
    text = error.message.replace(
        "One or more parameters are invalid.", "One or more parameters cannot be validated.", 1
    )
    return Failure(entry_id, error.status < 500, error.query_code, error_text(text))


def outcomes(
    ids: Sequence[str], errors: Sequence[AwsError | None]
) -> tuple[list[Success], list[Failure]]:
    if not any(errors):
        return [*map(Success, ids)], []
    pairs = list(zip(ids, errors, strict=True))
    return (
        [Success(entry_id) for entry_id, error in pairs if error is None],
        [failure(entry_id, error) for entry_id, error in pairs if error is not None],
    )
