"""Browses, searches and repairs many messages, and shows why they failed.

A search reaches the page's script as lines of JSON, and stops when the browser leaves. A repair is
a series of short requests, so that the script knows exactly how far it came when it stops asking.
"""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

import msgspec
from msgspec import structs
from starlette.responses import JSONResponse, Response, StreamingResponse

from keepq.base.errors import AwsError, InvalidParameterValue
from keepq.console.dead_letters import DeadLetters
from keepq.console.function_code import outdated_code_behind
from keepq.console.page_requests import PageRequest
from keepq.console.queue.fields import scope_of, whole_number
from keepq.console.queue.view import DiscardedView, QueueView, open_messages, open_queue
from keepq.services.sqs.repair.criteria import Criteria, Sequences
from keepq.services.sqs.repair.destinations import SKIP_REASONS
from keepq.services.sqs.repair.repairs import Cursor, Progress
from keepq.services.sqs.repair.reports import TEXTS_MAX

PAGE_MESSAGES = 50
_GROUPS_SHOWN = 50
_PROGRESS_INTERVAL_S = 0.1
_REPAIR_REQUEST_S = 0.2

Update = dict[str, object]


async def show(request: PageRequest) -> Response:
    queue = await open_queue(request, "ReceiveMessage")
    is_search = scope_of(request.http.query_params) != Criteria()
    outdated = []
    if queue.is_dead_letter:
        oldest = await request.sqs.failures.grouped(request.caller, request.address, scanned_max=1)
        outdated = await outdated_code_behind(request, (each.sample for each in oldest.groups))
    return request.render(
        "queue/messages.html", queue=queue, is_search=is_search, outdated_code=outdated
    )


async def stream(request: PageRequest) -> Response:
    return await _streamed(_updates(request, await open_messages(request, "ReceiveMessage")))


async def _updates(
    request: PageRequest, queue: QueueView | DiscardedView
) -> AsyncGenerator[Update, None]:
    """One page of rows. The first page of a search goes on to count all the matches."""
    inspection = request.sqs.inspection
    scope = scope_of(request.http.query_params)
    after = whole_number(request.query("after"), "The position") or 0
    is_search = scope != Criteria()
    if scope.last_sequence is None:
        extent = await inspection.extent(request.caller, queue.place, "ReceiveMessage")
        scope = structs.replace(scope, last_sequence=extent.last_sequence)
    # An old message may be discarded at any time, so `last_sequence` cannot say which were shown.
    names_all = is_search or queue.shows_discarded
    limit = None if names_all and not after else PAGE_MESSAGES + 1
    matched, found, pace = 0, Sequences(), _Pace()
    back = "messages" + request.link(after=None, last=None).rstrip("?")
    steps = inspection.search(request.caller, queue.place, scope, after=after, limit=limit)
    async with aclosing(steps):
        async for step in steps:
            shown = step.matches[: max(0, PAGE_MESSAGES - matched)]
            matched += len(step.matches)
            for message in step.matches:
                found.add(message.stored.receipt.sequence)
            after = shown[-1].stored.receipt.sequence if shown else after
            finished = step.next_after is None or matched == limit
            if shown or finished or pace.is_due():
                yield {
                    "rows": request.html("queue/rows.html", queue=queue, messages=shown, back=back),
                    "matched": matched if names_all else step.total,
                    "scanned": step.scanned,
                    "total": step.total,
                    "unreadable": step.unreadable,
                    "after": after,
                    "more": matched > PAGE_MESSAGES,
                    "last": scope.last_sequence,
                    "found": found.packed() if finished and limit is None else None,
                    "finished": finished,
                }


async def show_failures(request: PageRequest) -> Response:
    queue = await open_queue(request, "ReceiveMessage")
    sqs = request.sqs
    extent = await sqs.inspection.extent(request.caller, request.address, "ReceiveMessage")
    report = await sqs.failures.grouped(request.caller, request.address)
    source_arns = {arn for each in report.groups for arn in each.source_arns}
    return request.render(
        "queue/dead_letters.html",
        queue=queue,
        report=report,
        groups=report.groups[:_GROUPS_SHOWN],
        last=extent.last_sequence,
        texts_max=TEXTS_MAX,
        needs_destination=report.complete and not queue.may_send_back(source_arns),
        undelivered=await DeadLetters(request).why_undelivered(queue.entry),
        outdated_code=await outdated_code_behind(request, (each.sample for each in report.groups)),
    )


async def redrive(request: PageRequest) -> Response:
    queue, cursor = await open_messages(request, "StartMessageMoveTask"), _cursor(request)
    work = request.sqs.repairs.redrive(
        request.caller,
        queue.place,
        scope_of(request.form),
        to=await queue.destination(request.field("to")),
        even_in_flight="held" in request.form,
        cursor=cursor,
    )
    return await _worked_a_while(work, cursor)


async def delete(request: PageRequest) -> Response:
    queue, cursor = await open_messages(request, "DeleteMessage"), _cursor(request)
    work = request.sqs.repairs.delete(
        request.caller,
        queue.place,
        scope_of(request.form),
        even_in_flight="held" in request.form,
        cursor=cursor,
    )
    return await _worked_a_while(work, cursor)


async def release(request: PageRequest) -> Response:
    scope, cursor = scope_of(request.form), _cursor(request)
    work = request.sqs.repairs.release(request.caller, request.address, scope, cursor=cursor)
    return await _worked_a_while(work, cursor)


def _cursor(request: PageRequest) -> Cursor:
    try:
        return msgspec.json.decode(request.field("cursor", "{}"), type=Cursor)
    except msgspec.DecodeError:
        raise InvalidParameterValue("The position of this repair is damaged.") from None


async def _worked_a_while(work: AsyncGenerator[Progress, None], cursor: Cursor) -> Response:
    """The figures are this request's own, and the cursor is None once nothing is left."""
    ends_at_s, error = time.monotonic() + _REPAIR_REQUEST_S, None
    async with aclosing(work):
        progress = await anext(work)
        try:
            while not progress.finished and time.monotonic() < ends_at_s:
                progress = await anext(work)
        except AwsError as refusal:
            error = refusal.message  # What was done before it must still be told.
    return JSONResponse(
        {
            "scanned": progress.scanned,
            "total": progress.total,
            "matched": progress.matched,
            "done": progress.done,
            "skipped": {SKIP_REASONS[why]: count for why, count in progress.skipped.items()},
            "unreadable": progress.unreadable,
            "cursor": None if progress.finished else msgspec.json.encode(cursor).decode(),
            "error": error,
        }
    )


async def _streamed(updates: AsyncGenerator[Update, None]) -> StreamingResponse:
    first = await anext(updates)  # Before the reply begins, so that a refusal has its own status.

    async def lines() -> AsyncGenerator[bytes, None]:
        async with aclosing(updates):
            yield _line(first)
            try:
                async for update in updates:
                    yield _line(update)
            except AwsError as error:
                yield _line({"error": error.message})

    # The header keeps nginx from holding the progress back.
    headers = {"x-accel-buffering": "no"}
    return StreamingResponse(lines(), media_type="application/x-ndjson", headers=headers)


class _Pace:
    """Thins out reports of progress. The first is always due."""

    def __init__(self) -> None:
        self._due_at_s = 0.0

    def is_due(self) -> bool:
        now_s = time.monotonic()
        if now_s < self._due_at_s:
            return False
        self._due_at_s = now_s + _PROGRESS_INTERVAL_S
        return True


def _line(update: Update) -> bytes:
    return msgspec.json.encode(update) + b"\n"
