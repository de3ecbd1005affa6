"""The routes that browse, search and repair a queue's messages."""

import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
from msgspec import field

from keepq.admin_api.in_turn import repair_in_turn, search_in_turn
from keepq.admin_api.names import queue_named, sources_named
from keepq.admin_api.streams import json_lines
from keepq.base.address import Caller
from keepq.base.errors import InvalidParameterValue
from keepq.http.messages import Response
from keepq.http.rest import Route
from keepq.http.service import Call
from keepq.services.registry import Services
from keepq.services.sqs.repair.criteria import Criteria, Inspected
from keepq.services.sqs.repair.destinations import SKIP_REASONS
from keepq.services.sqs.repair.inspection import Place, SearchStep
from keepq.services.sqs.repair.repairs import Cursor, Progress
from keepq.services.sqs.service import Sqs
from keepq.wire.constraints import Rule
from keepq.wire.shapes import Shape

_PIECE_S_MIN = 0.1
_PIECE_FIRST_STEPS = 5
"""A piece lasts so many times its first step, which also counts the queue."""


class ListMessages(Shape):
    queue: str
    after: Annotated[int, Rule(least=0, most=2**62)] = 0
    limit: Annotated[int, Rule(least=1, most=1_000)] = 100


class Selection(Shape):
    queue: str
    discarded: bool = False
    """Then `queue` may also name a topic, a bus or a function."""
    message_ids: list[str] | None = None
    contains: str | None = None
    message_group_id: str | None = None
    state: Literal["ready", "in-flight", "delayed"] | None = None


class Search(Selection):
    limit: Annotated[int | None, Rule(least=1, most=2**62)] = None


class Repair(Selection):
    cursor: str | None = None
    """With one, which is empty at first, the reply may end early with the next."""


class Removal(Repair):
    even_in_flight: bool = False


class Redrive(Removal):
    to: str | None = None


class LastError(Shape):
    type: str
    message: str
    stack_trace: tuple[str, ...]
    function_arn: str = ""
    request_id: str = ""


class Attribute(Shape):
    data_type: str
    string_value: str | None = None
    binary_value: bytes | None = None


class Message(Shape):
    message_id: str
    body: str | None
    state: str
    receive_count: int
    last_error: LastError | None
    unreadable: str | None
    sent_timestamp: int
    message_attributes: dict[str, Attribute] = field(default_factory=dict)
    message_group_id: str | None = None
    message_deduplication_id: str | None = None
    trace_header: str | None = None
    dead_letter_queue_source_arn: str | None = None
    reason: str | None = None
    cause: str | None = None
    target_arn: str | None = None
    discarded_timestamp: int | None = None
    kept_for_seconds: int | None = None


class MessagePage(Shape):
    messages: list[Message]
    next_after: int | None


class Found(Shape):
    messages: list[Message]
    scanned: int
    total: int
    unreadable: int
    more: bool
    withheld: int = 0


class Skipped(Shape):
    reason: str
    count: int
    explanation: str


class Repaired(Shape):
    scanned: int
    total: int
    matched: int
    skipped: list[Skipped]
    unreadable: int
    unmatched_ids: list[str]
    withheld: int = 0
    in_pieces: bool | None = None
    """Then the figures are this call's own, and it ends soon."""
    cursor: str | None = None


class Redriven(Repaired):
    moved: int | None = None


class Deleted(Repaired):
    deleted: int | None = None


class Released(Repaired):
    released: int | None = None


def routes(services: Services) -> list[Route]:
    sqs = services.sqs

    async def list_messages(call: Call, request: ListMessages) -> MessagePage:
        address = await queue_named(sqs, call.caller, request.queue, "ReceiveMessage")
        found, next_after = await sqs.inspection.browse(
            call.caller, address, after=request.after, limit=request.limit
        )
        return MessagePage([_message(each) for each in found], next_after)

    async def search(call: Call, request: Search) -> Response:
        caller, criteria = call.caller, _criteria(request)
        steps = search_in_turn(
            await _places(sqs, caller, request),
            lambda place, limit: sqs.inspection.search(caller, place, criteria, limit=limit),
            request.limit,
        )
        return await json_lines(call, steps, _found)

    async def redrive(call: Call, request: Redrive) -> Response:
        caller, to = call.caller, None
        places = await _places(sqs, caller, request)
        if request.to is not None:
            to = await queue_named(sqs, caller, request.to, "SendMessage")
        repair = partial(
            sqs.repairs.redrive,
            caller,
            criteria=_criteria(request),
            to=to,
            even_in_flight=request.even_in_flight,
        )
        return await _repair(
            call, request, places, repair, lambda step: Redriven(**_figures(step), moved=step.done)
        )

    async def delete(call: Call, request: Removal) -> Response:
        repair = partial(
            sqs.repairs.delete,
            call.caller,
            criteria=_criteria(request),
            even_in_flight=request.even_in_flight,
        )
        places = await _places(sqs, call.caller, request)
        return await _repair(
            call, request, places, repair, lambda step: Deleted(**_figures(step), deleted=step.done)
        )

    async def release(call: Call, request: Repair) -> Response:
        if request.discarded:
            raise InvalidParameterValue("No discarded message is in flight. Redrive them instead.")
        address = await queue_named(sqs, call.caller, request.queue, "ReceiveMessage")
        repair = partial(sqs.repairs.release, call.caller, criteria=_criteria(request))
        return await _repair(
            call,
            request,
            [address],
            repair,
            lambda step: Released(**_figures(step), released=step.done),
        )

    return [
        Route("GET", "/_keepq/api/queues/{Queue}/messages", list_messages),
        Route("POST", "/_keepq/api/queues/{Queue}/search", search),
        Route("POST", "/_keepq/api/queues/{Queue}/redrive", redrive),
        Route("POST", "/_keepq/api/queues/{Queue}/delete-messages", delete),
        Route("POST", "/_keepq/api/queues/{Queue}/release", release),
    ]


