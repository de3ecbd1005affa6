"""Publish and PublishBatch, and what SNS demands of a message."""

import re
from collections.abc import Sequence
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from keepq.base.address import Address
from keepq.base.errors import AwsError, InvalidParameterValue
from keepq.base.messages import MessageAttribute, OutgoingMessage, Sent
from keepq.base.text import excerpt
from keepq.http.service import Call
from keepq.resources.core import Core
from keepq.services.fanout.routes import Copy, Publication, Refusal
from keepq.services.fanout.service import Fanout, TooManyCopies
from keepq.services.sns import shapes
from keepq.services.sns.directory import TopicEntry, Topics, parse_sns_arn
from keepq.services.sns.documents import TopicSettings
from keepq.services.sns.errors import (
    BatchEntryIdsNotDistinct,
    BatchRequestTooLong,
    EmptyBatchRequest,
    InvalidBatchEntryId,
    InvalidParameter,
    ParameterValueInvalid,
    TooManyEntriesInBatchRequest,
)
from keepq.services.sns.filters import parse_array
from keepq.services.sns.notifications import Notification
from keepq.services.sqs.message_rules import (
    check_attributes,
    check_trace_header,
    message_size_bytes,
)
from keepq.store.catalog import retried

_ENTRIES_MAX = 10
_ENTRY_ID = re.compile(r"[A-Za-z0-9_-]{1,80}")
_SUBJECT = re.compile(r"[^\x00-\x1f\x7f-\x9f]{1,100}")
_IDENTIFIER = re.compile(r"[!-~]{1,128}")


class Publisher:
    def __init__(self, core: Core, topics: Topics, fanout: Fanout) -> None:
        self.catalog = core.catalog
        self._clock = core.clock
        self.resources = self._topics = topics
        self._fanout = fanout

    async def publish(self, call: Call, request: shapes.Publish) -> shapes.PublishResult:
        (outcome,) = await self._publish(call, _topic_arn(request), [request])
        if isinstance(outcome, AwsError):
            raise outcome
        return shapes.PublishResult(outcome.message_id, outcome.sequence_number)

    async def publish_batch(
        self, call: Call, request: shapes.PublishBatch
    ) -> shapes.PublishBatchResult:
        entries = request.publish_batch_request_entries
        _check_ids([entry.id for entry in entries])
        outcomes = await self._publish(call, request.topic_arn, entries)
        result = shapes.PublishBatchResult([], [])
        for entry, outcome in zip(entries, outcomes, strict=True):
            if isinstance(outcome, AwsError):
                failure = shapes.Failure(entry.id, outcome.query_code, outcome.message, True)
                result.failed.append(failure)
            else:
                success = shapes.Success(outcome.message_id, outcome.sequence_number, entry.id)
                result.successful.append(success)
        return result

    async def forward(self, address: Address, copy: Copy) -> list[Publication] | Refusal:
        """Take a copy from another producer."""
        topic = self._topics.get(address)
        if topic is None or topic.value.settings.fifo:
            return Refusal("INVALID_PARAMETER", "Only a standard topic can be a target.")
        now_ms, base_url = self._clock.now_ms(), self._fanout.functions.endpoint_url
        try:
            message = _checked(copy.message, None, topic.value.settings)
            notification = Notification(
                topic, message, copy.subject, now_ms, base_url, message.body
            )
            return [await notification.match(list(self._topics.subscribers(topic.address)))]
        except AwsError as error:
            return Refusal("INVALID_PARAMETER", error.message)

    @retried
    async def _publish(
        self, call: Call, topic_arn: str, entries: Sequence[shapes.MessageFields]
    ) -> list[Sent | AwsError]:
        """Returns once every copy is stored. An error in the list failed only its own message."""
        try:
            topic, checked = self._check(call, topic_arn, entries)
        except AwsError:
            await self.catalog.refresh()  # Another node may just have made or changed the topic.
            topic, checked = self._check(call, topic_arn, entries)
        subscribers, now_ms = list(self._topics.subscribers(topic.address)), self._clock.now_ms()
        publications = []
        for entry, message in zip(entries, checked, strict=True):
            if isinstance(message, OutgoingMessage):
                text = _text_for("lambda", entry.message, entry.message_structure)
                notification = Notification(
                    topic, message, entry.subject, now_ms, call.base_url, text
                )
                publications.append(await notification.match(subscribers))
        try:
            sent = iter(await self._fanout.commit(publications))
        except TooManyCopies as error:
            raise InvalidParameter(error.message) from None
        return [next(sent) if isinstance(each, OutgoingMessage) else each for each in checked]

    def _check(
        self, call: Call, topic_arn: str, entries: Sequence[shapes.MessageFields]
    ) -> tuple[TopicEntry, list[OutgoingMessage | AwsError]]:
        topic = self._topics.find_in_copy(call.caller, parse_sns_arn(topic_arn), "Publish")
        settings = topic.value.settings
        trace_header = call.request.header(b"x-amzn-trace-id") or None
        messages = [_as_given(entry, trace_header) for entry in entries]
        is_batch = isinstance(entries[0], shapes.BatchEntry)
        if is_batch and sum(map(message_size_bytes, messages)) > settings.max_message_bytes:
            raise BatchRequestTooLong(
                "The length of all the messages put together is more than the limit."
            )
        return topic, [
            _fault_of_text(entry) or _checked(message, entry.message_structure, settings)
            for entry, message in zip(entries, messages, strict=True)
        ]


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


