"""Shows why messages failed, and redrives or deletes the chosen ones."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from starlette.responses import Response

from keepq.console.page_requests import PageRequest
from keepq.console.queue.fields import scope_of
from keepq.console.queue.streams import Pace, Update, streamed
from keepq.console.queue.view import open_messages, open_queue
from keepq.services.sqs.repair.destinations import SKIP_REASONS
from keepq.services.sqs.repair.repairs import Progress

_GROUPS_SHOWN = 50


async def show_failures(page_request: PageRequest) -> Response:
    queue = await open_queue(page_request, "ReceiveMessage")
    sqs = page_request.parts.sqs
    extent = await sqs.inspection.extent(
        page_request.caller, page_request.address, "ReceiveMessage"
    )
    report = await sqs.failures.grouped(page_request.caller, page_request.address)
    return page_request.render(
        "queue/dead_letters.html",
        queue=queue,
        report=report,
        groups=report.groups[:_GROUPS_SHOWN],
        last=extent.last_sequence,
    )


async def redrive(page_request: PageRequest) -> Response:
    queue = await open_messages(page_request, "StartMessageMoveTask")
    work = page_request.parts.sqs.repairs.redrive(
        page_request.caller,
        queue.place,
        scope_of(page_request.form),
        to=queue.named(page_request.field("to")),
    )
    return await _report(work)


async def delete(page_request: PageRequest) -> Response:
    queue = await open_messages(page_request, "DeleteMessage")
    work = page_request.parts.sqs.repairs.delete(
        page_request.caller, queue.place, scope_of(page_request.form)
    )
    return await _report(work)


async def _report(work: AsyncGenerator[Progress, None]) -> Response:
    updates = _updates(work)
    return streamed(updates, await anext(updates))


async def _updates(work: AsyncGenerator[Progress, None]) -> AsyncGenerator[Update, None]:
    pace, done = Pace(), 0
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
