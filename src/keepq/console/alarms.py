"""The list of alarms, those that fire first."""

from typing import TYPE_CHECKING

from starlette.responses import Response

from keepq.console.page_requests import Page, PageRequest, listing

if TYPE_CHECKING:
    from keepq.services.cloudwatch.documents import AlarmEntry

_STATES = ["ALARM", "INSUFFICIENT_DATA", "OK"]


async def show_all(request: PageRequest) -> Response:
    await request.core.catalog.refresh()
    wanted = request.wanted_name
    found = [each for each in alarms_seen(request) if wanted in _names_in(each).casefold()]
    found.sort(key=lambda each: _STATES.index(each.value.state.value))
    return request.render("alarms.html", alarms=listing(request, found))


def alarms_seen(request: PageRequest) -> "list[AlarmEntry]":
    if not request.core.catalog.holds_any("alarm"):
        return []
    return request.services.cloudwatch.alarms.seen_by(request.caller)


def _names_in(alarm: "AlarmEntry") -> str:
    watched = (each.value or "" for each in alarm.value.stat.metric.dimensions)
    return " ".join([alarm.address.name, *watched])


PAGES = [Page("GET", "alarms", show_all)]
