"""Decides where each copy goes: to its queue, to its dead-letter queue, or among the discarded."""

import sys
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from keepq.base.errors import AwsError, KmsDisabled
from keepq.base.ids import new_id
from keepq.base.limits import Limits
from keepq.base.messages import Content, OutgoingMessage
from keepq.services.fanout.admissions import Admissions, Target, Way, admitting_queue
from keepq.services.fanout.drops import undeliverable
from keepq.services.fanout.routes import Copy, Refusal, Route, SourceEntry
from keepq.services.sqs.directory import storage_of
from keepq.services.sqs.documents import QueueSettings
from keepq.services.sqs.message_rules import check_outgoing, message_size_bytes
from keepq.services.sqs.service import Sqs
from keepq.store.records import NewDiscard, NewMessage, QueueStorage


class PreparedCopy(Struct, frozen=True):
    backlog: QueueStorage
    message: NewMessage
    size_bytes: int
    queue_id: int
    is_dead_letter: bool


class Dropped(Struct, frozen=True):
    kept: NewDiscard
    size_bytes: int


class _Checked(Struct, frozen=True):
    given: OutgoingMessage
    settings: QueueSettings
    draft: OutgoingMessage
    size_bytes: int

    def passed_unchanged(self, draft: OutgoingMessage | None) -> bool:
        return self.given is draft and self.draft is draft


class CopyBuilder:
    """Serves one publish, in which it looks up each route's queue and key once."""

    def __init__(self, sqs: Sqs, limits: Limits, admissions: Admissions) -> None:
        self._sqs = sqs
        self._payloads = sqs.payloads
        self._limits = limits
        self._refreshed = False
        self._last_checked: _Checked | None = None
        self._admitted = admissions.current()
        self._targets: dict[Way, Target | Refusal] = {}

    def place_at_once(self, copy: Copy) -> PreparedCopy | None:
        """The usual case, which needs no look-up. With None, call `place`."""
        route = copy.route
        target = self._admitted.get((route.queue_arn, route.source_arn, route.granted))
        if target is None or copy.refusal is not None:
            return None
        outcome = self._seal(target, copy.draft, copy.like)
        return outcome if isinstance(outcome, PreparedCopy) else None

    async def place(self, source: SourceEntry, copy: Copy) -> PreparedCopy | Dropped:
        route, draft = copy.route, copy.draft
        refusal = copy.refusal or await self._offer(route, route.queue_arn, draft)
        if isinstance(refusal, PreparedCopy):
            return refusal
        dead_letter_code = None
        if route.dead_letter_arn is not None:
            letter = copy.as_dead_letter(refusal) if copy.as_dead_letter else draft
            letter = _fitted(letter, fifo=route.dead_letter_arn.endswith(".fifo"))
            second = await self._offer(route, route.dead_letter_arn, letter, any_size=True)
            if isinstance(second, PreparedCopy):
                return second
            dead_letter_code = second.code
        message_id = new_id()
        content = Content(draft.body, draft.attributes, route.principal, draft.trace_header)
        message = NewMessage(
            message_id=message_id,
            payload=self._payloads.encrypt(await self._key_for_discard(route), message_id, content),
            group_id=draft.group_id,
            deduplication_id=draft.deduplication_id,
        )
        discard = undeliverable(copy, refusal.code, dead_letter_code)
        return Dropped(NewDiscard(source.key, message, discard), message_size_bytes(draft))

    async def _key_for_discard(self, route: Route) -> int:
        """It is always encrypted, and under its queue's own key if that can be used."""
        queue = self._sqs.directory.get_by_arn(route.queue_arn)
        if queue is not None and queue.value.settings.kms_key_id is not None:
            with suppress(KmsDisabled):
                return await self._payloads.key_for(queue)
        return self._payloads.vault.managed_key_id

    async def _offer(
        self, route: Route, queue_arn: str, draft: OutgoingMessage, *, any_size: bool = False
    ) -> PreparedCopy | Refusal:
        key = queue_arn, route.source_arn, route.granted
        if (target := self._targets.get(key)) is None:
            target = self._targets[key] = await self._look_up(route, queue_arn)
        if isinstance(target, Refusal):
            outcome: PreparedCopy | Refusal = target
        else:
            outcome = self._seal_any_size(target, draft) if any_size else self._seal(target, draft)
        if isinstance(outcome, PreparedCopy) or self._refreshed:
            return outcome
        # Another node may just have made the queue, or changed what it takes.
        await self._sqs.catalog.refresh()
        self._refreshed = True
        self._targets.clear()
        return await self._offer(route, queue_arn, draft, any_size=any_size)

    async def _look_up(self, route: Route, queue_arn: str) -> Target | Refusal:
        queue = admitting_queue(self._sqs.directory, route, queue_arn)
        if isinstance(queue, Refusal):
            return queue
        try:
            key_id = await self._payloads.key_for(queue)
        except KmsDisabled as error:
            return Refusal("KMS_DISABLED", error.message)
        settings = replace(queue.value.settings, policy=None, redrive=None, redrive_allow=None)
        target = Target(queue.id, settings, storage_of(queue), key_id, route.principal)
        if settings.kms_key_id is None:  # A named key may be disabled at any time.
            self._admitted[queue_arn, route.source_arn, route.granted] = target
        return target

    def _seal(
        self, target: Target, draft: OutgoingMessage, like: OutgoingMessage | None = None
    ) -> PreparedCopy | Refusal:
        settings, last = target.settings, self._last_checked
        # The copies of a message are mostly alike, and so are their queues.
        if last is not None and last.settings != settings:
            last = None
        if last is not None and last.given is draft:
            draft = last.draft
        elif last is None or not last.passed_unchanged(like):
            try:
                checked = check_outgoing(draft, settings, self._limits)
            except AwsError as error:
                return Refusal("INVALID_PARAMETER", error.message)
            self._last_checked = last = _Checked(
                draft, settings, checked, message_size_bytes(checked)
            )
            draft = checked
        message = self._payloads.new_message(draft, settings, target.sender_id, target.key_id)
        return PreparedCopy(target.backlog, message, last.size_bytes, target.queue_id, False)

    def _seal_any_size(self, target: Target, letter: OutgoingMessage) -> PreparedCopy | Refusal:
        """An envelope can take an acknowledged message past every limit on size."""
        settings = replace(target.settings, max_message_bytes=sys.maxsize)
        limits = replace(self._limits, max_message_bytes=sys.maxsize)
        try:
            letter = check_outgoing(letter, settings, limits)
        except AwsError as error:
            return Refusal("INVALID_PARAMETER", error.message)
        message = self._payloads.new_message(letter, settings, target.sender_id, target.key_id)
        return PreparedCopy(
            target.backlog, message, message_size_bytes(letter), target.queue_id, True
        )


def _fitted(letter: OutgoingMessage, *, fifo: bool) -> OutgoingMessage:
    """A dead-letter queue need not be of the same type as the queue that it stands in for."""
    if not fifo:
        return replace(letter, deduplication_id=None)
    # With the publisher's id, the letters of two routes would pass for duplicates of each other.
    return replace(letter, group_id=letter.group_id or "dead-letters", deduplication_id=new_id())
