"""Decides where each copy goes: to its target, to its dead-letter queue, or among the discarded.

Only this module knows what an ARN stands for. So far every target is a queue.
"""

import sys
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from keepq.auth.authorizer import AccessRequest, Resource
from keepq.auth.policies import parse_queue_policy
from keepq.base.address import Caller, Origin, parse_arn
from keepq.base.errors import AwsError, KmsDisabled
from keepq.base.ids import new_id
from keepq.base.messages import Content, OutgoingMessage
from keepq.resources.core import Core
from keepq.services.fanout.routes import Copy, Refusal, RefusalCode, Route, Unrouted
from keepq.services.sqs.directory import Directory, QueueEntry, arn_of, storage_of
from keepq.services.sqs.documents import QueueSettings
from keepq.services.sqs.message_rules import check_outgoing, message_size_bytes
from keepq.services.sqs.service import Sqs
from keepq.store.records import Discard, DocumentKey, NewDiscard, NewMessage, QueueStorage

_GRANT = parse_queue_policy(
    '{"Statement": {"Effect": "Allow", "Principal": "*", "Action": "sqs:SendMessage",'
    ' "Resource": "*"}}'
)
"""What declaring a route adds to its queues' policies. A Deny there still wins."""
_MISSING = Refusal("NO_RESOURCE", "The specified queue does not exist.")
_FORBIDDEN = Refusal("NO_PERMISSIONS", "The queue's policy does not allow sqs:SendMessage.")
_CAUSES: dict[RefusalCode, str] = {
    "NO_RESOURCE": "does not exist",
    "NO_PERMISSIONS": "has no policy that admits the route",
    "INVALID_PARAMETER": "refused the message as too large or otherwise invalid",
    "KMS_DISABLED": "has a disabled encryption key",
}


def find_target(directory: Directory, route: Route, arn: str) -> QueueEntry | Refusal:
    """The route's target or dead-letter queue, if it exists and lets the route send to it."""
    address = parse_arn(arn, "sqs")
    queue = directory.get(address) if address else None
    if not directory.authorizer.has_keys():
        return queue or _MISSING
    _, _, _, region, account, _ = route.source_arn.split(":", 5)
    if queue is None:
        # To another account, a missing queue is a forbidden one.
        return _MISSING if address is None or address.account == account else _FORBIDDEN
    caller = Caller(
        account=account,
        region=region,
        principal_id=route.principal,
        arn=route.principal,
        kind="service",
        origin=Origin(source_arn=route.source_arn),
    )
    text = queue.value.settings.policy
    policy = parse_queue_policy(text) if text else None
    if route.granted:
        own = policy.statements if policy else ()
        policy = replace(_GRANT, statements=(*own, *_GRANT.statements))
    resource = Resource(arn_of(queue), queue.address.account, policy, queue.value.tags)
    request = AccessRequest(caller, "sqs:SendMessage", resource, shareable=True)
    return _FORBIDDEN if directory.authorizer.refusal(request) else queue


class _Destination(NamedTuple):
    """All that storing a route's copy in one queue needs."""

    storage: QueueStorage
    settings: QueueSettings
    """Without the policies, so that queues which take the same messages have equal ones."""
    key_id: int
    sender_id: str


_DestinationKey = tuple[str, str, bool]
"""A target's ARN, the ARN of what sends to it, and whether the route is granted."""


class DestinationCache:
    """Spares a busy route the evaluation of its target's policy for each copy.

    A change to any queue empties it. So does each new second, since a policy may name a time.
    """

    def __init__(self, core: Core, queues: Directory) -> None:
        self._core = core
        self._destinations: dict[_DestinationKey, _Destination] = {}
        self._valid_for = 0, False
        queues.collection.watch(lambda *_: self._destinations.clear())

    def current(self) -> dict[_DestinationKey, _Destination]:
        now = self._core.clock.now_ms() // 1000, self._core.authorizer.has_keys()
        if now != self._valid_for:
            self._valid_for = now
            self._destinations.clear()
        return self._destinations


class PreparedCopy(Struct, frozen=True):
    storage: QueueStorage
    message: NewMessage
    is_dead_letter: bool


class _LastCheck(Struct, frozen=True):
    settings: QueueSettings
    given: OutgoingMessage
    checked: OutgoingMessage


