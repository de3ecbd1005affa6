"""The pages of the functions and mappings that a caller may see, in every region."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import structs
from starlette.responses import Response

from keepq.base.address import Address, Caller, parse_arn
from keepq.base.errors import AccessDenied, InvalidParameterValue
from keepq.console.charts import SPANS_MS, Chart, Series, chart
from keepq.console.discarded import kept_by_source
from keepq.console.formats import mapping_path
from keepq.console.page_requests import Page, PageRequest, listing
from keepq.http.app import CONSOLE
from keepq.services.lambda_.documents import (
    Code,
    Command,
    Endpoint,
    EventSourceMapping,
    FunctionEntry,
    Handler,
    MappingEntry,
    Upload,
)
from keepq.services.lambda_.mappings.registry import GET_MAPPING
from keepq.services.lambda_.mappings.scaling import BlockedReason
from keepq.services.lambda_.names import Reference, parse_function_arn, parse_reference
from keepq.services.registry import Services
from keepq.telemetry.history import RunPoint

_POINTS = 60
_OUTPUT_LINES_MAX = 200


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
        output = services.lambda_.output_rights.readable(caller, entry, printed)[
            -_OUTPUT_LINES_MAX:
        ]
    triggers = await triggers_seen(services, caller)
    return request.render(
        "function.html",
        discarded=kept_by_source(await services.sqs.discards.counts(caller, entry.key)),
        function=entry,
        program=found.version.program,
        code=_describe(found.version.program.code),
        totals=services.core.history.runs.totals(entry.id),
        charts=_charts(services.core.history.runs.points(entry.id, _span_ms(request), _POINTS)),
        spans=SPANS_MS,
        triggers=[each for each in triggers if each.function == entry.address],
        output=output,
    )


async def show_mapping(request: PageRequest) -> Response:
    services = request.services
    address = request.caller.address(request.address.name)
    entry = await services.lambda_.mappings.find(request.caller, address, GET_MAPPING)
    return request.render(
        "mapping.html",
        trigger=trigger_of(services, entry),
        totals=services.core.history.runs.totals(entry.id),
        charts=_charts(services.core.history.runs.points(entry.id, _span_ms(request), _POINTS)),
        spans=SPANS_MS,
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


def _span_ms(request: PageRequest) -> int:
    return SPANS_MS.get(request.query("span"), SPANS_MS["15m"])


def _charts(points: Sequence[RunPoint]) -> list[Chart]:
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
    return [
        chart("Concurrent executions", times_ms, [running]),
        chart("Invocations in each interval", times_ms, outcomes),
        chart("Throttled and filtered in each interval", times_ms, held_back),
    ]


def _describe(code: Code) -> str:
    """Without URLs and arguments, which may hold secrets."""
    match code:
        case Handler() | Upload():
            return f"{code.runtime} \N{MIDDLE DOT} {code.handler}"
        case Command():
            return "command"
        case Endpoint():
            return "HTTP endpoint"


PAGES = [
    Page("GET", "functions", show_all),
    Page("GET", "functions/{account}/{region}/{name}", show_function),
    Page("GET", "mappings/{account}/{region}/{name}", show_mapping),
    Page("POST", "mappings/{account}/{region}/{name}", switch_mapping),
]


SEE_FUNCTION = "GetFunctionConfiguration"


class Trigger(NamedTuple):
    entry: MappingEntry
    queue: Address
    function: Address
    blocked_reason: BlockedReason | None
    """Why it is enabled and yet takes no messages."""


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
    regions = {
        each.address.region
        for each in services.core.catalog.collection("mapping", EventSourceMapping)
    }
    entries: dict[int, MappingEntry] = {}
    for region in regions:
        with suppress(AccessDenied):
            listed = await services.lambda_.mappings.find_matching(
                structs.replace(caller, region=region)
            )
            entries |= {each.id: each for each in listed}
    triggers = [trigger_of(services, each) for each in entries.values()]
    return sorted(triggers, key=lambda each: (each.queue.name, each.function.name, each.entry.id))


def trigger_of(services: Services, entry: MappingEntry) -> Trigger:
    reference = parse_function_arn(entry.value.function_arn)
    assert reference is not None  # It was checked when the mapping was written.
    function = services.lambda_.registry.get(reference.address)
    return Trigger(
        entry,
        queue_address(services, entry.value.queue_arn),
        function.address if function else reference.address,
        services.lambda_.supervisor.blocked_reason(entry.address),
    )


def queue_address(services: Services, arn: str) -> Address:
    """An ARN of any region may stand for a declared queue."""
    address = parse_arn(arn, "sqs")
    assert address is not None  # It was checked when the setting was written.
    queue = services.sqs.directory.get(address)
    return queue.address if queue else address
