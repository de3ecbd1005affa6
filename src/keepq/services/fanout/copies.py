"""Decides where each copy goes: to its target, to its dead-letter queue, or among the discarded."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from keepq.base.errors import AwsError, KmsDisabled
from keepq.base.ids import new_id
from keepq.base.messages import Content, OutgoingMessage
from keepq.resources.core import Core
from keepq.services.fanout.redrives import kept_message
from keepq.services.fanout.routes import (
    Copy,
    Publication,
    Refusal,
    RefusalCode,
    Route,
    TargetAddress,
    Unrouted,
    parse_target,
)
from keepq.services.fanout.targets import Targets
from keepq.services.lambda_ import async_events
from keepq.services.lambda_.documents import PAYLOAD_BYTES_MAX
from keepq.services.lambda_.names import Reference
from keepq.services.sqs.directory import Directory, storage_of
from keepq.services.sqs.documents import QueueSettings
from keepq.services.sqs.message_rules import check_outgoing, message_size_bytes
from keepq.services.sqs.service import Sqs
from keepq.store.records import Discard, DocumentKey, NewDiscard, NewMessage, QueueStorage

Path = tuple[DocumentKey, ...]
"""The producer of a message, and then each topic or bus that it has passed through."""

_PATH_LENGTH_MAX = 10
_CAUSES: dict[RefusalCode, str] = {
    "NO_RESOURCE": "does not exist",
    "NO_PERMISSIONS": "has no policy that admits the route",
    "INVALID_PARAMETER": "refused the message as too large or otherwise invalid",
    "KMS_DISABLED": "has a disabled encryption key",
    "LOOP": f"would have closed a loop, or made a chain of over {_PATH_LENGTH_MAX}",
}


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
    is_dead_letter: bool = False
    function_id: int | None = None
    """If it is an asynchronous event."""


class Forwarded(Struct, frozen=True):
    """A topic or bus took the copy. Its own copies have yet to be built."""

    publications: Sequence[Publication]


class _LastCheck(Struct, frozen=True):
    settings: QueueSettings
    given: OutgoingMessage
    checked: OutgoingMessage


class CopyBuilder:
    """Serves one publish, in which it looks up each route's target and key once."""

    def __init__(self, core: Core, sqs: Sqs, targets: Targets, cache: DestinationCache) -> None:
        self._core = core
        self._targets = targets
        self._queues = sqs.directory
        self._payloads = sqs.payloads
        self._cached = cache.current()
        self._looked_up: dict[_DestinationKey, _Destination | Refusal] = {}
        self._has_refreshed = False
        self._last_check: _LastCheck | None = None

    async def build(
        self, path: Path, copy: Copy, refusals: list[Refusal]
    ) -> PreparedCopy | Forwarded | NewDiscard:
        """If the target does not take it, the reason is added to `refusals`."""
        route, message = copy.route, copy.message
        outcome = copy.refusal or await self._offer(path, copy, route.target_arn)
        if not isinstance(outcome, Refusal):
            return outcome
        refusals.append(outcome)
        dead_letter_code = None
        if (arn := route.dead_letter_arn) is not None:
            letter = copy.as_dead_letter(outcome) if copy.as_dead_letter else message
            letter = _fitted(letter, fifo=arn.endswith(".fifo"))
            second = await self._offer(path, Copy(route, letter), arn, is_dead_letter=True)
            if not isinstance(second, Refusal):
                return second
            dead_letter_code = second.code
        key_id = await self._key_for_discard(route)
        if (target := parse_target(route.target_arn)) and target.kind == "function":
            message = _as_event(message, target)
        elif target:
            message = kept_message(copy, target.kind)
        kept = self._encrypted(new_id(), message, route.principal, key_id)
        return NewDiscard(path[-1], kept, _undeliverable(copy, outcome.code, dead_letter_code))

    def discard(self, unrouted: Unrouted) -> NewDiscard:
        key_id = self._core.vault.managed_key_id
        kept = self._encrypted(unrouted.message_id, unrouted.message, unrouted.sender_id, key_id)
        return NewDiscard(unrouted.source, kept, unrouted.discard)

    async def _offer(
        self, path: Path, copy: Copy, arn: str, *, is_dead_letter: bool = False
    ) -> PreparedCopy | Forwarded | Refusal:
        outcome: PreparedCopy | Forwarded | Refusal
        # Most copies are for queues, whose ARNs need not be parsed each time.
        target = None if ":sqs:" in arn else parse_target(arn)
        if target is None:
            outcome = await self._offer_to_queue(copy, arn, is_dead_letter)
        elif target.kind == "function":
            outcome = self._offer_to_function(copy, target)
        else:
            outcome = await self._forward(path, copy, target)
        if self._has_refreshed or not isinstance(outcome, Refusal):
            return outcome
        # Another node may just have made the target, or changed what it takes.
        await self._refresh()
        return await self._offer(path, copy, arn, is_dead_letter=is_dead_letter)

    async def _refresh(self) -> None:
        await self._core.catalog.refresh()
        self._has_refreshed = True
        self._looked_up.clear()

    def _offer_to_function(self, copy: Copy, target: TargetAddress) -> PreparedCopy | Refusal:
        function = self._targets.find(copy.route, target.arn)
        if isinstance(function, Refusal):
            return function
        try:
            msgspec.json.decode(copy.message.body, type=msgspec.Raw)
        except (msgspec.DecodeError, RecursionError):
            return Refusal("INVALID_PARAMETER", "A function's event must be JSON.")
        key_id, sender_id = self._core.vault.managed_key_id, copy.route.principal
        event = self._encrypted(new_id(), _as_event(copy.message, target), sender_id, key_id)
        if event.size_bytes > PAYLOAD_BYTES_MAX:
            return Refusal("INVALID_PARAMETER", f"The event is over {PAYLOAD_BYTES_MAX} bytes.")
        return PreparedCopy(async_events.storage_of(function), event, function_id=function.id)

    async def _forward(self, path: Path, copy: Copy, target: TargetAddress) -> Forwarded | Refusal:
        found = self._targets.find(copy.route, target.arn)
        if isinstance(found, Refusal):
            return found
        if found.key in path or len(path) >= _PATH_LENGTH_MAX:
            return Refusal("LOOP", f"The {target.kind} {_CAUSES['LOOP']}.")
        if found.storage_id is None and not self._has_refreshed:
            await self._refresh()  # A default bus without rules has no version for the store.
        outcome = await self._targets.forwarder(target.kind).forward(target.address, copy)
        return outcome if isinstance(outcome, Refusal) else Forwarded(outcome)

    async def _offer_to_queue(
        self, copy: Copy, arn: str, is_dead_letter: bool
    ) -> PreparedCopy | Refusal:
        route = copy.route
        key = arn, route.source_arn, route.granted
        found = self._cached.get(key) or self._looked_up.get(key)
        if found is None or route.caller is not None:
            found = self._looked_up[key] = await self._look_up(route, key)
        if isinstance(found, Refusal):
            return found
        storage, settings, key_id, sender_id = found
        check = self._checked_at_any_size if is_dead_letter else self._checked
        try:
            message = check(copy, settings)
        except AwsError as error:
            return Refusal("INVALID_PARAMETER", error.message)
        [new] = self._payloads.new_messages([message], [None], settings, sender_id, key_id)
        if is_dead_letter:  # Or the letters of two routes would pass for duplicates of each other.
            new = replace(new, deduplication_key=None)
        return PreparedCopy(storage, new, is_dead_letter)

    async def _look_up(self, route: Route, key: _DestinationKey) -> _Destination | Refusal:
        queue = self._targets.find(route, key[0])
        if isinstance(queue, Refusal):
            return queue
        try:
            key_id = await self._payloads.key_for(queue)
        except KmsDisabled as error:
            return Refusal("KMS_DISABLED", error.message)
        settings = replace(queue.value.settings, policy=None, redrive=None, redrive_allow=None)
        sender_id = route.caller.principal_id if route.caller else route.principal
        destination = _Destination(storage_of(queue), settings, key_id, sender_id)
        # A named key may be disabled at any time, and a caller's rights may change.
        if settings.kms_key_id is None and route.caller is None:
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


