"""Decides whether a caller may do something, in AWS's order. It knows no service in particular."""

import logging
from collections.abc import Mapping
from enum import Enum

from msgspec import Struct, structs

from keepq.auth.conditions import (
    ConditionContext,
    caller_context,
    holds,
    is_arn_like,
    is_like,
    tag_context,
)
from keepq.auth.keys import AccessKeys
from keepq.auth.policies import (
    Policy,
    Principal,
    Statement,
    parse_identity_policy,
    parse_trust_policy,
)
from keepq.auth.roles import Rights, Role, is_same_arn
from keepq.base.address import Caller, Origin, RoleSession
from keepq.base.clock import Clock
from keepq.base.errors import AccessDenied
from keepq.base.log_throttle import LogThrottle
from keepq.base.text import excerpt

_ASSUME_ROLE = "sts:AssumeRole"
_EVERYONE = Principal("AWS", "*")

logger = logging.getLogger(__name__)


class Decision(Enum):
    """A refusal's value goes on from "is not authorized to perform"."""

    ALLOWED = ""
    DENIED_BY_IDENTITY = "with an explicit deny in an identity-based policy"
    DENIED_BY_RESOURCE = "with an explicit deny in a resource-based policy"
    NO_IDENTITY_ALLOW = "because no identity-based policy allows the {action} action"
    NO_BOUNDARY_ALLOW = "because no permissions boundary allows the {action} action"
    NO_SESSION_ALLOW = "because no session policy allows the {action} action"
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
        self._roles = keys.roles
        self._clock = clock
        self._log_throttle = LogThrottle(clock)

    def has_keys(self) -> bool:
        return self._keys.required

    def enforces_roles(self) -> bool:
        return self._keys.enforces_roles

    def binds(self, caller: Caller) -> bool:
        if caller.kind in ("function", "role", "service"):
            return self.enforces_roles() if caller.role else self.has_keys()
        return caller.kind != "unchecked"

    def administers(self, caller: Caller) -> bool:
        return not self.binds(caller) or (caller.admin and not self._is_revoked(caller))

    def is_at_home(self, caller: Caller, account: str) -> bool:
        """Whether the caller may do anything to the account's resources that have no policy."""
        return (
            caller.policy is None
            and caller.role is None
            and belongs_to(caller, account)
            and not self._is_revoked(caller)
        )

    def refusal(self, request: AccessRequest, shown_arn: str | None = None) -> str | None:
        """`shown_arn` is the resource as the caller named it, since its own ARN may tell more."""
        caller = request.caller
        if not self.binds(caller):
            return None
        action = request.action.lower() if request.action.startswith("sqs:") else request.action
        if self._is_revoked(caller):
            reason = "because the access key has been revoked"
        elif caller.role and (fault := self._fault_of_role(caller.role)):
            reason = f"because {fault}"
        elif (decision := self._decide(request)) is not Decision.ALLOWED:
            reason = decision.value.format(action=action)
        else:
            return None
        who = "anonymous" if caller.kind == "anonymous" else caller.shown_arn
        refusal = (
            f"User: {who} is not authorized to perform: {action}"
            f" on resource: {excerpt(shown_arn or request.resource.arn)} {reason}"
        )
        # A handler may well swallow the error, and a schedule has nobody to tell.
        if caller.role and self._log_throttle.take((who, action, request.resource.arn)):
            logger.warning("Denied to the role %s: %r", caller.role.role_arn, refusal)
        return refusal

    def may_assume(self, caller: Caller, role: Role, context: ConditionContext) -> bool:
        """The trust policy must allow it. Unless that names the caller, so must its own policy."""
        request = _assumption(caller, role, context)
        matcher = _Matcher(request, self._clock.now_ms())
        trust = parse_trust_policy(role.trust_policy)
        if matcher.effects(trust, has_principals=True) != {"Allow"}:
            return False
        if not self.binds(caller):
            return True
        if belongs_to(caller, request.resource.account) and not matcher.allows_by_name(trust):
            request = structs.replace(
                request, resource=structs.replace(request.resource, policy=None)
            )
        return self.refusal(request) is None

    def check_pass_role(self, caller: Caller, role_arn: str, service: str) -> None:
        """For whoever gives a role to a resource, or changes what one does that has a role.

        `service` is the principal that will assume it. Refresh the catalog first.
        """
        role = self._roles.named(role_arn)
        if role is None or not self.enforces_roles():
            return
        if role.arn.split(":")[4] != caller.account:
            raise AccessDenied("Cross-account pass role is not allowed.")
        resource = Resource(role.arn, caller.account, None, role.tags)
        context = {"iam:passedtoservice": [service]}
        if refusal := self.refusal(
            AccessRequest(caller, "iam:PassRole", resource, context=context)
        ):
            raise AccessDenied(refusal)

    def cannot_act_as(self, session: RoleSession) -> bool:
        """Whether its role exists, and would deny everything because it does not admit it."""
        exists = self._roles.named(session.role_arn) is not None
        return exists and self.enforces_roles() and self._fault_of_role(session) is not None

    def _fault_of_role(self, session: RoleSession) -> str | None:
        role = self._roles.named(session.role_arn)
        if role is None or (session.service is None and session.role_id != role.id):
            return "its role has been deleted"
        if not is_same_arn(role.arn, session.role_arn):
            return f"the ARN of its role is {role.arn}, not {session.role_arn}"
        if session.service is not None:
            service = Caller(
                account=session.account,
                region="",
                principal_id=session.service,
                arn=session.service,
                kind="service",
                origin=Origin(source_arn=session.source_arn),
            )
            if decide(_assumption(service, role, {}), self._clock.now_ms()) is not Decision.ALLOWED:
                return f"the trust policy of its role does not allow {session.service}"
        return None

    def _decide(self, request: AccessRequest) -> Decision:
        session = request.caller.role
        role = self._roles.named(session.role_arn) if session else None
        rights = self._roles.rights(role, session) if role and session else None
        return decide(request, self._clock.now_ms(), rights)


