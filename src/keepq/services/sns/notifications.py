"""Matches a message against a topic's subscriptions, and makes the copies. It stores nothing."""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from keepq.base.ids import new_id
from keepq.base.messages import MessageAttribute, OutgoingMessage
from keepq.base.tasks import TimeSlice
from keepq.base.text import forbidden_character
from keepq.patterns import Budget, Pattern, TooCostly, parse_event
from keepq.services.fanout.routes import (
    Copy,
    Ordering,
    Publication,
    Refusal,
    Route,
    time_in_milliseconds,
    to_json,
)
from keepq.services.sns.directory import Subscriber, TopicEntry
from keepq.services.sns.errors import InvalidParameter
from keepq.services.sns.filters import attributes_as_event
from keepq.services.sqs.message_rules import ATTRIBUTES_MAX

_UNMATCHABLE = Refusal("INVALID_PARAMETER", "It holds too many values for the filter policy.")

# Typed parsers need these fields, but verifiers trust only Amazon's certificates. So the signature
# is fixed, and the address is in a domain that never resolves.
_SIGNATURE = b64encode(b"keepq does not sign messages").decode()
_CERTIFICATE_URL = "https://keepq.invalid/unsigned.pem"
_SIGNATURE_FIELDS = (
    '\n  "SignatureVersion" : "1",'
    f'\n  "Signature" : "{_SIGNATURE}",'
    f'\n  "SigningCertURL" : "{_CERTIFICATE_URL}",'
)


class _Envelope(Struct, frozen=True):
    """Written once for all subscriptions, which differ only in the id in their UnsubscribeURL."""

    before_id: str
    after_id: str

    def around(self, message: OutgoingMessage, route: Route) -> OutgoingMessage:
        return replace(message, body=f"{self.before_id}{route.name}{self.after_id}", attributes={})


