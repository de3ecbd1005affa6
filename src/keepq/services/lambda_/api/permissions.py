"""A function's resource policy."""

import re
from typing import Annotated

from msgspec import field

from keepq.base.address import partition
from keepq.base.errors import InvalidParameterValue, ResourceNotFoundException
from keepq.base.json_text import compact_json
from keepq.http.rest import Route
from keepq.http.service import Call
from keepq.services.lambda_.admin import FunctionAdmin
from keepq.services.lambda_.api.functions import FUNCTION
from keepq.services.lambda_.function_shapes import Named
from keepq.services.lambda_.permissions import Statement
from keepq.services.lambda_.registry import policy_text
from keepq.wire.constraints import Rule
from keepq.wire.shapes import Shape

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
    def __init__(self, admin: FunctionAdmin) -> None:
        self._admin = admin

    def routes(self) -> list[Route]:
        return [
            Route("POST", FUNCTION + "/policy", self.add, 201),
            Route("GET", FUNCTION + "/policy", self.get_policy),
            Route("DELETE", FUNCTION + "/policy/{StatementId}", self.remove, 204),
        ]

    async def add(self, call: Call, request: AddPermission) -> Added:
        statement = await self._admin.permissions.add(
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
        await self._admin.permissions.remove(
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
