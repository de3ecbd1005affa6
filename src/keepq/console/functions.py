"""The pages of the functions and mappings that a caller may see, in every region."""

from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import structs
from starlette.responses import Response

from keepq.admin_api.names import queue_address
from keepq.base.address import Address, Caller
from keepq.base.errors import AccessDenied, InvalidParameterValue
from keepq.console.charts import SPANS_MS, Series, chart
from keepq.console.discarded import kept_by_source
from keepq.console.formats import mapping_path
from keepq.console.page_requests import Page, PageRequest, listing
from keepq.http.app import CONSOLE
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
from keepq.services.registry import Services

_POINTS = 60
_OUTPUT_LINES_MAX = 200
SEE_FUNCTION = "GetFunctionConfiguration"


class Trigger(NamedTuple):
    entry: MappingEntry
    queue: Address
    function: Address
    blocked_reason: BlockedReason | None
    """Why it is enabled and yet takes no messages."""


async def show_all(request: PageRequest) -> Response:
    wanted = request.query("q").strip().casefold()
    functions = await functions_seen(request.services, request.caller)
    triggers = await triggers_seen(request.services, request.caller)
    found_functions = [each for each in functions if wanted in each.address.name.casefold()]
    found_triggers = [
        each for each in triggers if wanted in f"{each.queue.name} {each.function.name}".casefold()
    ]
    return request.render(
        "functions.html",
        has_any=bool(functions or triggers),
        functions=listing(request, found_functions),
        triggers=listing(request, found_triggers, "mappings-page"),
        describe=_describe,
    )


async def show_function(request: PageRequest) -> Response:
    services, caller = request.services, request.caller
    registry = services.lambda_.registry
    reference = parse_reference(caller, Reference(request.address).arn)
    found = await registry.find_version(caller, reference, SEE_FUNCTION)
    entry = found.entry
    output = None
    with suppress(AccessDenied):
        printed = services.core.output.lines(entry.address)
        readable = services.lambda_.output_rights.readable(caller, entry, printed)
        output = readable[-_OUTPUT_LINES_MAX:]
    triggers = await triggers_seen(services, caller)
    return request.render(
        "function.html",
        discarded=kept_by_source(await services.sqs.discards.counts(caller, entry.key)),
        function=entry,
        program=found.version.program,
        code=_describe(found.version.program.code),
        triggers=[each for each in triggers if each.function == entry.address],
        output=output,
        **_figures(request, entry.id),
    )


async def show_mapping(request: PageRequest) -> Response:
    services = request.services
    address = request.caller.address(request.address.name)
    entry = await services.lambda_.mappings.find(request.caller, address, GET_MAPPING)
    return request.render(
        "mapping.html",
        trigger=trigger_of(services, entry),
        **_figures(request, entry.id),
    )


async def switch_mapping(request: PageRequest) -> Response:
    if request.field("enabled") not in ("true", "false"):
        raise InvalidParameterValue("The field enabled must be true or false.")
    enabled = request.field("enabled") == "true"
    entry, _ = await request.services.lambda_.mappings.update(
        request.caller, request.address.name, None, {"enabled": enabled}
    )
    trigger = trigger_of(request.services, entry)
    return request.redirect(
        CONSOLE + "functions" if request.field("from") == "list" else mapping_path(entry.address),
        f"The mapping from {trigger.queue.name} to {trigger.function.name}"
        f" is {'enabled' if enabled else 'disabled'}.",
    )


def _figures(request: PageRequest, resource_id: int) -> dict[str, Any]:
    """The totals and charts of a function or a mapping."""
    runs, span_ms = request.core.history.runs, SPANS_MS.get(request.query("span"), SPANS_MS["15m"])
    points = runs.points(resource_id, span_ms, _POINTS)
    times_ms = [each.at_ms for each in points]
    running = Series("Peak", [each.concurrency for each in points])
    outcomes = [
        Series("Errors", [each.errors for each in points], "red"),
        Series("All", [each.invocations for each in points], "grey"),
    ]
    held_back = [
        Series("Throttles", [each.throttles for each in points], "amber"),
        Series("Filtered messages", [each.filtered for each in points], "violet"),
    ]
    charts = [
        chart("Concurrent executions", times_ms, [running]),
        chart("Invocations in each interval", times_ms, outcomes),
        chart("Throttled and filtered in each interval", times_ms, held_back),
    ]
    return {"totals": runs.totals(resource_id), "charts": charts, "spans": SPANS_MS}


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
    Page("GET", "mappings/{account}/{region}/{name}", show_mapping),
    Page("POST", "mappings/{account}/{region}/{name}", switch_mapping),
]
