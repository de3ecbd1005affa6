"""The pages of the functions and mappings that a caller may see, in every region."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import structs
from starlette.responses import Response

from keepq.admin_api.names import queue_address
from keepq.base.address import Address, Caller
from keepq.base.errors import AccessDenied, InvalidParameterValue
from keepq.console import history, invocation
from keepq.console.discarded import kept_by_source
from keepq.console.function_code import is_on_disk, running_code
from keepq.console.page_requests import Page, PageRequest, listing
from keepq.services.lambda_.documents import (
    Code,
    Command,
    Endpoint,
    FunctionEntry,
    Handler,
    MappingEntry,
    Upload,
)
from keepq.services.lambda_.mappings.registry import GET_MAPPING, function_of
from keepq.services.lambda_.mappings.scaling import BlockedReason
from keepq.services.lambda_.names import Reference, parse_reference
from keepq.services.logs.chunks import position_at
from keepq.services.logs.reader import Event, Query
from keepq.services.registry import Services
from keepq.telemetry.run_history import function_subject, mapping_subject
from keepq.telemetry.time_series import Subject

_OUTPUT_LINES_MAX = 200
_INVOCATION_MS_MAX = 16 * 60_000
_LATE_OUTPUT_MS = 5_000
SEE_FUNCTION = "GetFunctionConfiguration"


class Trigger(NamedTuple):
    entry: MappingEntry
    queue: Address
    function: Address
    blocked_reason: BlockedReason | None
    """Why it is enabled and yet takes no messages."""


async def show_all(request: PageRequest) -> Response:
    wanted = request.wanted_name
    functions = await functions_seen(request.services, request.caller)
    triggers = await triggers_seen(request.services, request.caller)
    found_functions = [each for each in functions if wanted in each.address.name.casefold()]
    found_triggers = [
        each for each in triggers if wanted in f"{each.queue.name} {each.function.name}".casefold()
    ]
    function_page = listing(request, found_functions)
    trigger_page = listing(request, found_triggers, "mappings-page")
    return request.render(
        "functions.html",
        has_any=bool(functions or triggers),
        functions=function_page,
        triggers=trigger_page,
        runs_by_id=await _runs_by_id(request, function_page.rows, trigger_page.rows),
        span=history.chosen_span(request),
        spans=history.SPANS,
        describe=_describe,
    )


async def show_function(request: PageRequest) -> Response:
    """A POST also invokes it with a test event."""
    services, caller = request.services, request.caller
    registry = services.lambda_.registry
    reference = parse_reference(caller, Reference(request.address).arn)
    found = await registry.find_version(caller, reference, SEE_FUNCTION)
    entry = found.entry
    outcome = None
    if request.http.method == "POST":
        outcome = await invocation.invoke(request, request.field("event"))
    output = None
    with suppress(AccessDenied):
        output = await _output(request, entry)
    triggers = await triggers_seen(services, caller)
    triggers = [each for each in triggers if each.function == entry.address]
    loaded = await running_code(request, entry.address) if is_on_disk(found.version) else None
    return request.render(
        "function.html",
        outcome.refusal.status if outcome and outcome.refusal else 200,
        outcome=outcome,
        event=request.field(
            "event", invocation.sample_event(triggers[0].queue if triggers else None)
        ),
        running_code=loaded,
        discarded=kept_by_source(await services.sqs.discards.counts(caller, entry.key)),
        function=entry,
        program=found.version.program,
        code=_describe(found.version.program.code),
        triggers=triggers,
        runs_by_id=await _runs_by_id(request, [], triggers),
        output=output,
        output_request_id=request.query("request"),
        **await _figures(request, function_subject(entry.address)),
    )


async def _output(request: PageRequest, function: FunctionEntry) -> list[Event]:
    """The latest, or that of the invocation `request`, which ended at about the time `at`."""
    request.services.lambda_.output_rights.check(request.caller, function)
    request_id, at = request.query("request"), request.query("at")
    query = Query(limit=_OUTPUT_LINES_MAX, request_id=request_id, platform_lines=bool(request_id))
    if re.fullmatch("[0-9]{1,15}", at):
        start, end = (
            position_at(int(at) - _INVOCATION_MS_MAX),
            position_at(int(at) + _LATE_OUTPUT_MS),
        )
        query = structs.replace(query, start=start, end=end)
    return await request.services.logs.latest_output(request.caller, [function], query)


async def show_mapping(request: PageRequest) -> Response:
    services = request.services
    address = request.caller.address(request.address.name)
    entry = await services.lambda_.mappings.find(request.caller, address, GET_MAPPING)
    return request.render(
        "mapping.html",
        trigger=trigger_of(services, entry),
        **await _figures(request, mapping_subject(entry.address)),
    )


async def switch_mapping(request: PageRequest) -> Response:
    if request.field("enabled") not in ("true", "false"):
        raise InvalidParameterValue("The field enabled must be true or false.")
    enabled = request.field("enabled") == "true"
    entry, _ = await request.services.lambda_.mappings.update(
        request.caller, request.address.name, None, {"enabled": enabled}
    )
    trigger = trigger_of(request.services, entry)
    return request.redirect_back(
        f"The mapping from {trigger.queue.name} to {trigger.function.name}"
        f" is {'enabled' if enabled else 'disabled'}.",
    )


async def _figures(request: PageRequest, subject: Subject) -> dict[str, Any]:
    """The totals and charts of a function or a mapping."""
    span = history.chosen_span(request)
    runs = await history.runs(request.core, subject, span)
    return {"runs": runs, "charts": history.run_charts(runs), "span": span, "spans": history.SPANS}


async def _runs_by_id(
    request: PageRequest, functions: Iterable[FunctionEntry], triggers: Iterable[Trigger]
) -> dict[int, history.Runs]:
    subjects = {each.id: function_subject(each.address) for each in functions}
    subjects |= {each.entry.id: mapping_subject(each.entry.address) for each in triggers}
    span = history.chosen_span(request)
    return {key: await history.runs(request.core, each, span) for key, each in subjects.items()}


def _describe(code: Code) -> str:
    """Without URLs and arguments, which may hold secrets."""
    match code:
        case Handler() | Upload():
            return f"{code.runtime} \N{MIDDLE DOT} {code.handler}"
        case Command():
            return "command"
        case Endpoint():
            return "HTTP endpoint"


async def functions_seen(services: Services, caller: Caller) -> list[FunctionEntry]:
    await services.core.catalog.refresh()
    registry = services.lambda_.registry
    seen = [
        each
        for each in registry
        if each.address.account == caller.account
        and registry.permits(caller, each.address, SEE_FUNCTION)
    ]
    return sorted(seen, key=lambda each: (each.address.name, each.address))


async def triggers_seen(services: Services, caller: Caller) -> list[Trigger]:
    mappings = services.lambda_.mappings
    entries: dict[int, MappingEntry] = {}
    for region in {each.address.region for each in mappings}:
        with suppress(AccessDenied):
            listed = await mappings.find_matching(structs.replace(caller, region=region))
            entries |= {each.id: each for each in listed}
    triggers = [trigger_of(services, each) for each in entries.values()]
    return sorted(triggers, key=lambda each: (each.queue.name, each.function.name, each.entry.id))


def trigger_of(services: Services, entry: MappingEntry) -> Trigger:
    mappings = services.lambda_.mappings
    return Trigger(
        entry,
        queue_address(services.sqs, entry.value.queue_arn),
        mappings.function_reference(function_of(entry.value)).address,
        services.lambda_.supervisor.blocked_reason(entry.address),
    )


PAGES = [
    Page("GET", "functions", show_all),
    Page("GET", "functions/{account}/{region}/{name}", show_function),
    Page("POST", "functions/{account}/{region}/{name}", show_function),
    Page("GET", "mappings/{account}/{region}/{name}", show_mapping),
    Page("POST", "mappings/{account}/{region}/{name}", switch_mapping),
]
