"""Where a resource lives, and who is asking for it."""

from typing import NamedTuple

from msgspec import Struct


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


class Caller(Struct, frozen=True, kw_only=True):
    account: str
    region: str
    principal_id: str
    """What receivers see as SenderId."""
    arn: str

    def address(self, name: str) -> Address:
        """The address that a bare name has for this caller."""
        return Address(self.account, self.region, name)
