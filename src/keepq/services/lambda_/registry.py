"""Finds functions and their versions, and decides who may use them."""

from contextlib import suppress

from msgspec import structs

from keepq.auth.authorizer import AccessRequest, Resource
from keepq.auth.conditions import ConditionContext
from keepq.auth.policies import Policy, parse_function_policy
from keepq.base.address import Address, Caller
from keepq.base.errors import AwsError, InvalidParameterValue
from keepq.base.text import compact_json
from keepq.resources.core import Core
from keepq.resources.kinds import Kind, Resources
from keepq.resources.statements import PolicyEditor
from keepq.services.lambda_.documents import (
    LATEST,
    Alias,
    Function,
    FunctionEntry,
    FunctionVersion,
    Version,
)
from keepq.services.lambda_.errors import FunctionNotFound
from keepq.services.lambda_.names import Reference, function_arn, parse_reference, unreachable
from keepq.services.lambda_.rules import TAG_RULES
from keepq.telemetry.counters import CounterTable, FunctionCounters

INVOKE = "InvokeFunction"

FUNCTION = Kind(
    name="function",
    document=Function,
    action_prefix="lambda",
    arn=function_arn,
    not_found=lambda address: FunctionNotFound(function_arn(address)),
    wrong_region=unreachable,
    shareable_actions={INVOKE},
    tags=TAG_RULES,
)

_REVEALING_ACTIONS = frozenset(
    {
        "GetFunction",
        "GetFunctionConfiguration",
        "ListVersionsByFunction",
        "PublishVersion",
        "UpdateFunctionCode",
        "UpdateFunctionConfiguration",
        "AddPermission",
        "CreateAlias",
        "UpdateAlias",
        "PutFunctionEventInvokeConfig",
        "UpdateFunctionEventInvokeConfig",
    }
)
"""They show a function's variables, code or output, or could be used to get at them."""
_ALLOWS_NONE_OF_THEM = compact_json(
    {"Statement": {"Effect": "Allow", "Action": f"lambda:{INVOKE}", "Resource": "*"}}
)


def policy_of_version(version: Alias | Version) -> PolicyEditor:
    statements = list(version.permissions)
    return PolicyEditor(None, Version="2012-10-17", Id="default", Statement=statements)


class Registry(Resources[Function]):
    """An address may be a `Reference.qualified`, since each qualifier has its own policy."""

    def __init__(self, core: Core) -> None:
        super().__init__(core, FUNCTION)
        self.counters = CounterTable(FunctionCounters)
        self.collection.watch(self.counters.follow)

    def get(self, address: Address) -> FunctionEntry | None:
        return super().get(Reference.of(address).address)

    def get_version(self, reference: Reference) -> FunctionVersion | None:
        entry = super().get(reference.address)
        if entry is None or entry.value.version_named(reference.qualifier) is None:
            return None
        return FunctionVersion(entry, reference.qualifier)

    def policy_of(self, address: Address, entry: FunctionEntry | None) -> Policy | None:
        function = self.get_version(Reference.of(address))
        if function is None or not function.policy_holder.permissions:
            return None
        return parse_function_policy(policy_of_version(function.policy_holder).text())

    def arn_of(self, address: Address, entry: FunctionEntry | None) -> str:
        """Spelling out $LATEST must not get round a Deny of the function."""
        return super().arn_of(address, entry).removesuffix(f":{LATEST}")

    def refusal(
        self, caller: Caller, address: Address, action: str, context: ConditionContext | None = None
    ) -> str | None:
        if action in _REVEALING_ACTIONS and self._is_other_function(caller, address):
            # So only a grant in the policy of the function that it asks about can admit it.
            caller = structs.replace(caller, policy=_ALLOWS_NONE_OF_THEM)
        if caller.kind == "anonymous":  # Not even a grant to "*" admits one who does not sign.
            resource = Resource(function_arn(address), address.account)
            return self.authorizer.refusal(AccessRequest(caller, f"lambda:{action}", resource))
        # A function's own policy can only allow, so it never binds a caller who is at home.
        if self.authorizer.is_at_home(caller, address.account):
            return None
        return super().refusal(caller, address, action, context)

    def missing(self, caller: Caller, address: Address) -> AwsError:
        if address.region != caller.region:
            return unreachable(caller, address)
        return super().missing(caller, address)

    async def find(
        self, caller: Caller, address: Address, action: str, context: ConditionContext | None = None
    ) -> FunctionEntry:
        """For what belongs to a function and not to one of its versions."""
        function = await self.find_version(caller, Reference.of(address), action, context)
        if function.qualifier is not None:
            raise InvalidParameterValue(
                "This operation is permitted on Lambda functions only. Aliases and versions do not"
                " support this operation. Please specify either a function name or an unqualified"
                " function ARN."
            )
        return function.entry

    async def find_version(
        self,
        caller: Caller,
        reference: Reference,
        action: str,
        context: ConditionContext | None = None,
    ) -> FunctionVersion:
        """As of now, which costs a query."""
        await self.catalog.refresh()
        return self.find_version_in_copy(caller, reference, action, context)

    async def find_to_invoke(
        self, caller: Caller, name_or_arn: str, qualifier: str | None = None
    ) -> FunctionVersion:
        """Only a refusal costs a query, since another node may know better."""
        reference = parse_reference(caller, name_or_arn, qualifier)
        with suppress(AwsError):
            return self.find_version_in_copy(caller, reference, INVOKE, None)
        return await self.find_version(caller, reference, INVOKE)

    def find_version_in_copy(
        self, caller: Caller, reference: Reference, action: str, context: ConditionContext | None
    ) -> FunctionVersion:
        self.find_in_copy(caller, reference.qualified, action, context)
        function = self.get_version(reference)
        if function is None:
            raise self.missing(caller, reference.qualified)
        return function

    def _is_other_function(self, caller: Caller, address: Address) -> bool:
        if caller.kind != "function":
            return False
        entry = self.get(address)
        return entry is None or function_arn(entry.address) != caller.arn
