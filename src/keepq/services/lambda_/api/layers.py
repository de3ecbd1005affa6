"""An account's own layers."""

from typing import Any

from keepq.base.address import Address
from keepq.base.errors import InvalidParameterValue
from keepq.http.guards import check_code_upload
from keepq.http.messages import Response
from keepq.http.rest import Route
from keepq.http.service import Call
from keepq.services.lambda_ import layer_shapes, shapes
from keepq.services.lambda_.api.configurations import base64_digest, timestamp
from keepq.services.lambda_.api.functions import CODE_LINK_S
from keepq.services.lambda_.api.uploads import checked_size, zip_of
from keepq.services.lambda_.documents import Layer
from keepq.services.lambda_.errors import invalid_marker, no_such_resource
from keepq.services.lambda_.layers import (
    DELETED,
    LayerVersion,
    layer_arn,
    next_number,
    parse_layer,
    parse_version_arn,
    split_version,
    version_address,
)
from keepq.services.lambda_.service import Functions
from keepq.store.catalog import Entry, retried
from keepq.wire.paging import page

_LAYERS = "/2018-10-31/layers"
_VERSIONS = _LAYERS + "/{LayerName}/versions"
_CODE = "/2018-10-31/code"
_PAGE_SIZE = 50


class LayerHandlers:
    def __init__(self, functions: Functions) -> None:
        self.catalog = functions.catalog
        self._functions = functions
        self._layers = functions.layers
        self._store = functions.core.store

    def routes(self) -> list[Route]:
        return [
            Route("POST", _VERSIONS, self.publish, 201, body="zip"),
            Route("GET", _VERSIONS, self.list_versions),
            Route("GET", _VERSIONS + "/{VersionNumber}", self.get),
            Route("DELETE", _VERSIONS + "/{VersionNumber}", self.delete, 204),
            Route("GET", _LAYERS + "?find=LayerVersion", self.get_by_arn),
            Route("GET", _LAYERS, self.list_layers),
            Route("GET", _CODE + "/{Key}", self.download),
        ]

    @retried
    async def publish(
        self, call: Call, request: layer_shapes.PublishLayerVersion
    ) -> layer_shapes.LayerReply:
        caller = call.caller
        check_code_upload(call.settings, caller)
        layer = await self._checked(call, request.layer_name, "PublishLayerVersion")
        if (layer.account, layer.region) != (caller.account, caller.region):
            raise InvalidParameterValue("A layer is published in the caller's account and region.")
        archive, sha256 = await zip_of(self._functions, caller, request.content)
        unzipped_bytes = await checked_size(layer.name, archive)
        await self._store.blob_write(sha256, archive)
        number = next_number(layer, (each.address for each in self._layers))
        address = version_address(layer, number)
        version = LayerVersion(
            content=Layer(layer_arn(address), sha256, len(archive), unzipped_bytes),
            description=request.description or "",
            license_info=request.license_info,
            runtimes=tuple(request.compatible_runtimes or ()),
            architectures=tuple(request.compatible_architectures or ()),
            created_at_ms=self._functions.core.clock.now_ms(),
        )
        await self.catalog.write(self._layers.collection.put(address, version, blobs=(sha256,)))
        return _with_content(call, address, version)

    async def get(
        self, call: Call, request: layer_shapes.OneLayerVersion
    ) -> layer_shapes.LayerReply:
        return await self._get(call, _address(call, request))

    @retried
    async def delete(self, call: Call, request: layer_shapes.OneLayerVersion) -> None:
        address = _address(call, request)
        await self.catalog.refresh()
        self._layers.check(call.caller, address, "DeleteLayerVersion")
        if request.version_number < 1:
            raise InvalidParameterValue("Layer Version Cannot be less than 1")
        if self._layers.get(address):
            await self.catalog.write(self._layers.collection.put(address, DELETED, blobs=()))

    async def list_versions(
        self, call: Call, request: layer_shapes.ListLayerVersions
    ) -> layer_shapes.LayerVersionList:
        layer = await self._checked(call, request.layer_name, "ListLayerVersions")
        entries = [
            each
            for each in self._layers
            if split_version(each.address)[0] == layer and _matches(each.value, request)
        ]
        size = request.max_items or _PAGE_SIZE
        shown, marker = page(entries, _newest_first, request.marker, size, invalid_marker())
        return layer_shapes.LayerVersionList([_listed(each) for each in shown], marker)

    async def get_by_arn(
        self, call: Call, request: layer_shapes.LayerVersionArn
    ) -> layer_shapes.LayerReply:
        return await self._get(call, parse_version_arn(request.arn))

    async def list_layers(
        self, call: Call, request: layer_shapes.LayerFilter
    ) -> layer_shapes.LayerList:
        newest: dict[Address, Entry[LayerVersion]] = {}
        entries = await self._layers.find_all(call.caller, "ListLayers")
        for entry in sorted(entries, key=_newest_first):
            if _matches(entry.value, request):
                newest.setdefault(split_version(entry.address)[0], entry)
        size = request.max_items or _PAGE_SIZE
        shown, marker = page(newest, layer_arn, request.marker, size, invalid_marker())
        listed = [
            layer_shapes.ListedLayer(it.name, layer_arn(it), _listed(newest[it])) for it in shown
        ]
        return layer_shapes.LayerList(listed, marker)

    async def download(self, call: Call, request: shapes.DownloadCode) -> Response:
        await self.catalog.refresh()
        may_get = any(
            entry.address.account == call.caller.account
            and entry.value.content
            and entry.value.content.sha256 == request.key
            and self._layers.permits(call.caller, entry.address, "GetLayerVersion")
            for entry in self._layers
        )
        archive = await self._store.blob_read(request.key) if may_get else None
        if archive is None:
            raise no_such_resource()
        return Response(200, b"application/zip", archive)

    async def _get(self, call: Call, address: Address) -> layer_shapes.LayerReply:
        entry = await self._layers.find(call.caller, address, "GetLayerVersion")
        return _with_content(call, address, entry.value)

    async def _checked(self, call: Call, name: str, action: str) -> Address:
        layer = parse_layer(call.caller.account, call.caller.region, name)
        await self.catalog.refresh()
        self._layers.check(call.caller, layer, action)
        return layer


