"""How a queue is doing: its counts, charts and groups."""

import math

from starlette.responses import Response

from keepq.admin_api.checks import survey
from keepq.console import history
from keepq.console.page_requests import Listing, PageRequest
from keepq.console.queue.fields import whole_number
from keepq.console.queue.view import open_queue

_GROUPS_SHOWN = 20


async def show(request: PageRequest) -> Response:
    queue = await open_queue(request, "GetQueueAttributes")
    services, dead = request.services, queue.dead_letter_queue
    span = history.chosen_span(request)
    findings = []
    if "x-live" not in request.http.headers:
        findings = await survey(services, request.caller, only=queue.entry.address)
    return request.render(
        "queue/summary.html",
        queue=queue,
        counts=await queue.counts(),
        rates=await history.rates(services.core, queue.entry),
        dead=dead,
        dead_counts=await dead.counts() if dead else None,
        charts=await history.queue_charts(services.core, queue.entry, span),
        spans=history.SPANS,
        span=span,
        findings=findings,
    )


async def show_presence(request: PageRequest) -> Response:
    """Polled by the tabs that have no live figures. Whoever may open any of them may ask."""
    actions = ("GetQueueAttributes", "ReceiveMessage", "SendMessage")
    allowed = (each for each in actions if request.rights.on_queue(request.address, each))
    await open_queue(request, next(allowed, actions[0]))
    return Response(status_code=204)


async def show_groups(request: PageRequest) -> Response:
    queue = await open_queue(request, "ReceiveMessage")
    page = whole_number(request.query("page"), "The page") or 1
    groups = request.sqs.groups
    report = await groups.report(request.caller, request.address, limit=_GROUPS_SHOWN, page=page)
    last_page = max(1, math.ceil(report.blocked_count / _GROUPS_SHOWN))
    return request.render(
        "queue/groups.html",
        queue=queue,
        report=report,
        blocked=Listing(
            report.blocked, report.blocked_count, min(page, last_page), last_page, "page"
        ),
        counts=await queue.counts(),
    )
