"""Browses and searches a queue, without receiving anything."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec import structs
from starlette.responses import Response

from keepq.console.page_requests import PageRequest
from keepq.console.queue.fields import scope_of, whole_number
from keepq.console.queue.streams import Pace, Update, streamed
from keepq.console.queue.view import DiscardedView, QueueView, open_messages, open_queue
from keepq.services.sqs.repair.criteria import Criteria, Sequences

PAGE_MESSAGES = 50


async def show(page_request: PageRequest) -> Response:
    queue = await open_queue(page_request, "ReceiveMessage")
    is_search = scope_of(page_request.request.query_params) != Criteria()
    return page_request.render("queue/messages.html", queue=queue, is_search=is_search)


async def stream(page_request: PageRequest) -> Response:
    updates = _updates(page_request, await open_messages(page_request, "ReceiveMessage"))
    return streamed(updates, await anext(updates))


async def _updates(
    page_request: PageRequest, queue: QueueView | DiscardedView
) -> AsyncGenerator[Update, None]:
    """One page of rows. The first page of a search goes on to count all the matches."""
    inspection = page_request.parts.sqs.inspection
    scope = scope_of(page_request.request.query_params)
    after = whole_number(page_request.query("after"), "The position") or 0
    is_search = scope != Criteria()
    if scope.last_sequence is None:
        extent = await inspection.extent(page_request.caller, queue.place, "ReceiveMessage")
        scope = structs.replace(scope, last_sequence=extent.last_sequence)
    # An old message may be discarded at any time, so `last_sequence` cannot say which were shown.
    names_all = is_search or queue.shows_discarded
    limit = None if names_all and not after else PAGE_MESSAGES + 1
    matched, found, pace = 0, Sequences(), Pace()
    steps = inspection.search(page_request.caller, queue.place, scope, after=after, limit=limit)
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
                    "rows": page_request.html("queue/rows.html", queue=queue, messages=shown),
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