class CopyBuilder:
    """Serves one publish, in which it looks up each route's target and key once."""

    def __init__(self, core: Core, sqs: Sqs, cache: DestinationCache) -> None:
        self._core = core
        self._queues = sqs.directory
        self._payloads = sqs.payloads
        self._cached = cache.current()
        self._looked_up: dict[_DestinationKey, _Destination | Refusal] = {}
        self._has_refreshed = False
        self._last_check: _LastCheck | None = None

    async def build(self, source: DocumentKey, copy: Copy) -> PreparedCopy | NewDiscard:
        route, message = copy.route, copy.message
        outcome = copy.refusal or await self._offer(copy, route.target_arn)
        if isinstance(outcome, PreparedCopy):
            return outcome
        dead_letter_code = None
        if (arn := route.dead_letter_arn) is not None:
            letter = copy.as_dead_letter(outcome) if copy.as_dead_letter else message
            letter = _fitted(letter, fifo=arn.endswith(".fifo"))
            second = await self._offer(Copy(route, letter), arn, is_dead_letter=True)
            if isinstance(second, PreparedCopy):
                return second
            dead_letter_code = second.code
        key_id = await self._key_for_discard(route)
        kept = self._encrypted(new_id(), message, route.principal, key_id)
        return NewDiscard(source, kept, _undeliverable(copy, outcome.code, dead_letter_code))

    def discard(self, unrouted: Unrouted) -> NewDiscard:
        key_id = self._core.vault.managed_key_id
        kept = self._encrypted(unrouted.message_id, unrouted.message, unrouted.sender_id, key_id)
        return NewDiscard(unrouted.source, kept, unrouted.discard)

    async def _offer(
        self, copy: Copy, arn: str, *, is_dead_letter: bool = False
    ) -> PreparedCopy | Refusal:
        route = copy.route
        key = arn, route.source_arn, route.granted
        found = self._cached.get(key) or self._looked_up.get(key)
        if found is None:
            found = self._looked_up[key] = await self._look_up(route, key)
        if isinstance(found, _Destination):
            storage, settings, key_id, sender_id = found
            check = self._checked_at_any_size if is_dead_letter else self._checked
            try:
                message = check(copy, settings)
            except AwsError as error:
                found = Refusal("INVALID_PARAMETER", error.message)
            else:
                new = self._payloads.new_message(message, settings, sender_id, key_id)
                return PreparedCopy(storage, new, is_dead_letter)
        if self._has_refreshed:
            return found
        # Another node may just have made the queue, or changed what it takes.
        await self._core.catalog.refresh()
        self._has_refreshed = True
        self._looked_up.clear()
        return await self._offer(copy, arn, is_dead_letter=is_dead_letter)

    async def _look_up(self, route: Route, key: _DestinationKey) -> _Destination | Refusal:
        queue = find_target(self._queues, route, key[0])
        if isinstance(queue, Refusal):
            return queue
        try:
            key_id = await self._payloads.key_for(queue)
        except KmsDisabled as error:
            return Refusal("KMS_DISABLED", error.message)
        settings = replace(queue.value.settings, policy=None, redrive=None, redrive_allow=None)
        destination = _Destination(storage_of(queue), settings, key_id, route.principal)
        if settings.kms_key_id is None:  # A named key may be disabled at any time.
            self._cached[key] = destination
        return destination

    def _checked(self, copy: Copy, settings: QueueSettings) -> OutgoingMessage:
        """A check reads the whole body, and most copies are alike, as are their queues."""
        last = self._last_check
        if last is not None and last.settings == settings:
            if last.given is copy.message:
                return last.checked
            if last.given is copy.checked_like and last.checked is last.given:
                return copy.message
        checked = check_outgoing(copy.message, settings, self._core.limits)
        self._last_check = _LastCheck(settings, copy.message, checked)
        return checked

    def _checked_at_any_size(self, copy: Copy, settings: QueueSettings) -> OutgoingMessage:
        """An envelope can take an acknowledged message past every limit on size."""
        limits = replace(self._core.limits, max_message_bytes=sys.maxsize)
        settings = replace(settings, max_message_bytes=sys.maxsize)
        return check_outgoing(copy.message, settings, limits)

    async def _key_for_discard(self, route: Route) -> int:
        """It is always encrypted, and under its queue's own key if that can be used."""
        queue = self._queues.get_by_arn(route.target_arn)
        if queue is not None and queue.value.settings.kms_key_id is not None:
            with suppress(KmsDisabled):
                return await self._payloads.key_for(queue)
        return self._core.vault.managed_key_id

    def _encrypted(
        self, message_id: str, message: OutgoingMessage, sender_id: str, key_id: int
    ) -> NewMessage:
        content = Content(message.body, message.attributes, sender_id, message.trace_header)
        return NewMessage(
            message_id=message_id,
            payload=self._payloads.encrypt(key_id, message_id, content),
            group_id=message.group_id,
            deduplication_id=message.deduplication_id,
            size_bytes=message_size_bytes(message),
        )


def _fitted(letter: OutgoingMessage, *, fifo: bool) -> OutgoingMessage:
    """A dead-letter queue need not be of the same type as the queue that it stands in for."""
    if not fifo:
        return replace(letter, deduplication_id=None)
    # With the publisher's id, the letters of two routes would pass for duplicates of each other.
    return replace(letter, group_id=letter.group_id or "dead-letters", deduplication_id=new_id())


def _undeliverable(copy: Copy, code: RefusalCode, dead_letter_code: RefusalCode | None) -> Discard:
    """The store counts by these words. A refusal's own are left out: they may quote the body."""
    route = copy.route
    first = f"the queue {_CAUSES[code]}"
    if copy.refusal is not None:
        first = "its filter or input transformer could not be applied"
    second = "the route has no dead-letter queue"
    if dead_letter_code is not None:
        second = f"the dead-letter queue {_CAUSES[dead_letter_code]}"
    cause = f"{first}, and {second} ({route.description})"
    return Discard("undeliverable", cause, route.target_arn)
