"""Decides whether a caller may do something, in AWS's order. It knows no service in particular."""

from collections.abc import Mapping
from enum import Enum

from msgspec import Struct

from keepq.auth.conditions import (
    ConditionContext,
    caller_context,
    holds,
    is_arn_like,
    is_like,
    tag_context,
)
from keepq.auth.keys import AccessKeys
from keepq.auth.policies import Policy, Principal, Statement, parse_identity_policy
from keepq.base.address import Caller
from keepq.base.clock import Clock
from keepq.base.text import excerpt


class Decision(Enum):
    """A refusal's value goes on from "is not authorized to perform"."""

    ALLOWED = ""
    DENIED_BY_IDENTITY = "with an explicit deny in an identity-based policy"
    DENIED_BY_RESOURCE = "with an explicit deny in a resource-based policy"
    NO_IDENTITY_ALLOW = "because no identity-based policy allows the {action} action"
    NO_RESOURCE_ALLOW = "because no resource-based policy allows the {action} action"


class Resource(Struct, frozen=True):
    """One that does not exist has only its ARN."""

    arn: str
    account: str
    policy: Policy | None = None
    tags: Mapping[str, str] = {}


class AccessRequest(Struct, frozen=True):
    caller: Caller
    action: str
    """Such as `sqs:SendMessage`."""
    resource: Resource
    shareable: bool = False
    """Whether the resource's policy can grant this action outside its account."""
    context: ConditionContext = {}
    """Condition keys that only this action has."""


def belongs_to(caller: Caller, account: str) -> bool:
    return caller.account == account and caller.kind not in ("anonymous", "service")


def tagging_context(tags: Mapping[str, str]) -> ConditionContext:
    return tag_context("aws:requesttag/", tags) | {"aws:tagkeys": list(tags)}


class Authorizer:
    """Long polls, move tasks and mappings outlast a request, so it asks about the key again."""

    def __init__(self, keys: AccessKeys, clock: Clock) -> None:
        self._keys = keys
        self._is_revoked = keys.is_revoked
        self._clock = clock

    def has_keys(self) -> bool:
        return self._keys.required

    def binds(self, caller: Caller) -> bool:
        if caller.kind in ("function", "service"):
            return self.has_keys()
        return caller.kind != "unchecked"

    def administers(self, caller: Caller) -> bool:
        return not self.binds(caller) or (caller.admin and not self._is_revoked(caller))

    def is_at_home(self, caller: Caller, account: str) -> bool:
        """Whether the caller may do anything to the account's resources that have no policy."""
        return (
            caller.policy is None and belongs_to(caller, account) and not self._is_revoked(caller)
        )

    def refusal(self, request: AccessRequest, shown_arn: str | None = None) -> str | None:
        """`shown_arn` is the resource as the caller named it, since its own ARN may tell more."""
        caller = request.caller
        if not self.binds(caller):
            return None
        action = request.action.lower() if request.action.startswith("sqs:") else request.action
        if self._is_revoked(caller):
            reason = "because the access key has been revoked"
        elif (decision := decide(request, self._clock.now_ms())) is not Decision.ALLOWED:
            reason = decision.value.format(action=action)
        else:
            return None
        who = "anonymous" if caller.kind == "anonymous" else caller.arn
        return (
            f"User: {who} is not authorized to perform: {action}"
            f" on resource: {excerpt(shown_arn or request.resource.arn)} {reason}"
        )


def decide(request: AccessRequest, now_ms: int) -> Decision:
    caller, resource = request.caller, request.resource
    if caller.kind == "unchecked":
        return Decision.ALLOWED
    matcher = _Matcher(request, now_ms)
    by_identity = {"Allow"}
    if caller.policy is not None:
        by_identity = matcher.effects(parse_identity_policy(caller.policy), has_principals=False)
    by_resource = set()
    if resource.policy is not None:
        by_resource = matcher.effects(resource.policy, has_principals=True)

    if "Deny" in by_identity:
        return Decision.DENIED_BY_IDENTITY
    if belongs_to(caller, resource.account):
        if "Deny" in by_resource:
            return Decision.DENIED_BY_RESOURCE
        return Decision.ALLOWED if by_identity or by_resource else Decision.NO_IDENTITY_ALLOW
    if not by_identity:
        return Decision.NO_IDENTITY_ALLOW
    # An outsider is not told of a Deny, which would show that the resource exists.
    granted = request.shareable and by_resource == {"Allow"}
    return Decision.ALLOWED if granted else Decision.NO_RESOURCE_ALLOW


class _Matcher:
    def __init__(self, request: AccessRequest, now_ms: int) -> None:
        self._request = request
        self._now_ms = now_ms
        self._action = request.action.lower()
        self._context: ConditionContext | None = None
        # Callers choose their region, and with it a partition. That must not change who they are.
        _, self._partition, _, self._region, _ = request.resource.arn.split(":", 4)
        self._caller_arn = request.caller.arn
        if self._caller_arn.startswith("arn:"):
            self._caller_arn = f"arn:{self._partition}:{self._caller_arn.split(':', 2)[2]}"

    def effects(self, policy: Policy, *, has_principals: bool) -> set[str]:
        return {
            statement.effect
            for statement in policy.statements
            if self._covers_call(statement)
            and (not has_principals or self._covers_caller(statement))
            and all(holds(condition, self._all_keys()) for condition in statement.conditions)
        }

    def _covers_call(self, statement: Statement) -> bool:
        if any(is_like(self._action, each) for each in statement.actions) == statement.not_actions:
            return False
        arn = self._request.resource.arn
        named = any(is_arn_like(arn, each) for each in statement.resources)
        return named != statement.not_resources

    def _covers_caller(self, statement: Statement) -> bool:
        if not statement.principals:
            return statement.effect == "Deny"  # Naming nobody errs on the safe side.
        return any(map(self._is_caller, statement.principals)) != statement.not_principals

    def _is_caller(self, principal: Principal) -> bool:
        caller = self._request.caller
        if principal == ("AWS", "*"):
            return True
        if caller.kind == "service":
            return principal.kind == "Service" and is_like(caller.arn, principal.name)
        if principal.kind != "AWS" or caller.kind == "anonymous":
            return False
        root = f"arn:{self._partition}:iam::{caller.account}:root"
        names = (caller.account, root, self._caller_arn)
        return any(is_arn_like(name, principal.name) for name in names)

    def _all_keys(self) -> ConditionContext:
        """Worked out only for a statement that has conditions."""
        if self._context is None:
            request, resource = self._request, self._request.resource
            self._context = {
                **caller_context(request.caller, self._caller_arn, self._now_ms),
                "aws:requestedregion": [self._region],
                "aws:resourceaccount": [resource.account],
                **tag_context("aws:resourcetag/", resource.tags),
                **request.context,
            }
        return self._context
