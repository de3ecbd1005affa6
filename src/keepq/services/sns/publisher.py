"""Turns published messages into a copy for each subscription that wants one."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

from msgspec.structs import replace

from keepq.base.address import Caller
from keepq.base.clock import Clock
from keepq.base.errors import AwsError
from keepq.base.ids import new_id
from keepq.base.messages import OutgoingMessage, Sent
from keepq.base.pacing import breathe
from keepq.base.text import forbidden_character
from keepq.patterns import Budget, Pattern, TooCostly, parse_event
from keepq.services.fanout.routes import Copy, Ordering, Publication, Refusal, Route
from keepq.services.fanout.service import Fanout, TooManyCopies
from keepq.services.sns.directory import Subscriber, TopicDirectory, TopicEntry
from keepq.services.sns.errors import BatchRequestTooLong, InvalidParameter
from keepq.services.sns.filters import attributes_as_event
from keepq.services.sns.notifications import Envelope, Notification, checked_draft, fault_of_text
from keepq.services.sqs.message_rules import ATTRIBUTES_MAX, message_size_bytes
from keepq.store.catalog import Catalog, retried

_MATCHING_SLICE_S = 0.005
_UNMATCHABLE = Refusal("INVALID_PARAMETER", "It holds too many values for the filter policy.")


class Publisher:
    def __init__(
        self, catalog: Catalog, directory: TopicDirectory, fanout: Fanout, clock: Clock
    ) -> None:
        self.catalog = catalog
        self._directory = directory
        self._fanout = fanout
        self._clock = clock

    @retried
    async def publish(
        self,
        caller: Caller,
        topic_arn: str,
        notifications: Sequence[Notification],
        *,
        base_url: str,
        is_batch: bool,
    ) -> list[Sent | AwsError]:
        """Returns once every copy is stored. An error in the list failed only its own message."""
        try:
            topic, drafts = self._checked(caller, topic_arn, notifications, is_batch)
        except AwsError:
            await self.catalog.refresh()  # Another node may just have made or changed the topic.
            topic, drafts = self._checked(caller, topic_arn, notifications, is_batch)
        subscribers, now_ms = self._directory.subscribers(topic.address), self._clock.now_ms()
        messages = [
            _Message(topic, draft, notification.subject, now_ms, base_url)
            for notification, draft in zip(notifications, drafts, strict=True)
            if isinstance(draft, OutgoingMessage)
        ]
        publications = [await message.publication(subscribers) for message in messages]
        try:
            sent = iter(await self._fanout.publish(publications))
        except TooManyCopies as error:
            raise InvalidParameter(error.message) from None
        return [next(sent) if isinstance(draft, OutgoingMessage) else draft for draft in drafts]

    def _checked(
        self, caller: Caller, topic_arn: str, notifications: Sequence[Notification], is_batch: bool
    ) -> tuple[TopicEntry, list[OutgoingMessage | AwsError]]:
        topic = self._directory.find_in_copy(caller, topic_arn, "Publish")
        settings = topic.value.settings
        if is_batch and _size_bytes(notifications) > settings.max_message_bytes:
            raise BatchRequestTooLong(
                "The length of all the messages put together is more than the limit."
            )
        return topic, [
            fault_of_text(each) or checked_draft(each, settings) for each in notifications
        ]


def _size_bytes(notifications: Sequence[Notification]) -> int:
    return sum(message_size_bytes(each.draft) for each in notifications)


class _Message:
    """One checked message, in the forms that filters and queues need."""

    def __init__(
        self,
        topic: TopicEntry,
        draft: OutgoingMessage,
        subject: str | None,
        at_ms: int,
        base_url: str,
    ) -> None:
        self._id = new_id()
        self._topic = topic
        self._draft = draft
        self._subject = subject
        self._at_ms = at_ms
        self._base_url = base_url
        self._budgets: dict[str, Budget] = defaultdict(Budget)
        """By the subscription's owner, so that no account can spend another's steps."""
        self._refusals: dict[str, Refusal] = {}
        """By the name of the route."""

    async def publication(self, subscribers: Sequence[Subscriber]) -> Publication:
        takers = []
        pause_at_s = time.monotonic() + _MATCHING_SLICE_S
        for subscriber in subscribers:
            if subscriber.pattern is None or self._is_wanted_by(subscriber, subscriber.pattern):
                takers.append(subscriber)
            # Many filters on a large body take a while.
            if subscriber.pattern is not None and time.monotonic() > pause_at_s:
                await breathe()
                pause_at_s = time.monotonic() + _MATCHING_SLICE_S
        return Publication(
            source=self._topic,
            message_id=self._id,
            copies=partial(self._copies, takers),
            filtered=len(subscribers) - len(takers),
            ordering=self._ordering(),
        )

    def _ordering(self) -> Ordering | None:
        group_id, deduplication_id = self._draft.group_id, self._draft.deduplication_id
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
        return parse_event(self._draft.body)

    @cached_property
    def _attributes_as_event(self) -> dict[str, Any]:
        return attributes_as_event(self._draft.attributes)

    def _copies(self, takers: Sequence[Subscriber], sequence_number: str | None) -> Iterator[Copy]:
        envelope = Envelope(
            self._draft,
            message_id=self._id,
            sequence_number=sequence_number,
            topic_arn=self._topic.address.arn("sns"),
            subject=self._subject,
            at_ms=self._at_ms,
            base_url=self._base_url,
        )
        for_fifo = for_standard = self._draft
        if self._topic.value.settings.fifo:
            for_standard = replace(for_fifo, group_id=None, deduplication_id=None)
        first_of_kind: dict[bool, OutgoingMessage] = {}
        for entry, _, route in takers:
            is_fifo = route.queue_arn.endswith(".fifo")
            draft = for_fifo if is_fifo else for_standard
            refusal = self._refusals.get(route.name)
            if entry.value.settings.raw:
                yield Copy(route, draft, partial(_raw_dead_letter, draft, envelope, route), refusal)
            else:
                draft = _enveloped(draft, envelope, route)
                yield Copy(route, draft, None, refusal, first_of_kind.setdefault(is_fifo, draft))


def _enveloped(draft: OutgoingMessage, envelope: Envelope, route: Route) -> OutgoingMessage:
    return replace(draft, body=envelope.text(route.name), attributes={})


def _raw_dead_letter(
    draft: OutgoingMessage, envelope: Envelope, route: Route, _: Refusal
) -> OutgoingMessage:
    """What no queue can take raw would be lost, so it goes in its envelope."""
    if len(draft.attributes) > ATTRIBUTES_MAX or forbidden_character(draft.body):
        return _enveloped(draft, envelope, route)
    return draft
