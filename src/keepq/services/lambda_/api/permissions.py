"""A function's resource policy."""

import re
from typing import Annotated, Any

from msgspec import field

from keepq.auth.conditions import ConditionContext
from keepq.auth.policies import parse_function_policy
from keepq.base.address import Caller, partition
from keepq.base.errors import InvalidParameterValue, ResourceNotFoundException
from keepq.base.json_text import compact_json
from keepq.http.rest import Route
from keepq.http.service import Call
from keepq.services.lambda_.admin import FunctionAdmin
from keepq.services.lambda_.api.functions import FUNCTION
from keepq.services.lambda_.documents import LATEST
from keepq.services.lambda_.errors import PolicyLengthExceededException, ResourceConflictException
from keepq.services.lambda_.names import parse_reference
from keepq.services.lambda_.registry import FunctionVersion, Registry, policy_text
from keepq.services.lambda_.shapes import Named
from keepq.store.catalog import Catalog, retried
from keepq.wire.constraints import Rule
from keepq.wire.shapes import Shape

Statement = dict[str, Any]
StatementId = Annotated[str, Rule(least=1, most=100, pattern="([a-zA-Z0-9-_.]+)")]


class AddPermission(Named, kw_only=True):
    statement_id: StatementId
    action: Annotated[str, Rule(pattern="(lambda:[*]|lambda:[a-zA-Z]+|[*])")]
    principal: Annotated[str, Rule(pattern=r"[^\s]+")]
    source_arn: Annotated[str | None, Rule(pattern="arn:aws[a-zA-Z0-9-]*:.+")] = None
    source_account: Annotated[str | None, Rule(pattern=r"\d{12}")] = None
    event_source_token: Annotated[str | None, Rule(most=256)] = None
    principal_org_id: str | None = field(default=None, name="PrincipalOrgID")
    function_url_auth_type: Annotated[str | None, Rule(one_of=("NONE", "AWS_IAM"))] = None
    invoked_via_function_url: bool = False
    revision_id: str | None = None


class RemovePermission(Named, kw_only=True):
    statement_id: StatementId
    revision_id: str | None = None


class Added(Shape):
    statement: str


class Policy(Shape):
    policy: str
    revision_id: str


class PermissionHandlers:
    def __init__(self, admin: FunctionAdmin, registry: Registry) -> None:
        self._admin = admin
        self._permissions = Permissions(admin.catalog, registry)

    def routes(self) -> list[Route]:
        return [
            Route("POST", FUNCTION + "/policy", self.add, 201),
            Route("GET", FUNCTION + "/policy", self.get_policy),
            Route("DELETE", FUNCTION + "/policy/{StatementId}", self.remove, 204),
        ]

    async def add(self, call: Call, request: AddPermission) -> Added:
        statement = await self._permissions.add(
            call.caller,
            request.function_name,
            request.qualifier,
            _statement(request, call.caller.region),
            request.revision_id,
        )
        return Added(compact_json(statement))

    async def get_policy(self, call: Call, request: Named) -> Policy:
        target = await self._admin.find(
            call.caller, "GetPolicy", request.function_name, request.qualifier
        )
        if not target.version.permissions:
            raise ResourceNotFoundException("The resource you requested does not exist.")
        return Policy(policy_text(target.version.permissions), target.version.revision_id)

    async def remove(self, call: Call, request: RemovePermission) -> None:
        await self._permissions.remove(
            call.caller,
            request.function_name,
            request.qualifier,
            request.statement_id,
            request.revision_id,
        )


def _statement(request: AddPermission, region: str) -> Statement:
    statement: Statement = {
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


_POLICY_BYTES_MAX = 20_480


class Permissions:
    def __init__(self, catalog: Catalog, registry: Registry) -> None:
        self.catalog = catalog
        self._registry = registry

    @retried
    async def add(
        self,
        caller: Caller,
        name: str,
        qualifier: str | None,
        statement: Statement,
        revision_id: str | None,
    ) -> Statement:
        """Returns the statement with its Resource filled in."""
        facts = _principal_facts(statement)
        target = await self._find(caller, "AddPermission", name, qualifier, revision_id, facts)
        if target.qualifier == LATEST:
            raise InvalidParameterValue("We currently do not support adding policies for $LATEST.")
        if any(each["Sid"] == statement["Sid"] for each in target.version.permissions):
            raise ResourceConflictException(
                f"The statement id ({statement['Sid']}) provided already exists. Please provide a"
                " new statement id, or remove the existing statement."
            )
        statement = {**statement, "Resource": target.arn}
        statements = [*target.version.permissions, statement]
        size_bytes = len(policy_text(statements))
        if size_bytes > _POLICY_BYTES_MAX:
            raise PolicyLengthExceededException(
                f"The final policy size ({size_bytes}) is bigger than the limit"
                f" ({_POLICY_BYTES_MAX})."
            )
        parse_function_policy(policy_text(statements))
        await self._save(target, statements)
        return statement

    @retried
    async def remove(
        self,
        caller: Caller,
        name: str,
        qualifier: str | None,
        statement_id: str,
        revision_id: str | None,
    ) -> None:
        await self.catalog.refresh()
        named = self._registry.target(parse_reference(caller, name, qualifier))
        present = {each["Sid"]: each for each in named.version.permissions} if named else {}
        facts = _principal_facts(present[statement_id]) if statement_id in present else {}
        target = await self._find(caller, "RemovePermission", name, qualifier, revision_id, facts)
        statements = target.version.permissions
        if not statements:
            raise ResourceNotFoundException("No policy is associated with the given resource.")
        kept = [each for each in statements if each["Sid"] != statement_id]
        if len(kept) == len(statements):
            raise ResourceNotFoundException(
                f"Statement {statement_id} is not found in resource policy."
            )
        await self._save(target, kept)

    async def _find(
        self,
        caller: Caller,
        action: str,
        name: str,
        qualifier: str | None,
        revision_id: str | None,
        facts: ConditionContext,
    ) -> FunctionVersion:
        await self.catalog.refresh()
        target = await self._registry.locate(caller, action, name, qualifier, facts)
        target.version.check_revision(revision_id)
        return target

    async def _save(self, target: FunctionVersion, statements: list[Statement]) -> None:
        version = target.version.revised(permissions=statements)
        versions = {**target.entry.value.versions, target.version_name: version}
        await self.catalog.write(target.entry.replaced(versions=versions))


def _principal_facts(statement: Statement) -> ConditionContext:
    principal = statement["Principal"]
    names = [principal] if isinstance(principal, str) else principal.values()
    # AddPermission stores an account's id as its root's ARN.
    return {
        "lambda:principal": [
            each.split(":")[-2] if each.endswith(":root") else each for each in names
        ]
    }
