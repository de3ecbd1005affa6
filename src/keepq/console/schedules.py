"""The list of schedules and scheduled rules, with the next time of each."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from starlette.responses import Response

from keepq.base.address import Address
from keepq.base.errors import AccessDenied
from keepq.console.page_requests import ROWS_PER_PAGE, Page, PageRequest
from keepq.services.events.documents import split_rule_address
from keepq.services.fanout.declarations import target_name
from keepq.services.scheduler.documents import group_of, name_of

_EXAMINED_PER_PAGE_MAX = 5_000


class Row(NamedTuple):
    name: str
    place: str
    """Its group, or `rule`."""
    region: str
    expression: str
    time_zone: str | None
    targets: list[str]
    is_enabled: bool
    next_ms: int | None


async def show_all(request: PageRequest) -> Response:
    """Pages go by name, since there may be too many schedules to count."""
    prefix, after = request.query("q").strip(), request.query("after")
    rows: list[Row] = []
    last, next_after, examined_count = after, None, 0
    async for place, row in _schedules(request, prefix, after):
        if len(rows) == ROWS_PER_PAGE or examined_count == _EXAMINED_PER_PAGE_MAX:
            next_after = last
            break
        last, examined_count = place, examined_count + 1
        rows += [row] if row else []
    rules = [] if after else _rules(request, prefix)
    return request.render("schedules.html", rows=rules + rows, next_after=next_after)


async def _schedules(
    request: PageRequest, prefix: str, after: str
) -> AsyncIterator[tuple[str, Row | None]]:
    """Each with its place in the list. One that the visitor may not read has no row."""
    await request.core.catalog.refresh()
    if not request.core.catalog.holds_any("schedule-group"):
        return
    scheduler, caller = request.services.scheduler, request.caller
    try:
        scheduler.groups.check_account(caller, "ListSchedules")
    except AccessDenied:
        return  # The key may still see rules.
    after_group, _, after_name = after.rpartition("/")
    groups = {
        f"{each.address.region}/{each.address.name}": each.address
        for each in scheduler.groups
        if each.address.account == caller.account
    }
    for place in sorted(each for each in groups if each >= after_group):
        start = after_name if place == after_group else ""
        async for stored in scheduler.schedules.scan(groups[place], prefix, start):
            address, settings, row = stored.address, stored.schedule.settings, None
            is_own = group_of(address) == groups[place]  # Every region sees the config file's.
            if is_own and not scheduler.schedules.refusal(caller, address, "GetSchedule"):
                row = Row(
                    name_of(address),
                    group_of(address).name,
                    address.region,
                    settings.schedule_expression,
                    settings.schedule_expression_timezone,
                    [target_name(stored.schedule.target_arn)],
                    settings.state == "ENABLED",
                    scheduler.next_ms(stored),
                )
            yield f"{place}/{name_of(address)}", row


def _rules(request: PageRequest, prefix: str) -> list[Row]:
    if not request.core.catalog.holds_any("rule"):
        return []
    rules, now_ms = request.services.events.rules, request.core.clock.now_ms()

    def may_see(rule: Address) -> bool:
        is_wanted = split_rule_address(rule)[1].startswith(prefix)
        return is_wanted and rules.permits(
            request.caller, rule, "DescribeRule", "ListTargetsByRule"
        )

    return sorted(
        Row(
            split_rule_address(each.address)[1],
            "rule",
            each.address.region,
            each.value.schedule,
            "UTC",
            [target_name(target.arn) for target in each.value.targets],
            each.value.enabled,
            each.value.series.next_ms(now_ms) if each.value.series else None,
        )
        for each in rules
        if each.value.schedule and may_see(each.address)
    )


PAGES = [Page("GET", "schedules", show_all)]