def _as_event(message: OutgoingMessage, function: TargetAddress) -> OutgoingMessage:
    attributes = async_events.event_attributes(Reference.of(function.address).qualifier)
    return OutgoingMessage(message.body, attributes, trace_header=message.trace_header)


def _fitted(letter: OutgoingMessage, *, fifo: bool) -> OutgoingMessage:
    """A dead-letter queue need not be of the same type as the queue that it stands in for."""
    if not fifo:
        return replace(letter, deduplication_id=None)
    return replace(
        letter,
        group_id=letter.group_id or "dead-letters",
        deduplication_id=letter.deduplication_id or new_id(),
    )


def _undeliverable(copy: Copy, code: RefusalCode, dead_letter_code: RefusalCode | None) -> Discard:
    """The store counts by these words. A refusal's own are left out: they may quote the body."""
    route = copy.route
    target = parse_target(route.target_arn)
    first = f"the {target.kind if target else 'target'} {_CAUSES[code]}"
    if code == "NO_PERMISSIONS" and route.caller is not None:
        first = "the sender's role may not use the target"
    if copy.refusal is not None:
        first = "its filter or input transformer could not be applied"
    second = "the route has no dead-letter queue"
    if dead_letter_code is not None:
        second = f"the dead-letter queue {_CAUSES[dead_letter_code]}"
    cause = f"{first}, and {second} ({route.description})"
    return Discard("undeliverable", cause, route.target_arn)