def _assumption(caller: Caller, role: Role, context: ConditionContext) -> AccessRequest:
    trust = parse_trust_policy(role.trust_policy)
    resource = Resource(role.arn, role.arn.split(":")[4], trust, role.tags)
    return AccessRequest(caller, _ASSUME_ROLE, resource, shareable=True, context=context)


def decide(request: AccessRequest, now_ms: int, rights: Rights | None = None) -> Decision:
    """`rights` are those of the caller's role."""
    caller, resource = request.caller, request.resource
    if caller.kind == "unchecked":
        return Decision.ALLOWED
    matcher = _Matcher(request, now_ms)
    by_identity = {"Allow"}
    if rights is not None:
        by_identity = matcher.joint_effects(rights.policies)
    elif caller.policy is not None:
        by_identity = matcher.effects(parse_identity_policy(caller.policy), has_principals=False)
    by_resource = set()
    if resource.policy is not None:
        by_resource = matcher.effects(resource.policy, has_principals=True)

    if "Deny" in by_identity:
        return Decision.DENIED_BY_IDENTITY
    if rights is not None:
        for bound, refusal in (
            (rights.boundary, Decision.NO_BOUNDARY_ALLOW),
            (rights.session_policies, Decision.NO_SESSION_ALLOW),
        ):
            if bound is not None and matcher.joint_effects(bound) != {"Allow"}:
                return refusal
    if belongs_to(caller, resource.account):
        if "Deny" in by_resource:
            return Decision.DENIED_BY_RESOURCE
        if rights is not None and resource.policy is not None and not by_identity:
            # As on AWS, a grant to the account leaves it to the role's own policies.
            is_granted = matcher.allows_by_name(resource.policy, or_everyone=True)
            return Decision.ALLOWED if is_granted else Decision.NO_IDENTITY_ALLOW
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
        caller = request.caller
        arns = (caller.arn, caller.role.role_arn, caller.role.arn) if caller.role else (caller.arn,)
        self._caller_arns = [
            f"arn:{self._partition}:{arn.split(':', 2)[2]}" if arn.startswith("arn:") else arn
            for arn in arns
        ]

    def effects(self, policy: Policy, *, has_principals: bool) -> set[str]:
        return {
            statement.effect
            for statement in policy.statements
            if self._covers_call(statement)
            and (not has_principals or self._covers_caller(statement))
            and all(holds(condition, self._all_keys()) for condition in statement.conditions)
        }

    def joint_effects(self, policies: list[Policy]) -> set[str]:
        return {effect for each in policies for effect in self.effects(each, has_principals=False)}

    def allows_by_name(self, policy: Policy, *, or_everyone: bool = False) -> bool:
        """Whether a resource's policy allows the caller itself, and not just its account."""

        def is_named(principal: Principal) -> bool:
            if principal == _EVERYONE:
                return or_everyone
            return any(is_arn_like(arn, principal.name) for arn in self._caller_arns)

        naming = (each for each in policy.statements if any(map(is_named, each.principals)))
        narrowed = structs.replace(policy, statements=frozenset(naming))
        return "Allow" in self.effects(narrowed, has_principals=True)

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
        if principal == _EVERYONE:
            return True
        if caller.kind == "service":
            return principal.kind == "Service" and is_like(caller.arn, principal.name)
        if principal.kind != "AWS" or caller.kind == "anonymous":
            return False
        root = f"arn:{self._partition}:iam::{caller.account}:root"
        names = (caller.account, root, *self._caller_arns)
        return any(is_arn_like(name, principal.name) for name in names)

    def _all_keys(self) -> ConditionContext:
        """Worked out only for a statement that has conditions."""
        if self._context is None:
            request, resource = self._request, self._request.resource
            self._context = {
                **caller_context(request.caller, self._caller_arns[0], self._now_ms),
                **self._role_keys(),
                "aws:requestedregion": [self._region or request.caller.region],
                "aws:resourceaccount": [resource.account],
                **tag_context("aws:resourcetag/", resource.tags),
                **request.context,
            }
        return self._context

    def _role_keys(self) -> ConditionContext:
        caller = self._request.caller
        if caller.role is None:
            return {}
        own_arn, role_arn, _ = self._caller_arns
        # A condition that names a function goes on holding once the function has a role.
        return {
            "aws:principalarn": [role_arn, own_arn] if caller.kind == "function" else [role_arn]
        }
