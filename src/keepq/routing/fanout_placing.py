"""Decides where each copy goes: to its queue, to its dead-letter queue, or nowhere."""

import uuid
from typing import NamedTuple

from msgspec.structs import replace

from keepq.model.address import Caller, Origin, parse_arn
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


class Placed(NamedTuple):
    backlog: Backlog
    message: NewMessage
    size_bytes: int
    queue_id: int
    is_dead_letter: bool


class Dropped(NamedTuple):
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


class _Target(NamedTuple):
    queue_id: int
    settings: QueueSettings
    backlog: Backlog
    key_id: int
    sender_id: str


class Placer:
    """Serves one publish, in which it looks up each route's queue and key once."""

    def __init__(self, broker: Broker, limits: Limits) -> None:
        self._broker = broker
        self._limits = limits
        self._refreshed = False
        self._targets: dict[tuple[str, str, bool], _Target | Refusal] = {}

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
                return second._replace(is_dead_letter=True)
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
        return _Target(queue.id, queue.value.settings, backlog_of(queue), key_id, route.principal)

    def _seal(self, target: _Target, draft: Draft) -> Placed | Refusal:
        queue_id, settings, backlog, key_id, sender_id = target
        try:
            checked = check_draft(draft, settings, self._limits)
        except AwsError as error:
            return Refusal("INVALID_PARAMETER", error.message)
        message = new_message(checked, settings, sender_id, self._broker.payloads, key_id)
        return Placed(backlog, message, message_size_bytes(checked), queue_id, False)


def _fitted(letter: Draft, *, fifo: bool) -> Draft:
    """A dead-letter queue need not be of the same type as the queue that it stands in for."""
    if not fifo:
        return replace(letter, deduplication_id=None)
    # With the publisher's id, the letters of two routes would pass for duplicates of each other.
    return replace(
        letter, group_id=letter.group_id or "dead-letters", deduplication_id=str(uuid.uuid4())
    )
