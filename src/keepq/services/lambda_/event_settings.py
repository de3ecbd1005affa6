"""The rules for what becomes of asynchronous events, which the API and declarations share."""

from typing import Literal, NamedTuple, Protocol

from keepq.base.address import Address, Caller
from keepq.base.errors import InvalidParameterValue
from keepq.base.messages import Content
from keepq.base.targets import parse_target
from keepq.base.text import excerpt
from keepq.services.lambda_.documents import EventInvokeConfig, FunctionVersion
from keepq.services.lambda_.names import Reference
from keepq.store.records import Receipt

RETRIES = range(3)
AGE_S = range(60, 21_601)

Condition = Literal["Success", "RetriesExhausted", "EventAgeExceeded", "ZeroReservedConcurrency"]


class Ending(NamedTuple):
    """How an asynchronous event ended."""

    condition: Condition
    content: Content
    invoke_count: int
    response: bytes | None = None
    """The reply or error of the attempt with which it ended, if it did end with one."""
    executed_version: str | None = None


class Destinations(Protocol):
    async def check(
        self, caller: Caller, function: Address, role_arn: str, arn: str, *, must_exist: bool
    ) -> None:
        """Both the caller and the function need the right to use it."""

    async def send(self, function: FunctionVersion, receipt: Receipt, ending: Ending) -> bool:
        """Remove the event in the transaction that stores what is sent about it.

        A failed event that no destination takes is left where it is, and the answer is False.
        """


def invalid_destination(arn: str, reason: str) -> InvalidParameterValue:
    return InvalidParameterValue(f"The destination ARN {excerpt(arn)} is invalid. {reason}")


def check_invoke_config(function: Address, config: EventInvokeConfig) -> None:
    if config.retries not in (None, *RETRIES):
        raise InvalidParameterValue(f"MaximumRetryAttempts must be from 0 to {RETRIES[-1]}.")
    if config.max_age_s is not None and config.max_age_s not in AGE_S:
        raise InvalidParameterValue(
            f"MaximumEventAgeInSeconds must be from {AGE_S[0]} to {AGE_S[-1]}."
        )
    for arn in filter(None, (config.on_success_arn, config.on_failure_arn)):
        target = parse_target(arn)
        if target is None or (target.kind != "bus" and arn.endswith(".fifo")):
            raise invalid_destination(arn, "Name a standard queue or topic, a function or a bus.")
        if target.kind == "function" and Reference.of(target.address).address == function:
            raise InvalidParameterValue(
                "You can't specify the function as a destination for itself."
            )


def check_dead_letter_arn(arn: str) -> None:
    target = parse_target(arn)
    if target is None or target.kind not in ("queue", "topic") or arn.endswith(".fifo"):
        raise InvalidParameterValue(
            f"Invalid dead letter queue ARN: {excerpt(arn)} is not a standard queue or topic."
        )
