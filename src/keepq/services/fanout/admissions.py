"""Decides whether a queue lets a route send to it, and remembers those that do."""

from msgspec import Struct
from msgspec.structs import replace

from keepq.auth.evaluation import AccessRequest, Resource
from keepq.auth.policies import parse_policy
from keepq.base.address import Caller, Origin, parse_arn
from keepq.base.clock import Clock
from keepq.base.errors import AccessDenied
from keepq.services.fanout.routes import Refusal, Route
from keepq.services.sqs.directory import Directory, QueueEntry, arn_of
from keepq.services.sqs.documents import QueueSettings
from keepq.store.records import QueueStorage

_GRANT = parse_policy(
    '{"Statement": {"Effect": "Allow", "Principal": "*", "Action": "sqs:SendMessage",'
    ' "Resource": "*"}}'
)
"""What declaring a route adds to its queues' policies. A Deny there still wins."""
_MISSING = Refusal("NO_RESOURCE", "The specified queue does not exist.")
_FORBIDDEN = Refusal("NO_PERMISSIONS", "The queue's policy does not allow sqs:SendMessage.")


def admitting_queue(directory: Directory, route: Route, queue_arn: str) -> QueueEntry | Refusal:
    """The queue, if it exists and lets the route send to it."""
    address = parse_arn(queue_arn, "sqs")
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
    policy = parse_policy(text) if text else None
    if route.granted:
        own = policy.statements if policy else ()
        policy = replace(_GRANT, statements=(*own, *_GRANT.statements))
    resource = Resource(arn_of(queue), queue.address.account, policy, queue.value.tags)
    try:
        directory.authorizer.check(
            AccessRequest(caller, "sqs:SendMessage", resource, shareable=True)
        )
    except AccessDenied:
        return _FORBIDDEN
    return queue


class Target(Struct, frozen=True):
    queue_id: int
    settings: QueueSettings
    """Without the policies, so that queues which take the same messages have equal ones."""
    backlog: QueueStorage
    key_id: int
    sender_id: str


Way = tuple[str, str, bool]
"""A queue's ARN, the ARN of what sends to it, and whether the route is granted."""


class Admissions:
    """The queues that lately admitted a route, so that a busy route need not ask each time.

    A change to any queue ends them all. So does each new second, since a policy may name a time.
    """

    def __init__(self, directory: Directory, clock: Clock) -> None:
        self._authorizer = directory.authorizer
        self._clock = clock
        self._targets: dict[Way, Target] = {}
        self._circumstances = 0, False
        directory.collection.watch(lambda *_: self._targets.clear())

    def current(self) -> dict[Way, Target]:
        circumstances = self._clock.now_ms() // 1000, self._authorizer.has_keys()
        if circumstances != self._circumstances:
            self._circumstances = circumstances
            self._targets.clear()
        return self._targets
