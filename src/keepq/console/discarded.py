"""The pages of discarded messages. A queue's list, message page and repairs serve them too."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from starlette.responses import Response

from keepq.console.function_code import outdated_code
from keepq.console.page_requests import Page, PageRequest, listing
from keepq.console.queue import message, search
from keepq.console.queue.fields import scope_of
from keepq.console.queue.view import open_discarded
from keepq.services.sqs.drops import source_arn
from keepq.services.sqs.repair.criteria import Criteria
from keepq.store.records import DiscardCount, DocumentKey

_SOURCE = "discarded/{kind}/{account}/{region}/{name:path}"
"""The name of a bus may hold slashes."""


class SourceTotal(NamedTuple):
    source: DocumentKey
    kept: int
    most_common: DiscardCount
    is_alarming: bool


def kept_by_source(counts: Iterable[DiscardCount]) -> list[SourceTotal]:
    """The largest first, but those that only filtered last."""
    own: defaultdict[DocumentKey, list[DiscardCount]] = defaultdict(list)
    for count in _largest_first(counts):
        if count.kept:
            own[count.source].append(count)
    totals = [
        SourceTotal(
            source,
            kept=sum(count.kept for count in kinds),
            most_common=kinds[0],
            is_alarming=any(count.discard.reason != "filtered" for count in kinds),
        )
        for source, kinds in own.items()
    ]
    return sorted(totals, key=lambda total: (total.is_alarming, total.kept), reverse=True)


async def show_all(request: PageRequest) -> Response:
    counts = await request.sqs.discards.counts(request.caller)
    wanted = request.wanted_name
    found = [each for each in counts if wanted in _names_in(each).casefold()]
    return request.render("discarded/all.html", counts=listing(request, _largest_first(found)))


async def show_source(request: PageRequest) -> Response:
    view, discards = await open_discarded(request), request.sqs.discards
    arn = source_arn(view.place)
    counts = [
        each
        for each in await discards.counts(request.caller)
        if each.source == view.place or each.discard.target_arn == arn
    ]
    functions = [view.address] if view.place.kind == "function" else []
    return request.render(
        "discarded/source.html",
        queue=view,
        counts=listing(request, _largest_first(counts)),
        is_search=scope_of(request.http.query_params) != Criteria(),
        outdated_code=await outdated_code(request, functions),
    )


def _largest_first(counts: Iterable[DiscardCount]) -> list[DiscardCount]:
    return sorted(counts, key=lambda count: (-count.kept, -count.lost, count.source))


def _names_in(count: DiscardCount) -> str:
    discard = count.discard
    return f"{count.source.address.name} {discard.reason} {discard.target_arn or ''}"


PAGES = [
    Page("GET", "discarded", show_all),
    Page("GET", _SOURCE + "/messages", show_source),
    Page("GET", _SOURCE + "/matches", search.stream),
    Page("GET", _SOURCE + "/messages/{message_id}/body", message.download),
    Page("GET", _SOURCE + "/messages/{message_id}", message.show),
    Page("POST", _SOURCE + "/redrive", search.redrive),
    Page("POST", _SOURCE + "/delete-messages", search.delete),
]
