"""What a resource may name: the targets of its routes, its role, and what it amends."""

from collections.abc import Collection

from keepq.base.address import Address, Caller
from keepq.base.errors import AccessDenied
from keepq.base.targets import TargetKind, parse_target
from keepq.services.cloudformation.errors import shown
from keepq.services.cloudformation.resource_types.base import Resource, StackContext, Unsupported
from keepq.services.cloudformation.templates.intrinsics import StandIn
from keepq.services.iam.rules import is_bootstrap_role
from keepq.services.lambda_.names import Reference

ALL_KINDS: tuple[TargetKind, ...] = ("queue", "function", "topic", "bus")


def why_out_of_reach(
    resource: Resource, key: str, arn: str, kinds: Collection[TargetKind] = ALL_KINDS
) -> str | None:
    """For a target that AWS has and keepq lacks. What is no ARN at all is a mistake."""
    placeholders, target = resource.stack.placeholders, parse_target(arn)
    unqualified = arn
    if target and target.kind == "function":
        unqualified = Reference(Reference.of(target.address).address).arn
    if placeholder := placeholders.get(arn) or placeholders.get(unqualified):
        return f"{placeholder} is a placeholder"
    if not arn.startswith("arn:"):
        is_url = arn.startswith(("http://", "https://"))
        advice = "a queue's Ref is its URL. Use" if is_url else "Use an ARN, such as"
        raise resource.error(key, f'"{shown(arn)}" is not an ARN: {advice} the attribute Arn.')
    if target is None or target.kind not in kinds:
        return f"keepq cannot deliver to {shown(arn)}"
    return None


async def is_usable(
    resource: Resource, key: str, arn: str, kinds: Collection[TargetKind] = ALL_KINDS
) -> bool:
    """If it is not, `key` has been reported as ignored."""
    try:
        if reason := why_out_of_reach(resource, key, arn, kinds):
            raise Unsupported(reason)
        await check_may_use(resource, key, arn)
    except Unsupported as error:
        resource.ignore(key, str(error))
        return False
    return True


async def check_may_use(resource: Resource, key: str, arn: str) -> None:
    """As through the API. Who may deploy a stack may use what is in it."""
    stack, target = resource.stack, parse_target(arn)
    if target and is_own(stack, target.kind, Reference.of(target.address).address):
        return
    with resource.blaming(key):
        try:
            await stack.services.fanout.check_may_use(deployer(stack), arn)
        except AccessDenied:
            if target and not stack.services.core.keys.has_account(target.address.account):
                raise Unsupported(f"the account of {shown(arn)} is not on this server") from None
            raise


def check_pass_role(resource: Resource, key: str, role_arn: str, service: str) -> None:
    stack = resource.stack
    address = stack.address._replace(name=role_arn.rpartition("/")[2])
    if f":{address.account}:" not in role_arn or not is_own(stack, "role", address):
        with resource.blaming(key):
            stack.services.core.authorizer.check_pass_role(deployer(stack), role_arn, service)


def is_own(stack: StackContext, kind: str, address: Address) -> bool:
    return address[:2] == stack.address[:2] and stack.spec(kind, address.name) is not None


def deployer(stack: StackContext) -> Caller:
    """CDK's deploy role may only start a deploy, which then has the rights of its account."""
    caller = stack.caller
    if caller.role is None or not is_bootstrap_role(caller.role.role_arn):
        return caller
    root = caller.role.role_arn.partition(":role/")[0] + ":root"
    return Caller(
        account=caller.account,
        region=caller.region,
        principal_id=caller.account,
        arn=root,
        kind="key",
        origin=caller.origin,
    )


def check_amendable(resource: Resource, noun: str, address: Address, arn: str) -> None:
    """A stack changes only what is real, and in its own account."""
    if placeholder := resource.stack.placeholders.get(arn):
        raise Unsupported(f"its {noun} {placeholder} is a placeholder")
    if address.account != resource.stack.address.account:
        raise Unsupported(f"its {noun} is in another account")


def check_real(resource: Resource, key: str) -> None:
    if isinstance(resource.properties.get(key), StandIn):
        raise Unsupported(f"its {key} comes from a placeholder")
