"""The first page: dead letters, then every queue."""

from collections.abc import Callable

from starlette.responses import Response

from keepq.base.address import Address
from keepq.console import history
from keepq.console.alarms import alarms_seen
from keepq.console.dead_letters import DeadLetters, holds_dead_letters
from keepq.console.discarded import kept_by_source
from keepq.console.page_requests import Page, PageRequest, listing
from keepq.services.sqs.overview import QueueSummary
from keepq.services.sqs.repair.reports import TEXTS_MAX

_ALARMS_MAX = 4


_FILTERS: dict[str, Callable[[QueueSummary], object]] = {
    "waiting": lambda summary: summary.counts.total,
    "dead": holds_dead_letters,
}


async def show(request: PageRequest) -> Response:
    core = request.core
    dead_letters = DeadLetters(request)
    summaries = await dead_letters.summaries()
    discarded = kept_by_source(await request.sqs.discards.counts(request.caller))
    firing = [each for each in alarms_seen(request) if each.value.state.value == "ALARM"]
    if not summaries:
        return request.render("overview_empty.html", discarded=discarded, firing=firing)
    figures: dict[str, Callable[[QueueSummary], float]] = {
        "ready": lambda each: each.counts.ready,
        "in-flight": lambda each: each.counts.in_flight,
        "delayed": lambda each: each.counts.delayed,
        "oldest": lambda each: each.counts.oldest_age_ms or 0,
        "sent": lambda each: rates[each.queue.id]["sent"],
        "deleted": lambda each: rates[each.queue.id]["deleted"],
    }
    wanted = request.wanted_name
    shown = [each for each in summaries if _is_named(each.queue.address, wanted)]
    if keeps := _FILTERS.get(request.query("show")):
        shown = [each for each in shown if keeps(each)]
    sort = request.query("sort")
    rated = shown if sort in ("sent", "deleted") else []
    rates = {each.queue.id: await history.rates(core, each.queue) for each in rated}
    if sort in figures:
        shown.sort(key=figures[sort], reverse=True)
    page = listing(request, shown)
    queues = [each.queue for each in page.rows]
    dead = sorted(filter(holds_dead_letters, summaries), key=lambda each: -each.counts.total)
    working = [each for each in summaries if not each.is_dead_letter]
    return request.render(
        "overview.html",
        queues=page,
        queue_rates=rates or {each.id: await history.rates(core, each) for each in queues},
        trends={each.id: await history.trend(core, each) for each in queues},
        sort=sort if sort in figures else None,
        alarms=[await dead_letters.alarm(each) for each in dead[:_ALARMS_MAX]],
        texts_max=TEXTS_MAX,
        dead=dead,
        firing=firing,
        discarded=discarded,
        working=working,
        oldest_ms=max(map(figures["oldest"], working), default=0) or None,
        queue_count=len(summaries),
        dead_count=sum(each.counts.total for each in dead),
    )


def _is_named(address: Address, wanted: str) -> bool:
    return wanted in address.name.casefold() or wanted in (address.region, address.account)


PAGES = [Page("GET", "", show)]
