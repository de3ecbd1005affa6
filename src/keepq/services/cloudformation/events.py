"""A stack's events. Each operation's are one item, which is committed with the operation."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct, structs

from keepq.encryption.items import Items
from keepq.services.cloudformation.deployment import Deployment
from keepq.services.cloudformation.documents import STACK_TYPE, Stack
from keepq.store.items import KeyRange, PutItem

KEEP_MS = 90 * 24 * 3_600_000
_PAGE_EVENTS_MIN = 100
_VERBS = {"Add": "CREATE", "Modify": "UPDATE", "Remove": "DELETE"}


class Event(Struct, frozen=True, omit_defaults=True):
    """Its field names are a storage format."""

    logical_id: str
    type: str
    physical_id: str
    status: str
    reason: str | None = None
    at_ms: int = 0
    request_token: str | None = None


def of_stack(stack: Stack, status: str, reason: str | None = None) -> Event:
    return Event(stack.name, STACK_TYPE, stack.id, status, reason)


def of_deployment(deployment: Deployment, verb: str) -> Iterator[Event]:
    """Oldest first. Every notice is the reason of one, since those are what tools print."""
    stack = deployment.stack
    notices: defaultdict[str | None, list[str]] = defaultdict(list)
    for notice in stack.notices:
        notices[notice.logical_id].append(notice.text)
    yield of_stack(stack, f"{verb}_IN_PROGRESS", "User Initiated")
    for change in deployment.changes:
        resource = change.logical_id, change.type, change.physical_id
        if change.action == "Remove" and change.is_retained:
            yield Event(*resource, "DELETE_SKIPPED")
            continue
        reason = " ".join(notices.pop(change.logical_id, ())) or None
        started = Event(*resource, f"{_VERBS[change.action]}_IN_PROGRESS")
        # Given a nested stack's id, CDK would ask for its events, which are among these.
        yield structs.replace(started, physical_id="") if change.type == STACK_TYPE else started
        yield Event(*resource, f"{_VERBS[change.action]}_COMPLETE", reason)
    for logical_id, texts in notices.items():
        for text in texts:
            reason = f"{logical_id}: {text}" if logical_id else text
            yield of_stack(stack, f"{verb}_IN_PROGRESS", reason)
    yield of_stack(stack, f"{verb}_COMPLETE")


def recorded(
    items: Items, stack: Stack, events: Iterable[Event], now_ms: int
) -> tuple[Stack, PutItem]:
    """Times strictly increase, whatever the clock does: SAM waits for a later event for ever."""
    first_ms = max(now_ms, stack.last_event_at_ms + 1)
    timed = [
        structs.replace(event, at_ms=at_ms, request_token=stack.request_token)
        for at_ms, event in enumerate(events, first_ms)
    ]
    data = zlib.compress(msgspec.json.encode(timed))
    put = items.put(_partition(stack), first_ms.to_bytes(8), data, keep_ms=KEEP_MS)
    return structs.replace(stack, last_event_at_ms=timed[-1].at_ms), put


async def read(items: Items, stack: Stack, before_ms: int | None) -> tuple[list[Event], bool]:
    """Newest first, and whether there are more.

    A page ends between operations, since Serverless looks for the start of one on the first page.
    """
    end = None if before_ms is None else before_ms.to_bytes(8)
    events: list[Event] = []
    async for item in items.scan(KeyRange(_partition(stack), end=end, descending=True)):
        if len(events) >= _PAGE_EVENTS_MIN:
            return events, True
        events += reversed(msgspec.json.decode(zlib.decompress(item.data), type=list[Event]))
    if not events and before_ms is None:  # They have expired, or the stack is the server's own.
        at_ms = stack.last_event_at_ms or stack.updated_at_ms or stack.created_at_ms
        events.append(structs.replace(of_stack(stack, stack.status), at_ms=at_ms))
    return events, False


def _partition(stack: Stack) -> str:
    return f"stacks/events/{stack.uuid}"
