"""Where a resource lives, and who is asking for it."""

from typing import Literal, NamedTuple

from msgspec import Struct, structs


class Address(NamedTuple):
    account: str
    region: str
    name: str

    def arn(self, service: str) -> str:
        return f"arn:{partition(self.region)}:{service}:{self.region}:{self.account}:{self.name}"


def partition(region: str) -> str:
    if region.startswith("cn-"):
        return "aws-cn"
    return "aws-us-gov" if region.startswith("us-gov-") else "aws"


def parse_arn(arn: str, service: str) -> Address | None:
    """The address in an ARN of the given service, or None if the text is no such ARN."""
    match arn.split(":", 5):
        case ["arn", _, found, region, account, name] if found == service and name:
            return Address(account, region, name)
    return None


class Origin(Struct, frozen=True):
    """Where a call came from, for the conditions of policies."""

    secure: bool = True
    """A call from inside the server crosses no network."""
    ip: str | None = None
    user_agent: str | None = None
    source_arn: str | None = None
    """The resource on whose behalf a service calls, such as a topic."""
    referer: str | None = None
    via: str | None = None
    """The service that makes the call with the caller's rights, as SQS does in a move task."""


class Caller(Struct, frozen=True, kw_only=True):
    account: str
    region: str
    principal_id: str
    """What receivers see as SenderId."""
    arn: str
    """For a service, its principal's name, such as sns.amazonaws.com."""
    kind: Literal["unchecked", "key", "function", "service", "anonymous"] = "unchecked"
    """A server without keys has only unchecked callers, whom no policy binds."""
    admin: bool = False
    policy: str | None = None
    """A key's identity policy. Without one it may do anything in its account but administer."""
    origin: Origin = Origin()
    issued_at_ms: int | None = None
    """Of temporary credentials: a handler process's, or a login to the console."""

    def through(self, service: str) -> "Caller":
        return structs.replace(self, origin=structs.replace(self.origin, via=service))

    def address(self, name: str) -> Address:
        """The address that a bare name has for this caller."""
        return Address(self.account, self.region, name)


def function_caller(function: Address, region: str) -> Caller:
    """Who a function's mappings and handler processes act as. Policies name it by its ARN."""
    return Caller(
        account=function.account,
        region=region,
        principal_id=f"{function.account}:{function.name}",
        arn=function._replace(name=f"function:{function.name}").arn("lambda"),
        kind="function",
    )
