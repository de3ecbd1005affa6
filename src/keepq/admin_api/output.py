"""The routes behind `keepq logs`."""

from typing import Annotated

from msgspec import Meta, structs

from keepq.admin_api.names import function_region
from keepq.base.address import Caller
from keepq.http.rest import Route
from keepq.http.service import Call
from keepq.services.lambda_.documents import FunctionEntry
from keepq.services.lambda_.names import parse_reference
from keepq.services.lambda_.output_rights import OUTPUT_ACTION
from keepq.services.logs.chunks import position_at
from keepq.services.logs.reader import Query
from keepq.services.registry import Services
from keepq.wire.shapes import Shape

_LATEST_LINES = 1_000
_LATE_LINES_MS = 3_000


class ReadAllOutput(Shape, kw_only=True):
    """Without any of these, it gives the latest lines."""

    cursor: Annotated[str, Meta(pattern=r"\A[0-9]{0,56}\Z")] = ""
    start_time: int | None = None
    last_seconds: int | None = None
    contains: str = ""
    request_id: str = ""


class ReadOutput(ReadAllOutput):
    function_name: str


class Line(Shape):
    timestamp: int
    function: str
    request_id: str
    text: str
    event_id: str
    """It compares with a cursor, as text."""


class OutputPage(Shape):
    lines: list[Line]
    cursor: str
    """It may go back, for lines that another node or group stores late. Skip those seen."""
    more: bool
    has_earlier: bool


def routes(services: Services) -> list[Route]:
    core, registry = services.core, services.lambda_.registry
    rights = services.lambda_.output_rights

    async def read_one(call: Call, request: ReadOutput) -> OutputPage:
        await core.catalog.refresh()
        region = function_region(registry, call.caller, request.function_name, OUTPUT_ACTION)
        caller = structs.replace(call.caller, region=region)
        reference = parse_reference(caller, request.function_name)
        function, _ = registry.find_version_in_copy(caller, reference, OUTPUT_ACTION, None)
        rights.check(caller, function)
        return await _read(services, caller, [function], request)

    async def read_all(call: Call, request: ReadAllOutput) -> OutputPage:
        await core.catalog.refresh()
        readable = [each for each in registry if rights.permits(call.caller, each)]
        return await _read(services, call.caller, readable, request)

    return [
        Route("POST", "/_keepq/api/functions/{FunctionName}/output", read_one),
        Route("POST", "/_keepq/api/output", read_all),
    ]


async def _read(
    services: Services, caller: Caller, functions: list[FunctionEntry], request: ReadAllOutput
) -> OutputPage:
    now_ms, start_ms = services.core.clock.now_ms(), request.start_time
    if request.last_seconds is not None:
        start_ms = now_ms - request.last_seconds * 1000
    wanted = request.contains.casefold()
    query = Query(
        start=max(position_at(start_ms or 0), int(request.cursor or 0)),
        request_id=request.request_id,
        matches=(lambda text: wanted in text.casefold()) if wanted else None,
        platform_lines=bool(request.request_id),
    )
    reached, has_earlier = None, False
    if request.cursor or request.contains or request.request_id or start_ms is not None:
        events, reached = await services.logs.output(caller, functions, query)
    else:
        query = structs.replace(query, limit=_LATEST_LINES)
        events = await services.logs.latest_output(caller, functions, query)
        has_earlier = len(events) == _LATEST_LINES
    if reached is not None:
        cursor = reached + 1
    else:
        cursor = position_at(now_ms - _LATE_LINES_MS)
        if events and len(functions) == 1 and services.core.leases is None:
            cursor = events[-1].position + 1
        cursor = max(cursor, events[0].position if has_earlier else query.start)
    lines = [
        Line(each.at_ms, function.name, each.request_id, each.text, f"{each.position:056}")
        for each in events
        if (function := each.writer.function)
    ]
    return OutputPage(lines, f"{cursor:056}", reached is not None, has_earlier)
