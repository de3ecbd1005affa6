"""How an asynchronous event is stored, and the ways in which it can end."""

from typing import NamedTuple

from keepq.base.messages import Content, MessageAttribute
from keepq.services.lambda_.documents import FunctionEntry, FunctionVersion
from keepq.services.lambda_.event_settings import Ending
from keepq.store.records import Discard, Payload, QueueStorage

AGE_MAX_MS = 6 * 3600 * 1000
_RETENTION_WITH_SETTINGS_MS = 14 * 24 * 3600 * 1000
"""The store must not expire an event before it can be sent to its destination."""
_QUALIFIER = "qualifier"

FUNCTION_DELETED = Discard("failed", "the function was deleted")
VERSION_DELETED = Discard("failed", "the function's version was deleted")
NO_CONCURRENCY = Discard("failed", "the function's reserved concurrency is 0")
IN_A_LOOP = Discard("failed", "the function was stopped in a recursive loop")
TOO_OLD = Discard("failed", "the event waited for 6 hours")


class Ended(NamedTuple):
    ending: Ending | None
    """None if its version, and so its destinations, are gone."""
    discard: Discard | None = None
    """Why it failed, for when no destination takes it."""
    failure: Payload | None = None


def storage_of(function: FunctionEntry) -> QueueStorage:
    if function.storage_id is None:
        raise LookupError(f"the function {function.address.name} has no storage")
    return QueueStorage(
        id=function.storage_id,
        version=function.version,
        fifo=False,
        retention_ms=_RETENTION_WITH_SETTINGS_MS
        if function.value.has_event_settings
        else AGE_MAX_MS,
        expiry=TOO_OLD,
    )


def event_attributes(qualifier: str | None) -> dict[str, MessageAttribute]:
    """What a stored event has beside its payload."""
    return {_QUALIFIER: MessageAttribute("String", qualifier)}


def version_for(function: FunctionEntry, event: Content) -> FunctionVersion | None:
    qualifier = event.attributes[_QUALIFIER].string_value
    exists = function.value.version_named(qualifier) is not None
    return FunctionVersion(function, qualifier) if exists else None


def max_age_ms(version: FunctionVersion) -> int:
    max_age_s = version.invoke_config.max_age_s
    return max_age_s * 1000 if max_age_s else AGE_MAX_MS


def too_old(
    version: FunctionVersion, content: Content, invoke_count: int, response: bytes | None = None
) -> Ended:
    cause = f"the event could not run within {max_age_ms(version) // 1000} seconds"
    ending = Ending("EventAgeExceeded", content, invoke_count, response)
    return Ended(ending, Discard("failed", cause))


def has_destination(version: FunctionVersion, *, succeeded: bool) -> bool:
    config = version.invoke_config
    if succeeded:
        return bool(config.on_success_arn)
    return bool(config.on_failure_arn or version.version.dead_letter_arn)
