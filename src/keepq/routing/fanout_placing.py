"""Decides where each copy goes: to its queue, to its dead-letter queue, or nowhere."""

import uuid

from msgspec import Struct
from msgspec.structs import replace

from keepq.model.address import Caller, Origin, parse_arn
from keepq.model.clock import Clock
from keepq.model.errors import AccessDenied, AwsError
from keepq.model.limits import Limits
from keepq.model.message_rules import check_draft, message_size_bytes
from keepq.model.messages import Draft
from keepq.model.policy import parse_policy
from keepq.model.policy_evaluation import Attempt, Resource
from keepq.model.queues import QueueSettings
from keepq.model.sqs_errors import KmsDisabled
from keepq.queues.broker import Broker
from keepq.queues.directory import Directory, QueueEntry, arn_of, backlog_of
from keepq.queues.outgoing import new_message
from keepq.routing.fanout_drops import backlog_of_source, note_of_drop
from keepq.routing.routes import Copy, Refusal, RefusalCode, Route, SourceEntry
from keepq.store.records import Backlog, NewMessage

_GRANT = parse_policy(
    '{"Statement": {"Effect": "Allow", "Principal": "*", "Action": "sqs:SendMessage",'
    ' "Resource": "*"}}'
)
"""What declaring a route adds to its queues' policies. A Deny there still wins."""
_MISSING = Refusal("NO_RESOURCE", "The specified queue does not exist.")
_FORBIDDEN = Refusal("NO_PERMISSIONS", "The queue's policy does not allow sqs:SendMessage.")


class Placed(Struct, frozen=True):
    backlog: Backlog
    message: NewMessage
    size_bytes: int
    queue_id: int
    is_dead_letter: bool


class Dropped(Struct, frozen=True):
    """Its message is the note that stays with the topic or bus."""

    backlog: Backlog
    message: NewMessage
    size_bytes: int
    route: Route
    code: RefusalCode
    dead_letter_code: RefusalCode | None


def admitting_queue(directory: Directory, route: Route, queue_arn: str) -> QueueEntry | Refusal:
    """The queue, if it exists and lets the route send to it."""
    address = parse_arn(queue_arn, "sqs")
    queue = directory.get(address) if address else None
    if not directory.rights.has_keys():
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
    policy = parse_policy(text) if text else None
    if route.granted:
        own = policy.statements if policy else ()
        policy = replace(_GRANT, statements=(*own, *_GRANT.statements))
    resource = Resource(arn_of(queue), queue.address.account, policy, queue.value.tags)
    try:
        directory.rights.check(Attempt(caller, "sqs:SendMessage", resource, shareable=True))
    except AccessDenied:
        return _FORBIDDEN
    return queue


class _Target(Struct, frozen=True):
    queue_id: int
    settings: QueueSettings
    backlog: Backlog
    key_id: int
    sender_id: str


class _Checked(Struct, frozen=True):
    given: Draft
    settings: QueueSettings
    draft: Draft
    size_bytes: int


_Way = tuple[str, str, bool]
"""A queue's ARN, the ARN of what sends to it, and whether the route is granted."""


class Admissions:
    """The queues that lately admitted a route, so that a busy route need not ask each time.

    A change to any queue ends them all. So does each new second, since a policy may name a time.
    """

    def __init__(self, directory: Directory, clock: Clock) -> None:
        self._rights = directory.rights
        self._clock = clock
        self._targets: dict[_Way, _Target] = {}
        self._circumstances = 0, False
        directory.queues.watch(lambda *_: self._targets.clear())

    def current(self) -> dict[_Way, _Target]:
        circumstances = self._clock.now_ms() // 1000, self._rights.has_keys()
        if circumstances != self._circumstances:
            self._circumstances = circumstances
            self._targets.clear()
        return self._targets