async def _repair(
    call: Call,
    request: Repair,
    places: Sequence[Place],
    repair: Callable[..., AsyncGenerator[Progress, None]],
    shown: Callable[[Progress], Repaired],
) -> Response:
    """A client that asks for one piece after another knows just what was done when it stops."""
    if request.cursor is None or len(places) != 1 or request.message_ids is not None:
        return await json_lines(call, repair_in_turn(places, repair), shown)
    try:
        cursor = msgspec.json.decode(request.cursor or "{}", type=Cursor)
    except msgspec.DecodeError:
        raise InvalidParameterValue("The Cursor is not one that the server gave.") from None

    async def piece() -> AsyncGenerator[Repaired, None]:
        started_s, length_s = time.monotonic(), 0.0
        async with aclosing(repair(places[0], cursor=cursor)) as steps:
            async for step in steps:
                elapsed_s = time.monotonic() - started_s
                length_s = length_s or max(_PIECE_S_MIN, elapsed_s * _PIECE_FIRST_STEPS)
                line = shown(step)
                line.in_pieces = True
                if elapsed_s >= length_s and not step.finished:
                    line.cursor = msgspec.json.encode(cursor).decode()
                yield line
                if line.cursor:
                    return

    return await json_lines(call, piece(), lambda line: line)


async def _places(sqs: Sqs, caller: Caller, selection: Selection) -> Sequence[Place]:
    if selection.discarded:
        return await sources_named(sqs, caller, selection.queue)
    return [await queue_named(sqs, caller, selection.queue, "ReceiveMessage")]


def _criteria(selection: Selection) -> Criteria:
    ids = selection.message_ids
    return Criteria(
        text=selection.contains,
        message_ids=None if ids is None else frozenset(ids),
        group_id=selection.message_group_id,
        state=selection.state,
    )


def _found(step: SearchStep) -> Found:
    messages = [_message(each) for each in step.matches]
    more = step.next_after is not None
    return Found(messages, step.scanned, step.total, step.unreadable, more, step.withheld)


def _figures(step: Progress) -> dict[str, Any]:
    """The members of `Repaired`."""
    skipped = [Skipped(skip, count, SKIP_REASONS[skip]) for skip, count in step.skipped.items()]
    return {
        "scanned": step.scanned,
        "total": step.total,
        "matched": step.matched,
        "skipped": skipped,
        "unreadable": step.unreadable,
        "unmatched_ids": sorted(step.unmatched_ids) if step.finished else [],
        "withheld": step.withheld,
    }


def _message(inspected: Inspected) -> Message:
    stored, content, failure = inspected.stored, inspected.content, inspected.failure
    error = None
    if failure:
        error = LastError(
            failure.error_type,
            failure.message,
            failure.stack_trace,
            failure.function_arn,
            failure.request_id,
        )
    message = Message(
        message_id=stored.receipt.message_id,
        body=content.body if content else None,
        state=stored.state,
        receive_count=stored.receive_count,
        last_error=error,
        unreadable=inspected.unreadable,
        sent_timestamp=stored.sent_at_ms,
        message_attributes={
            name: Attribute(each.data_type, each.string_value, each.binary_value)
            for name, each in (content.attributes if content else {}).items()
        },
        message_group_id=stored.group_id,
        message_deduplication_id=stored.deduplication_id,
        trace_header=content.trace_header if content else None,
        dead_letter_queue_source_arn=stored.dead_letter_source_arn,
    )
    if discarded := stored.discarded:
        message.reason = discarded.discard.reason
        message.cause = discarded.discard.cause or None
        message.target_arn = discarded.discard.target_arn
        message.discarded_timestamp = discarded.at_ms
        message.kept_for_seconds = discarded.kept_for_ms // 1000
    return message
