"""STS: who a caller is, and temporary credentials that act as a role."""

# msgspec copies an empty default for each instance.
# ruff: noqa: RUF012

from typing import Annotated

from msgspec import field

from keepq.auth.roles import Role, is_same_arn, parse_iam_arn
from keepq.base.address import Caller, RoleSession
from keepq.base.errors import AccessDenied, AwsError
from keepq.base.text import compact_json, parse_object
from keepq.http.rpc import QueryProtocol
from keepq.http.service import Call, Service, actions
from keepq.services.iam import rules
from keepq.services.iam.directory import Iam
from keepq.services.iam.shapes import MEMBERS, timestamp
from keepq.wire.constraints import Rule
from keepq.wire.shapes import Shape

_SESSION_NAME = Rule(least=2, most=64, pattern=rules.NAME)
_DURATION_S = Rule(least=900, most=43_200)
_CHAINED_S_MAX = 3600
_POLICY_BYTES_MAX = 2048
"""Of a session's policy and policy ARNs together. They travel in its token."""


class GetCallerIdentity(Shape):
    pass


class CallerIdentity(Shape):
    arn: str
    user_id: str
    account: str


class PolicyDescriptor(Shape):
    arn: str = field(default="", name="arn")


class AssumeRole(Shape):
    role_arn: str
    role_session_name: str
    duration_seconds: int = 3600
    external_id: str | None = None
    policy: str | None = None
    policy_arns: Annotated[list[PolicyDescriptor], MEMBERS] = []


class Credentials(Shape):
    access_key_id: str
    secret_access_key: str
    session_token: str
    expiration: str


class AssumedRoleUser(Shape):
    assumed_role_id: str
    arn: str


class AssumeRoleResult(Shape):
    credentials: Credentials
    assumed_role_user: AssumedRoleUser


class PackedPolicyTooLarge(AwsError):
    pass


async def get_caller_identity(call: Call, request: GetCallerIdentity) -> CallerIdentity:
    return CallerIdentity(call.caller.shown_arn, call.caller.principal_id, call.caller.account)


class RoleAssumer:
    def __init__(self, iam: Iam) -> None:
        self._iam = iam
        self._core = iam.core

    async def assume(self, call: Call, request: AssumeRole) -> AssumeRoleResult:
        rules.check("roleArn", request.role_arn, rules.ARN)
        rules.check("roleSessionName", request.role_session_name, _SESSION_NAME)
        rules.check("durationSeconds", request.duration_seconds, _DURATION_S)
        if parse_iam_arn(request.role_arn, "role") is None:
            raise rules.ValidationError(f"{request.role_arn} is invalid")
        await self._core.catalog.refresh()
        caller, role = call.caller, self._admitting_role(call.caller, request)
        session = self._session(caller, request, role)
        credentials = self._core.keys.sessions.issue_assumed(
            None if role is None or _stands_for_caller(caller, request) else session,
            request.duration_seconds * 1000,
            call.signer.credential.access_key_id if call.signer else "",
            call.signer.session_token if call.signer else None,
        )
        return AssumeRoleResult(
            Credentials(
                credentials.access_key_id,
                credentials.secret,
                credentials.session_token,
                timestamp(credentials.expires_at_ms),
            ),
            AssumedRoleUser(session.user_id, session.arn),
        )

    def _admitting_role(self, caller: Caller, request: AssumeRole) -> Role | None:
        """None for a role that never existed, where that is no mistake."""
        roles, authorizer, arn = self._core.roles, self._core.authorizer, request.role_arn
        if not roles.has_existed(arn) and (
            _stands_for_caller(caller, request) or not authorizer.enforces_roles()
        ):
            return None
        role = roles.named(arn)
        given = {"sts:rolesessionname": request.role_session_name}
        given["sts:externalid"] = request.external_id or ""
        context = {key: [value] for key, value in given.items() if value}
        # One refusal for every cause, so that it does not tell which roles exist.
        if not (
            role and is_same_arn(role.arn, arn) and authorizer.may_assume(caller, role, context)
        ):
            raise AccessDenied(
                f"User: {caller.shown_arn} is not authorized to perform: sts:AssumeRole"
                f" on resource: {arn}"
            )
        if caller.role is not None and request.duration_seconds > _CHAINED_S_MAX:
            raise rules.ValidationError(
                "The requested DurationSeconds exceeds the 1 hour session limit for roles assumed"
                " by role chaining."
            )
        if request.duration_seconds > role.max_session_s:
            raise rules.ValidationError(
                "The requested DurationSeconds exceeds the MaxSessionDuration set for this role."
            )
        return role

    def _session(self, caller: Caller, request: AssumeRole, role: Role | None) -> RoleSession:
        policy, arns = request.policy, tuple(each.arn for each in request.policy_arns)
        if policy is not None:
            rules.check_document(policy)
            policy = compact_json(parse_object(policy))
        if len("".join((policy or "", *arns)).encode()) > _POLICY_BYTES_MAX:
            raise PackedPolicyTooLarge(
                f"A session's policy and policy ARNs can have {_POLICY_BYTES_MAX} bytes together."
            )
        session = RoleSession(
            role_arn=request.role_arn,
            role_id=role.id if role else rules.new_id("AROA"),
            name=request.role_session_name,
            policy=policy,
            policy_arns=arns,
            access_key_id=caller.access_key_id,
            by_admin=caller.stems_from_admin,
        )
        for arn in arns:
            try:
                self._iam.check_attachable(arn, session.account)
            except rules.NoSuchEntity as error:
                raise rules.MalformedPolicyDocument(error.message) from None
        return session


def _stands_for_caller(caller: Caller, request: AssumeRole) -> bool:
    """CDK assumes its bootstrap's roles, which keepq does not need. It keeps its own rights."""
    return (
        caller.kind in ("key", "unchecked")
        and rules.is_bootstrap_role(request.role_arn)
        and request.role_arn.split(":")[4] == caller.account
        and not (request.policy or request.policy_arns)
    )


def service(iam: Iam) -> Service:
    query = QueryProtocol(
        actions(get_caller_identity, RoleAssumer(iam).assume),
        xml_namespace="https://sts.amazonaws.com/doc/2011-06-15/",
        unknown_action_note="keepq does not support it. Of STS it has GetCallerIdentity and"
        " AssumeRole.",
    )
    return Service([query])
