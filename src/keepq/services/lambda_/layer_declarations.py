"""Plans declared versions of layers. Functions keep one that is dropped."""

from msgspec import Struct

from keepq.base.address import Address
from keepq.resources.plans import ChangeSet, Declarable, Keys, SpecError, Specs, blaming
from keepq.services.lambda_.documents import Layer
from keepq.services.lambda_.layers import (
    DELETED,
    LayerVersion,
    layer_arn,
    parse_layer,
    version_address,
)


class LayerSpec(Struct, frozen=True, kw_only=True):
    """Of the kind `layer-version`. Its content is a zip that is in the store, or a folder."""

    name: str
    number: int
    """For a new version, `layers.next_number`."""
    sha256: str = ""
    size_bytes: int = 0
    unzipped_bytes: int = 0
    directory: str = ""
    subfolder: str = ""
    description: str = ""
    license_info: str | None = None
    runtimes: tuple[str, ...] = ()
    architectures: tuple[str, ...] = ()
    retain: bool = False
    """It stays when it is no longer declared."""


LAYERS = Declarable("layer-version", LayerVersion, LayerSpec, from_config_file=lambda layer: None)


def plan(change_set: ChangeSet, specs: Specs) -> None:
    layers, owner = change_set.view(LAYERS), change_set.owner
    for where, spec in specs.of("layer-version").items():
        with blaming(where, "what PublishLayerVersion takes"):
            name = parse_layer(owner.account, owner.region, spec.name).name
        address = version_address(Address(owner.account, owner.region, name), spec.number)
        layers.claim(where, address)
        content = Layer(
            layer_arn(address),
            spec.sha256,
            spec.size_bytes,
            spec.unzipped_bytes,
            spec.directory,
            spec.subfolder,
        )
        if content.is_missing:
            raise SpecError(where, "the layer has no content. Give it a zip or a folder.")
        present = layers.get(address)
        version = LayerVersion(
            content=content,
            description=spec.description,
            license_info=spec.license_info,
            runtimes=spec.runtimes,
            architectures=spec.architectures,
            created_at_ms=present.created_at_ms if present else change_set.now_ms,
        )
        layers.declare(address, version, spec, _keys, blobs=(spec.sha256,) if spec.sha256 else ())
    for address in layers.dropped():
        if layers.earlier(address).retain:
            layers.release(address, "it is to be retained")
        else:
            layers.delete(address)
            layers.documents.put(address, DELETED, blobs=())


def _keys(version: LayerVersion) -> Keys:
    content = version.content and (version.content.directory or version.content.sha256)
    return {"content": content, "description": version.description}
