"""Publish and PublishBatch."""

import re
from collections.abc import Sequence

from keepq.base.errors import AwsError
from keepq.base.messages import MessageAttribute, OutgoingMessage, Sent
from keepq.http.service import Call
from keepq.services.sns import shapes
from keepq.services.sns.errors import (
    BatchEntryIdsNotDistinct,
    EmptyBatchRequest,
    InvalidBatchEntryId,
    InvalidParameter,
    TooManyEntriesInBatchRequest,
)
from keepq.services.sns.notifications import Notification
from keepq.services.sns.publisher import Publisher

_ENTRIES_MAX = 10
_ENTRY_ID = re.compile(r"[A-Za-z0-9_-]{1,80}")


class MessageHandlers:
    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher

    async def publish(self, call: Call, request: shapes.Publish) -> shapes.PublishResult:
        (outcome,) = await self._publish(call, _topic_arn(request), [request], is_batch=False)
        if isinstance(outcome, AwsError):
            raise outcome
        return shapes.PublishResult(outcome.message_id, outcome.sequence_number)

    async def publish_batch(
        self, call: Call, request: shapes.PublishBatch
    ) -> shapes.PublishBatchResult:
        entries = request.publish_batch_request_entries
        _check_ids([entry.id for entry in entries])
        outcomes = await self._publish(call, request.topic_arn, entries, is_batch=True)
        result = shapes.PublishBatchResult([], [])
        for entry, outcome in zip(entries, outcomes, strict=True):
            if isinstance(outcome, AwsError):
                failure = shapes.Failure(entry.id, outcome.query_code, outcome.message, True)
                result.failed.append(failure)
            else:
                success = shapes.Success(outcome.message_id, outcome.sequence_number, entry.id)
                result.successful.append(success)
        return result

    async def _publish(
        self, call: Call, arn: str, messages: Sequence[shapes.MessageFields], *, is_batch: bool
    ) -> list[Sent | AwsError]:
        trace_header = call.request.header(b"x-amzn-trace-id") or None
        notifications = [_notification(message, trace_header) for message in messages]
        return await self._publisher.publish(
            call.caller, arn, notifications, base_url=call.base_url, is_batch=is_batch
        )


def _topic_arn(request: shapes.Publish) -> str:
    if request.phone_number is not None:
        raise InvalidParameter(
            "PhoneNumber Reason: keepq does not support text messages. Publish to a topic."
        )
    if request.target_arn and ":endpoint/" in request.target_arn:
        raise InvalidParameter(
            "TargetArn Reason: keepq does not support platform endpoints. Publish to a topic."
        )
    if request.topic_arn and request.target_arn:
        raise InvalidParameter("TopicArn or TargetArn Reason: Give only one of them")
    if arn := request.topic_arn or request.target_arn:
        return arn
    raise InvalidParameter("TopicArn or TargetArn Reason: no value for required parameter")


def _notification(message: shapes.MessageFields, trace_header: str | None) -> Notification:
    draft = OutgoingMessage(
        body=message.message,
        attributes={
            name: MessageAttribute(each.data_type, each.string_value, each.binary_value)
            for name, each in message.message_attributes.items()
        },
        group_id=message.message_group_id,
        deduplication_id=message.message_deduplication_id,
        trace_header=trace_header,
    )
    return Notification(draft=draft, subject=message.subject, structure=message.message_structure)


def _check_ids(ids: Sequence[str]) -> None:
    if not ids:
        raise EmptyBatchRequest("The batch request doesn't contain any entries.")
    if len(ids) > _ENTRIES_MAX:
        raise TooManyEntriesInBatchRequest(
            "The batch request contains more entries than permissible."
        )
    if not all(map(_ENTRY_ID.fullmatch, ids)):
        raise InvalidBatchEntryId(
            "The Id of a batch entry in a batch request doesn't abide by the specification."
            " It must be 1 to 80 letters, digits, hyphens and underscores."
        )
    if len(set(ids)) < len(ids):
        raise BatchEntryIdsNotDistinct("Two or more batch entries in the request have the same Id.")
