"""A function's aliases."""

from msgspec import structs

from keepq.base.address import Address
from keepq.base.errors import ResourceNotFoundException
from keepq.http.rest import Route
from keepq.http.service import Call
from keepq.services.lambda_ import shapes
from keepq.services.lambda_.api.functions import FUNCTION
from keepq.services.lambda_.documents import Alias, FunctionEntry
from keepq.services.lambda_.errors import ResourceConflictException, invalid_marker
from keepq.services.lambda_.names import Reference, parse_reference
from keepq.services.lambda_.registry import Registry
from keepq.services.lambda_.versions import with_alias, without
from keepq.store.catalog import retried
from keepq.wire.paging import page

_ALIASES = FUNCTION + "/aliases"
_PAGE_SIZE = 50


class AliasHandlers:
    def __init__(self, registry: Registry) -> None:
        self.catalog = registry.catalog
        self._registry = registry

    def routes(self) -> list[Route]:
        return [
            Route("POST", _ALIASES, self.create, 201),
            Route("GET", _ALIASES, self.list_aliases),
            Route("GET", _ALIASES + "/{Name}", self.get),
            Route("PUT", _ALIASES + "/{Name}", self.update),
            Route("DELETE", _ALIASES + "/{Name}", self.delete, 204),
        ]

    @retried
    async def create(self, call: Call, request: shapes.CreateAlias) -> shapes.AliasConfiguration:
        entry = await self._find(call, "CreateAlias", request.function_name)
        if request.name in entry.value.aliases:
            arn = Reference(entry.address, request.name).arn
            raise ResourceConflictException(f"Alias already exists: {arn}")
        return await self._save(entry, request, Alias(version=request.function_version))

    @retried
    async def update(self, call: Call, request: shapes.UpdateAlias) -> shapes.AliasConfiguration:
        entry = await self._find(call, "UpdateAlias", request.function_name)
        alias = _present(entry, request.name, "Alias not found")
        alias.check_revision(request.revision_id)
        return await self._save(entry, request, alias)

    async def get(self, call: Call, request: shapes.OneAlias) -> shapes.AliasConfiguration:
        entry = await self._find(call, "GetAlias", request.function_name)
        alias = _present(entry, request.name, "Cannot find alias arn")
        return _described(entry.address, request.name, alias)

    @retried
    async def delete(self, call: Call, request: shapes.OneAlias) -> None:
        entry = await self._find(call, "DeleteAlias", request.function_name)
        if request.name in entry.value.aliases:
            await self._registry.save(entry, **structs.asdict(without(entry.value, request.name)))

    async def list_aliases(self, call: Call, request: shapes.ListAliases) -> shapes.AliasList:
        entry = await self._find(call, "ListAliases", request.function_name)
        aliases, size = entry.value.aliases, request.max_items or _PAGE_SIZE
        names = [
            name
            for name, each in aliases.items()
            if request.function_version in (None, each.version, *each.weights)
        ]
        shown, marker = page(names, str, request.marker, size, invalid_marker())
        described = [_described(entry.address, each, aliases[each]) for each in shown]
        return shapes.AliasList(described, marker)

    async def _find(self, call: Call, action: str, name: str) -> FunctionEntry:
        address = parse_reference(call.caller, name).address
        return await self._registry.find(call.caller, address, action)

    async def _save(
        self, entry: FunctionEntry, request: shapes.CreateAlias | shapes.UpdateAlias, alias: Alias
    ) -> shapes.AliasConfiguration:
        routing = request.routing_config
        alias = structs.replace(
            alias,
            version=request.function_version or alias.version,
            description=alias.description if request.description is None else request.description,
            weights=alias.weights if routing is None else routing.additional_version_weights,
        )
        aliases = with_alias(entry.address, entry.value, request.name, alias).aliases
        await self._registry.save(entry, aliases=aliases)
        return _described(entry.address, request.name, aliases[request.name])


def _present(entry: FunctionEntry, name: str, refusal: str) -> Alias:
    if name not in entry.value.aliases:
        raise ResourceNotFoundException(f"{refusal}: {Reference(entry.address, name).arn}")
    return entry.value.aliases[name]


def _described(function: Address, name: str, alias: Alias) -> shapes.AliasConfiguration:
    return shapes.AliasConfiguration(
        alias_arn=Reference(function, name).arn,
        name=name,
        function_version=alias.version,
        description=alias.description,
        revision_id=alias.revision_id,
        routing_config=shapes.RoutingConfig(alias.weights) if alias.weights else None,
    )
