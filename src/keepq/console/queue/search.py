"""Browses, searches, redrives and deletes many messages, and shows why they failed.

Such long work reaches the page's script as lines of JSON, and stops when the browser leaves.
"""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

import msgspec
from msgspec import structs
from starlette.responses import Response, StreamingResponse

from keepq.base.errors import AwsError
from keepq.console.page_requests import PageRequest
from keepq.console.queue.fields import scope_of, whole_number
from keepq.console.queue.view import DiscardedView, QueueView, open_messages, open_queue
from keepq.services.sqs.repair.criteria import Criteria, Sequences
from keepq.services.sqs.repair.destinations import SKIP_REASONS
from keepq.services.sqs.repair.repairs import Progress

PAGE_MESSAGES = 50
_GROUPS_SHOWN = 50
_PROGRESS_INTERVAL_S = 0.1

Update = dict[str, object]


async def show(request: PageRequest) -> Response:
    queue = await open_queue(request, "ReceiveMessage")
    is_search = scope_of(request.http.query_params) != Criteria()
    return request.render("queue/messages.html", queue=queue, is_search=is_search)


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
                    "rows": request.html("queue/rows.html", queue=queue, messages=shown),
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
    return request.render(
        "queue/dead_letters.html",
        queue=queue,
        report=report,
        groups=report.groups[:_GROUPS_SHOWN],
        last=extent.last_sequence,
    )


async def redrive(request: PageRequest) -> Response:
    queue = await open_messages(request, "StartMessageMoveTask")
    to = queue.named(request.field("to"))
    work = request.sqs.repairs.redrive(request.caller, queue.place, scope_of(request.form), to=to)
    return await _streamed(_progress_updates(work))


async def delete(request: PageRequest) -> Response:
    queue = await open_messages(request, "DeleteMessage")
    work = request.sqs.repairs.delete(request.caller, queue.place, scope_of(request.form))
    return await _streamed(_progress_updates(work))


async def _progress_updates(work: AsyncGenerator[Progress, None]) -> AsyncGenerator[Update, None]:
    pace, done = _Pace(), 0
    async with aclosing(work):
        async for progress in work:
            # Every change is reported, so that the account of work that stops is close.
            if progress.finished or progress.done > done or pace.is_due():
                done = progress.done
                yield {
                    "scanned": progress.scanned,
                    "total": progress.total,
                    "matched": progress.matched,
                    "done": done,
                    "skipped": {SKIP_REASONS[why]: n for why, n in progress.skipped.items()},
                    "unreadable": progress.unreadable,
                    "finished": progress.finished,
                }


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