def _address(call: Call, request: layer_shapes.OneLayerVersion) -> Address:
    layer = parse_layer(call.caller.account, call.caller.region, request.layer_name)
    return version_address(layer, request.version_number)


def _newest_first(entry: Entry[LayerVersion]) -> str:
    return f"{10**18 - split_version(entry.address)[1]:019}"


def _matches(version: LayerVersion, request: layer_shapes.LayerFilter) -> bool:
    return (
        version.content is not None
        and request.compatible_runtime in (None, *version.runtimes)
        and request.compatible_architecture in (None, *version.architectures)
    )


def _listed(entry: Entry[LayerVersion]) -> layer_shapes.ListedLayerVersion:
    return layer_shapes.ListedLayerVersion(**_members(entry.address, entry.value))


def _with_content(call: Call, address: Address, version: LayerVersion) -> layer_shapes.LayerReply:
    if version.content is None:
        raise no_such_resource()
    content = layer_shapes.LayerContent(version.content.size_bytes)
    if sha256 := version.content.sha256:
        content.code_sha256 = base64_digest(version.content)
        content.location = call.link(f"{_CODE}/{sha256}", expires_s=CODE_LINK_S)
    arn = layer_arn(split_version(address)[0])
    return layer_shapes.LayerReply(layer_arn=arn, content=content, **_members(address, version))


def _members(address: Address, version: LayerVersion) -> dict[str, Any]:
    return {
        "layer_version_arn": layer_arn(address),
        "version": split_version(address)[1],
        "description": version.description,
        "created_date": timestamp(version.created_at_ms),
        "license_info": version.license_info,
        "compatible_runtimes": list(version.runtimes) or None,
        "compatible_architectures": list(version.architectures) or None,
    }
