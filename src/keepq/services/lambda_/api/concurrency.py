"""The calls that bound how much a function runs: reserved concurrency and recursive loops."""

from keepq.http.rest import Route
from keepq.http.service import Call
from keepq.services.lambda_ import shapes
from keepq.services.lambda_.documents import FunctionEntry
from keepq.services.lambda_.names import parse_reference
from keepq.services.lambda_.registry import Registry
from keepq.store.catalog import retried


class ConcurrencyHandlers:
    def __init__(self, registry: Registry) -> None:
        self.catalog = registry.catalog
        self._registry = registry

    def routes(self) -> list[Route]:
        concurrency = "/2017-10-31/functions/{FunctionName}/concurrency"
        recursion = "/2024-08-31/functions/{FunctionName}/recursion-config"
        return [
            Route("PUT", recursion, self.put_recursion),
            Route("GET", recursion, self.get_recursion),
            Route("PUT", concurrency, self.put_concurrency),
            Route("DELETE", concurrency, self.delete_concurrency, 204),
            Route("GET", "/2019-09-30/functions/{FunctionName}/concurrency", self.get_concurrency),
        ]

    @retried
    async def put_concurrency(
        self, call: Call, request: shapes.PutFunctionConcurrency
    ) -> shapes.Concurrency:
        entry = await self._find_whole(call, "PutFunctionConcurrency", request.function_name)
        reserved = request.reserved_concurrent_executions
        await self._registry.save(entry, reserved_concurrency=reserved)
        return shapes.Concurrency(reserved)

    @retried
    async def delete_concurrency(self, call: Call, request: shapes.Named) -> None:
        entry = await self._find_whole(call, "DeleteFunctionConcurrency", request.function_name)
        await self._registry.save(entry, reserved_concurrency=None)

    async def get_concurrency(self, call: Call, request: shapes.Named) -> shapes.Concurrency:
        entry = await self._find_whole(call, "GetFunctionConcurrency", request.function_name)
        return shapes.Concurrency(entry.value.reserved_concurrency)

    @retried
    async def put_recursion(
        self, call: Call, request: shapes.PutRecursionConfig
    ) -> shapes.RecursionConfig:
        entry = await self._find_whole(call, "PutFunctionRecursionConfig", request.function_name)
        await self._registry.save(entry, allows_recursion=request.recursive_loop == "Allow")
        return shapes.RecursionConfig(request.recursive_loop)

    async def get_recursion(self, call: Call, request: shapes.Named) -> shapes.RecursionConfig:
        entry = await self._find_whole(call, "GetFunctionRecursionConfig", request.function_name)
        return shapes.RecursionConfig("Allow" if entry.value.allows_recursion else "Terminate")

    async def _find_whole(self, call: Call, action: str, name: str) -> FunctionEntry:
        address = parse_reference(call.caller, name).qualified
        return await self._registry.find(call.caller, address, action)