class Notification:
    """One checked message, in the forms that filters and queues need."""

    def __init__(
        self,
        topic: TopicEntry,
        message: OutgoingMessage,
        subject: str | None,
        at_ms: int,
        base_url: str,
        text_for_functions: str,
    ) -> None:
        self._id = new_id()
        self._topic = topic
        self._message = message
        self._subject = subject
        self._at_ms = at_ms
        self._base_url = base_url
        self._text_for_functions = text_for_functions
        self._budgets: dict[str, Budget] = defaultdict(Budget)
        """By the subscription's owner, so that no account can spend another's steps."""
        self._refusals: dict[str, Refusal] = {}
        """By the name of the route."""

    async def match(self, subscribers: Sequence[Subscriber]) -> Publication:
        """It waits only to let requests through: many filters on a large body take a while."""
        matched, time_slice = [], TimeSlice()
        for subscriber in subscribers:
            if subscriber.pattern is None or self._is_wanted_by(subscriber, subscriber.pattern):
                matched.append(subscriber)
            if subscriber.pattern is not None and time_slice.is_over():
                await time_slice.pause()
        return Publication(
            source=self._topic,
            message_id=self._id,
            copies=partial(self._copies, matched),
            filtered=len(subscribers) - len(matched),
            ordering=self._ordering(),
        )

    def _ordering(self) -> Ordering | None:
        group_id, deduplication_id = self._message.group_id, self._message.deduplication_id
        if group_id is None or deduplication_id is None:
            return None
        in_group = self._topic.value.settings.throughput_scope == "MessageGroup"
        return Ordering(group_id, deduplication_id, in_group)

    def _is_wanted_by(self, subscriber: Subscriber, pattern: Pattern) -> bool:
        on_body = subscriber.entry.value.settings.filter_scope == "MessageBody"
        event = self._body_as_event if on_body else self._attributes_as_event
        owner = subscriber.entry.value.owner
        try:
            return event is not None and pattern.matches(event, self._budgets[owner])
        except TooCostly:
            if owner != self._topic.address.account:
                # Or another account's filter could keep a message from everybody else.
                self._refusals[subscriber.route.name] = _UNMATCHABLE
                return True
            raise InvalidParameter(
                "Message Reason: It holds too many values for the topic's filter policies to try."
                f" They stopped at {subscriber.entry.address.arn('sns')}. Nothing was published."
            ) from None

    @cached_property
    def _body_as_event(self) -> dict[str, Any] | None:
        return parse_event(self._message.body)

    @cached_property
    def _attributes_as_event(self) -> dict[str, Any] | None:
        """Not even `exists: false` matches a message that has no attributes."""
        attributes = self._message.attributes
        return attributes_as_event(attributes) if attributes else None

    def _copies(self, matched: Sequence[Subscriber], sequence_number: str | None) -> Iterator[Copy]:
        envelope = self._envelope(sequence_number)
        for_fifo = for_standard = self._message
        if self._topic.value.settings.fifo:
            for_standard = replace(for_fifo, group_id=None, deduplication_id=None)
        first_of_kind: dict[bool, OutgoingMessage] = {}
        for entry, _, route in matched:
            is_fifo = route.target_arn.endswith(".fifo")
            message = for_fifo if is_fifo else for_standard
            refusal = self._refusals.get(route.name)
            if entry.value.protocol == "lambda":
                event = replace(message, body=self._function_event(route), attributes={})
                yield Copy(route, event, partial(_in_envelope, message, envelope, route), refusal)
            elif entry.value.settings.raw:
                as_dead_letter = partial(_raw_dead_letter, message, envelope, route)
                yield Copy(route, message, as_dead_letter, refusal)
            else:
                message = envelope.around(message, route)
                first = first_of_kind.setdefault(is_fifo, message)
                yield Copy(route, message, None, refusal, checked_like=first)

    def _function_event(self, route: Route) -> str:
        subscription_arn = f"{route.source_arn}:{route.name}"
        notification = {
            "Type": "Notification",
            "MessageId": self._id,
            "TopicArn": route.source_arn,
            "Subject": self._subject,
            "Message": self._text_for_functions,
            "Timestamp": time_in_milliseconds(self._at_ms),
            "SignatureVersion": "1",
            "Signature": _SIGNATURE,
            "SigningCertUrl": _CERTIFICATE_URL,
            "UnsubscribeUrl": self._unsubscribe_url(subscription_arn),
            "MessageAttributes": _typed_values(self._message.attributes),
        }
        record = {
            "EventSource": "aws:sns",
            "EventVersion": "1.0",
            "EventSubscriptionArn": subscription_arn,
            "Sns": notification,
        }
        return to_json({"Records": [record]})

    def _unsubscribe_url(self, subscription_arn: str) -> str:
        return f"{self._base_url}/?Action=Unsubscribe&SubscriptionArn={subscription_arn}"

    def _envelope(self, sequence_number: str | None) -> _Envelope:
        """As on AWS, a FIFO topic's has no signature."""
        topic_arn = self._topic.address.arn("sns")
        url = to_json(self._unsubscribe_url(f"{topic_arn}:"))
        return _Envelope(
            '{\n  "Type" : "Notification",'
            f'\n  "MessageId" : "{self._id}"{_optional("SequenceNumber", sequence_number)},'
            f'\n  "TopicArn" : {to_json(topic_arn)}{_optional("Subject", self._subject)},'
            f'\n  "Message" : {to_json(self._message.body)},'
            f'\n  "Timestamp" : "{time_in_milliseconds(self._at_ms)}",'
            f"{'' if sequence_number else _SIGNATURE_FIELDS}"
            f'\n  "UnsubscribeURL" : {url[:-1]}',
            f'"{_optional("MessageAttributes", _typed_values(self._message.attributes))}\n}}',
        )


def _in_envelope(
    message: OutgoingMessage, envelope: _Envelope, route: Route, _: Refusal
) -> OutgoingMessage:
    return envelope.around(message, route)


def _raw_dead_letter(
    message: OutgoingMessage, envelope: _Envelope, route: Route, _: Refusal
) -> OutgoingMessage:
    """What no queue can take raw would be lost, so it goes in its envelope."""
    if len(message.attributes) > ATTRIBUTES_MAX or forbidden_character(message.body):
        return envelope.around(message, route)
    return message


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
