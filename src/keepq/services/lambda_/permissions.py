"""The statements of a function's resource policy. Each version has its own."""

from typing import Any

from keepq.auth.conditions import ConditionContext
from keepq.auth.policies import parse_function_policy
from keepq.base.address import Caller
from keepq.base.errors import InvalidParameterValue, ResourceNotFoundException
from keepq.services.lambda_.documents import LATEST
from keepq.services.lambda_.errors import PolicyLengthExceededException, ResourceConflictException
from keepq.services.lambda_.names import parse_reference
from keepq.services.lambda_.registry import FunctionVersion, Registry, policy_text
from keepq.store.catalog import Catalog, retried

Statement = dict[str, Any]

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
