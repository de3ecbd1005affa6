"""Shows why messages failed, and redrives or deletes the chosen ones."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from starlette.responses import Response

from keepq.console.page_requests import Visit
from keepq.console.queue.fields import scope_of
from keepq.console.queue.streams import Pace, Update, streamed
from keepq.console.queue.view import open_messages, open_queue
from keepq.services.sqs.repair.destinations import SKIP_REASONS
from keepq.services.sqs.repair.repairs import Progress

_GROUPS_SHOWN = 50


async def show_failures(visit: Visit) -> Response:
    queue = await open_queue(visit, "ReceiveMessage")
    broker = visit.parts.broker
    extent = await broker.inspection.extent(visit.caller, visit.address, "ReceiveMessage")
    report = await broker.failures.grouped(visit.caller, visit.address)
    return visit.render(
        "queue/dead_letters.html",
        queue=queue,
        report=report,
        groups=report.groups[:_GROUPS_SHOWN],
        last=extent.last_sequence,
    )


async def redrive(visit: Visit) -> Response:
    queue = await open_messages(visit, "StartMessageMoveTask")
    work = visit.parts.broker.repairs.redrive(
        visit.caller, queue.place, scope_of(visit.form), to=queue.named(visit.field("to"))
    )
    return await _report(work)


async def delete(visit: Visit) -> Response:
    queue = await open_messages(visit, "DeleteMessage")
    work = visit.parts.broker.repairs.delete(visit.caller, queue.place, scope_of(visit.form))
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
