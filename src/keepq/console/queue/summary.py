"""How a queue is doing: its counts, charts and FIFO groups."""

from starlette.responses import Response

from keepq.admin_api import checks
from keepq.console.charts import SPANS_MS, Chart, Series, chart
from keepq.console.page_requests import PageRequest
from keepq.console.queue.view import QueueView, open_queue

_GROUPS_SHOWN = 20


async def show(page_request: PageRequest) -> Response:
    queue = await open_queue(page_request, "GetQueueAttributes")
    parts, dead = page_request.parts, queue.dead_letter_queue
    span = page_request.query("span") if page_request.query("span") in SPANS_MS else "1h"
    findings = []
    if "x-live" not in page_request.request.headers:
        only = queue.entry.address
        findings = await checks(
            parts.sqs, parts.functions, parts.routing, page_request.caller, only=only
        )
    return page_request.render(
        "queue/summary.html",
        queue=queue,
        counts=await queue.counts(),
        rates=parts.history.queues.rates(queue.entry.id),
        dead=dead,
        dead_counts=await dead.counts() if dead else None,
        charts=_charts(queue, SPANS_MS[span]),
        spans=SPANS_MS,
        span=span,
        findings=findings,
    )


async def show_groups(page_request: PageRequest) -> Response:
    queue = await open_queue(page_request, "ReceiveMessage")
    groups = page_request.parts.sqs.groups
    report = await groups.report(page_request.caller, page_request.address, limit=_GROUPS_SHOWN)
    return page_request.render("queue/groups.html", queue=queue, report=report)


def _charts(queue: QueueView, span_ms: int) -> list[Chart]:
    points = queue.page_request.parts.history.queues.points(queue.entry.id, span_ms)
    times_ms = [each.at_ms for each in points]
    depth = [
        Series("Ready", [each.ready for each in points], "blue"),
        Series("In flight", [each.in_flight for each in points], "amber"),
        Series("Delayed", [each.delayed for each in points], "violet"),
    ]
    age = [Series("Age", [each.oldest_age_ms or 0 for each in points], "amber")]
    rates = [
        Series("Sent", [each.sent_per_s for each in points], "blue"),
        Series("Received", [each.received_per_s for each in points], "violet"),
        Series("Deleted", [each.deleted_per_s for each in points], "green"),
        Series("Died", [each.dead_lettered_per_s for each in points], "red"),
    ]
    return [
        chart("Depth", times_ms, depth),
        chart("Oldest message", times_ms, age, "ms"),
        chart("Messages a second", times_ms, rates),
    ]
