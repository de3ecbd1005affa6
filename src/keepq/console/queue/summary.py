"""How a queue is doing: its counts, charts and FIFO groups."""

from starlette.responses import Response

from keepq.admin_api.checks import survey
from keepq.console.charts import SPANS_MS, Chart, Series, chart
from keepq.console.page_requests import PageRequest
from keepq.console.queue.view import QueueView, open_queue

_GROUPS_SHOWN = 20


async def show(request: PageRequest) -> Response:
    queue = await open_queue(request, "GetQueueAttributes")
    services, dead = request.services, queue.dead_letter_queue
    span = request.query("span") if request.query("span") in SPANS_MS else "1h"
    findings = []
    if "x-live" not in request.http.headers:
        findings = await survey(services, request.caller, only=queue.entry.address)
    return request.render(
        "queue/summary.html",
        queue=queue,
        counts=await queue.counts(),
        rates=services.core.history.queues.rates(queue.entry.id),
        dead=dead,
        dead_counts=await dead.counts() if dead else None,
        charts=_charts(queue, SPANS_MS[span]),
        spans=SPANS_MS,
        span=span,
        findings=findings,
    )


async def show_groups(request: PageRequest) -> Response:
    queue = await open_queue(request, "ReceiveMessage")
    groups = request.sqs.groups
    report = await groups.report(request.caller, request.address, limit=_GROUPS_SHOWN)
    return request.render("queue/groups.html", queue=queue, report=report)


def _charts(queue: QueueView, span_ms: int) -> list[Chart]:
    points = queue.request.core.history.queues.points(queue.entry.id, span_ms)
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
