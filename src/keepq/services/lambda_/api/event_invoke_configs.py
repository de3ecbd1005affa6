"""The settings for asynchronous invocation. Each qualifier of a function has its own."""

from msgspec import structs

from keepq.base.errors import InvalidParameterValue, ResourceNotFoundException
from keepq.http.rest import Route
from keepq.http.service import Call
from keepq.services.lambda_ import shapes
from keepq.services.lambda_.documents import (
    LATEST,
    EventInvokeConfig,
    FunctionEntry,
    FunctionVersion,
)
from keepq.services.lambda_.errors import invalid_marker
from keepq.services.lambda_.event_settings import check_invoke_config
from keepq.services.lambda_.names import Reference, parse_reference
from keepq.services.lambda_.service import Functions
from keepq.store.catalog import retried
from keepq.wire.paging import page

_CONFIG = "/2019-09-25/functions/{FunctionName}/event-invoke-config"
_PAGE_SIZE_MAX = 50


class EventInvokeConfigHandlers:
    def __init__(self, functions: Functions) -> None:
        self.catalog = functions.catalog
        self._clock = functions.core.clock
        self._registry = functions.registry
        self._destinations = functions.destinations

    def routes(self) -> list[Route]:
        return [
            Route("PUT", _CONFIG, self.put),
            Route("POST", _CONFIG, self.update),
            Route("GET", _CONFIG, self.get),
            Route("DELETE", _CONFIG, self.delete, 204),
            Route("GET", _CONFIG + "/list", self.list_configs),
        ]

    @retried
    async def put(self, call: Call, request: shapes.SetInvokeConfig) -> shapes.InvokeConfig:
        entry, qualifier = await self._find(call, request, "PutFunctionEventInvokeConfig")
        return await self._save(call, request, entry, qualifier, EventInvokeConfig())

    @retried
    async def update(self, call: Call, request: shapes.SetInvokeConfig) -> shapes.InvokeConfig:
        entry, qualifier = await self._find(call, request, "UpdateFunctionEventInvokeConfig")
        return await self._save(call, request, entry, qualifier, _present(entry, qualifier))

    async def get(self, call: Call, request: shapes.Named) -> shapes.InvokeConfig:
        entry, qualifier = await self._find(call, request, "GetFunctionEventInvokeConfig")
        return _described(entry, qualifier, _present(entry, qualifier))

    @retried
    async def delete(self, call: Call, request: shapes.Named) -> None:
        entry, qualifier = await self._find(call, request, "DeleteFunctionEventInvokeConfig")
        _present(entry, qualifier)
        kept = {key: each for key, each in entry.value.invoke_configs.items() if key != qualifier}
        await self._registry.save(entry, invoke_configs=kept)

    async def list_configs(
        self, call: Call, request: shapes.ListInvokeConfigs
    ) -> shapes.InvokeConfigList:
        address = parse_reference(call.caller, request.function_name).address
        entry = await self._registry.find(call.caller, address, "ListFunctionEventInvokeConfigs")
        configs, size = entry.value.invoke_configs, request.max_items or _PAGE_SIZE_MAX
        shown, marker = page(configs, str, request.marker, size, invalid_marker())
        described = [_described(entry, each, configs[each]) for each in shown]
        return shapes.InvokeConfigList(described, marker)

    async def _find(
        self, call: Call, request: shapes.Named, action: str
    ) -> tuple[FunctionEntry, str]:
        reference = parse_reference(call.caller, request.function_name, request.qualifier)
        function = await self._registry.find_version(call.caller, reference, action)
        return function.entry, function.qualifier or LATEST

    async def _save(
        self,
        call: Call,
        request: shapes.SetInvokeConfig,
        entry: FunctionEntry,
        qualifier: str,
        earlier: EventInvokeConfig,
    ) -> shapes.InvokeConfig:
        numbers = {
            "retries": request.maximum_retry_attempts,
            "max_age_s": request.maximum_event_age_in_seconds,
        }
        changed: dict[str, object] = {key: n for key, n in numbers.items() if n is not None}
        if not changed and request.destination_config is None:
            raise InvalidParameterValue(
                "You must specify at least one of error handling or destination setting."
            )
        given = request.destination_config or shapes.DestinationConfig()
        named = {"on_success_arn": given.on_success, "on_failure_arn": given.on_failure}
        arns = {key: each.destination or None for key, each in named.items() if each is not None}
        config = structs.replace(earlier, **changed, **arns, modified_at_ms=self._clock.now_ms())
        check_invoke_config(entry.address, config)
        function = self._registry.get_version(Reference(entry.address, qualifier))
        role_arn = (function or FunctionVersion(entry)).version.role
        for arn in filter(None, arns.values()):
            await self._destinations().check(
                call.caller, entry.address, role_arn, arn, must_exist=True
            )
        configs = entry.value.invoke_configs | {qualifier: config}
        await self._registry.save(entry, invoke_configs=configs)
        return _described(entry, qualifier, config)


def _present(entry: FunctionEntry, qualifier: str) -> EventInvokeConfig:
    if qualifier not in entry.value.invoke_configs:
        arn = Reference(entry.address, qualifier).arn
        raise ResourceNotFoundException(f"The function {arn} doesn't have an EventInvokeConfig")
    return entry.value.invoke_configs[qualifier]


def _described(
    entry: FunctionEntry, qualifier: str, config: EventInvokeConfig
) -> shapes.InvokeConfig:
    return shapes.InvokeConfig(
        function_arn=Reference(entry.address, qualifier).arn,
        last_modified=config.modified_at_ms / 1000,
        maximum_retry_attempts=config.retries,
        maximum_event_age_in_seconds=config.max_age_s,
        destination_config=shapes.DestinationConfig(
            shapes.Destination(config.on_success_arn), shapes.Destination(config.on_failure_arn)
        ),
    )
