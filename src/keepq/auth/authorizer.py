"""Holds callers to the policies that bind them, as of now."""

from keepq.auth.evaluation import AccessRequest, Decision, Resource, belongs_to, decide
from keepq.auth.keys import AccessKeys
from keepq.base.address import Caller
from keepq.base.clock import Clock
from keepq.base.errors import AccessDenied
from keepq.base.text import excerpt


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

    def check(self, request: AccessRequest, shown_arn: str | None = None) -> None:
        if refusal := self.refusal(request, shown_arn):
            raise AccessDenied(refusal)

    def check_account(self, caller: Caller, action: str) -> None:
        """For an action on no resource in particular, such as a listing."""
        everything = caller.address("*").arn(action.partition(":")[0].lower())
        self.check(AccessRequest(caller, action, Resource(everything, caller.account)))