class Placer:
    """Serves one publish, in which it looks up each route's queue and key once."""

    def __init__(self, broker: Broker, limits: Limits, admissions: Admissions) -> None:
        self._broker = broker
        self._limits = limits
        self._refreshed = False
        self._last_checked: _Checked | None = None
        self._admitted = admissions.current()
        self._targets: dict[_Way, _Target | Refusal] = {}

    def place_at_once(self, copy: Copy) -> Placed | None:
        """The usual case, which needs no look-up. With None, call `place`."""
        route = copy.route
        target = self._admitted.get((route.queue_arn, route.source_arn, route.granted))
        if target is None or copy.refusal is not None:
            return None
        outcome = self._seal(target, copy.draft)
        return outcome if isinstance(outcome, Placed) else None

    async def place(self, source: SourceEntry, copy: Copy) -> Placed | Dropped:
        route, draft = copy.route, copy.draft
        refusal = copy.refusal or await self._offer(route, route.queue_arn, draft)
        if isinstance(refusal, Placed):
            return refusal
        dead_letter_code = None
        if route.dead_letter_arn is not None:
            letter = copy.as_dead_letter(refusal) if copy.as_dead_letter else draft
            letter = _fitted(letter, fifo=route.dead_letter_arn.endswith(".fifo"))
            second = await self._offer(route, route.dead_letter_arn, letter)
            if isinstance(second, Placed):
                return replace(second, is_dead_letter=True)
            dead_letter_code = second.code
        return Dropped(
            backlog_of_source(source),
            note_of_drop(route, refusal.code, dead_letter_code),
            message_size_bytes(draft),
            route,
            refusal.code,
            dead_letter_code,
        )

    async def _offer(self, route: Route, queue_arn: str, draft: Draft) -> Placed | Refusal:
        key = queue_arn, route.source_arn, route.granted
        if (target := self._targets.get(key)) is None:
            target = self._targets[key] = await self._look_up(route, queue_arn)
        outcome = target if isinstance(target, Refusal) else self._seal(target, draft)
        if isinstance(outcome, Placed) or self._refreshed:
            return outcome
        # Another node may just have made the queue, or changed what it takes.
        await self._broker.catalog.refresh()
        self._refreshed = True
        self._targets.clear()
        return await self._offer(route, queue_arn, draft)

    async def _look_up(self, route: Route, queue_arn: str) -> _Target | Refusal:
        queue = admitting_queue(self._broker.directory, route, queue_arn)
        if isinstance(queue, Refusal):
            return queue
        try:
            key_id = await self._broker.payloads.key_for(queue)
        except KmsDisabled as error:
            return Refusal("KMS_DISABLED", error.message)
        target = _Target(queue.id, queue.value.settings, backlog_of(queue), key_id, route.principal)
        if target.settings.kms_key_id is None:  # A named key may be disabled at any time.
            self._admitted[queue_arn, route.source_arn, route.granted] = target
        return target

    def _seal(self, target: _Target, draft: Draft) -> Placed | Refusal:
        settings, payloads = target.settings, self._broker.payloads
        last = self._last_checked
        # The copies of a message are mostly alike, and so are their queues.
        if last is None or last.given != draft or last.settings != settings:
            try:
                checked = check_draft(draft, settings, self._limits)
            except AwsError as error:
                return Refusal("INVALID_PARAMETER", error.message)
            last = _Checked(draft, settings, checked, message_size_bytes(checked))
            self._last_checked = last
        message = new_message(last.draft, settings, target.sender_id, payloads, target.key_id)
        return Placed(target.backlog, message, last.size_bytes, target.queue_id, False)


def _fitted(letter: Draft, *, fifo: bool) -> Draft:
    """A dead-letter queue need not be of the same type as the queue that it stands in for."""
    if not fifo:
        return replace(letter, deduplication_id=None)
    # With the publisher's id, the letters of two routes would pass for duplicates of each other.
    return replace(
        letter, group_id=letter.group_id or "dead-letters", deduplication_id=str(uuid.uuid4())
    )
