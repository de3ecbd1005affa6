"""The ARNs of all that can be delivered to: queues, functions, topics and buses."""

import re
from typing import Literal, NamedTuple

from keepq.base.address import Address

TargetKind = Literal["queue", "function", "topic", "bus"]

_TARGET_NAMES: dict[TargetKind, tuple[str, str, str]] = {
    "queue": ("sqs", "", r"[\w-]{1,80}(?:\.fifo)?"),
    "function": ("lambda", "function:", r"[\w-]{1,64}(?::(?:\$LATEST|[\w-]{1,128}))?"),
    "topic": ("sns", "", r"[\w-]{1,256}(?:\.fifo)?"),
    "bus": ("events", "event-bus/", r"[\w.-]{1,256}"),
}
"""Each kind's service, what stands before its name in an ARN, and the form of that name."""
_TARGET_ARNS = {
    kind: re.compile(
        rf"arn:aws[a-z-]*:{service}:([\w-]{{1,64}}):([0-9]{{12}}):{prefix}({name})", re.ASCII
    )
    for kind, (service, prefix, name) in _TARGET_NAMES.items()
}


class TargetAddress(NamedTuple):
    kind: TargetKind
    address: Address
    """A function's name may end in a qualifier, as in `resize:live`."""

    @property
    def arn(self) -> str:
        service, prefix, _ = _TARGET_NAMES[self.kind]
        return self.address._replace(name=prefix + self.address.name).arn(service)


def parse_target(arn: str) -> TargetAddress | None:
    """None unless it is an ARN that a queue, function, topic or bus could have."""
    for kind, pattern in _TARGET_ARNS.items():
        if found := pattern.fullmatch(arn):
            region, account, name = found.groups()
            return TargetAddress(kind, Address(account, region, name))
    return None
