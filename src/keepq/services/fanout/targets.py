"""Finds the queue, function, topic or bus that an ARN names, and decides who may deliver to it."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from msgspec.structs import replace

from keepq.auth.authorizer import AccessRequest, Decision, Resource, decide
from keepq.auth.policies import parse_queue_policy
from keepq.base.address import Address, Caller, Origin, partition
from keepq.base.errors import AccessDenied, InvalidParameterValue
from keepq.base.text import excerpt
from keepq.resources.core import Core
from keepq.resources.kinds import Resources
from keepq.services.fanout.routes import (
    Copy,
    Publication,
    Refusal,
    Route,
    TargetAddress,
    TargetKind,
    parse_target,
)
from keepq.services.lambda_.names import Reference
from keepq.services.lambda_.service import Functions
from keepq.services.sqs.service import Sqs
from keepq.store.catalog import Entry

ACTIONS: dict[TargetKind, str] = {
    "queue": "sqs:SendMessage",
    "function": "lambda:InvokeFunction",
    "topic": "SNS:Publish",
    "bus": "events:PutEvents",
}
_GRANT = parse_queue_policy('{"Statement": {"Effect": "Allow", "Principal": "*", "Action": "*"}}')
"""What declaring a route adds to its targets' policies. A Deny there still wins."""


class Forwarder(Protocol):
    """The topics or the buses, which pass a copy on along their own routes."""

    @property
    def resources(self) -> Resources[Any]: ...

    async def forward(self, address: Address, copy: Copy) -> Sequence[Publication] | Refusal:
        """It checks no rights, and stores nothing."""


class Targets:
    """All but `check_may_use` and `refusal` go by this node's copy of the catalog."""

    def __init__(
        self,
        core: Core,
        sqs: Sqs,
        functions: Functions,
        forwarder: Callable[[TargetKind], Forwarder],
    ) -> None:
        self.forwarder = forwarder
        """A call, so that a service is loaded only once something is delivered to it."""
        self._core = core
        self._queues = sqs.directory
        self._functions = functions.registry

    def get(self, target: TargetAddress) -> Entry[Any] | None:
        if target.kind == "function":
            function = self._functions.get_version(Reference.of(target.address))
            return function.entry if function else None
        return self._resources(target.kind).get(target.address)

    def resolved(self, target: TargetAddress) -> TargetAddress:
        """An ARN of any region may stand for a declared resource."""
        entry = self.get(target)
        region = entry.address.region if entry else target.address.region
        return target._replace(address=target.address._replace(region=region))

    def find(self, route: Route, arn: str) -> Entry[Any] | Refusal:
        """The route's target or dead-letter queue, if it exists and admits the route."""
        target = parse_target(arn)
        if target is None:
            return Refusal("NO_RESOURCE", "The specified target does not exist.")
        kind, entry, caller = target.kind, self.get(target), _sender(route, target)
        missing = Refusal("NO_RESOURCE", f"The specified {kind} does not exist.")
        if not self._core.authorizer.binds(caller):
            return entry or missing
        if entry is not None and self._admits(route, caller, target, entry):
            return entry
        # To another account, a missing target is a forbidden one.
        if entry is None and target.address.account == caller.account:
            return missing
        whose = f"The {kind}'s policy" if route.caller is None else "The sender's policy"
        return Refusal("NO_PERMISSIONS", f"{whose} does not allow {ACTIONS[kind]}.")

    async def refusal(self, route: Route) -> Refusal | None:
        await self._core.catalog.refresh()
        found = self.find(route, route.target_arn)
        return found if isinstance(found, Refusal) else None

    async def check_may_use(self, caller: Caller, arn: str) -> None:
        """Whoever sets up a route needs the right to use its target, or the route would lend it."""
        target = parse_target(arn)
        if target is None:
            raise InvalidParameterValue(
                f"{excerpt(arn)} is not the ARN of a queue, function, topic or event bus."
            )
        await self._core.catalog.refresh()
        action = ACTIONS[target.kind].partition(":")[2]
        if refusal := self._resources(target.kind).refusal(caller, target.address, action):
            raise AccessDenied(refusal)

    def _resources(self, kind: TargetKind) -> Resources[Any]:
        if kind == "queue":
            return self._queues
        return self._functions if kind == "function" else self.forwarder(kind).resources

    def _admits(
        self, route: Route, caller: Caller, target: TargetAddress, entry: Entry[Any]
    ) -> bool:
        resources, address = self._resources(target.kind), target.address
        policy = resources.policy_of(address, entry)
        if route.granted:
            own = policy.statements if policy else frozenset()
            policy = replace(_GRANT, statements=own | _GRANT.statements)
        arn = resources.arn_of(address, entry)
        resource = Resource(arn, address.account, policy, entry.value.tags)
        request = AccessRequest(caller, ACTIONS[target.kind], resource, shareable=True)
        if target.kind == "bus" and route.caller is None:
            # A bus admits accounts and not services: its own, and those that its policy names.
            root = f"arn:{partition(address.region)}:iam::{caller.account}:root"
            request = replace(request, caller=replace(caller, kind="key", arn=root))
            return decide(request, self._core.clock.now_ms()) is Decision.ALLOWED
        return self._core.authorizer.refusal(request) is None


def _sender(route: Route, target: TargetAddress) -> Caller:
    _, _, _, region, account, _ = route.source_arn.split(":", 5)
    return route.caller or Caller(
        account=route.source_account or account,
        region=region or target.address.region,
        principal_id=route.principal,
        arn=route.principal,
        kind="service",
        origin=Origin(source_arn=route.source_arn),
    )
