"""What SNS demands of a published message, and the envelope in which a queue gets it."""

import re
from base64 import b64encode
from collections.abc import Mapping
from hashlib import sha256

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from keepq.base.errors import InvalidParameterValue
from keepq.base.messages import MessageAttribute, OutgoingMessage
from keepq.base.text import excerpt
from keepq.services.fanout.routes import time_in_milliseconds, to_json
from keepq.services.sns.documents import TopicSettings
from keepq.services.sns.errors import InvalidParameter, ParameterValueInvalid
from keepq.services.sns.filters import parse_array
from keepq.services.sqs.message_rules import (
    check_attributes,
    check_trace_header,
    message_size_bytes,
)

_SUBJECT = re.compile(r"[^\x00-\x1f\x7f-\x9f]{1,99}")
_IDENTIFIER = re.compile(r"[!-~]{1,128}")


class Notification(Struct, frozen=True, kw_only=True):
    """A message as its publisher gave it."""

    draft: OutgoingMessage
    subject: str | None = None
    structure: str | None = None


def fault_of_text(notification: Notification) -> InvalidParameter | None:
    """The faults for which one entry of a batch fails alone."""
    if not notification.draft.body:
        return InvalidParameter("Empty message")
    if notification.subject is not None and not _SUBJECT.fullmatch(notification.subject):
        return InvalidParameter("Subject")
    return None


def checked_draft(notification: Notification, settings: TopicSettings) -> OutgoingMessage:
    """With the text that is meant for queues and, on a FIFO topic, a deduplication id."""
    draft = notification.draft
    if message_size_bytes(draft) > settings.max_message_bytes:
        raise InvalidParameter("Message too long")
    if draft.trace_header is not None:
        try:
            check_trace_header(draft.trace_header)
        except InvalidParameterValue as error:
            raise InvalidParameter(f"X-Amzn-Trace-Id Reason: {error.message}") from None
    return replace(
        draft,
        body=_text_for_queues(draft.body, notification.structure),
        attributes={name: _attribute(name, each) for name, each in draft.attributes.items()},
        deduplication_id=_deduplication_id(draft, settings),
    )


class Envelope:
    """Written once for all subscriptions, which differ only in the id in their UnsubscribeURL.

    It has no signature, since no client could verify one: they trust only Amazon's certificates.
    """

    def __init__(
        self,
        draft: OutgoingMessage,
        *,
        message_id: str,
        sequence_number: str | None,
        topic_arn: str,
        subject: str | None,
        at_ms: int,
        base_url: str,
    ) -> None:
        url = to_json(f"{base_url}/?Action=Unsubscribe&SubscriptionArn={topic_arn}:")
        self._head = (
            '{\n  "Type" : "Notification",'
            f'\n  "MessageId" : "{message_id}"{_optional("SequenceNumber", sequence_number)},'
            f'\n  "TopicArn" : {to_json(topic_arn)}{_optional("Subject", subject)},'
            f'\n  "Message" : {to_json(draft.body)},'
            f'\n  "Timestamp" : "{time_in_milliseconds(at_ms)}",'
            f'\n  "UnsubscribeURL" : {url[:-1]}'
        )
        self._tail = f'"{_optional("MessageAttributes", _typed_values(draft.attributes))}\n}}'

    def text(self, subscription_id: str) -> str:
        return f"{self._head}{subscription_id}{self._tail}"


def _optional(name: str, value: object) -> str:
    return f',\n  "{name}" : {to_json(value)}' if value else ""


def _typed_values(attributes: Mapping[str, MessageAttribute]) -> dict[str, dict[str, str]]:
    return {
        name: {
            "Type": each.data_type,
            "Value": each.string_value or b64encode(each.binary_value or b"").decode(),
        }
        for name, each in attributes.items()
    }


def _text_for_queues(message: str, structure: str | None) -> str:
    if not structure:
        return message
    if structure != "json":
        raise InvalidParameter("MessageStructure Reason: The only valid value is json")
    try:
        by_protocol = msgspec.json.decode(message, type=dict[str, object])
    except (msgspec.DecodeError, RecursionError):
        raise InvalidParameter("Message Structure - JSON message body failed to parse") from None
    default, own = by_protocol.get("default"), by_protocol.get("sqs")
    if not isinstance(default, str):
        raise InvalidParameter("Message Structure - No default entry in JSON message body")
    text = own if isinstance(own, str) else default
    if not text:
        raise InvalidParameter("Empty message")
    return text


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


def _deduplication_id(draft: OutgoingMessage, settings: TopicSettings) -> str | None:
    given = {"MessageGroupId": draft.group_id, "MessageDeduplicationId": draft.deduplication_id}
    for name, value in given.items():
        if value is not None and not _IDENTIFIER.fullmatch(value):
            raise InvalidParameter(
                f"{name} Reason: {name} can only include alphanumeric and punctuation"
                " characters. 1 to 128 in length."
            )
    if not settings.fifo:
        if draft.deduplication_id is not None:
            raise InvalidParameter(
                "MessageDeduplicationId Reason: The request includes MessageDeduplicationId"
                " parameter that is not valid for this topic type"
            )
        return None
    if draft.group_id is None:
        raise InvalidParameter("The MessageGroupId parameter is required for FIFO topics")
    if draft.deduplication_id is None and not settings.content_based_deduplication:
        raise InvalidParameter(
            "The topic should either have ContentBasedDeduplication enabled or"
            " MessageDeduplicationId provided explicitly"
        )
    return draft.deduplication_id or sha256(draft.body.encode()).hexdigest()
