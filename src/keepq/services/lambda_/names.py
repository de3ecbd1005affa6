"""The ways to name a function: a name, a partial ARN or an ARN, each with a qualifier or not."""

import re
from typing import NamedTuple

from keepq.base.address import Address, Caller
from keepq.base.errors import InvalidParameterValue, ResourceNotFoundException
from keepq.wire.constraints import ValidationException

NAME_LENGTH_MAX = 64

_REFERENCE_LENGTH_MAX = 256
_QUALIFIER = r"\$LATEST|[a-zA-Z0-9_-]{1,128}"
_REFERENCE = re.compile(
    r"(?:arn:aws[a-zA-Z-]*:lambda:(?P<region>[a-zA-Z0-9_-]+):)?(?:(?P<account>[0-9]{12}):"
    rf"(?=function:))?(?:function:)?(?P<name>[a-zA-Z0-9_-]+)(?::(?P<qualifier>{_QUALIFIER}))?"
)
_AWS_PATTERN = (
    r"(arn:(aws[a-zA-Z-]*)?:lambda:)?([a-z]{2}(-gov)?-[a-z]+-\d{1}:)?(\d{12}:)?(function:)?"
    r"([a-zA-Z0-9-_]+)(:(\$LATEST|[a-zA-Z0-9-_]+))?"
)


class Reference(NamedTuple):
    address: Address
    qualifier: str | None = None

    @classmethod
    def of(cls, qualified: Address) -> "Reference":
        name, _, qualifier = qualified.name.partition(":")
        return cls(Address(qualified.account, qualified.region, name), qualifier or None)

    @property
    def qualified(self) -> Address:
        """With the qualifier in the name, as in `resize:3`."""
        account, region, name = self.address
        return Address(account, region, f"{name}:{self.qualifier}" if self.qualifier else name)

    @property
    def arn(self) -> str:
        return function_arn(self.qualified)


def function_arn(address: Address) -> str:
    return address._replace(name=f"function:{address.name}").arn("lambda")


def parse_function_arn(arn: str) -> Reference | None:
    found = _REFERENCE.fullmatch(arn)
    if found is None or not found["region"] or not found["account"]:
        return None
    return Reference(Address(found["account"], found["region"], found["name"]), found["qualifier"])


def parse_reference(caller: Caller, text: str, qualifier: str | None = None) -> Reference:
    """What the text leaves out is the caller's."""
    if len(text) > _REFERENCE_LENGTH_MAX:
        rule = f"have length less than or equal to {_REFERENCE_LENGTH_MAX}"
        raise ValidationException(text, "functionName", rule)
    found = _REFERENCE.fullmatch(text)
    if found is None:
        rule = f"satisfy regular expression pattern: {_AWS_PATTERN}"
        raise ValidationException(text, "functionName", rule)
    if qualifier and not re.fullmatch(_QUALIFIER, qualifier):
        rule = "satisfy regular expression pattern: (|[a-zA-Z0-9$_-]+)"
        raise ValidationException(qualifier, "qualifier", rule)
    if qualifier and found["qualifier"] not in (None, qualifier):
        raise InvalidParameterValue(
            "The derived qualifier from the function name does not match the specified qualifier."
        )
    account, region = found["account"] or caller.account, found["region"] or caller.region
    return Reference(Address(account, region, found["name"]), qualifier or found["qualifier"])


def unreachable(caller: Caller, address: Address) -> ResourceNotFoundException:
    return ResourceNotFoundException(
        f"Functions from '{address.region}' are not reachable in this region ('{caller.region}')"
    )
