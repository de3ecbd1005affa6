"""The requests and replies of Lambda's calls for layers."""

from typing import Annotated

from keepq.services.lambda_.shapes import Code, Description
from keepq.wire.constraints import Rule
from keepq.wire.shapes import Shape


class PublishLayerVersion(Shape):
    layer_name: str
    content: Code
    description: Description = None
    license_info: Annotated[str | None, Rule(most=512)] = None
    compatible_runtimes: Annotated[list[str] | None, Rule(most=15)] = None
    compatible_architectures: Annotated[
        list[str] | None, Rule(most=2, one_of=("x86_64", "arm64"))
    ] = None


class OneLayerVersion(Shape):
    layer_name: str
    version_number: int


class LayerFilter(Shape, kw_only=True):
    compatible_runtime: str | None = None
    compatible_architecture: str | None = None
    marker: str | None = None
    max_items: Annotated[int | None, Rule(least=1, most=50)] = None


class LayerVersionArn(Shape):
    arn: str


class ListLayerVersions(LayerFilter, kw_only=True):
    layer_name: str


class ListedLayerVersion(Shape, kw_only=True):
    layer_version_arn: str
    version: int
    description: str
    created_date: str
    license_info: str | None = None
    compatible_runtimes: list[str] | None = None
    compatible_architectures: list[str] | None = None


class LayerContent(Shape):
    code_size: int
    code_sha256: str | None = None
    location: str | None = None


class LayerReply(ListedLayerVersion, kw_only=True):
    layer_arn: str
    content: LayerContent


class LayerVersionList(Shape):
    layer_versions: list[ListedLayerVersion]
    next_marker: str | None = None


class ListedLayer(Shape):
    layer_name: str
    layer_arn: str
    latest_matching_version: ListedLayerVersion


class LayerList(Shape):
    layers: list[ListedLayer]
    next_marker: str | None = None
