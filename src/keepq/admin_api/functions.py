"""The route behind `logs`."""

from msgspec import structs

from keepq.admin_api.names import function_region
from keepq.http.rest import Route
from keepq.http.service import Call
from keepq.services.lambda_.output_rights import OUTPUT_ACTION
from keepq.services.lambda_.service import Functions
from keepq.services.sqs.service import Sqs
from keepq.telemetry.activity import Activity
from keepq.wire.shapes import Shape


class ReadOutput(Shape):
    function_name: str
    cursor: str = ""


class Line(Shape):
    timestamp: int
    request_id: str
    text: str


class Output(Shape):
    lines: list[Line]
    cursor: str


def function_routes(sqs: Sqs, functions: Functions, activity: Activity) -> list[Route]:
    registry = functions.registry

    async def read_output(call: Call, request: ReadOutput) -> Output:
        await sqs.catalog.refresh()
        region = function_region(registry, call.caller, request.function_name, OUTPUT_ACTION)
        caller = structs.replace(call.caller, region=region)
        function = (await registry.locate(caller, OUTPUT_ACTION, request.function_name)).entry
        lines, cursor = activity.output(function, request.cursor)
        lines = functions.output_rights.readable(caller, function, lines)
        return Output([Line(each.at_ms, each.request_id, each.text) for each in lines], cursor)

    return [Route("POST", "/_keepq/api/functions/{FunctionName}/output", read_output)]
