"""The statements of a function's resource policy. Each version and alias has its own."""

import re

from keepq.auth.conditions import ConditionContext
from keepq.auth.policies import parse_function_policy
from keepq.base.address import partition
from keepq.base.errors import InvalidParameterValue, ResourceNotFoundException
from keepq.base.text import compact_json
from keepq.http.rest import Route
from keepq.http.service import Call
from keepq.resources.statements import PolicyEditor, StatementJson
from keepq.services.lambda_ import shapes
from keepq.services.lambda_.api.functions import FUNCTION
from keepq.services.lambda_.documents import LATEST, FunctionVersion
from keepq.services.lambda_.errors import (
    PolicyLengthExceededException,
    ResourceConflictException,
    no_such_resource,
)
from keepq.services.lambda_.names import parse_reference
from keepq.services.lambda_.registry import Registry, policy_of_version
from keepq.store.catalog import retried

_POLICY_BYTES_MAX = 20_480


class PermissionHandlers:
    def __init__(self, registry: Registry) -> None:
        self.catalog = registry.catalog
        self._registry = registry

    def routes(self) -> list[Route]:
        return [
            Route("POST", FUNCTION + "/policy", self.add, 201),
            Route("GET", FUNCTION + "/policy", self.get_policy),
            Route("DELETE", FUNCTION + "/policy/{StatementId}", self.remove, 204),
        ]

    @retried
    async def add(self, call: Call, request: shapes.AddPermission) -> shapes.AddedStatement:
        statement = permission_statement(request, call.caller.region)
        reference = parse_reference(call.caller, request.function_name, request.qualifier)
        function = await self._registry.find_version(
            call.caller, reference, "AddPermission", _principal_context(statement)
        )
        function.policy_holder.check_revision(request.revision_id)
        if function.qualifier == LATEST:
            raise InvalidParameterValue("We currently do not support adding policies for $LATEST.")
        policy = policy_of_version(function.policy_holder)
        if policy.get(request.statement_id):
            raise ResourceConflictException(
                f"The statement id ({request.statement_id}) provided already exists. Please provide"
                " a new statement id, or remove the existing statement."
            )
        statement["Resource"] = function.arn
        policy.put(statement)
        text = policy.text()
        if len(text) > _POLICY_BYTES_MAX:
            raise PolicyLengthExceededException(
                f"The final policy size ({len(text)}) is bigger than the limit"
                f" ({_POLICY_BYTES_MAX})."
            )
        parse_function_policy(text)
        await self._save(function, policy)
        return shapes.AddedStatement(compact_json(statement))

    async def get_policy(self, call: Call, request: shapes.Named) -> shapes.Policy:
        reference = parse_reference(call.caller, request.function_name, request.qualifier)
        function = await self._registry.find_version(call.caller, reference, "GetPolicy")
        version = function.policy_holder
        if not version.permissions:
            raise no_such_resource()
        return shapes.Policy(policy_of_version(version).text(), version.revision_id)

    @retried
    async def remove(self, call: Call, request: shapes.RemovePermission) -> None:
        await self.catalog.refresh()
        reference = parse_reference(call.caller, request.function_name, request.qualifier)
        named = self._registry.get_version(reference)
        statement = named and policy_of_version(named.policy_holder).get(request.statement_id)
        context = _principal_context(statement) if statement else None
        function = self._registry.find_version_in_copy(
            call.caller, reference, "RemovePermission", context
        )
        function.policy_holder.check_revision(request.revision_id)
        policy = policy_of_version(function.policy_holder)
        if not policy.statements:
            raise ResourceNotFoundException("No policy is associated with the given resource.")
        if not policy.remove(request.statement_id):
            raise ResourceNotFoundException(
                f"Statement {request.statement_id} is not found in resource policy."
            )
        await self._save(function, policy)

    async def _save(self, function: FunctionVersion, policy: PolicyEditor) -> None:
        if function.alias and function.qualifier:
            alias = function.alias.revised(permissions=policy.statements)
            aliases = function.entry.value.aliases | {function.qualifier: alias}
            await self._registry.save(function.entry, aliases=aliases)
            return
        version = function.version.revised(permissions=policy.statements)
        versions = {**function.entry.value.versions, function.version_name: version}
        await self._registry.save(function.entry, versions=versions)


def permission_statement(request: shapes.AddPermission, region: str) -> StatementJson:
    statement: StatementJson = {
        "Sid": request.statement_id,
        "Effect": "Allow",
        "Principal": _principal(request.principal, region),
        "Action": request.action,
    }
    conditions = [
        ("StringEquals", "AWS:SourceAccount", request.source_account),
        ("StringEquals", "aws:PrincipalOrgID", request.principal_org_id),
        ("StringEquals", "lambda:EventSourceToken", request.event_source_token),
        ("StringEquals", "lambda:FunctionUrlAuthType", request.function_url_auth_type),
        ("Bool", "lambda:InvokedViaFunctionUrl", request.invoked_via_function_url and "true"),
        ("ArnLike", "AWS:SourceArn", request.source_arn),
    ]
    for operator, key, value in conditions:
        if value:
            statement.setdefault("Condition", {}).setdefault(operator, {})[key] = value
    return statement


def _principal(text: str, region: str) -> str | dict[str, str]:
    if text == "*":
        return text
    if text.endswith((".amazonaws.com", ".amazon.com")):
        return {"Service": text}
    if re.fullmatch("[0-9]{12}", text):
        return {"AWS": f"arn:{partition(region)}:iam::{text}:root"}
    if text.startswith("arn:"):
        return {"AWS": text}
    raise InvalidParameterValue(
        "The provided principal was invalid. Please check the principal and try again."
    )


def _principal_context(statement: StatementJson) -> ConditionContext:
    principal = statement["Principal"]
    names = [principal] if isinstance(principal, str) else principal.values()
    # AddPermission stores an account's id as its root's ARN.
    return {
        "lambda:principal": [
            each.split(":")[-2] if each.endswith(":root") else each for each in names
        ]
    }
