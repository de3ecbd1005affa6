"""Layers. Each version is a document, with a name such as `shared:3`."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec import Struct

from keepq.base.address import Address
from keepq.base.errors import InvalidParameterValue
from keepq.resources.kinds import Kind
from keepq.services.lambda_.documents import Layer
from keepq.services.lambda_.errors import no_such_resource
from keepq.services.lambda_.runtime.zips import UNZIPPED_BYTES_MAX
from keepq.wire.constraints import ValidationException

_LAYERS_MAX = 5
_NAME = "[a-zA-Z0-9_-]{1,140}"
_ARN = re.compile(
    r"arn:aws[a-z-]*:lambda:(?P<region>[a-z0-9-]+):(?P<account>[0-9]{12})"
    rf":layer:(?P<name>{_NAME}(?P<number>:[0-9]{{1,18}})?)"
)


class LayerVersion(Struct, frozen=True, kw_only=True):
    content: Layer | None
    """None once it is deleted. The document stays, so that its number is never used again."""
    description: str = ""
    license_info: str | None = None
    runtimes: tuple[str, ...] = ()
    architectures: tuple[str, ...] = ()
    created_at_ms: int = 0

    @property
    def tags(self) -> dict[str, str]:
        return {}


DELETED = LayerVersion(content=None)


def layer_arn(address: Address) -> str:
    return address._replace(name=f"layer:{address.name}").arn("lambda")


LAYER = Kind(
    name="layer-version",
    document=LayerVersion,
    action_prefix="lambda",
    arn=layer_arn,
    not_found=lambda address: no_such_resource(),
)


def parse_layer(account: str, region: str, name_or_arn: str) -> Address:
    found = _ARN.fullmatch(name_or_arn)
    if found and not found["number"]:
        return Address(found["account"], found["region"], found["name"])
    if not re.fullmatch(_NAME, name_or_arn):
        rule = f"satisfy regular expression pattern: {_NAME}"
        raise ValidationException(name_or_arn, "layerName", rule)
    return Address(account, region, name_or_arn)


def parse_version_arn(arn: str) -> Address:
    found = _ARN.fullmatch(arn)
    if found is None or not found["number"]:
        rule = "be the ARN of a layer's version, which ends in :layer:NAME:NUMBER"
        raise ValidationException(arn, "layers", rule)
    return Address(found["account"], found["region"], found["name"])


def version_address(layer: Address, number: int) -> Address:
    return layer._replace(name=f"{layer.name}:{number}")


def split_version(address: Address) -> tuple[Address, int]:
    name, _, number = address.name.partition(":")
    return address._replace(name=name), int(number)


def next_number(layer: Address, stored: Iterable[Address]) -> int:
    numbers = (number for each, number in map(split_version, stored) if each == layer)
    return max(numbers, default=0) + 1


def resolve_layers(
    account: str,
    arns: Sequence[str],
    get: Callable[[Address], LayerVersion | None],
    attached: Mapping[str, Layer],
) -> tuple[Layer, ...]:
    """Another account's layer is taken as missing. One that is `attached` outlives its deletion."""
    if len(arns) > _LAYERS_MAX:
        raise InvalidParameterValue(f"Cannot reference more than {_LAYERS_MAX} layers.")
    layers: dict[Address, Layer] = {}
    for arn in arns:
        address = parse_version_arn(arn)
        layer, _ = split_version(address)
        if layer in layers:
            raise InvalidParameterValue(
                "Two different versions of the same layer are not allowed to be referenced in the"
                f" same function. {layers[layer].arn} and {arn} are versions of the same layer."
            )
        if address.account != account:
            layers[layer] = Layer(arn)
        elif content := (get(address) or DELETED).content or attached.get(arn):
            layers[layer] = content
        else:
            raise InvalidParameterValue(f"Layer version {arn} does not exist.")
    return tuple(layers.values())


def check_total_size(code_bytes: int, layers: Sequence[Layer]) -> None:
    total = code_bytes + sum(each.unzipped_bytes for each in layers)
    if total >= UNZIPPED_BYTES_MAX:
        raise InvalidParameterValue(
            "Function code combined with layers exceeds the maximum allowed size of"
            f" {UNZIPPED_BYTES_MAX} bytes. The actual size is {total} bytes."
        )


def missing_layers_advice(layers: Sequence[Layer]) -> str:
    """Empty if none is missing."""
    return " ".join(
        f"The layer {each.arn} is another account's, so it is missing here. {_remedy(each.arn)}"
        for each in layers
        if each.is_missing
    )


def _remedy(arn: str) -> str:
    if "PowertoolsPython" in arn:
        return "Run `pip install 'aws-lambda-powertools[all]'` where the handler's Python finds it."
    if "PowertoolsTypeScript" in arn:
        return "Run `npm install @aws-lambda-powertools/logger`, and likewise its other packages."
    return "Install its packages with the function's code, or publish it as a layer of your own."
