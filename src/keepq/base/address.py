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


class RoleSession(Struct, frozen=True, kw_only=True):
    """A use of a role. It holds no rights, since the role's can change while it lasts."""

    role_arn: str
    role_id: str
    name: str
    service: str | None = None
    """The service that assumed it for `source_arn`. The role must go on trusting that service."""
    source_arn: str | None = None
    policy: str | None = None
    """With `policy_arns`, it narrows the role's rights."""
    policy_arns: tuple[str, ...] = ()
    access_key_id: str | None = None
    """The key that began it, perhaps through other roles, and with which it ends."""
    by_admin: bool = False

    @property
    def account(self) -> str:
        return self.role_arn.split(":")[4]

    @property
    def arn(self) -> str:
        prefix, role_name = self.role_arn.partition(":iam:")[0], self.role_arn.rpartition("/")[2]
        return f"{prefix}:sts::{self.account}:assumed-role/{role_name}/{self.name}"

    @property
    def user_id(self) -> str:
        return f"{self.role_id}:{self.name}"


class Caller(Struct, frozen=True, kw_only=True):
    account: str
    region: str
    principal_id: str
    """What receivers see as SenderId."""
    arn: str
    """For a service, its principal's name, such as sns.amazonaws.com."""
    kind: Literal["unchecked", "key", "function", "role", "service", "anonymous"] = "unchecked"
    """A server without keys has only unchecked callers, whom no policy binds."""
    admin: bool = False
    policy: str | None = None
    """A key's identity policy. Without one it may do anything in its account but administer."""
    origin: Origin = Origin()
    issued_at_ms: int | None = None
    """Of temporary credentials: a handler process's, or a login to the console."""
    role: RoleSession | None = None
    """With one, its policies take the place of `policy`. A function keeps its `kind` and `arn`."""

    @property
    def shown_arn(self) -> str:
        return self.role.arn if self.role else self.arn

    @property
    def access_key_id(self) -> str | None:
        """Of the key that stands behind it, if one does."""
        if self.kind == "key":
            return self.principal_id
        return self.role.access_key_id if self.role else None

    @property
    def stems_from_admin(self) -> bool:
        """Enough for an admin's action that policies also bind, such as CreateFunction."""
        return self.admin or self.kind == "unchecked" or bool(self.role and self.role.by_admin)

    def through(self, service: str) -> "Caller":
        return structs.replace(self, origin=structs.replace(self.origin, via=service))

    def address(self, name: str) -> Address:
        """The address that a bare name has for this caller."""
        return Address(self.account, self.region, name)


def function_caller(function: Address, region: str) -> Caller:
    """A function without its role, which `Roles.function_caller` adds."""
    return Caller(
        account=function.account,
        region=region,
        principal_id=f"{function.account}:{function.name}",
        arn=function._replace(name=f"function:{function.name}").arn("lambda"),
        kind="function",
    )