def _as_given(entry: shapes.MessageFields, trace_header: str | None) -> OutgoingMessage:
    return OutgoingMessage(
        body=entry.message,
        attributes={
            name: MessageAttribute(each.data_type, each.string_value, each.binary_value)
            for name, each in entry.message_attributes.items()
        },
        group_id=entry.message_group_id,
        deduplication_id=entry.message_deduplication_id,
        trace_header=trace_header,
    )


def _fault_of_text(entry: shapes.MessageFields) -> InvalidParameter | None:
    """The faults for which one entry of a batch fails alone."""
    if not entry.message:
        return InvalidParameter("Empty message")
    if entry.subject is not None and not _SUBJECT.fullmatch(entry.subject):
        return InvalidParameter("Subject")
    return None


def _checked(
    message: OutgoingMessage, structure: str | None, settings: TopicSettings
) -> OutgoingMessage:
    """With the text that is meant for queues and, on a FIFO topic, a deduplication id."""
    if message_size_bytes(message) > settings.max_message_bytes:
        raise InvalidParameter("Message too long")
    if message.trace_header is not None:
        try:
            check_trace_header(message.trace_header)
        except InvalidParameterValue as error:
            raise InvalidParameter(f"X-Amzn-Trace-Id Reason: {error.message}") from None
    return replace(
        message,
        body=_text_for("sqs", message.body, structure),
        attributes={name: _attribute(name, each) for name, each in message.attributes.items()},
        deduplication_id=_deduplication_id(message, settings),
    )


def _text_for(protocol: str, message: str, structure: str | None) -> str:
    if not structure:
        return message
    if structure != "json":
        raise InvalidParameter("MessageStructure Reason: The only valid value is json")
    try:
        by_protocol = msgspec.json.decode(message, type=dict[str, object])
    except (msgspec.DecodeError, RecursionError):
        raise InvalidParameter("Message Structure - JSON message body failed to parse") from None
    default, own = by_protocol.get("default"), by_protocol.get(protocol)
    if not isinstance(default, str):
        raise InvalidParameter("Message Structure - No default entry in JSON message body")
    text = own if isinstance(own, str) else default
    if not text and protocol == "sqs":
        raise InvalidParameter("Empty message")
    return text or default


def _attribute(name: str, attribute: MessageAttribute) -> MessageAttribute:
    """SQS's rules hold, but a topic takes more than ten, and leaves a number as it is written."""
    kind = attribute.data_type.partition(".")[0]
    is_binary = kind == "Binary"
    value = attribute.binary_value if is_binary else attribute.string_value
    if kind in ("String", "Number", "Binary") and not value:
        raise ParameterValueInvalid(
            f"The message attribute '{excerpt(name)}' must contain non-empty message attribute"
            f" value for message attribute type '{kind}'."
        )
    try:
        checked = check_attributes({name: attribute})[name]
    except InvalidParameterValue as error:
        raise ParameterValueInvalid(error.message) from None
    if attribute.data_type == "String.Array" and parse_array(checked.string_value or "") is None:
        raise InvalidParameter(
            f"Message attribute '{name}' of type String.Array must hold a JSON list"
        )
    return checked if is_binary else replace(checked, string_value=attribute.string_value)


def _deduplication_id(message: OutgoingMessage, settings: TopicSettings) -> str | None:
    given = {"MessageGroupId": message.group_id, "MessageDeduplicationId": message.deduplication_id}
    for name, value in given.items():
        if value is not None and not _IDENTIFIER.fullmatch(value):
            raise InvalidParameter(
                f"{name} Reason: {name} can only include alphanumeric and punctuation"
                " characters. 1 to 128 in length."
            )
    if not settings.fifo:
        if message.deduplication_id is not None:
            raise InvalidParameter(
                "MessageDeduplicationId Reason: The request includes MessageDeduplicationId"
                " parameter that is not valid for this topic type"
            )
        return None
    if message.group_id is None:
        raise InvalidParameter("The MessageGroupId parameter is required for FIFO topics")
    if message.deduplication_id is None and not settings.content_based_deduplication:
        raise InvalidParameter(
            "The topic should either have ContentBasedDeduplication enabled or"
            " MessageDeduplicationId provided explicitly"
        )
    return message.deduplication_id or sha256(message.body.encode()).hexdigest()
